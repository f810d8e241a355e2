"""ConvTranspose, Col2Im, DeformConv and the edges of pooling."""

import numpy as np
import pytest

from graphs import F16, U8, Graph, constant, integers, ints, normal, uniform, weights
from harness import along, check_dynamic, check_static

PICTURES = [{"n": n, "h": h, "w": w} for n, h, w in [(2, 9, 11), (1, 3, 4), (0, 5, 5), (3, 4, 7)]]


@pytest.mark.parametrize(
    ("attributes", "groups", "kernel"),
    [
        ("strides = [2, 2]", 1, (2, 2)),
        ("strides = [2, 3], pads = [1, 4, 0, 1], output_padding = [1, 2]", 2, (3, 5)),
        ("strides = [2, 1], dilations = [3, 2], pads = [2, 1, 1, 0]", 1, (3, 2)),
        ("strides = [4, 2], dilations = [2, 2]", 4, (2, 3)),
        ('strides = [2, 3], auto_pad = "SAME_LOWER"', 1, (3, 1)),
        ('strides = [2, 2], auto_pad = "SAME_UPPER"', 1, (5, 4)),
    ],
)
def test_transposed_convolution(attributes, groups, kernel):
    graph = Graph(
        f"y = ConvTranspose<group = {groups}, {attributes}>(x, w, b)",
        x=normal("n", 4, "h", "w"),
        w=weights(4, 3, *kernel, fan_in=8),
        b=constant(normal(3 * groups)),
    )
    check_dynamic(graph, [sizes for sizes in PICTURES if sizes["n"]])


def test_transposed_convolution_multiplies_no_zeros():
    text = "y = ConvTranspose<strides = [8], pads = [4, 4]>(x, w)"
    graph = Graph(text, x=normal(1, 16, 50), w=weights(16, 8, 16, fan_in=32))
    flops = sum(dispatch["flops"] for dispatch in check_static(graph).dispatches)
    assert flops <= 1.1 * 2 * 50 * 16 * 8 * 16


def test_transposed_convolution_in_f16():
    x, w = normal(1, 4, 3, 5, dtype=F16), weights(4, 2, 3, 3, fan_in=9, dtype=F16)
    check_static(Graph("y = ConvTranspose<strides = [2, 2]>(x, w)", x=x, w=w))


@pytest.mark.parametrize(
    ("attributes", "places"),
    [
        ("strides = [2, 3]", 4 * 3),
        ("strides = [2, 1], dilations = [3, 2], pads = [3, 1, 0, 2]", 63 - 18),
    ],
)
def test_columns_to_image(attributes, places):
    graph = Graph(
        f"y = Col2Im<{attributes}>(x, image, block)",
        x=normal("n", 2 * 6, places),
        image=ints(9, 10),
        block=ints(2, 3),
    )
    check_dynamic(graph, along("n", 3, 1))


def test_deformable_convolution():
    graph = Graph(
        """y = DeformConv<group = 2, offset_group = 3, pads = [1, 1, 1, 1], dilations = [1, 2]>
               (x, w, offsets, b, mask)""",
        opset=22,
        x=normal("n", 6, "h", "w"),
        w=weights(4, 3, 3, 2, fan_in=18),
        offsets=normal("n", 36, "h", "w", std=2),
        b=constant(normal(4)),
        mask=uniform(0, 1, "n", 18, "h", "w"),
    )
    check_dynamic(graph, PICTURES)


@pytest.mark.parametrize(
    "attributes",
    [
        "strides = [2, 2], pads = [1, 1, 1, 0]",
        "strides = [2, 1], ceil_mode = 1, storage_order = 1, dilations = [1, 2]",
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, U8])
def test_max_pool_gives_the_first_index(attributes, dtype):
    text = f"y, indices = MaxPool<kernel_shape = [3, 2], {attributes}>(x)"
    graph = Graph(text, x=integers(1, 4, "n", 3, "h", "w", dtype=dtype))
    check_dynamic(graph, PICTURES)


@pytest.mark.parametrize(
    ("opset", "pool"),
    [
        (21, "MaxPool<"),
        (21, "MaxPool<ceil_mode = 1, "),
        (21, "AveragePool<"),
        (11, "AveragePool<count_include_pad = 1, "),
        (21, "AveragePool<count_include_pad = 1, "),
        (21, "LpPool<p = 3, "),
    ],
)
def test_window_larger_than_the_input(opset, pool):
    graph = Graph(f"y = {pool}kernel_shape = [4], strides = [2]>(x)", opset, x=normal(2, 3, "n"))
    check_dynamic(graph, along("n", 9, 3, 2))


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool", "LpPool"])
def test_window_that_misses_the_input(pool):
    text = f"y = {pool}<kernel_shape = [2], dilations = [3], pads = [1, 1]>(x)"
    check_static(Graph(text, x=normal(1, 2, 2)))


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize("node", ["AveragePool<kernel_shape = [1], {}>(x)", "Conv<{}>(x, w)"])
def test_same_padding_with_a_stride_longer_than_the_window(node, side):
    text = "y = " + node.format(f'strides = [5], auto_pad = "SAME_{side}"')
    used = {"w": weights(2, 2, 1, fan_in=2)} if "w)" in node else {}
    check_dynamic(Graph(text, x=normal(1, 2, "n"), **used), along("n", 6, 7, 8, 9, 10))


@pytest.mark.parametrize(
    "node", ["GlobalLpPool<p = 1>", "GlobalLpPool", "LRN<size = 5, alpha = 0.5, bias = 2.0>"]
)
def test_norms(node):
    graph = Graph(f"y = {node}(x)", x=normal("n", 6, "h", "w"))
    check_dynamic(graph, [sizes for sizes in PICTURES if sizes["n"]])


@pytest.mark.parametrize(
    "operator",
    [
        "Conv<group = 16, pads = [1, 1, 1, 1]>(x, w)",
        "MaxPool<kernel_shape = [3, 3]>(x)",
        "AveragePool<kernel_shape = [7, 5], pads = [3, 2, 3, 2]>(x)",
        "LpPool<kernel_shape = [2, 2]>(x)",
    ],
)
def test_overlapping_windows_read_channels_that_lie_together(operator):
    w = {"w": weights(16, 1, 3, 3, fan_in=9)} if "w)" in operator else {}
    first = check_static(Graph(f"y = {operator}", x=normal(1, 16, 65, 67), **w))
    text = f"x = Transpose<perm = [0, 3, 1, 2]>(last) y = {operator}"
    last = check_static(Graph(text, last=normal(1, 65, 67, 16), **w))
    assert first.kernels.count("map") == last.kernels.count("map") + 1
