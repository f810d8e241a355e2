"""Times Reprise against Microsoft's WebGPU provider, ORT's CUDA provider and PyTorch.

Exits 1 if Reprise gives a wrong output or misses a target that this machine can judge.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

from bench import decoders, language_models, report, startup, tracing, verdicts
from bench.contenders import CONTENDERS, Settings, present
from bench.export import export_all
from bench.measure import Record
from bench.worker import Worker
from bench.workloads import ONLY_F32, SWEEP, TOLERANCES, WIDE, WORKLOADS, Case

EVERY = WORKLOADS | WIDE | SWEEP


def provider_option(text: str) -> tuple[str, str]:
    """Parse KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="example: python -m bench --workloads gemm minilm --contenders reprise",
    )
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        choices=EVERY,
        default=list(WORKLOADS),
        metavar="NAME",
        help=f"default: {' '.join(WORKLOADS)}; or any of the wide suite or the sweep",
    )
    add("--wide", action="store_true", help=f"add the wide suite: {' '.join(WIDE)}")
    add("--sweep", action="store_true", help="add 40 layers of other networks, and a U-Net")
    add("--forms", action="store_true", help="also time Reprise in f16, and with dynamic axes")
    add("--start-up", action="store_true", help="also time a new process to its first result")
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: all that are present")
    add(
        "--language-models",
        nargs="*",
        choices=decoders.MODELS,
        help="time 4-bit language models instead of the workloads; default: all",
    )
    add("--accuracy-level", type=int, default=0, help="of the language models' MatMulNBits")
    add("--precision", choices=TOLERANCES, default="f32")
    add("--dynamic", action="store_true", help="export with dynamic batch and length")
    add("--exporter", choices=("torchscript", "dynamo"), default="torchscript")
    add("--smoke", action="store_true", help="tiny models, to try the benchmark itself")
    add(
        "--option",
        type=provider_option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a provider option for Reprise; may be repeated",
    )
    add(
        "--peer-folder",
        type=Path,
        help="use the onnxruntime-webgpu that `pip install --no-deps --target` put here, "
        "instead of the plugin onnxruntime-ep-webgpu",
    )
    add("--cuda-folder", type=Path, help="likewise, the folder of onnxruntime-gpu")
    add("--no-replay", action="store_true", help="skip graph switching and unseen lengths")
    add("--no-tracing", action="store_true", help="skip the cost of profiling and the verbose log")
    add("--seconds", type=float, default=0.3, help="time spent on each median (default 0.3)")
    add("--timeout", type=float, default=120, help="seconds before a silent contender is ended")
    add("--cache", type=Path, default=Path(__file__).parents[1] / ".cache" / "bench")
    add("--export-only", action="store_true", help="fill the cache and stop")
    add("--json", action="store_true", help="print JSON instead of tables")
    return parser.parse_args()


def time_case(case: Case, workers: dict[str, Worker], seconds: float) -> Record:
    """Load in all the contenders at once, then time each while the others are idle."""
    for worker in workers.values():
        worker.send("load", case)
    row = {who: worker.receive() for who, worker in workers.items()}
    for who, worker in workers.items():
        if "problem" not in row[who]:
            row[who] |= worker.call("time", seconds)
    progress = (f"{who} {cell.get('problem') or round(cell['ms'], 3)}" for who, cell in row.items())
    print(f"{case.workload.name}: {'; '.join(progress)}", file=sys.stderr, flush=True)
    return row


def other_forms(case: Case) -> dict[str, Case]:
    """Return the exports that --forms compares with a workload's own."""
    if case.workload.name not in WORKLOADS:
        return {}
    return {"f16": replace(case, precision="f16"), "dynamic": replace(case, dynamic=True)}


def time_replay(worker: Worker, cases: dict[str, Case], seconds: float) -> Record:
    """Measure what it costs to switch graph ids and to meet a new length."""
    probes = {
        f"switching ids ({name})": worker.call("switch_ids", cases[name], seconds)
        for name in ("mlp", "minilm")
        if name in cases
    }
    if "minilm" in cases:
        dynamic = replace(cases["minilm"], dynamic=True)
        probes["an unseen length (minilm)"] = worker.call("unseen_lengths", dynamic)
    return probes


