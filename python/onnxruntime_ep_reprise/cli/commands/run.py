"""Run a model once on the device, and summarise, save or check its outputs."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .. import comparison, inputs, model, output_files, tensor_files
from ..report import Record, Report, table
from ..tensors import Tensor

EXAMPLE = "reprise run resnet.onnx -i picture.npy --save outputs.npz --compare"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument("--save", type=Path, metavar="FILE.npz", help="write the outputs here")
    comparison.add_arguments(parser, "check the outputs against the CPU provider's")


def run(arguments: argparse.Namespace) -> Report:
    if arguments.save:
        output_files.check_destination(arguments.save, ".npz", inputs.sources(arguments))
    session = model.DeviceSession(arguments)
    feeds = inputs.prepare(session.inputs, arguments)
    outputs, elapsed = session.timed_run(feeds)

    report = session.describe()
    report.data |= {"load_ms": session.load_ms, "first_run_ms": elapsed}
    report.lines.append(f"time     {session.load_ms:.1f} ms to load, {elapsed:.1f} ms to run first")
    if arguments.save:
        tensor_files.write(arguments.save, outputs)
        report.data["saved"] = str(arguments.save)
        report.lines.append(f"saved    {arguments.save}")
    report.add(inputs.describe(feeds))
    report.add(_describe_outputs(outputs))
    if comparison.wanted(arguments):
        reference, _ = model.open_reference(arguments).timed_run(feeds)
        report.add(comparison.compare(outputs, reference, comparison.tolerance(arguments)))
    return report


def _summarise(name: str, tensor: Tensor) -> Record:
    """The range is that of the finite values, because JSON has no others."""
    summary: Record = {"name": name, "type": tensor.dtype.name, "shape": list(tensor.shape)}
    numbers = tensor if tensor.dtype.kind in "biuf" else np.empty(0)
    finite = numbers[np.isfinite(numbers)]
    return summary | {
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "not_finite": numbers.size - finite.size,
    }


def _describe_outputs(outputs: Mapping[str, Tensor]) -> Report:
    def cell(value: object) -> object:
        return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else value

    summaries = [_summarise(name, tensor) for name, tensor in outputs.items()]
    rows = [[cell(value) for value in summary.values()] for summary in summaries]
    header = ("output", "type", "shape", "min", "max", "not finite")
    return Report({"outputs": summaries}, table(header, rows))
