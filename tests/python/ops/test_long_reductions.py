"""A long row is reduced in stages, so that it fills a GPU."""

import numpy as np
import pytest

from graphs import F16, F32, I8, I64, Graph, anything, integers, ints, normal, uniform, weights
from harness import Reference, Session, check_static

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


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("Softmax(x)", (2, "n")),
        ("LogSoftmax<axis = 0>(x)", ("n", 3)),
        ("LayerNormalization(x, one)", (2, "n")),
        ("RMSNormalization(x, one)", (1, "n")),
    ],
)
def test_softmax_and_norms(call, shape, dtype):
    graph = Graph(f"y = {call}", 23, x=normal(*shape, mean=30, dtype=dtype), one=np.ones(1, dtype))
    session = Session(graph, reference=Reference(graph, numpy=True))
    for n in (LONG, 9, 2**15):
        feed = graph.feed(n=n)
        (y,) = session.check(feed)
        # A long row's probabilities are all below the absolute tolerance.
        if call.startswith("Softmax") and dtype is F32:
            np.testing.assert_allclose(y, session.reference.run(feed)[0], rtol=1e-4)
    long, short = ([d["kernel"] for d in each["dispatches"]] for each in session.programs)
    assert long.count("map") == 1, "only the result is stored whole"
    assert "reduce" in long
    assert "reduce" not in short


def test_a_long_softmax_of_masked_rows():
    session = Session(Graph("y = Softmax(x)", x=normal(3, LONG)))
    x = np.full((3, LONG), -np.inf, F32)
    x[0, -1], x[1, :2] = -1e30, (0, np.nan)
    (y,) = session.run({"x": x})
    np.testing.assert_array_equal(y[0], np.arange(LONG) == LONG - 1)
    assert np.isnan(y[1:]).all()


@pytest.mark.parametrize("sizes", [{"h": 48, "w": 64}, {}])
def test_group_norm_between_convolutions_reads_channels_last(sizes):
    """As PyTorch exports it."""
    graph = Graph(
        """c = Conv(x, a)
           rows = Reshape(c, grouped)
           unit = InstanceNormalization(rows, ones, zeros)
           shape = Shape(c)
           n = Reshape(unit, shape)
           s = Sigmoid(n)
           g = Mul(n, s)
           y = Conv<pads = [1, 1, 1, 1]>(g, b)""",
        x=normal(2, 3, "h", "w", mean=4),
        a=weights(12, 3, 1, 1, fan_in=3),
        b=weights(4, 12, 3, 3, fan_in=108),
        grouped=ints(0, 3, -1),
        ones=np.ones(3, F32),
        zeros=np.zeros(3, F32),
    )
    session = Session(graph, sizes)
    for h, w in [(48, 64)] if sizes else [(48, 64), (37, 41)]:
        session.check(h=h, w=w)
    assert session.kernels[:6] == ["matmul", *["reduce"] * 4, "map"]
    assert session.dispatches[1]["variant"].startswith("columns")


def test_the_mean_of_a_large_plane():
    graph = Graph(
        "c = Conv(x, a)  y = GlobalAveragePool(c)",
        x=normal(1, 3, 70, 75, mean=1),
        a=weights(8, 3, 1, 1, fan_in=3),
    )
    assert check_static(graph).kernels[1:] == ["reduce", "reduce"]
