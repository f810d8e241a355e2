"""Reductions, softmax, the norms and attention."""

import numpy as np

from graphs import (
    BOOL,
    F16,
    F32,
    I8,
    I32,
    I64,
    U8,
    anything,
    constant,
    exactly,
    integers,
    ints,
    normal,
    uniform,
)
from operator_cases import case

REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


def reductions():
    for op in REDUCTIONS:
        x = uniform(0.5, 1.5, "n", "k", 5) if op in ("Prod", "LogSum") else normal("n", "k", 5)
        yield case(f"y = Reduce{op}(x, axes)", x=x, axes=ints(1))
    x = normal("n", 3, "k", 4)
    for axes in ((-1,), (0,), (1, 2), (0, 2), (3, 1), (1, -3)):
        label = "axes" + "_".join(map(str, axes))
        yield case("y = ReduceSum<keepdims = 0>(x, axes)", label, x=x, axes=ints(*axes))
    yield case("y = ReduceSum<keepdims = 0>(x)", "all", x=x)
    yield case("y = ReduceSum<noop_with_empty_axes = 1>(x)", "no-axes", x=x)
    yield case("y = ReduceSum(x, axes)", "axes-input", x=normal(3, 4, 5), axes=integers(-3, 3, 1))
    yield case("y = ReduceSum<axes = [1]>(x)", "attribute", opset=11, x=x)
    yield case("y = ReduceMean<axes = [-1, 1]>(x)", "attribute", opset=17, x=x)
    yield case("y = ReduceMean(x, axes)", "long", x=normal(2, 100_003, mean=1), axes=ints(1))
    yield case("y = ReduceMax(x, axes)", "negative", x=normal("n", 301, mean=-9), axes=ints(1))
    yield case("y = ReduceProd(x, axes)", "of-nothing", x=normal(3, 0), axes=ints(1))
    yield case("y = ReduceLogSumExp(x, axes)", "large", x=normal(3, 9, std=200), axes=ints(1))
    halves = normal(2, 40_000, mean=3, dtype=F16)
    yield case("y = ReduceMean(x, axes)", "sums-in-f32", x=halves, axes=ints(1))
    for dtype in (F16, I64, I32, I8, U8, BOOL):
        text = "y = ReduceMax(x, axes) z = ReduceMin(x, axes)"
        yield case(text, numpy=True, x=anything(dtype, "k", 3, 7), axes=ints(1))
    yield case(
        "y = ReduceSum(x, axes)", numpy=True, x=integers(-(2**55), 2**55, "n", 99), axes=ints(1)
    )
    small = integers(-5, 6, "n", 7, dtype=I32)
    yield case("y = ReduceSum(x, axes) z = ReduceProd(x, axes)", x=small, axes=ints(1))


def arguments():
    for op in ("ArgMax", "ArgMin"):
        yield case(f"y = {op}<axis = 1>(x)", x=normal("n", "k", 3))
        ties = integers(0, 3, "n", 700, dtype=F32)
        for last in (0, 1):
            text = f"y = {op}<axis = -1, keepdims = 0, select_last_index = {last}>(x)"
            yield case(text, "last-tie" if last else "first-tie", x=ties)
    for dtype in (F16, I64, I32, U8):
        yield case("y = ArgMax(x)", numpy=True, x=anything(dtype, "k", 5))


def softmaxes():
    for op in ("Softmax", "LogSoftmax"):
        yield case(f"y = {op}(x)", x=normal("n", "k", std=3))
        yield case(f"y = {op}<axis = 1>(x)", "middle", x=normal("n", 5, 3))
        yield case(f"y = {op}<axis = 1>(x)", "flattens", opset=11, x=normal("n", 5, 3))
        yield case(f"y = {op}(x)", "large", x=normal(3, 33, std=3, mean=500))
        yield case(f"y = {op}(x)", x=normal("n", 33, std=3, dtype=F16))
    # Every element of a long row is below the absolute tolerance until it is scaled.
    long_rows = {"x": normal(2, 50_257, std=2), "gain": F32(5e4)}
    yield case("p = Softmax(x) y = Mul(p, gain)", "long", **long_rows)
    yield case("y = Softmax<axis = 0>(x)", "first", x=normal("k", 7))
    lowest = np.finfo(F32).min
    yield case(
        "y = Softmax(x)", "masked", x=exactly([[1, -np.inf, 2], [lowest] * 3, [lowest, 0, 1]])
    )


