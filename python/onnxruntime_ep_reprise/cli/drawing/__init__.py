"""The page of `reprise explain --html`."""

from collections.abc import Sequence

from .. import pages
from ..report import Record
from . import boxes, layout
from .wiring import Wiring


def page(report: Record, wiring: Wiring, notes: Sequence[str]) -> str:
    """`report` is the command's JSON, and `notes` say which fusions were not made."""
    drawn, edges = boxes.build(report, wiring)
    facts = {key: report[key] for key in ("model", "device", "inputs", "error", "failed_node")}
    data = facts | {"notes": list(notes), "boxes": drawn, "edges": edges}
    return pages.fill(__name__, "explain.html", data | layout.arrange(drawn, edges), "explain.js")
