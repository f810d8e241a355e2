"""Rewrites the table in docs/operators.md from the library: `python -m tools.operator_docs`."""

import textwrap
from collections import defaultdict
from pathlib import Path

import onnxruntime_ep_reprise as reprise

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
MARKER = "<!-- The rest is written by `python -m tools.operator_docs`. -->\n"


def listing() -> str:
    domains: defaultdict[str, list[str]] = defaultdict(list)
    for operator in sorted(reprise.operators(), key=lambda operator: operator["name"].lower()):
        domains[operator["domain"] or "ai.onnx"].append(f"{operator['name']}~{operator['since']}")
    # The tilde keeps a name on one line with its version.
    return "".join(
        f"\n### {domain} ({len(names)})\n\n{textwrap.fill(', '.join(names), 100)}\n"
        for domain, names in sorted(domains.items())
    ).replace("~", " ")


def current_page() -> str:
    prose, _ = PAGE.read_text(encoding="utf-8").split(MARKER)
    return prose + MARKER + listing()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8", newline="\n")
