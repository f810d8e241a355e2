"""Draws the speed-ups over the peer: python -m bench.chart RESULTS.json... > chart.svg.

Each file gives one bar for each workload, with Reprise's default options.
"""

import json
import sys
from html import escape
from pathlib import Path

from bench.measure import Record
from bench.workloads import WORKLOADS

WIDTH, LABELS, NOTES, BAR, GAP, TOP = 720, 110, 190, 16, 8, 58
COLOURS = ("#2a6fb0", "#2f9e6e")


def times(results: Record) -> dict[str, tuple[float, float]]:
    """Return our time and the peer's, for those of the nine workloads that have both."""
    return {
        name: (row["reprise"]["ms"], row["peer_best_ms"])
        for name, row in results["workloads"].items()
        if name in WORKLOADS and "ms" in row["reprise"] and row["peer_best_ms"]
    }


def draw(*files: Record) -> str:
    """Return the chart. The files are of one device."""
    series = [times(results) for results in files]
    most = max([1, *(peer / ours for one in series for ours, peer in one.values())])
    unit, row = (WIDTH - LABELS - NOTES) / most, BAR * len(series) + GAP
    height = TOP + row * len(series[0]) + 24
    device = escape(files[0]["contenders"]["reprise"]["device"])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">'
        f"Speed-up over Microsoft's WebGPU provider at the same precision ({device})</text>",
    ]
    for number, results in enumerate(files):
        colour = COLOURS[number % len(COLOURS)]
        legend = results["precision"]
        parts.append(f'<text x="{LABELS + 200 * number}" y="44" fill="{colour}">■ {legend}</text>')
        for place, name in enumerate(series[0]):
            top = TOP + row * place
            if number == 0:
                y = top + (row - GAP) // 2 + 4
                parts.append(f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{name}</text>')
            if name not in series[number]:
                continue
            ours, peer = series[number][name]
            y, length = top + BAR * number, unit * peer / ours
            note = f"{peer / ours:.1f}x: {ours:.3g} against {peer:.3g} ms"
            parts += [
                f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.1f}" y="{y + 12}">{note}</text>',
            ]
    x = f"{LABELS + unit:.1f}"
    parts += [
        f'<path d="M{x} {TOP - 4}V{height - 22}" stroke="#d9822b" stroke-width="2"/>',
        f'<text x="{x}" y="{height - 8}" text-anchor="middle">1x</text>',
    ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    chart = draw(*(json.loads(Path(name).read_text(encoding="utf-8")) for name in sys.argv[1:]))
    sys.stdout.buffer.write(f"{chart}\n".encode())
