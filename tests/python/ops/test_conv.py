"""Conv in one to three dimensions, and the pools."""

from math import prod

import pytest

from graphs import F16, F32, Graph, constant, normal, type_name
from harness import along, check_dynamic, check_static

full = pytest.mark.full

# name: (input shape, weight shape, attributes)
CONVS = {
    "1d": ((2, 5, 31), (7, 5, 3), "pads = [1, 2]"),
    "1d-strided-dilated": ((1, 8, 40), (12, 8, 4), "strides = [3], dilations = [2]"),
    "1d-depthwise": ((2, 6, 19), (6, 1, 5), "group = 6, pads = [4, 0]"),
    "3x3": ((2, 16, 14, 14), (32, 16, 3, 3), "pads = [1, 1, 1, 1]"),
    "1x1": ((2, 24, 7, 9), (20, 24, 1, 1), "kernel_shape = [1, 1]"),
    "1x1-strided": ((1, 16, 9, 9), (8, 16, 1, 1), "strides = [2, 2]"),
    "1x1-padded": ((1, 8, 4, 5), (8, 8, 1, 1), "pads = [1, 0, 2, 1]"),
    "stem": ((1, 3, 33, 30), (16, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]"),
    "patches": ((2, 3, 32, 32), (24, 3, 8, 8), "strides = [8, 8]"),
    "odd": ((3, 5, 11, 13), (7, 5, 2, 3), "strides = [2, 1], pads = [0, 2, 1, 0]"),
    "dilated": ((1, 6, 15, 17), (9, 6, 3, 3), "dilations = [2, 3], pads = [2, 1, 2, 1]"),
    "one-channel-each-side": ((1, 1, 9, 9), (1, 1, 3, 3), "group = 1"),
    "one-pixel-out": ((1, 64, 5, 5), (10, 64, 5, 5), "group = 1"),
    "deep": ((1, 256, 4, 4), (32, 256, 3, 3), "pads = [1, 1, 1, 1]"),
    "kernel-wider-than-input": ((1, 4, 2, 2), (4, 4, 5, 5), "pads = [2, 2, 2, 2]"),
    "groups": ((2, 16, 9, 8), (24, 8, 3, 3), "group = 2, pads = [1, 1, 1, 1]"),
    "odd-groups": ((1, 9, 7, 7), (15, 3, 3, 2), "group = 3, strides = [1, 2]"),
    "depthwise": ((2, 16, 12, 11), (16, 1, 3, 3), "group = 16, pads = [1, 1, 1, 1]"),
    "depthwise-odd": (
        (1, 7, 17, 16),
        (7, 1, 5, 3),
        "group = 7, strides = [2, 2], dilations = [1, 2]",
    ),
    "depthwise-multiplier": ((1, 4, 8, 8), (12, 1, 3, 3), "group = 4, pads = [1, 0, 1, 0]"),
    "same-upper": ((1, 4, 10, 9), (6, 4, 3, 4), 'auto_pad = "SAME_UPPER", strides = [2, 2]'),
    "same-lower": ((1, 4, 10, 9), (6, 4, 3, 4), 'auto_pad = "SAME_LOWER", strides = [2, 2]'),
    "valid": ((1, 4, 10, 9), (6, 4, 3, 4), 'auto_pad = "VALID", strides = [2, 2]'),
    "3d": ((2, 3, 6, 7, 8), (5, 3, 2, 3, 3), "pads = [1, 0, 1, 0, 1, 1], strides = [1, 2, 1]"),
    "3d-groups": ((1, 4, 7, 5, 5), (6, 2, 3, 2, 2), "group = 2, dilations = [2, 1, 1]"),
    "3d-depthwise": ((1, 4, 5, 5, 5), (4, 1, 3, 3, 3), "group = 4, pads = [1, 1, 1, 1, 1, 1]"),
}
COMMON = ["3x3", "1x1", "stem", "odd", "groups", "depthwise"]


def common_first(names):
    return [name if name in COMMON else pytest.param(name, marks=full) for name in names]


def conv(name, dtype=F32, x=None, bias=True, wrap=constant):
    shape, w, attributes = CONVS[name]
    tensors = {
        "x": normal(*(x or shape), dtype=dtype),
        "w": wrap(normal(*w, dtype=dtype, std=prod(w[1:]) ** -0.5)),
    }
    if bias:
        tensors["b"] = wrap(normal(w[0], dtype=dtype))
    return Graph(f"y = Conv<{attributes}>({', '.join(tensors)})", **tensors)


@pytest.mark.parametrize("name", CONVS)
def test_conv(name):
    check_static(conv(name))


@pytest.mark.parametrize("name", common_first(CONVS))
def test_conv_with_gpu_tiles(name):
    check_static(conv(name, bias=False), tuning="gpu")


@pytest.mark.sampled
# ONNX's NumPy evaluator, the f16 reference, mistakes how SAME and VALID pad.
@pytest.mark.parametrize("name", common_first(n for n in CONVS if "auto_pad" not in CONVS[n][2]))
def test_conv_in_f16(name):
    check_static(conv(name, F16))


@pytest.mark.parametrize("name", COMMON)
def test_conv_with_weights_as_inputs(name):
    check_static(conv(name, wrap=lambda tensor: tensor))


@pytest.mark.parametrize("dtype", [F32, pytest.param(F16, marks=full)], ids=type_name)
@pytest.mark.parametrize("name", ["3x3", "odd", "depthwise"])
def test_conv_within_baseline_limits(name, dtype):
    check_static(conv(name, dtype), limits="baseline")


@pytest.mark.parametrize("tuning", ["auto", pytest.param("gpu", marks=full)])
@pytest.mark.parametrize("name", [*COMMON, "same-upper", "same-lower"])
def test_conv_with_dynamic_batch_and_picture(name, tuning):
    graph = conv(name, x=("n", CONVS[name][0][1], "h", "w"))
    runs = [(3, 24, 32), (1, 4, 5), (0, 8, 8), (2, 13, 7), (2, 7, 13), (3, 24, 32)]
    check_dynamic(graph, [dict(zip("nhw", run, strict=True)) for run in runs], tuning=tuning)


def test_conv_large_enough_for_the_largest_tiles():
    graph = Graph(
        "y = Conv<pads = [1, 1, 1, 1]>(x, w)",
        x=normal(8, 8, 55, 57),
        w=constant(normal(128, 8, 3, 3, std=0.1)),
    )
    check_static(graph, tuning="gpu")


@pytest.mark.parametrize(("name", "kernel"), [("3x3", "matmul"), ("depthwise", "stencil")])
def test_conv_kernel(name, kernel):
    # Besides it there may only be changes of layout at the model's edges.
    assert [each for each in check_static(conv(name)).kernels if each != "map"] == [kernel]


WINDOWS = {
    "1d": ((2, 3, 20), "kernel_shape = [3], strides = [2]"),
    "2d": ((2, 8, 12, 11), "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"),
    "uneven-pads": ((1, 3, 9, 7), "kernel_shape = [3, 2], pads = [2, 0, 0, 1]"),
    "ceil": ((1, 3, 9, 7), "kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1"),
    "ceil-padded": (
        (1, 2, 6, 5),
        "kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1",
    ),
    "dilated": ((1, 2, 11, 10), "kernel_shape = [2, 3], dilations = [3, 2]"),
    "same-upper": (
        (1, 2, 9, 8),
        'kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_UPPER"',
    ),
    "same-lower": (
        (1, 2, 9, 8),
        'kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER"',
    ),
    "3d": (
        (1, 2, 5, 6, 7),
        "kernel_shape = [2, 3, 2], strides = [1, 2, 2], pads = [0, 1, 1, 1, 1, 0]",
    ),
}
POOLS = {
    "max": "MaxPool<",
    "average": "AveragePool<",
    "average-with-pads": "AveragePool<count_include_pad = 1, ",
}


def pool(kind, window, dtype=F32, x=None):
    shape, attributes = WINDOWS[window]
    # Negative values expose padding that is read as zeros.
    return Graph(
        f"y = {POOLS[kind]}{attributes}>(x)", x=normal(*(x or shape), mean=-6, dtype=dtype)
    )


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("window", WINDOWS)
def test_pool(kind, window):
    check_static(pool(kind, window))


@pytest.mark.parametrize("kind", POOLS)
def test_pool_in_f16(kind):
    check_static(pool(kind, "2d", F16))


@pytest.mark.parametrize("kind", ["max", "average"])
@pytest.mark.parametrize("window", ["2d", "ceil", "same-lower"])
def test_pool_with_dynamic_batch_and_picture(kind, window):
    runs = [(3, 24, 32), (1, 4, 5), (0, 8, 8), (2, 13, 7), (3, 24, 32)]
    sizes = [dict(zip("nhw", run, strict=True)) for run in runs]
    check_dynamic(pool(kind, window, x=("n", 4, "h", "w")), sizes)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("shape", [(2, 3, "n"), (2, 8, "n", 7), (1, 2, 3, "n", 5)], ids=str)
def test_global_pool(op, shape):
    check_dynamic(Graph(f"y = {op}(x)", x=normal(*shape, mean=-6)), along("n", 300, 1, 7, 300))


def test_global_average_sums_f16_in_f32():
    check_static(Graph("y = GlobalAveragePool(x)", x=normal(1, 4, 200, 200, mean=3, dtype=F16)))
