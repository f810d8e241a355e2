"""A very long axis with few results is reduced in two kernels, so that it fills a GPU."""

import numpy as np
import pytest

from graphs import F16, F32, I8, I64, Graph, anything, integers, ints, normal, uniform
from harness import Reference, Session

LONG = 70_001


@pytest.mark.parametrize(
    ("call", "x"),
    [
        ("ReduceSum(x, last)", uniform(0, 1, 3, "n")),
        ("ReduceSum(x, last)", anything(I64, 3, "n")),
        ("ReduceMean(x, first)", normal("n", 4, mean=9, dtype=F16)),
        ("ReduceProd(x)", uniform(0.999, 1.001, "n")),
        ("ReduceMax(x, last)", integers(-128, -3, 3, "n", dtype=I8)),
        ("ReduceMin(x)", uniform(1, 9, "n", 2)),
        ("ArgMax<axis = 1>(x)", normal(3, "n", mean=-9)),
        ("ArgMin<select_last_index = 1>(x)", integers(1, 9000, "n", 3, dtype=F32)),
    ],
)
def test_long_and_short_axes(call, x):
    graph = Graph(f"y = {call}", x=x, first=ints(0), last=ints(-1))
    session = Session(graph, reference=Reference(graph, numpy=True))
    for n in (LONG, 9, 2**16, 2 * LONG):
        session.check(n=n)
    long, short = session.programs
    assert [each["kernel"] for each in long["dispatches"]].count("reduce") == 2
    assert [each["kernel"] for each in short["dispatches"]].count("reduce") == 1


def test_an_extreme_at_either_end_is_found():
    session = Session(Graph("y = ArgMax<axis = 1>(x)", x=normal(3, LONG)))
    x = np.full((3, LONG), -np.inf, F32)
    x[0, 0] = x[1, -1] = 0
    assert session.run({"x": x})[0].ravel().tolist() == [0, LONG - 1, 0]
