"""Times int8 models beside their f32 originals, or `precision=auto` beside the f16 exports.

Exits 1 if an output is wrong or, on an H100 or H200, if a time is over its bound.
"""

import logging
import multiprocessing
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from unittest import mock

from bench import contenders, report, startup
from bench.contenders import REPRISE, Settings
from bench.export import export_all, writing
from bench.flags import parser_of
from bench.measure import load_data, milliseconds, relative_error, sample
from bench.verdicts import is_reference_card
from bench.workloads import ONLY_F32, TOLERANCES, WIDE, WORKLOADS, Case

QUANTISED = ("bert-1x128", "bert-16x256", "resnet-1", "resnet-32")
FORMS = ("dynamic", "qdq")
SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Timing:
    """Of one model, from the host to the host."""

    ms: float
    first_ms: float  # To the first result, loading included.
    error: float


# The cells of a row, whether its output is right, and whether its times are within their bounds.
Row = tuple[list[str], bool, bool]


def measure(case: Case, model: Path, options: Mapping[str, str], seconds: float) -> Timing:
    """Time a model that takes the case's input."""
    contenders.start_reprise(Settings({}, None))
    x, reference = load_data(case)
    runners: list[contenders.Runner] = []

    def start() -> None:
        runners.append(contenders.plain_runner(contenders.open_session(model, REPRISE, options)))
        runners[0](x)

    first_ms = milliseconds(start)
    contenders.finish_compiling()
    sample(lambda: runners[0](x), seconds)
    times = sample(lambda: runners[0](x), seconds)
    return Timing(median(times), first_ms, relative_error(runners[0](x), reference))


def measure_from_cold(case: Case, model: Path, seconds: float) -> Timing:
    """The same in a new process, with empty caches."""
    with (
        startup.new_caches() as caches,
        mock.patch.dict(os.environ, caches),
        ProcessPoolExecutor(1, SPAWN) as pool,
    ):
        return pool.submit(measure, case, model, {}, seconds).result()


def quantise(case: Case, form: str) -> tuple[Path, float]:
    """Return the model as ONNX Runtime's quantiser writes it, and its error on the CPU provider."""
    import onnx
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    x, reference = load_data(case)
    model, is_text = case.folder / f"{form}.onnx", case.workload.tokens > 0
    if not model.exists():
        with writing(model) as path:
            if form == "dynamic":
                # The CPU provider's ConvInteger wants unsigned weights.
                kind = quantization.QuantType.QInt8 if is_text else quantization.QuantType.QUInt8
                quantization.quantize_dynamic(onnx.load(case.model), path, weight_type=kind)
            else:
                feeds = iter([{"x": x}])
                quantization.quantize_static(
                    onnx.load(case.model),
                    path,
                    SimpleNamespace(get_next=lambda: next(feeds, None)),
                    op_types_to_quantize=["MatMul"] if is_text else None,
                    per_channel=True,
                )
    on_cpu = contenders.plain_runner(contenders.open_session(model, "CPUExecutionProvider", {}))
    return model, relative_error(on_cpu(x), reference)


def int8_rows(cases: Mapping[str, Case], seconds: float) -> Iterator[Row]:
    """An int8 model may be 1.5 times as far from f32's output as it is on the CPU provider."""
    with ProcessPoolExecutor(mp_context=SPAWN) as pool:
        jobs = {(n, form): pool.submit(quantise, cases[n], form) for n in cases for form in FORMS}
    for name, case in cases.items():
        plain = measure_from_cold(case, case.model, seconds)
        for form in FORMS:
            model, cpu_error = jobs[name, form].result()
            own = measure_from_cold(case, model, seconds)
            gain, start = plain.ms / own.ms, own.first_ms / plain.first_ms
            figures = (f"{each:.3g}" for each in (plain.ms, own.ms, gain, start, own.error))
            yield [name, form, *figures], own.error <= 1.5 * cpu_error, gain >= 1.5 >= start


def auto_rows(cases: Mapping[str, Case], seconds: float) -> Iterator[Row]:
    """The f32 model's inputs and outputs are twice the bytes of the f16 export's."""
    for name, case in cases.items():
        half = replace(case, precision="f16")
        export = measure(half, half.model, {}, seconds)
        own = measure(case, case.model, {"precision": "auto"}, seconds)
        cost = own.ms / export.ms
        figures = (f"{each:.3g}" for each in (export.ms, own.ms, cost, own.error))
        yield [name, *figures], own.error < TOLERANCES["f16"], cost <= 1.15


def main() -> int:
    """Print the table and return the exit status."""
    parser = parser_of("python -m bench.precisions", __doc__, 0.3)
    parser.add_argument("mode", choices=("int8", "auto"))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS | WIDE, metavar="NAME")
    arguments = parser.parse_args()
    every, is_int8 = WORKLOADS | WIDE, arguments.mode == "int8"
    names = arguments.workloads or (
        QUANTISED if is_int8 else [n for n in every if n not in ONLY_F32]
    )
    cases = {name: Case(every[name], arguments.cache, smoke=arguments.smoke) for name in names}
    export_all([replace(c, precision="f32" if is_int8 else "f16") for c in cases.values()], False)

    facts = contenders.start_reprise(Settings({}, None))
    judged = is_reference_card({"contenders": {"reprise": facts}, "smoke": arguments.smoke})
    columns = ["form", "f32", "int8", "speed-up", "start"] if is_int8 else ["f16", "auto", "ratio"]
    rows = [["workload", *columns, "error", "verdict"]]
    for cells, is_right, is_met in (int8_rows if is_int8 else auto_rows)(cases, arguments.seconds):
        speed = ("met" if is_met else "MISSED") if judged else "not judged here"
        rows.append([*cells, speed if is_right else "WRONG"])
    print(", ".join(facts.values()), "", *report.table(rows), sep="\n")
    return int(any(row[-1] in ("WRONG", "MISSED") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
