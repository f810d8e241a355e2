"""Times single operators against their floors, with their tensors on the device.

The floor moves the input and the output once. Exits 1 if an output is wrong or, on an H100 or
H200, if a time is over its bound.
"""

import argparse
import sys
from statistics import median

from bench import contenders, report
from bench.contenders import REPRISE, Settings
from bench.measure import Record, relative_error, sample
from bench.operator_cases import OPERATORS, Operator
from bench.verdicts import is_reference_card
from bench.workloads import TOLERANCES

BYTES_PER_MS = 3e9  # What a copy reaches on an H100.


def bound_ms(floor_ms: float) -> float:
    """Return the most that an operator should take. A trivial run takes half of the constant."""
    return 3 * floor_ms + 0.04


def measure(operator: Operator, seconds: float) -> Record:
    """Time one operator, and compare its output with the CPU provider's."""
    import onnxruntime as ort

    model, x = operator.build()
    (reference,) = contenders.open_session(model, "CPUExecutionProvider", {}).run(None, {"x": x})
    session = contenders.open_session(model, REPRISE, {})
    y = ort.OrtValue.ortvalue_from_numpy(0 * reference, "webgpu", 0)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x, "webgpu", 0))
    binding.bind_ortvalue_output("y", y)

    def run() -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    run()
    contenders.finish_compiling()
    sample(run, seconds)
    floor_ms = (x.nbytes + reference.nbytes) / BYTES_PER_MS
    return {
        "ms": median(sample(run, seconds)),
        "floor_ms": floor_ms,
        "bound_ms": operator.bound_ms or bound_ms(floor_ms),
        "error": relative_error(binding.copy_outputs_to_cpu()[0], reference),
    }


def verdict(row: Record, judged: bool) -> str:
    """Return what is to be said of one operator."""
    if not row["error"] < TOLERANCES["f32"]:
        return "WRONG"
    if not judged:
        return "not judged here"
    return "met" if row["ms"] <= row["bound_ms"] else "MISSED"


def main() -> int:
    """Print the table and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only the names that contain this")
    parser.add_argument("--seconds", type=float, default=0.3, help="time spent on each median")
    parser.add_argument("--smoke", action="store_true", help="small shapes, to try the benchmark")
    arguments = parser.parse_args()
    chosen = {name: each for name, each in OPERATORS.items() if arguments.word in name}
    if not chosen:
        parser.error(f"no name contains {arguments.word!r}")
    facts = contenders.start_reprise(Settings({}, None))
    judged = is_reference_card({"contenders": {"reprise": facts}, "smoke": arguments.smoke})
    rows = [["operator", "ms", "floor", "bound", "error", "verdict"]]
    for name, operator in chosen.items():
        row = measure(operator.small() if arguments.smoke else operator, arguments.seconds)
        times = (f"{row[key]:.3f}" for key in ("ms", "floor_ms", "bound_ms"))
        rows.append([name, *times, f"{row['error']:.1e}", verdict(row, judged)])
    print(", ".join(facts.values()), "", *report.table(rows), sep="\n")
    return int(any(row[-1] in ("WRONG", "MISSED") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
