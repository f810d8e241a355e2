"""The com.microsoft operators whose results cannot simply be equated with the CPU provider's."""

import numpy as np
import pytest

from graphs import F16, F32, I8, U8, Graph, anything, bools, constant, normal
from harness import Session, along, check_dynamic, pairs


class GroupNorm:
    """The CPU provider has no GroupNorm, so this is its definition, in float64."""

    def __init__(self, graph, channels_last, swish):
        self.constants, self.channels_last, self.swish = graph.constants, channels_last, swish

    def run(self, feed):
        given = {name: value.astype(float) for name, value in (self.constants | feed).items()}
        x = given["x"] if self.channels_last else np.moveaxis(given["x"], 1, -1)
        if "skip" in given:
            skip = given["skip"]
            x = x + (skip[:, None, None] if skip.ndim == 2 else skip) + given["bias"]
        groups = x.reshape(len(x), -1, 3, 4)
        unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
            groups.var((1, 3), keepdims=True) + 1e-5
        )
        y = unit.reshape(x.shape) * given["g"] + given["b"]
        y = y / (1 + np.exp(-y)) if self.swish else y
        outputs = [y if self.channels_last else np.moveaxis(y, -1, 1), x][: 1 + ("skip" in given)]
        return [each if feed["x"].dtype == F16 else each.astype(F32) for each in outputs]


AFFINE = {"g": constant(normal(12)), "b": constant(normal(12))}


@pytest.mark.parametrize(("last", "swish", "dtype"), [(1, 0, F32), (0, 1, F32), (1, 1, F16)])
def test_group_norm(last, swish, dtype):
    attributes = f"groups = 3, channels_last = {last}, activation = {swish}"
    x = normal(*((2, "h", 5, 12) if last else (2, 12, "h", 5)), dtype=dtype, mean=300, std=50)
    graph = Graph(f"y = com.microsoft.GroupNorm<{attributes}>(x, g, b)", x=x, **AFFINE)
    check_dynamic(graph, along("h", 33, 1), reference=GroupNorm(graph, last, swish))


@pytest.mark.parametrize("skip", [(2, "h", 5, 12), (2, 1, 1, 12), (2, 12)], ids=str)
def test_skip_group_norm(skip):
    text = "y, total = com.microsoft.SkipGroupNorm<groups = 3, activation = 1>(x, g, b, skip, bias)"
    graph = Graph(text, x=normal(2, "h", 5, 12), skip=normal(*skip), bias=normal(12), **AFFINE)
    check_dynamic(graph, along("h", 9, 1), reference=GroupNorm(graph, True, True))


QLINEAR = [
    "QLinearAdd(x, s, z, other, t, z, ys, z)",
    "QLinearMul(x, s, z, row, t, z, ys, z)",
    "QLinearSigmoid(x, s, z, unit, low)",
    "QLinearLeakyRelu<alpha = 0.3>(x, s, z, t, z)",
    "QLinearGlobalAveragePool(x, s, z, t, z)",
    "QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, z)",
    "QLinearAveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, s, z, t, z)",
    """QLinearAveragePool<kernel_shape = [3, 3], strides = [3, 3], pads = [1, 2, 0, 0],
                          ceil_mode = 1, count_include_pad = 1>(x, s, z, t, z)""",
    "QLinearConcat<axis = 1>(t, z, x, s, z, other, t, z)",
    "QLinearSoftmax<opset = 13, axis = 1>(x, s, z, unit, low)",
    "QLinearSoftmax<opset = 11, axis = 2>(x, s, z, unit, low)",
    "QLinearWhere(which, x, s, z, other, t, z, ys, z)",
]


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("call", QLINEAR)
def test_qlinear_operator(call, dtype):
    """These compute in floats, in an order that is not specified, so a half may go either way."""
    tensors = {
        "x": anything(dtype, 2, 5, "h", 7),
        "other": anything(dtype, 2, 5, "h", 7),
        "row": anything(dtype, 7),
        "which": bools(2, 5, "h", 7),
        "s": F32(0.03137),
        "t": F32(0.01871),
        "ys": F32(0.05519),
        "unit": F32(1 / 255),
        "z": dtype(np.iinfo(dtype).min + 117),
        "low": dtype(np.iinfo(dtype).min),
    }
    names = call[call.index("(") + 1 : -1].split(", ")
    graph = Graph(
        f"y = com.microsoft.{call}", **{name: tensors[name] for name in names if name in tensors}
    )
    session = Session(graph)
    for height in (31, 3):
        feed = graph.feed(h=height)
        ((output, expected),) = pairs(session.run(feed), session.reference.run(feed))
        steps = np.abs(output.astype(int) - expected)
        assert steps.max() <= 1
        assert steps.mean() < 0.002
