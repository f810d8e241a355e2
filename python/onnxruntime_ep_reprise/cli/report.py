"""What a command gives back, and the pieces that its text is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

# An object of JSON.
Record = dict[str, Any]


class UsageError(Exception):
    """Bad usage or input. The message is all that the user sees."""


@dataclass
class Report:
    """The same facts twice: `data` for --json, and `lines` for a person.

    Each line is made `printable` when it is printed.
    """

    data: Record = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    passed: bool = True

    def add(self, other: "Report") -> None:
        self.data |= other.data
        self.lines += ["", *other.lines] if self.lines else other.lines
        self.passed &= other.passed


class PartialError(UsageError):
    """A failure, with what the command had found until then."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def printable(text: str) -> str:
    """Names come from the model, and must neither break a line nor steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def shape_text(shape: Iterable[object]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def bytes_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"
