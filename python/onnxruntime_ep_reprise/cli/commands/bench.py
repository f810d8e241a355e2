"""Time a model from host inputs to host outputs."""

import argparse
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import Device, _library, stats
from .. import arguments as types
from .. import comparison, inputs, model, progress
from ..report import Record, Report, UsageError, bytes_text, table
from ..tensors import Tensor

EXAMPLE = "reprise bench minilm.onnx --dim batch_size=8 --dim sequence_length=256 --compare"

_SECONDS = 2.0
_FEWEST_RUNS = 5
_PER_RUN = ("dispatches", "submits", "waits", "shader_compilations", "buffers_created")
_TIMES = ("load_ms", "first_run_ms", "min_ms", "median_ms", "p90_ms")
_TIME_TITLES = tuple(key.replace("_", " ") for key in _TIMES)
_CHOOSING_OPTIONS = {"backend", "deviceId", "powerPreference"}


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
        type=types.count,
        default=3,
        help="untimed runs after the first (default 3)",
    )
    parser.add_argument(
        "--backends",
        type=lambda text: text.replace(",", " ").split(),
        metavar="all|NAME,...",
        help="compare the adapters of these backends; implies --compare",
    )
    comparison.add_arguments(parser, "also time the CPU provider, and check the outputs against it")


def run(arguments: argparse.Namespace) -> Report:
    adapters = [] if arguments.backends is None else _adapters(arguments)
    session = model.DeviceSession(_on(adapters[0], arguments) if adapters else arguments)
    feeds = inputs.prepare(session.inputs, arguments)
    start_up = _warm_up(session, feeds, arguments.warmup)
    before: Mapping[str, Any] = stats()
    outputs, times = _measure(session, feeds, arguments.runs)
    after: Mapping[str, Any] = stats()
    per_run = {name: (after[name] - before[name]) / times["runs"] for name in _PER_RUN}
    report = session.describe()
    del session

    timings = {"reprise": start_up | times}
    check = None
    if comparison.wanted(arguments) or adapters:
        cpu = model.open_reference(arguments)
        start_up = _warm_up(cpu, feeds, arguments.warmup)
        reference, times = _measure(cpu, feeds, arguments.runs)
        timings["cpu"] = start_up | times
        check = comparison.compare(outputs, reference, comparison.tolerance(arguments))
        del cpu

    report.data |= {"per_run": per_run, "device_bytes": after["device_bytes"]}
    counts = ", ".join(f"{name.replace('_', ' ')} {count:g}" for name, count in per_run.items())
    report.lines += [f"per run  {counts}", f"memory   {bytes_text(after['device_bytes'])}"]
    report.add(inputs.describe(feeds))
    rows = [(name, t["runs"], *(f"{t[key]:.3f}" for key in _TIMES)) for name, t in timings.items()]
    header = ("provider", "runs", *_TIME_TITLES)
    report.add(Report({"times": timings}, table(header, rows)))
    if check:
        report.add(check)
    if check and adapters:
        first = {"device": adapters[0], "times": timings["reprise"], **check.data, "problem": None}
        others = [_try(device, arguments, feeds, reference) for device in adapters[1:]]
        report.add(_describe_adapters([first, *others]))
    return report


def _adapters(arguments: argparse.Namespace) -> list[Device]:
    """Those that --backends asks for, with the default first."""
    if arguments.device is not None or dict(arguments.option).keys() & _CHOOSING_OPTIONS:
        raise UsageError("--backends chooses the adapters itself, so nothing else may choose one")
    if "all" in arguments.backends:
        found = [device for each in _library.backends() for device in each["devices"]]
        # A large model would keep a software adapter for minutes.
        found = [device for device in found if device["kind"] != "software"] or found
    else:
        found = []
        for name in dict.fromkeys(arguments.backends):
            listed = _library.device_report(name)
            if not listed["devices"]:
                raise UsageError(listed["problem"])
            found += listed["devices"]
    if not found:
        raise UsageError("--backends gives no adapter; `reprise devices` lists them")
    default = [(device["runs_on"], device["name"]) for device in _library.devices()[:1]]
    return sorted(found, key=lambda device: (device["runs_on"], device["name"]) not in default)


def _on(device: Device, arguments: argparse.Namespace) -> argparse.Namespace:
    options = [*arguments.option, ("backend", device["backend"])]
    return types.changed(arguments, device=device["id"], option=options)


def _try(
    device: Device,
    arguments: argparse.Namespace,
    feeds: Mapping[str, Tensor],
    reference: Mapping[str, Tensor],
) -> Record:
    """An adapter that fails does not cost the figures of the others."""
    try:
        session = model.DeviceSession(_on(device, arguments))
        start_up = _warm_up(session, feeds, arguments.warmup)
        outputs, times = _measure(session, feeds, arguments.runs)
    except UsageError as error:
        failed: Record = {"times": None, "matches": False, "comparison": [], "problem": str(error)}
        return {"device": device, **failed}
    check = comparison.compare(outputs, reference, comparison.tolerance(arguments))
    return {"device": device, "times": start_up | times, **check.data, "problem": None}


def _describe_adapters(records: Sequence[Record]) -> Report:
    def row(record: Record) -> tuple[object, ...]:
        times = record["times"]
        figures = ["-"] * (len(_TIMES) + 1)
        if times:
            speed = records[0]["times"]["median_ms"] / times["median_ms"]
            figures = [*(f"{times[key]:.3f}" for key in _TIMES), f"{speed:.2f}x"]
        verdict = "matches" if record["matches"] else record["problem"] or "DIFFERS"
        return (*(record["device"][key] for key in ("backend", "id", "name")), *figures, verdict)

    header = ("backend", "id", "name", *_TIME_TITLES, "speed", "against the CPU")
    passed = all(record["matches"] for record in records)
    return Report({"backends": records}, table(header, map(row, records)), passed)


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
