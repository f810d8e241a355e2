"""Tensors larger than one binding, and dispatches of more than 65,535 workgroups."""

import numpy as np
import pytest

from graphs import F16, I64, U8, Graph, anything, constant, integers, ints, normal, weights
from harness import (
    Session,
    along,
    assert_close,
    bind,
    check_dynamic,
    check_static,
    device_zeros,
    run_bound,
    to_device,
)

SMALL_BINDINGS = {"maxStorageBufferBindingSize": 256 * 1024}

# In each, some tensor takes two or three bindings, and rows straddle the boundaries.
GRAPHS = {
    "map": lambda: Graph("y = Add(a, b)", a=normal(401, 331), b=normal(331)),
    "map-of-three-large": lambda: Graph("y = Mul(a, b)", a=normal(301, 331), b=normal(301, 331)),
    "transpose": lambda: Graph("y = Transpose(x)", x=normal(401, 331)),
    "f16": lambda: Graph("y = Transpose(x)", x=normal(801, 331, dtype=F16)),
    "int64": lambda: Graph("y = Transpose(x)", x=anything(I64, 201, 331)),
    "bytes": lambda: Graph("y = Transpose(x)", x=anything(U8, 1001, 331)),
    "concat": lambda: Graph("y = Concat<axis = 1>(a, b)", a=normal(301, 231), b=normal(301, 100)),
    "embedding": lambda: Graph(
        "y = Gather(table, i)", table=constant(normal(1500, 100)), i=integers(0, 1500, 300)
    ),
    "reduce": lambda: Graph("y = ReduceMax(x, axes)", x=normal(401, 331), axes=ints(0)),
    "softmax": lambda: Graph("y = LogSoftmax(x)", x=normal(401, 331)),
    "normalize": lambda: Graph(
        "y = LayerNormalization(x, gain)", x=normal(401, 331), gain=constant(normal(331))
    ),
    "matmul-weights": lambda: Graph(
        "y = MatMul(x, w)", x=normal(9, 300), w=weights(300, 500, fan_in=300)
    ),
    "matmul-output": lambda: Graph("y = MatMul(a, b)", a=normal(401, 7), b=normal(7, 331)),
    "matmul-everything": lambda: Graph(
        "y = MatMul(a, b)", a=normal(300, 260), b=normal(260, 300, std=0.1)
    ),
    "matvec": lambda: Graph(
        "y = Gemm<transB = 1>(x, w)", x=normal(1, 300), w=weights(500, 300, fan_in=300)
    ),
    "conv": lambda: Graph(
        "y = Conv(x, w)", x=normal(1, 8, 120, 110), w=weights(8, 8, 3, 3, fan_in=72)
    ),
    "depthwise": lambda: Graph(
        "y = Conv<group = 8>(x, w)", x=normal(1, 8, 120, 110), w=weights(8, 1, 3, 3, fan_in=9)
    ),
    "attention": lambda: Graph(
        "y = Attention(q, k, v)", 23, **{name: normal(40, 4, 30, 16) for name in "qkv"}
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_tensor_in_several_bindings(name):
    check_static(GRAPHS[name](), **SMALL_BINDINGS)


def test_dynamic_size_crosses_the_binding_limit_both_ways():
    graph = Graph(
        "h = MatMul(x, w) p = LogSoftmax(h) y = ReduceMax(p, axes)",
        x=normal("n", 8),
        w=weights(8, 128, fan_in=8),
        axes=ints(1),
    )
    # 512 rows fill one binding exactly.
    check_dynamic(graph, along("n", 3, 512, 513, 1400, 0, 7, 1024, 1400), **SMALL_BINDINGS)


def test_device_tensors_in_several_bindings():
    session = Session(GRAPHS["transpose"](), **SMALL_BINDINGS)
    feed = session.model.feed()
    binding = bind(session, {"x": to_device(feed["x"])}, {"y": device_zeros(331, 401)})
    assert_close(run_bound(session, binding), [feed["x"].T])


@pytest.mark.full
def test_intermediate_over_128_mib():
    graph = Graph(
        "t = Mul(x, gain) p = LogSoftmax(t) y = ReduceMin<keepdims = 0>(p, axes)",
        x=normal(1024, 1024),
        gain=normal(36, 1, 1),
        axes=ints(1),
    )
    Session(graph, limits="baseline").check()


@pytest.mark.full
def test_weights_input_and_output_over_128_mib():
    table = constant(normal(50_257, 768))
    ids = np.array([0, 43_690, 43_691, 50_256])
    session = Session(
        Graph("y = Gather(table, i)", table=table, i=integers(0, 1, 4)), limits="baseline"
    )
    session.check({"i": ids})
    session = Session(Graph("y = Neg(x)", x=normal(36, 1024, 1024)), limits="baseline")
    feed = session.model.feed()
    assert np.array_equal(session.run(feed)[0], -feed["x"])


@pytest.mark.parametrize("tuning", ["auto", pytest.param("gpu", marks=pytest.mark.full)])
def test_more_than_65535_workgroups(tuning):
    graph = Graph("p = MatMul(a, b) y = Softmax(p)", a=normal("n", 2, 8), b=normal("n", 8, 3))
    session = check_dynamic(graph, along("n", 70_001, 3), tuning=tuning)
    assert max(dispatch["groups"] for dispatch in session.dispatches) > 65_535


@pytest.mark.full
def test_map_of_more_than_65535_workgroups():
    # More than 256 invocations of four elements in each of 65,535 groups.
    session = Session(Graph("y = Add(a, b)", a=anything(U8, 8209, 1), b=anything(U8, 8209)))
    feed = session.model.feed()
    assert np.array_equal(session.run(feed)[0], feed["a"] + feed["b"])
    assert session.dispatches[0]["groups"] > 65_535
