"""Reads the kernels' lines out of a log that may hold much else."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import progress
from .report import UsageError

TEXT_COLUMNS = (
    "operation",
    "session",
    "graph_id",
    "operator",
    "kernel",
    "variant",
    "nodes",
    "shapes",
)
_COLUMNS = (*TEXT_COLUMNS, "flops", "bytes", "time")

_START = re.compile(r"reprise_verbose,v(\d+),")
# Another separator, quotes around the first cell or the line, or a short row filled up with cells.
_FROM_SPREADSHEET = re.compile(
    r'reprise_verbose[;\t]|"reprise_verbose\b|reprise_verbose,v1,info,.*,,$'
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_TEMPLATE = "template:"
_OTHER_OPERATIONS = {"info", "error", "dispatch"}
# A time always has six decimals, which is how a line that was cut inside it is known.
_TIME = re.compile(r"[0-9]{1,12}\.[0-9]{6}")
_COUNT = re.compile(r"[0-9]{1,19}")


@dataclass(frozen=True)
class Kernel:
    line: int
    text: dict[str, str]
    """By column. `nodes` is the names, with commas between."""
    flops: int
    bytes: int
    ms: float


class Log:
    """`kernels` reads it, and fills in `damaged`, the numbers of the lines that it left out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged: list[int] = []
        self._columns: Sequence[str] = _COLUMNS

    def kernels(self) -> Iterator[Kernel]:
        csv.field_size_limit(2**31 - 1)
        for number, line in enumerate(progress.over(self._lines(), "reading", "line"), 1):
            for part in _COLOUR.sub("", line).split("\r"):
                try:
                    yield from self._read_line(number, part.rstrip())
                except (ValueError, csv.Error, RecursionError):
                    self.damaged.append(number)

    def _lines(self) -> Iterator[str]:
        source = sys.stdin.fileno() if str(self.path) == "-" else self.path
        with io.BufferedReader(io.FileIO(source, closefd=source == self.path)) as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            with io.TextIOWrapper(file, encoding, errors="replace", newline="\n") as text:
                # A carriage return ends a line only in a log with no line feed after its text, so
                # that numbers agree with grep's beside a progress bar.
                first, second = text.readline(), text.readline()
                yield from itertools.chain([first, second], text) if second else first.split("\r")

    def _read_line(self, number: int, line: str) -> Iterator[Kernel]:
        if _FROM_SPREADSHEET.match(line):
            raise UsageError(
                f"{self.path} was saved by a spreadsheet, which rounds its times and adds "
                f"semicolons, tabs, quotes or empty cells (line {number}). Give the log as Reprise "
                "printed it"
            )
        # A later start is the next process's, after a cut line; or else part of a node's name.
        starts = list(_START.finditer(line))
        for start in starts:
            if start[1] != "1":
                raise UsageError(
                    f"line {number} of {self.path} has version {start[1]} of the format, and this "
                    "Reprise reads version 1"
                )
            try:
                kernel = self._read_record(number, line[start.end() :])
            except (ValueError, csv.Error):
                if start is starts[-1]:
                    raise
                continue
            if start is not starts[0]:
                self.damaged.append(number)
            if kernel:
                yield kernel
            return

    def _read_record(self, number: int, record: str) -> Kernel | None:
        cells = next(csv.reader([record], strict=True))
        if len(cells) > 1 and cells[1].startswith(_TEMPLATE):
            named = [cells[1].removeprefix(_TEMPLATE), *cells[2:]]
            if set(named) >= set(_COLUMNS):
                self._columns = named
        if _OTHER_OPERATIONS.intersection(cells[:2]):
            return None
        # The header may have been cut off, or be another process's.
        layouts = (self._columns, _COLUMNS, ("timestamp", *_COLUMNS))
        columns = next((layout for layout in layouts if len(layout) == len(cells)), _COLUMNS)
        row = dict(zip(columns, cells, strict=True))
        nodes = json.loads(row["nodes"])
        if not (
            isinstance(nodes, list)
            and _TIME.fullmatch(row["time"])
            and _COUNT.fullmatch(row["flops"])
            and _COUNT.fullmatch(row["bytes"])
        ):
            raise ValueError(record)
        text = {name: row[name] for name in TEXT_COLUMNS} | {"nodes": ", ".join(map(str, nodes))}
        return Kernel(number, text, int(row["flops"]), int(row["bytes"]), float(row["time"]))
