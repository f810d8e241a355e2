"""Groups the dispatches by the nodes that they compute, and gives each group its time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from ..profile_data import Run
from ..report import Record


def of(programs: Sequence[Record], runs: Sequence[Run]) -> list[Record]:
    """A time is the median over the runs of all the group's calls in one, or None without runs."""
    numbers: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for dispatch in (each for program in programs for each in program["dispatches"]):
        numbers[tuple(dispatch["nodes"])].append(dispatch["number"])
    nanoseconds: list[Counter[tuple[str, ...]]] = [Counter() for _ in runs]
    for total, run in zip(nanoseconds, runs, strict=True):
        for event in run.kernels:
            total[tuple(event["args"]["nodes"])] += int(event["args"]["duration_ns"])
    return [
        {
            "nodes": list(nodes),
            "dispatches": each,
            "ms": median(total[nodes] for total in nanoseconds) / 1e6 if runs else None,
        }
        for nodes, each in numbers.items()
    ]


def time_cpu_nodes(nodes: Sequence[Record], runs: Sequence[Run]) -> None:
    """A node that ORT has fused or renamed gets None, unless only one event can be its own."""
    microseconds: defaultdict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * len(runs))
    for number, run in enumerate(runs):
        for event in run.others:
            if event["name"].endswith("_kernel_time") and "op_name" in event["args"]:
                key = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
                microseconds[key][number] += event["dur"]
    on_cpu = {(node["name"], node["op"]): node for node in nodes if not node["device"]}
    unclaimed: defaultdict[str, list[list[int]]] = defaultdict(list)
    for key in microseconds.keys() - on_cpu.keys():
        unclaimed[key[1]].append(microseconds[key])
    untimed = Counter(op for _, op in on_cpu.keys() - microseconds.keys())
    for (name, op), node in on_cpu.items():
        times = microseconds.get((name, op))
        if times is None and untimed[op] == len(unclaimed[op]) == 1:
            (times,) = unclaimed[op]
        node["ms"] = median(times) / 1e3 if times else None