def norms():
    for dtype in (F32, F16):
        gain, bias = (constant(normal(37, dtype=dtype)) for _ in range(2))
        x = normal("n", 2, 37, mean=1, dtype=dtype)
        yield case("y = LayerNormalization(x, gain, bias)", x=x, gain=gain, bias=bias)
        yield case("y = RMSNormalization(x, gain)", opset=23, x=x, gain=gain)
        channel = constant(normal(3, dtype=dtype))
        picture = {"x": normal("k", 3, 5, 4, dtype=dtype), "gain": channel, "bias": channel}
        yield case("y = InstanceNormalization(x, gain, bias)", **picture)
        moments = {"mean": channel, "variance": constant(uniform(0.5, 2, 3, dtype=dtype))}
        text = "y = BatchNormalization<epsilon = 0.01>(x, gain, bias, mean, variance)"
        yield case(text, **picture, **moments)
    block = {"x": normal("k", 3, 8), "gain": normal(3, 8)}
    yield case("y = LayerNormalization<axis = 1, epsilon = 0.1>(x, gain)", "two-axes", **block)
    yield case(
        "y = RMSNormalization<axis = 1, epsilon = 0.1>(x, gain)", "two-axes", opset=23, **block
    )
    row = {"x": normal("k", 24), "gain": normal(24)}
    yield case("y, mean, scale = LayerNormalization(x, gain)", "statistics", **row)
    yield case("y = LayerNormalization(x, gain)", "any-width", x=normal(3, "k"), gain=normal("k"))
    yield case("y = LayerNormalization(x, gain)", "long", x=normal(2, 9001), gain=normal(9001))
    # E[x²] - E[x]² loses the variance here; NumPy subtracts the mean first.
    offset = {"x": normal(4, 64, mean=100), "gain": np.ones(64, F32)}
    yield case("y = LayerNormalization(x, gain)", "large-mean", numpy=True, **offset)
    channel = constant(normal(2, dtype=F16))
    plane = {
        "x": normal(1, 2, 200, 200, std=2, mean=3, dtype=F16),
        "gain": channel,
        "bias": channel,
    }
    yield case("y = InstanceNormalization(x, gain, bias)", "sums-in-f32", **plane)


def attention(label, attributes="", heads=(2, 2), keys="k", width=16, dtype=F32, **mask):
    tensors = {
        "q": normal(2, heads[0], "k", 16, dtype=dtype),
        "key": normal(2, heads[1], keys, 16, dtype=dtype),
        "v": normal(2, heads[1], keys, width, dtype=dtype),
        **mask,
    }
    return case(f"y = Attention{attributes}({', '.join(tensors)})", label, opset=23, **tensors)


def attentions():
    yield attention("")
    yield attention("", dtype=F16)
    yield attention("cross", "<scale = 0.1>", keys=45, width=6)
    yield attention("causal", "<is_causal = 1>")
    yield attention("grouped", heads=(4, 2))
    yield attention("softcap", "<softcap = 2.0>")
    yield attention("added-mask", mask=normal(2, 1, "k", "k"))
    yield attention("bool-mask", keys=45, mask=integers(0, 4, "k", 45, dtype=BOOL))
    flat = {name: normal(2, "k", 24) for name in ("q", "key", "v")}
    text = "y = Attention<q_num_heads = 3, kv_num_heads = 3>(q, key, v)"
    yield case(text, "packed-heads", opset=23, **flat)
    step = {name: normal(1, 2, 1, 8) for name in ("q", "key", "v")}
    past = {name: normal(1, 2, "k", 8) for name in ("past_key", "past_v")}
    text = "y, all_keys, all_v = Attention(q, key, v, , past_key, past_v)"
    yield case(text, "cache", opset=23, **step, **past)


CASES = [*reductions(), *arguments(), *softmaxes(), *norms(), *attentions()]
