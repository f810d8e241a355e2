"""Group the kernels of a REPRISE_VERBOSE log, or write one of them as a model."""

import argparse
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import arguments as types
from .. import output_files
from ..report import Record, Report, UsageError, table
from ..verbose_log import TEXT_COLUMNS, Kernel, Log

EXAMPLE = "reprise verbose-report run.log --by operator,shapes"

_MOST_LINES_NAMED = 5


def _columns(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in TEXT_COLUMNS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(TEXT_COLUMNS)}")
    return list(dict.fromkeys(names))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, help="a file, or - for standard input")
    parser.add_argument(
        "--by",
        type=_columns,
        default="operator,kernel",
        metavar="COLUMNS",
        help=f"a comma list of {', '.join(TEXT_COLUMNS)} (default operator,kernel)",
    )
    parser.add_argument(
        "--operation",
        choices=("exec", "create"),
        default="exec",
        help="group the kernels' runs (default), or their compilations",
    )
    parser.add_argument(
        "--line", type=types.positive_number, metavar="N", help="take the kernel on this line"
    )
    parser.add_argument(
        "--save", type=Path, metavar="FILE.onnx", help="write that kernel as a model of its own"
    )


def run(arguments: argparse.Namespace) -> Report:
    if (arguments.line is None) != (arguments.save is None):
        raise UsageError("--line and --save go together")
    log = Log(arguments.log)
    if arguments.save:
        return _save(log, arguments.line, arguments.save)
    chosen = (k for k in log.kernels() if k.text["operation"].startswith(arguments.operation))
    groups = _group(chosen, arguments.by)
    if not groups:
        raise UsageError(
            f"{log.path} has no whole {arguments.operation} line: make a log with "
            f"REPRISE_VERBOSE=profile_{arguments.operation}. {_damage(log.damaged)}"
        )
    report = _describe(groups, arguments.by, rates=arguments.operation == "exec")
    report.data["damaged_lines"] = log.damaged
    if log.damaged:
        report.add(Report(lines=[_damage(log.damaged)]))
    return report


@dataclass
class _Total:
    calls: int = 0
    ms: float = 0
    flops: int = 0
    bytes: int = 0
    min_ms: float = math.inf
    max_ms: float = -1
    slowest_line: int = 0

    def add(self, kernel: Kernel) -> None:
        self.calls += 1
        self.ms += kernel.ms
        self.flops += kernel.flops
        self.bytes += kernel.bytes
        self.min_ms = min(self.min_ms, kernel.ms)
        if kernel.ms > self.max_ms:
            self.max_ms, self.slowest_line = kernel.ms, kernel.line


def _group(kernels: Iterable[Kernel], columns: Sequence[str]) -> list[Record]:
    totals: dict[tuple[str, ...], _Total] = defaultdict(_Total)
    for kernel in kernels:
        totals[tuple(kernel.text[name] for name in columns)].add(kernel)
    ranked = sorted(totals.items(), key=lambda item: -item[1].ms)
    return [dict(zip(columns, key, strict=True)) | vars(total) for key, total in ranked]


def _describe(groups: list[Record], columns: Sequence[str], rates: bool) -> Report:
    calls, ms = (sum(group[key] for group in groups) for key in ("calls", "ms"))

    def ratio(part: float, whole: float, form: str) -> str:
        return format(part / whole, form) if whole else "-"

    rows = [
        (
            f"{g['ms']:.4f}",
            ratio(g["ms"], ms, ".1%"),
            g["calls"],
            *(f"{time:.4f}" for time in (g["ms"] / g["calls"], g["min_ms"], g["max_ms"])),
            ratio(g["flops"] / 1e9, rates * g["ms"], ".3g"),
            ratio(g["bytes"] / 1e6, rates * g["ms"], ".4g"),
            g["slowest_line"],
            *(g[name] or "-" for name in columns),
        )
        for g in groups
    ]
    header = ("ms", "share", "calls", "mean", "min", "max", "TFLOP/s", "GB/s", "line", *columns)
    lines = [*table(header, rows), "", f"{calls} kernels, {ms:.4f} ms"]
    return Report({"groups": groups, "calls": calls, "ms": ms}, lines)


def _damage(lines: Sequence[int]) -> str:
    if not lines:
        return ""
    named = ", ".join(map(str, lines[:_MOST_LINES_NAMED]))
    more = len(lines) - _MOST_LINES_NAMED
    return f"Lines left out, as cut or damaged: {named}" + f" and {more} more" * (more > 0)


def _save(log: Log, line: int, path: Path) -> Report:
    from .. import kernel_models

    output_files.check_destination(path, ".onnx", [log.path])
    kernel = next((kernel for kernel in log.kernels() if kernel.line >= line), None)
    if kernel is None or kernel.line != line:
        raise UsageError(f"line {line} of {log.path} is not the whole line of a kernel")
    text = kernel.text
    model = kernel_models.build(text["kernel"], text["operator"], text["variant"], text["shapes"])
    with output_files.replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())
    command = ["reprise", "profile", str(path)]
    if text["kernel"] == "matmul":
        command += ["-o", f"tuning={text['variant']}"]
    lines = [
        f"Wrote {path}: the kernel {text['kernel']} on {text['shapes']}, without what was fused.",
        f"Time it with: {shlex.join(command)}",
    ]
    return Report({"file": str(path), "kernel": text, "command": command}, lines)
