"""The graph to draw: a box for each fused group, other node, input and output, and their edges."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ..report import Record
from .wiring import Value, Wiring

Edge = tuple[int, int]


def build(report: Record, wiring: Wiring) -> tuple[list[Record], list[Edge]]:
    placed = {node["name"]: node for node in report["nodes"]}

    def describe(value: Value) -> str:
        words = (value[-1], wiring.types.get(value), "(weight)" * (value in wiring.weights))
        return " ".join(filter(None, words))

    def node(name: str) -> Record:
        return {
            "name": name,
            "op": placed[name]["op"] if name in placed else wiring.ops.get(name, ""),
            "reads": list(map(describe, wiring.reads.get(name, ()))),
            "makes": list(map(describe, wiring.makes.get(name, ()))),
        }

    def ends(kind: str, names: Iterable[str]) -> list[Record]:
        return [
            {"kind": kind, "name": name, "type": wiring.types.get((name,), ""), "nodes": []}
            for name in names
        ]

    dispatched = dict.fromkeys(name for group in report["groups"] for name in group["nodes"])
    idle = {name for name, each in placed.items() if each["device"] and name not in dispatched}
    makers = {value: name for name in placed | dispatched for value in wiring.makes.get(name, ())}
    members = [g["nodes"] + _enclosed(g["nodes"], idle, makers, wiring) for g in report["groups"]]
    dispatches = {d["number"]: d for program in report["programs"] for d in program["dispatches"]}
    boxes = ends("input", wiring.inputs)
    boxes += [
        {
            "kind": "group",
            "nodes": list(map(node, names)),
            "dispatches": [dispatches[number] for number in group["dispatches"]],
            "ms": group["ms"],
        }
        for group, names in zip(report["groups"], members, strict=True)
    ]
    fused = {name for names in members for name in names}
    boxes += [
        {
            "kind": "idle" if each["device"] else "cpu",
            "nodes": [node(name)],
            "reason": each["reason"],
            "ms": each.get("ms"),
        }
        for name, each in placed.items()
        if name not in fused
    ]
    boxes += ends("output", wiring.outputs)
    return boxes, sorted(set(_edges(boxes, wiring)))


def _enclosed(
    group: Collection[str], idle: Collection[str], makers: Mapping[Value, str], wiring: Wiring
) -> list[str]:
    """The views between two nodes of a group, which no dispatch names."""
    readers: defaultdict[str, list[str]] = defaultdict(list)
    pending = list(group)
    for name in pending:
        for maker in (makers[value] for value in wiring.reads.get(name, ()) if value in makers):
            if maker in idle and maker not in readers:
                pending.append(maker)
            readers[maker].append(name)
    found: dict[str, None] = {}
    pending = list(group)
    for name in pending:
        fresh = [each for each in readers[name] if each in idle and each not in found]
        found |= dict.fromkeys(fresh)
        pending += fresh
    return list(found)


def _edges(boxes: Sequence[Record], wiring: Wiring) -> Iterator[Edge]:
    # A cheap node is computed again in each kernel that needs it, and a costly one may take
    # several kernels. So a node has many homes, in the order of their dispatches.
    homes: defaultdict[str, list[int]] = defaultdict(list)
    for number, box in enumerate(boxes):
        for node in box["nodes"]:
            homes[node["name"]].append(number)
    inputs = {(b["name"],): number for number, b in enumerate(boxes) if b["kind"] == "input"}
    makers = {value: name for name, values in wiring.makes.items() for value in values}
    makers |= {value: name for name in homes for value in wiring.makes.get(name, ())}

    def core(number: int) -> str:
        return str(boxes[number]["nodes"][0]["name"])

    def sources(reader: int, values: Iterable[Value], read_later: bool) -> Iterator[int]:
        for value in _drawn_values(values, makers, homes, wiring):
            if value in inputs:
                yield inputs[value]
            elif value in makers:
                found = homes[makers[value]]
                at = bisect_left(found, reader)
                if reader in found[at : at + 1]:
                    continue
                if at or not (read_later and boxes[found[0]]["kind"] == "group"):
                    yield found[max(at - 1, 0)]

    for number, box in enumerate(boxes):
        if box["kind"] == "output":
            yield from ((source, number) for source in sources(number, [(box["name"],)], False))
        for name in (node["name"] for node in box["nodes"]):
            at = bisect_left(homes[name], number)
            if at and name in (core(number), core(homes[name][at - 1])):
                yield homes[name][at - 1], number
                if name == core(number) == core(homes[name][at - 1]):
                    continue
            reads, read_later = wiring.reads.get(name, ()), homes[name][-1] > number
            yield from ((source, number) for source in sources(number, reads, read_later))


def _drawn_values(
    values: Iterable[Value],
    makers: Mapping[Value, str],
    homes: Mapping[str, Sequence[int]],
    wiring: Wiring,
) -> Iterator[Value]:
    """Looks through the nodes that ORT removed, or added for the CPU provider alone."""
    pending = list(values)
    seen = set(pending)
    while pending:
        value = pending.pop()
        if value in wiring.weights:
            continue
        if value not in makers or makers[value] in homes:
            yield value
        else:
            fresh = set(wiring.reads[makers[value]]) - seen
            seen |= fresh
            pending += fresh
