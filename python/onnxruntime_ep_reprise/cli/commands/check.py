"""Find where and why a model differs from the CPU; or, without a model, test the GPU itself."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import comparison, inputs, model, output_files, tensor_files
from ..report import Record, Report, UsageError, shape_text, table

if TYPE_CHECKING:
    from ..divergence import Mismatch, Overflow, Search
    from ..pieces import Piece, Whole

EXAMPLE = "reprise check minilm.onnx -i inputs.npz --save fault.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser, needs_model=False)
    inputs.add_arguments(parser)
    comparison.add_tolerance(parser, "a model that uses float16")
    parser.add_argument(
        "--save",
        type=Path,
        metavar="FILE.onnx",
        help="write the node as a small model, and its inputs as FILE.npz",
    )
    parser.add_argument(
        "--float64",
        action=argparse.BooleanOptionalAction,
        help="compare both providers with float64, node by node (default: if an output differs, "
        "or precision is reduced)",
    )


def run(arguments: argparse.Namespace) -> Report:
    from ..divergence import Search
    from ..pieces import Whole

    if arguments.model is None:
        return _self_test(arguments)
    session = model.DeviceSession(arguments)
    whole = Whole(arguments.model)
    if arguments.save:
        sources = inputs.sources(arguments)
        output_files.check_destination(arguments.save, ".onnx", sources)
        output_files.check_destination(arguments.save.with_suffix(".npz"), ".npz", sources)
    has_halves = whole.uses_float16()
    tolerance = comparison.tolerance(arguments)
    if tolerance is None:
        tolerance = comparison.HALF_TOLERANCE if has_halves else comparison.FLOAT_TOLERANCE
    feeds = inputs.prepare(session.inputs, arguments)
    outputs, _ = session.timed_run(feeds)
    report = session.describe()
    del session
    reference, _ = model.open_literal(arguments).timed_run(feeds)
    report.data |= {"tolerance": tolerance, "divergence": None, "saved": None}
    report.add(inputs.describe(feeds))
    report.add(comparison.compare(outputs, reference, tolerance))

    search = Search(arguments, whole, feeds, tolerance)
    overflows = search.overflows() if has_halves else []
    report.data |= {"overflows": [], "float64": None}
    if overflows:
        report.add(_describe_overflows(whole, overflows))
    if not report.passed:
        report.add(_trace(arguments, whole, search))
    elif arguments.save:
        report.add(Report(lines=["Nothing diverges, so nothing was saved."]))
    by_default = not report.passed or has_halves or comparison.reduces_precision(arguments)
    if by_default if arguments.float64 is None else arguments.float64:
        from ..accuracy.diagnosis import Diagnosis

        failing = [each["name"] for each in report.data["comparison"] if each["problem"]]
        try:
            diagnosis = Diagnosis(arguments, whole, search, feeds, reference)
            report.add(diagnosis.report(outputs, failing))
        except (UsageError, MemoryError) as error:  # What was found so far still stands.
            problem = str(error) or "out of memory"
            lines = [f"The comparison with float64 failed: {problem}"]
            report.add(Report({"float64": {"cause": None, "problem": problem}}, lines))
    return report


def _self_test(arguments: argparse.Namespace) -> Report:
    from .. import self_test

    about_models = argparse.ArgumentParser()
    inputs.add_arguments(about_models)
    defaults = vars(about_models.parse_args([])) | {"save": None, "float64": None}
    if any(getattr(arguments, name) != value for name, value in defaults.items()):
        raise UsageError(
            "inputs, sizes, --float64 and --save need a model; the self-test has its own"
        )
    return self_test.run(arguments)


def _describe_overflows(whole: "Whole", overflows: Sequence["Overflow"]) -> Report:
    records = [
        whole.identify(each.node)
        | {"value": each.value, "count": each.count, "largest": each.largest}
        for each in overflows
    ]
    rows = [[*(record | {"largest": f"{record['largest']:.6g}"}).values()] for record in records]
    header = ("node", "op", "value", "elements", "largest")
    return Report({"overflows": records}, ["float16 overflows (past 65504):", *table(header, rows)])


def _trace(arguments: argparse.Namespace, whole: "Whole", search: "Search") -> Report:
    found = search.first_stored() or search.first_fused()
    if found is None:
        return Report(lines=["No node diverges when the model is run again in parts."])
    number, mismatch = found
    piece, reproduces = search.isolate(number)
    nodes = sum(node.op_type != "Constant" for node in piece.proto.graph.node)
    record = whole.identify(number) | _measure(mismatch)
    record["nodes_to_reproduce"] = nodes if reproduces else None

    verdict = "it also differs alone, on the CPU's values of its inputs"
    if not reproduces:
        verdict = "it matches on the CPU's values of its inputs, so the error builds up before it"
    elif nodes > 1:
        verdict = f"it matches alone, and differs in a piece of {nodes} nodes that ends in it"
    error = record["problem"]
    if record["relative_error"] is not None:
        error = f"{record['relative_error']:.2e} relative, {error}"
    lines = [
        f"First to diverge: node '{record['node']}' ({record['op']})",
        f"  value  {record['value']}, {record['type']} {shape_text(record['shape'])}",
        f"  error  {error}",
    ]
    if worst := record["worst"]:
        lines.append(
            f"  worst  at {worst['index']}: {worst['device']}, for {worst['cpu']} on the CPU"
        )
    report = Report({"divergence": record}, [*lines, f"  cause  {verdict}"])
    if arguments.save:
        report.add(_save(arguments, whole.self_contained(piece, search.trace), piece, search))
    return report


def _measure(mismatch: "Mismatch") -> Record:
    """Elements are given as text, because JSON has no NaN or infinity."""
    ours, reference = mismatch.ours, mismatch.reference
    worst = None
    if ours.shape == reference.shape and ours.size and ours.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            gap = np.abs(ours.astype(np.float64) - reference)
        same = (ours == reference) | ((ours != ours) & (reference != reference))
        at = np.unravel_index(np.where(same, -1, gap).argmax(), ours.shape)
        worst = {"index": list(map(int, at)), "device": str(ours[at]), "cpu": str(reference[at])}
    return {
        "value": mismatch.value,
        "type": ours.dtype.name,
        "shape": list(ours.shape),
        "problem": mismatch.difference.problem,
        "relative_error": mismatch.difference.relative_error,
        "worst": worst,
    }


def _save(
    arguments: argparse.Namespace, content: bytes, piece: "Piece", search: "Search"
) -> Report:
    path: Path = arguments.save
    archive = path.with_suffix(".npz")
    with output_files.replacing(path) as partial:
        partial.write_bytes(content)
        if piece.feeds:
            tensor_files.write(archive, piece.feeds)
    words = ["reprise", "check", str(path), *(["-i", str(archive)] if piece.feeds else [])]
    words += ["--tolerance", repr(search.tolerance)]
    words += [word for name, value in arguments.option for word in ("-o", f"{name}={value}")]
    if arguments.device is not None:
        words += ["--device", str(arguments.device)]
    saved = {"model": str(path), "inputs": str(archive) if piece.feeds else None}
    command = shlex.join(words)
    return Report({"saved": saved | {"command": command}}, [f"Saved. To run it again: {command}"])
