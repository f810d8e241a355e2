"""Time a model from host inputs to host outputs."""

import argparse
from collections.abc import Iterator, Sequence

from ... import Device, _library, stats
from .. import arguments as types
from .. import comparison, inputs, model
from ..benchmark import providers, sizes, tables, timing
from ..benchmark.sizes import Case
from ..benchmark.timing import Outputs, Timing
from ..report import Record, Report, UsageError, bytes_text

EXAMPLE = "reprise bench minilm.onnx --dim batch_size=1..8 --threads 4 --providers all"

_PER_RUN = ("dispatches", "submits", "waits", "shader_compilations", "buffers_created")
_CHOOSING_OPTIONS = {"backend", "deviceId", "powerPreference"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser, ranges=True)
    timing.add_arguments(parser)
    parser.add_argument(
        "--backends",
        type=lambda text: text.replace(",", " ").split(),
        metavar="all|NAME,...",
        help="compare the adapters of these backends; implies --compare",
    )
    providers.add_arguments(parser)
    comparison.add_arguments(parser, "also time the CPU provider, and check the outputs against it")


def run(arguments: argparse.Namespace) -> Report:
    timing.check_arguments(arguments)
    cases, others = sizes.cases(arguments), providers.chosen(arguments)
    adapters = [] if arguments.backends is None else _adapters(arguments)
    compares = bool(comparison.wanted(arguments) or adapters or arguments.providers)

    # One session is open at a time, so that none takes another's memory.
    session = model.DeviceSession(_on(adapters[0], arguments) if adapters else arguments)
    report = session.describe()
    results = [_time_reprise(session, case, compares) for case in cases]
    del session
    parts = [part for part, _ in results]
    references = _time_cpu(cases, results) if compares else []
    del results

    records = [part.data for part in parts]
    for record in records:
        if arguments.providers:
            record["providers"] = []
        if adapters:
            first = {key: record[key] for key in ("matches", "comparison")} | {"problem": None}
            record["backends"] = [
                {"device": adapters[0], "times": record["times"]["reprise"]} | first
            ]
    for provider, options in others.items():
        found = providers.measure(provider, options, cases)
        for result, record, reference in zip(found, records, references, strict=True):
            row = _row(result.timing or str(result.problem), reference, arguments)
            record["providers"].append(
                {"provider": result.name, "cpu_nodes": result.cpu_nodes} | row
            )
    for device in adapters[1:]:
        timings = _time_adapter(_on(device, arguments), cases)
        for each, record, reference in zip(timings, records, references, strict=True):
            record["backends"].append({"device": device} | _row(each, reference, arguments))
    return _finish(report, parts, arguments)


def _time_reprise(
    session: model.Session, case: Case, keeps_outputs: bool
) -> tuple[Report, list[Outputs]]:
    feeds = inputs.prepare(session.inputs, case.arguments)
    try:
        found = timing.measure(session, feeds, case.arguments, stats)
    except UsageError as error:
        raise UsageError(f"at {case.label}, {error}" if case.label else error) from error
    before, after = found.counters
    per_run = {name: (after[name] - before[name]) / found.times["runs"] for name in _PER_RUN}
    counts = ", ".join(f"{name.replace('_', ' ')} {count:g}" for name, count in per_run.items())
    part = Report(
        {"label": case.label, "per_run": per_run, "device_bytes": after["device_bytes"]},
        [f"per run  {counts}", f"memory   {bytes_text(after['device_bytes'])}"],
    )
    part.add(inputs.describe(feeds))
    part.data["times"] = {"reprise": found.times}
    if not keeps_outputs:
        part.add(Report(lines=tables.times(part.data)))
    return part, found.outputs if keeps_outputs else []


def _time_cpu(cases: Sequence[Case], ours: Sequence[tuple[Report, list[Outputs]]]) -> list[Outputs]:
    """Adds the CPU's times and the check to each report, and returns the CPU's outputs."""
    cpu = model.open_reference(cases[0].arguments)
    references = []
    for case, (part, outputs) in zip(cases, ours, strict=True):
        found = timing.measure(cpu, inputs.prepare(cpu.inputs, case.arguments), case.arguments)
        references.append(found.outputs[0])
        part.data["times"]["cpu"] = found.times
        part.add(Report(lines=tables.times(part.data)))
        part.add(_check(outputs, references[-1], case.arguments))
    return references


def _check(outputs: Sequence[Outputs], reference: Outputs, arguments: argparse.Namespace) -> Report:
    """That of a thread that differs, if one does."""
    checks = (comparison.compare(o, reference, comparison.tolerance(arguments)) for o in outputs)
    return min(checks, key=lambda check: check.passed)


def _row(found: Timing | str, reference: Outputs, arguments: argparse.Namespace) -> Record:
    """`found` may be why there are no figures."""
    if isinstance(found, str):
        return {"times": None, "matches": False, "comparison": [], "problem": found}
    check = _check(found.outputs, reference, arguments)
    return {"times": found.times, **check.data, "problem": None}


def _finish(report: Report, parts: Sequence[Report], arguments: argparse.Namespace) -> Report:
    records = [part.data for part in parts]
    first = records[0]
    rows = [row for r in records for key in ("providers", "backends") for row in r.get(key, ())]
    report.passed = all(part.passed for part in parts) and all(row["matches"] for row in rows)
    report.data |= {key: value for key, value in first.items() if key != "label"}
    if "matches" in first:
        report.data["matches"] = all(record["matches"] for record in records)
    report.data |= {"threads": arguments.threads, "pause_ms": arguments.pause, "sizes": records}
    if arguments.threads > 1 or arguments.pause:
        report.lines.append(f"threads  {arguments.threads}, pausing {arguments.pause:g} ms")
    if len(parts) > 1:
        report.lines.append(f"memory   {bytes_text(max(r['device_bytes'] for r in records))}")
        report.add(Report(lines=tables.sweep(records)))
        return report
    report.lines += parts[0].lines
    if first.get("providers"):
        report.add(Report(lines=tables.providers(first)))
    elif "all" in arguments.providers:
        report.add(Report(lines=["No other provider is installed."]))
    if "backends" in first:
        report.add(Report(lines=tables.backends(first)))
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


def _time_adapter(arguments: argparse.Namespace, cases: Sequence[Case]) -> Iterator[Timing | str]:
    """An adapter that fails gives the reason, and does not cost the figures of the others."""
    session = None
    for case in cases:
        try:
            session = session or model.DeviceSession(arguments)
            feeds = inputs.prepare(session.inputs, case.arguments)
            yield timing.measure(session, feeds, case.arguments)
        except UsageError as error:
            yield str(error)
