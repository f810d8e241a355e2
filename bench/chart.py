"""Draws the speed-ups over both peers: python -m bench.chart RESULTS.json... > chart.svg.

Each file gives one bar for each workload, with Reprise's default options.
"""

import json
import sys
from collections.abc import Collection
from html import escape
from pathlib import Path

from bench.measure import Record
from bench.workloads import WIDE, WORKLOADS

WIDTH, LABELS, NOTES, BAR, GAP, TOP, BOTTOM = 720, 110, 190, 16, 8, 58, 24
COLOURS = ("#2a6fb0", "#2f9e6e")
# Each has its peer's name, the key of that peer's time, and its workloads.
PANELS = (
    ("Microsoft's WebGPU provider", "peer_best_ms", WORKLOADS),
    ("ONNX Runtime's CUDA provider", "cuda_best_ms", WORKLOADS | WIDE),
)

Times = dict[str, tuple[float, float]]


def times(results: Record, peer: str, names: Collection[str]) -> Times:
    """Return our time and the peer's, for those of the workloads that have both."""
    return {
        name: (row["reprise"]["ms"], row[peer])
        for name, row in results["workloads"].items()
        if name in names and "ms" in row["reprise"] and row.get(peer)
    }


def panel(title: str, legends: list[str], series: list[Times]) -> tuple[list[str], int]:
    """Return the elements of one peer's panel, and its height."""
    most = max([1, *(peer / ours for one in series for ours, peer in one.values())])
    unit, row = (WIDTH - LABELS - NOTES) / most, BAR * len(series) + GAP
    height = TOP + row * len(series[0]) + BOTTOM
    parts = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    for number, legend in enumerate(legends):
        colour = COLOURS[number % len(COLOURS)]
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
            note = f"{peer / ours:.3g}x: {ours:.3g} against {peer:.3g} ms"
            end = LABELS + max(length, unit) + 6
            parts += [
                f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>',
                f'<text x="{end:.1f}" y="{y + 12}">{note}</text>',
            ]
    x = f"{LABELS + unit:.1f}"
    parts += [
        f'<path d="M{x} {TOP - 4}V{height - 22}" stroke="#d9822b" stroke-width="2"/>',
        f'<text x="{x}" y="{height - 8}" text-anchor="middle">1x</text>',
    ]
    return parts, height


def draw(*files: Record) -> str:
    """Return the chart. The files are of one device."""
    device = files[0]["contenders"]["reprise"]["device"]
    legends = [results["precision"] for results in files]
    parts, top = [], 0
    for peer, key, names in PANELS:
        series = [times(results, key, names) for results in files]
        if series[0]:
            elements, height = panel(f"Speed-up over {peer} ({device})", legends, series)
            parts += [f'<g transform="translate(0 {top})">', *elements, "</g>"]
            top += height
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
        'font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    chart = draw(*(json.loads(Path(name).read_text(encoding="utf-8")) for name in sys.argv[1:]))
    sys.stdout.buffer.write(f"{chart}\n".encode())
