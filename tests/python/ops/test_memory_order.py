"""Kernels that are bound by memory follow the order in which their operands lie."""

import pytest

from graphs import F16, F32, I64, U8, Graph, anything, ints, normal, weights
from harness import along, check_dynamic, check_static


@pytest.mark.parametrize("dtype", [F32, F16, I64, U8])
@pytest.mark.parametrize(
    ("shape", "order"),
    [((2, 24, 20, 36), [0, 3, 1, 2]), ((131, 127), [1, 0]), ((3, 70, 9, 10), [3, 2, 1, 0])],
)
def test_large_transpositions(shape, order, dtype):
    session = check_static(Graph(f"y = Transpose<perm = {order}>(x)", x=anything(dtype, *shape)))
    if dtype in (F32, I64):
        assert [each["variant"] for each in session.dispatches] == ["4x4"]


def test_a_transposition_with_work_and_changing_sizes():
    graph = Graph("t = Transpose(x)  y = Add(t, b)", x=normal("n", "m"), b=normal("n"))
    runs = [{"n": 150, "m": 130}, {"n": 2, "m": 3}, {"n": 33, "m": 64}]
    assert [each["variant"] for each in check_dynamic(graph, runs).dispatches] == ["4x4"]


def test_a_pool_leaves_channels_first_as_they_are():
    graph = Graph("y = MaxPool<kernel_shape = [3, 3]>(x)", x=normal(2, 5, 9, 11))
    assert check_static(graph).kernels == ["reduce"]


def test_a_reduction_of_a_transposed_tensor():
    graph = Graph(
        "t = Transpose<perm = [2, 0, 3, 1]>(x)  s = ReduceSum(t, last)  y = Relu(s)",
        x=normal(3, "n", 5, 7),
        last=ints(-1),
    )
    check_dynamic(graph, along("n", 40, 2))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape = [13, 13], pads = [6, 6, 6, 6]",
        "kernel_shape = [5, 8], strides = [2, 3], pads = [1, 0, 2, 3], ceil_mode = 1",
        "kernel_shape = [6, 6], dilations = [2, 1]",
    ],
)
def test_large_windows_are_pooled_an_axis_at_a_time(operator, attributes):
    graph = Graph(f"y = {operator}<{attributes}>(x)", x=normal(2, 3, "h", 21, mean=-2))
    session = check_dynamic(graph, along("h", 20, 15))
    assert session.kernels.count("reduce") == 2 * len(session.programs)


def test_the_places_of_large_windows_peaks():
    check_static(Graph("y, at = MaxPool<kernel_shape = [7, 7]>(x)", x=normal(1, 2, 12, 13)))


@pytest.mark.parametrize(("width", "places"), [(14, 7), (20, 5)])
def test_large_depthwise_windows_share_loads_between_places(width, places):
    graph = Graph(
        "y = Conv<group = 4, pads = [2, 2, 2, 2]>(x, w)",
        x=normal("n", 4, 6, width),
        w=weights(4, 1, 5, 5, fan_in=25),
    )
    session = check_dynamic(graph, along("n", 2), tuning="gpu")
    assert session.dispatches[0]["variant"] == f"{places}x4"


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax_across_a_large_tensor_is_reduced_in_its_order(operator):
    graph = Graph(f"y = {operator}<axis = 1>(x)", x=normal(2, 21, "n", 129, std=9))
    assert "softmax" not in check_dynamic(graph, along("n", 200, 3)).kernels
