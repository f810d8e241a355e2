"""Show which nodes run where and why, and what was fused into each dispatch."""

import argparse
import json
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._interrupt import scratch_folder
from .. import arguments as types
from .. import inputs, model, output_files, profile_data
from ..report import PartialError, Record, Report, UsageError, bytes_text, table

EXAMPLE = "reprise explain minilm.onnx --nodes --shader 3 --html graph.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument("--nodes", action="store_true", help="name every node of each dispatch")
    parser.add_argument(
        "--shader",
        action="append",
        default=[],
        type=types.whole_number,
        metavar="N",
        help="print the shader of dispatch N; may be repeated",
    )
    parser.add_argument("--shaders", action="store_true", help="print every shader")
    parser.add_argument("--why", action="store_true", help="say why fusions were not made")
    parser.add_argument("--ir", action="store_true", help="print each program's graph")
    parser.add_argument(
        "--html",
        type=Path,
        metavar="FILE",
        help="also time the model, and draw its graph as a page",
    )
    parser.add_argument(
        "--runs", type=types.positive_number, default=5, help="timed runs for --html (default 5)"
    )


@dataclass
class _Findings:
    """What was learnt before the end, or before a failure."""

    report: Report
    records: list[Record] = field(default_factory=list)
    cpu_nodes: list[tuple[str, str]] | None = None
    runs: list[profile_data.Run] = field(default_factory=list)
    error: UsageError | None = None


def run(arguments: argparse.Namespace) -> Report:
    if arguments.html:
        output_files.check_destination(arguments.html, ".html", inputs.sources(arguments))
    with scratch_folder() as folder:
        found = _observe(arguments, Path(folder, "explain.jsonl"))
    if found.error and not found.records:
        raise found.error

    report, error = found.report, found.error and str(found.error)
    nodes = final_placement(found.records, found.cpu_nodes)
    programs = [record for record in found.records if record["kind"] == "program"]
    notes = [note for program in programs for note in program["notes"]]
    _keep_what_was_asked(programs, arguments, complete=not error)
    named = [node["name"] for node in nodes if error and f"node '{node['name']}' (" in error]
    report.data |= {"nodes": nodes, "programs": programs}
    report.data |= {"error": error, "failed_node": max(named, key=len, default=None)}
    report.add(Report(lines=_placement_lines(nodes)))
    operators = {node["name"]: node["op"] for node in nodes}
    for number, program in enumerate(programs, 1):
        report.add(Report(lines=_program_lines(number, program, operators, arguments.nodes)))
    if arguments.html:
        report.add(_draw(arguments, report.data, found.runs, notes))
    if found.error:
        report.add(Report(lines=["That is as far as it got."]))
        raise PartialError(str(found.error), report) from found.error
    return report


def _observe(arguments: argparse.Namespace, log: Path) -> _Findings:
    log.touch()

    def records() -> list[Record]:
        with log.open(encoding="utf-8", errors="replace") as lines:
            return [json.loads(line) for line in lines]

    try:
        session = model.DeviceSession(arguments, bool(arguments.html), explainFile=str(log))
    except UsageError as error:
        known: Record = {"model": str(arguments.model), "device": None, "inputs": []}
        report = Report(known | {"cpu_nodes": None}, [f"model    {arguments.model}"])
        return _Findings(report, records(), error=error)
    feeds = inputs.prepare(session.inputs, arguments)
    found = _Findings(session.describe(), cpu_nodes=session.cpu_nodes())
    found.report.add(inputs.describe(feeds))
    try:
        session.timed_run(feeds)  # With dynamic shapes, nothing is compiled before a run.
        found.records = records()
        if arguments.html:
            found.runs = profile_data.time_runs(session, feeds, arguments.runs, earlier=1)
    except UsageError as error:
        # A traceback would keep the session, and Windows does not delete a file that is open.
        found.records, found.error = records(), UsageError(str(error))
    return found


