"""A layered (Sugiyama) layout, from the top down.

The long edges of one box share a lane, which keeps a place free in each layer that it crosses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean

from ..report import Record
from .boxes import Edge

_WIDTH, _HEAD, _LINE, _MOST_LINES = 280, 28, 16, 8
_GAP, _LAYER_GAP = 20, 36
# Lanes past this many places in all are left out, and their edges pass behind the boxes.
_MOST_LANE_PLACES = 50_000
# A lane gives way less than a box, so that it stays straight.
_LANE_WEIGHT = 8
# Without a pull to the middle, a long graph drifts sideways out of sight.
_CENTRING = 0.85


@dataclass(eq=False)
class _Place:
    width: int
    weight: int = 1
    x: float = 0
    above: list["_Place"] = field(default_factory=list)
    below: list["_Place"] = field(default_factory=list)


def arrange(boxes: Sequence[Record], edges: Sequence[Edge]) -> Record:
    """Gives each box its layer, centre, height and lane, and returns what they have in common."""
    targets: list[list[int]] = [[] for _ in boxes]
    for source, target in edges:
        targets[source].append(target)
    ranks = _ranks(targets)
    layers: list[list[_Place]] = [[] for _ in range(max(ranks, default=-1) + 1)]
    places = [_Place(_WIDTH) for _ in boxes]
    for place, rank in zip(places, ranks, strict=True):
        layers[rank].append(place)

    spans = [
        max((ranks[t] - r - 1 for t in ts), default=0) for r, ts in zip(ranks, targets, strict=True)
    ]
    lanes: list[list[_Place]] = [[] for _ in boxes]
    room = _MOST_LANE_PLACES
    for source in sorted(range(len(boxes)), key=spans.__getitem__):
        if 0 < spans[source] <= room:
            room -= spans[source]
            lanes[source] = [_Place(0, _LANE_WEIGHT) for _ in range(spans[source])]
        path = [places[source], *lanes[source]]
        for rank, place in enumerate(lanes[source], ranks[source] + 1):
            layers[rank].append(place)
        links = list(pairwise(path))
        for target in targets[source]:
            if 0 <= (step := ranks[target] - ranks[source] - 1) < len(path):
                links.append((path[step], places[target]))
        for upper, lower in links:
            upper.below.append(lower)
            lower.above.append(upper)

    for downwards in (True, False, True):
        for layer in layers if downwards else reversed(layers):
            _settle(layer, downwards)

    heights = [0] * len(layers)
    for box, place, rank, lane in zip(boxes, places, ranks, lanes, strict=True):
        lines = min(len(box["nodes"]) + (box["kind"] == "cpu"), _MOST_LINES)
        height = _HEAD + _LINE * lines + 4 * bool(lines)
        heights[rank] = max(heights[rank], height)
        box |= {"layer": rank, "x": round(place.x), "height": height, "lines": lines}
        box["lane"] = [round(each.x) for each in lane]
    tops = accumulate((height + _LAYER_GAP for height in heights), initial=0)
    return {
        "metrics": {"width": _WIDTH, "head": _HEAD, "line": _LINE},
        "layers": [(top, top + height) for top, height in zip(tops, heights, strict=False)],
    }


def _ranks(targets: Sequence[Sequence[int]]) -> list[int]:
    """The longest path from a source. Then what has slack moves down to its first reader."""
    forward = [set(each) for each in targets]
    while True:
        try:
            upwards = list(TopologicalSorter(dict(enumerate(forward))).static_order())
            break
        except CycleError as error:  # The kernels of a loop's body may feed one another.
            target, source = min(pairwise(error.args[1]), key=lambda edge: edge[0] - edge[1])
            forward[source].remove(target)
    ranks = [0] * len(targets)
    for source in reversed(upwards):
        for target in forward[source]:
            ranks[target] = max(ranks[target], ranks[source] + 1)
    fan_in = [0] * len(targets)
    for target in (target for each in forward for target in each):
        fan_in[target] += 1
    for source in upwards:
        if forward[source] and fan_in[source] <= len(forward[source]):
            ranks[source] = min(ranks[target] for target in forward[source]) - 1
    return ranks


def _settle(layer: list[_Place], downwards: bool) -> None:
    """Puts each place as near to the mean of its neighbours as the others allow."""
    for place in layer:
        neighbours = place.above if downwards else place.below
        if neighbours:
            place.x = _CENTRING * fmean(each.x for each in neighbours)
    layer.sort(key=lambda place: place.x)
    gaps = ((left.width + right.width) / 2 + _GAP for left, right in pairwise(layer))
    offsets = list(accumulate(gaps, initial=0.0))
    # Isotonic regression, by pooling adjacent violators: (position, weight, count) of each pool.
    pools: list[tuple[float, int, int]] = []
    for place, offset in zip(layer, offsets, strict=False):
        x, weight, count = place.x - offset, place.weight, 1
        while pools and pools[-1][0] >= x:
            other, its_weight, its_count = pools.pop()
            x = (x * weight + other * its_weight) / (weight + its_weight)
            weight, count = weight + its_weight, count + its_count
        pools.append((x, weight, count))
    positions = (x for x, _, count in pools for _ in range(count))
    for place, offset, x in zip(layer, offsets, positions, strict=False):
        place.x = x + offset
