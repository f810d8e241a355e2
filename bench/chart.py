"""Draws the speed-ups over the peer: python -m bench.chart RESULTS.json > chart.svg."""

import json
import sys
from html import escape
from pathlib import Path

from bench.measure import Record
from bench.workloads import WORKLOADS

WIDTH, LABELS, NOTES, ROW, TOP = 720, 110, 190, 26, 40


def draw(results: Record) -> str:
    """Return one bar for each of the nine workloads that was compared with the peer."""
    rows = {n: row for n, row in results["workloads"].items() if n in WORKLOADS and row["ratio"]}
    unit = (WIDTH - LABELS - NOTES) / max(1, *(row["ratio"] for row in rows.values()), 1)
    height = TOP + ROW * len(rows) + 24
    device = escape(results["contenders"]["reprise"]["device"])
    title = f"Speed-up over Microsoft's WebGPU provider ({results['precision']}, {device})"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{title}</text>',
    ]
    for number, (name, row) in enumerate(rows.items()):
        y, length = TOP + ROW * number, unit * row["ratio"]
        note = (
            f"{row['ratio']:.1f}x: {row['reprise']['ms']:.3g} against {row['peer_best_ms']:.3g} ms"
        )
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="19" fill="#2a6fb0"/>',
            f'<text x="{LABELS + length + 6:.1f}" y="{y + 14}">{note}</text>',
        ]
    x = f"{LABELS + unit:.1f}"
    parts += [
        f'<path d="M{x} {TOP - 4}V{height - 22}" stroke="#d9822b" stroke-width="2"/>',
        f'<text x="{x}" y="{height - 8}" text-anchor="middle">1x</text>',
    ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))))