def _draw(
    arguments: argparse.Namespace,
    data: Record,
    runs: Sequence[profile_data.Run],
    notes: Sequence[str],
) -> Report:
    from .. import drawing  # It imports onnx, which the other commands should not wait for.
    from ..drawing import groups, wiring

    groups.time_cpu_nodes(data["nodes"], runs)
    added = {"groups": groups.of(data["programs"], runs)}
    page = drawing.page(data | added, wiring.read(arguments), notes)
    with output_files.replacing(arguments.html) as partial:
        partial.write_text(page, encoding="utf-8")
    return Report(added, [f"Wrote {arguments.html}"])


def final_placement(
    records: Iterable[Record], cpu_nodes: Collection[tuple[str, str]] | None
) -> list[Record]:
    """The provider's last word on each node.

    A node that it declined need not have gone to the CPU: ORT may have replaced it by its
    definition, folded it, or offered it as part of an If or Loop. So ORT's own list decides,
    where the model loaded and there is one.
    """
    latest = {
        node["name"]: node
        for record in records
        if record["kind"] == "placement"
        for node in record["nodes"]
    }
    if cpu_nodes is None:
        return list(latest.values())
    on_cpu = set(cpu_nodes)
    return [
        node
        for node in latest.values()
        if node["device"] or on_cpu & {(node["name"], node["op"]), ("", node["op"])}
    ]


def _keep_what_was_asked(
    programs: Sequence[Record], arguments: argparse.Namespace, complete: bool
) -> None:
    """Numbers the dispatches through all programs, and drops the long texts not asked for."""
    dispatches = [dispatch for program in programs for dispatch in program["dispatches"]]
    for number in arguments.shader:
        if complete and number >= len(dispatches):
            raise UsageError(
                f"there is no dispatch {number}: the model has {len(dispatches)}, numbered from 0"
            )
    for number, dispatch in enumerate(dispatches):
        dispatch["number"] = number
        if not arguments.shaders and number not in arguments.shader:
            del dispatch["shader"]
    for program in programs:
        del program["kind"]
        if not arguments.ir:
            del program["ir"]
        if not arguments.why:
            del program["notes"]


def _count_text(names: Iterable[str]) -> str:
    return ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items())


def _placement_lines(nodes: Sequence[Record]) -> list[str]:
    claimed = sorted(node["op"] for node in nodes if node["device"])
    lines = textwrap.wrap(
        f"On the device, {len(claimed)} nodes: {_count_text(claimed) or 'none'}",
        width=100,
        subsequent_indent="  ",
    )
    declined = [(n["name"], n["op"], n["reason"] or "-") for n in nodes if not n["device"]]
    if declined:
        lines += ["", "On the CPU:", *table(("node", "op", "reason"), declined)]
    return lines


def _program_lines(
    number: int, program: Record, operators: dict[str, str], name_nodes: bool
) -> list[str]:
    dispatches = program["dispatches"]
    lines = [
        f"Program {number}: {len(dispatches)} dispatches, {bytes_text(program['slot_bytes'])} of "
        f"intermediates ({bytes_text(program['peak_live_bytes'])} live at the peak)",
        *(f"  input  {text}" for text in program["inputs"]),
        *(f"  guard  {text}" for text in program["guards"]),
        "",
    ]
    header, *rows = table(
        ("#", "kernel", "variant", "shapes", "fused"),
        [
            (
                d["number"],
                d["kernel"],
                d["variant"],
                d["shapes"],
                _count_text(operators.get(name, name) for name in d["nodes"]),
            )
            for d in dispatches
        ],
    )
    lines.append(header)
    for row, dispatch in zip(rows, dispatches, strict=True):
        lines.append(row)
        if name_nodes:
            lines += [f"      {name}" for name in dispatch["nodes"]]
    if "notes" in program:
        lines += ["", *(program["notes"] or ["No fusion was left out."])]
    if "ir" in program:
        lines += ["", f"Graph of program {number}:", *_text_lines(program["ir"])]
    for dispatch in dispatches:
        if "shader" in dispatch:
            lines += ["", f"// Dispatch {dispatch['number']}", *_text_lines(dispatch["shader"])]
    return lines


def _text_lines(text: str) -> list[str]:
    return text.rstrip().split("\n")