def time_tracing(worker: Worker, cases: dict[str, Case], seconds: float) -> Record:
    """Measure what profiling and the verbose log cost, and how true their times are."""
    probes = {}
    if name := next((name for name in ("bert-1x128", "minilm") if name in cases), None):
        probes[f"tracing ({name})"] = worker.call("probe", tracing.overheads, cases[name], seconds)
    if gemm := cases.get("gemm"):
        probes["kernel times (gemm)"] = worker.call("probe", tracing.kernel_sum, gemm, seconds)
    return probes


def run(arguments: argparse.Namespace) -> Record | None:
    """Export and measure. Return None if only the export was asked for."""
    started = time.perf_counter()
    form = (arguments.precision, arguments.dynamic, arguments.smoke, arguments.exporter)
    names = [
        *arguments.workloads,
        *(WIDE if arguments.wide else ()),
        *(SWEEP if arguments.sweep else ()),
    ]
    names = [name for name in names if arguments.precision == "f32" or name not in ONLY_F32]
    cases = {name: Case(EVERY[name], arguments.cache, *form) for name in names}
    chosen = arguments.contenders or present()
    replay = "reprise" in chosen and not arguments.no_replay
    exports = list(cases.values())
    if replay and "minilm" in cases:
        exports.append(replace(cases["minilm"], dynamic=True))
    forms = {name: other_forms(case) if arguments.forms else {} for name, case in cases.items()}
    exports += [case for others in forms.values() for case in others.values()]
    if arguments.export_only:
        export_all(exports, "cuda" in chosen)
        return None

    settings = Settings(dict(arguments.option), arguments.peer_folder, arguments.cuda_folder)
    # Workers import their libraries while the exports run.
    workers = {who: Worker(who, settings, arguments.timeout) for who in dict.fromkeys(chosen)}
    try:
        export_all(exports, "cuda" in chosen)
        results: Record = {
            "precision": arguments.precision,
            "dynamic": arguments.dynamic,
            "smoke": arguments.smoke,
            "exporter": arguments.exporter,
            "options": settings.provider_options,
            "export_seconds": time.perf_counter() - started,
            "contenders": {who: worker.receive() for who, worker in workers.items()},
        }
        ready = {
            who: workers[who] for who in workers if "problem" not in results["contenders"][who]
        }
        results["workloads"] = {
            name: time_case(case, ready, arguments.seconds) for name, case in cases.items()
        }
        for name, others in forms.items():
            for label, case in others.items() if "reprise" in ready else ():
                row = time_case(case, {"reprise": ready["reprise"]}, arguments.seconds)
                results["workloads"][name][label] = row["reprise"]
        results["replay"] = {}
        if replay and "reprise" in ready:
            results["replay"] = time_replay(ready["reprise"], cases, arguments.seconds)
        results["tracing"] = {}
        if not arguments.no_tracing and "reprise" in ready:
            results["tracing"] = time_tracing(ready["reprise"], cases, arguments.seconds)
    finally:
        for worker in workers.values():
            worker.stop()
    results["start_up"], results["start_up_memory"] = {}, {}
    if arguments.start_up:
        results["start_up"], results["start_up_memory"] = startup.measure(
            [cases[name] for name in startup.WORKLOADS if name in cases],
            [who for who in startup.CONTENDERS if who in ready],
            settings,
            arguments.timeout,
            arguments.smoke,
        )
    verdicts.add_ratios(results)
    results["verdicts"] = [asdict(verdict) for verdict in verdicts.judge(results)]
    results["seconds"] = time.perf_counter() - started
    return results


def main() -> int:
    """Run the benchmark and return the exit status."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    arguments = parse_arguments()
    generating = arguments.language_models is not None
    results = language_models.run(arguments) if generating else run(arguments)
    render = language_models.render if generating else report.render
    if results is None:
        return 0
    print(json.dumps(results, indent=1) if arguments.json else render(results))
    return int(any(verdict["met"] is False for verdict in results["verdicts"]))


if __name__ == "__main__":
    sys.exit(main())
