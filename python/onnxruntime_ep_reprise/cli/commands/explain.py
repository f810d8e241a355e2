"""Show which nodes run where and why, and what was fused into each dispatch."""

import argparse
import json
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ..._interrupt import scratch_folder
from .. import arguments as types
from .. import inputs, model
from ..report import Record, Report, UsageError, bytes_text, table

EXAMPLE = "reprise explain minilm.onnx --nodes --shader 3"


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


def run(arguments: argparse.Namespace) -> Report:
    with scratch_folder() as folder:
        log = Path(folder, "explain.jsonl")
        log.touch()
        session = model.DeviceSession(arguments, explainFile=str(log))
        feeds = inputs.prepare(session.inputs, arguments)
        session.timed_run(feeds)  # With dynamic shapes, nothing is compiled before a run.
        report, cpu_nodes = session.describe(), session.cpu_nodes()
        del session  # Windows does not delete a file that is open.
        with log.open(encoding="utf-8", errors="replace") as lines:
            records = [json.loads(line) for line in lines]

    nodes = final_placement(records, cpu_nodes)
    programs = [record for record in records if record["kind"] == "program"]
    _keep_what_was_asked(programs, arguments)
    report.data |= {"nodes": nodes, "programs": programs}
    report.add(inputs.describe(feeds))
    report.add(Report(lines=_placement_lines(nodes)))
    operators = {node["name"]: node["op"] for node in nodes}
    for number, program in enumerate(programs, 1):
        report.add(Report(lines=_program_lines(number, program, operators, arguments.nodes)))
    return report


def final_placement(
    records: Iterable[Record], cpu_nodes: Collection[tuple[str, str]]
) -> list[Record]:
    """The provider's last word on each node.

    A node that it declined need not have gone to the CPU: ORT may have replaced it by its
    definition, folded it, or offered it as part of an If or Loop. So ORT's own list decides.
    """
    latest = {
        node["name"]: node
        for record in records
        if record["kind"] == "placement"
        for node in record["nodes"]
    }
    on_cpu = set(cpu_nodes)
    return [
        node
        for node in latest.values()
        if node["device"] or on_cpu & {(node["name"], node["op"]), ("", node["op"])}
    ]


def _keep_what_was_asked(programs: Sequence[Record], arguments: argparse.Namespace) -> None:
    """Numbers the dispatches through all programs, and drops the long texts not asked for."""
    dispatches = [dispatch for program in programs for dispatch in program["dispatches"]]
    for number in arguments.shader:
        if number >= len(dispatches):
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
