"""Time a model from host inputs to host outputs."""

import argparse
import itertools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import stats
from .. import arguments as types
from .. import comparison, inputs, model, progress
from ..report import Report, bytes_text, table
from ..tensors import Tensor

EXAMPLE = "reprise bench minilm.onnx --dim batch_size=8 --dim sequence_length=256 --compare"

_SECONDS = 2.0
_FEWEST_RUNS = 5
_PER_RUN = ("dispatches", "submits", "waits", "shader_compilations", "buffers_created")
_TIMES = ("load_ms", "first_run_ms", "min_ms", "median_ms", "p90_ms")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--runs",
        type=types.positive_number,
        help=f"timed runs (default: those that fit in {_SECONDS:g} s, at least {_FEWEST_RUNS})",
    )
    parser.add_argument(
        "--warmup",
        type=types.whole_number,
        default=3,
        help="untimed runs after the first (default 3)",
    )
    comparison.add_arguments(parser, "also time the CPU provider, and check the outputs against it")


def run(arguments: argparse.Namespace) -> Report:
    session = model.DeviceSession(arguments)
    feeds = inputs.prepare(session.inputs, arguments)
    start_up = _warm_up(session, feeds, arguments.warmup)
    before: Mapping[str, Any] = stats()
    outputs, times = _measure(session, feeds, arguments.runs)
    after: Mapping[str, Any] = stats()
    per_run = {name: (after[name] - before[name]) / times["runs"] for name in _PER_RUN}

    timings = {"reprise": start_up | times}
    check = None
    if comparison.wanted(arguments):
        cpu = model.open_reference(arguments)
        start_up = _warm_up(cpu, feeds, arguments.warmup)
        reference, times = _measure(cpu, feeds, arguments.runs)
        timings["cpu"] = start_up | times
        check = comparison.compare(outputs, reference, arguments.tolerance)

    report = session.describe()
    report.data |= {"per_run": per_run, "device_bytes": after["device_bytes"]}
    counts = ", ".join(f"{name.replace('_', ' ')} {count:g}" for name, count in per_run.items())
    report.lines += [f"per run  {counts}", f"memory   {bytes_text(after['device_bytes'])}"]
    report.add(inputs.describe(feeds))
    rows = [(name, t["runs"], *(f"{t[key]:.3f}" for key in _TIMES)) for name, t in timings.items()]
    header = ("provider", "runs", *(key.replace("_", " ") for key in _TIMES))
    report.add(Report({"times": timings}, table(header, rows)))
    if check:
        report.add(check)
    return report


def _warm_up(session: model.Session, feeds: Mapping[str, Tensor], runs: int) -> dict[str, float]:
    _, first = session.timed_run(feeds)
    for _ in progress.over(range(runs), "warming up", "run"):
        session.timed_run(feeds)
    return {"load_ms": session.load_ms, "first_run_ms": first}


def _measure(
    session: model.Session, feeds: Mapping[str, Tensor], runs: int | None
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """The last run's outputs, so that the check covers what was timed, and the times."""
    deadline = time.perf_counter() + _SECONDS
    until_deadline = itertools.takewhile(
        lambda n: n < _FEWEST_RUNS or time.perf_counter() < deadline, itertools.count()
    )
    times: list[float] = []
    for _ in progress.over(range(runs) if runs else until_deadline, "timing", "run"):
        outputs, elapsed = session.timed_run(feeds)
        times.append(elapsed)
    return outputs, {
        "runs": len(times),
        "min_ms": min(times),
        "median_ms": float(np.median(times)),
        "p90_ms": float(np.percentile(times, 90)),
    }
