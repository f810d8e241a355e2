"""Makes a failing case as small as it can be while it fails in the same way."""

import time
from dataclasses import replace

import numpy as np

from . import oracle


def _without_node(case, node, values):
    """Its results become inputs, and what it read becomes an output."""
    nodes = [each for each in case.nodes if each is not node]
    made = [name for each in nodes for name in each.outputs]
    feeds = [
        feed | {name: values[name].runs[run].astype(values[name].dtype) for name in node.outputs}
        for run, feed in enumerate(case.feeds)
    ]
    outputs = [name for name in made if name in case.outputs or name in node.reads]
    return replace(case, nodes=nodes, feeds=feeds, outputs=outputs).pruned()


def _cut(case, size, shorter):
    """Shorten every axis of this size."""

    def cut(tensors):
        return {
            name: np.array(array[tuple(slice(shorter if n == size else n) for n in array.shape)])
            for name, array in tensors.items()
        }

    return replace(case, constants=cut(case.constants), feeds=list(map(cut, case.feeds)))


def simpler(case):
    """Cases that are one step simpler, the longest steps first. Some are not valid graphs."""
    values = oracle.evaluate(case, pairs=0)
    cases = []
    if len(case.outputs) > 1:
        cases += [replace(case, outputs=[name]).pruned() for name in case.outputs]
    cases += [_without_node(case, node, values) for node in reversed(case.nodes)]
    if len(case.feeds) > 1:
        cases += [replace(case, feeds=[feed]) for feed in case.feeds]
        cases += [replace(case, feeds=[feed], axes="named") for feed in case.feeds]
        for run in range(len(case.feeds)):
            cases.append(replace(case, feeds=case.feeds[:run] + case.feeds[run + 1 :]))
    for name in case.outputs:
        cases.append(replace(case, outputs=[n for n in case.outputs if n != name]).pruned())
    for name in case.options:
        cases.append(replace(case, options={k: v for k, v in case.options.items() if k != name}))
    if case.ort_optimises:
        cases.append(replace(case, ort_optimises=False))
    if case.axes != "static":
        cases.append(replace(case, axes="static"))
    arrays = [array for each in (case.constants, *case.feeds) for array in each.values()]
    for size in sorted({size for array in arrays for size in array.shape if size > 1})[::-1]:
        cases += [_cut(case, size, shorter) for shorter in sorted({1, size // 2})]
    return [each for each in cases if each.outputs]


def shrink(case, verdict, judge, simpler=simpler, seconds=30):
    """Return the smallest case found in the time, and its verdict."""
    deadline = time.monotonic() + seconds
    while True:
        for candidate in simpler(case):
            if time.monotonic() > deadline:
                return case, verdict
            found = judge(candidate)
            if found.kind == verdict.kind:
                case, verdict = candidate, found
                break
        else:
            return case, verdict
