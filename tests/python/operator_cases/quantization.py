"""Quantising, dequantising and the operators on quantised tensors.

Without VNNI the CPU provider saturates sums of unsigned by signed bytes, so those weights stay
within 7 bits here. test_integer_products.py covers the whole range.
"""

import numpy as np
from ml_dtypes import int4, uint4

from graphs import F16, F32, I8, I32, U8, anything, constant, exactly, integers, normal, uniform
from operator_cases import case


def scales(*shape, dtype=F32):
    return constant(uniform(0.01, 0.03, *shape, dtype=dtype))


def zeros(dtype, *shape):
    middle = 128 if dtype is U8 else 8 if dtype is uint4 else 0
    return constant(integers(middle - 6, middle + 6, *shape, dtype=dtype))


def levels(dtype, *shape):
    return constant(integers(-64, 64, *shape, dtype=I8) if dtype is I8 else anything(dtype, *shape))


def linear():
    x = normal("n", 7, "k", std=2)
    for dtype in (U8, I8, np.int16, np.uint16):
        yield case(
            "y = QuantizeLinear(x, s, z)",
            dtype.__name__,
            x=x,
            s=scales(),
            z=zeros(I8) if dtype is I8 else np.array(99, dtype),
        )
        yield case(
            "y = DequantizeLinear(x, s, z)",
            "axis",
            x=anything(dtype, "n", 7, "k"),
            s=scales(7),
            z=np.arange(7, dtype=dtype),
        )
    yield case("y = QuantizeLinear<axis = -2>(x, s)", "axis", x=x, s=uniform(0.01, 0.03, 7))
    yield case("y = QuantizeLinear<output_dtype = 3>(x, s)", "output-type", x=x, s=scales())
    yield case(
        "y = QuantizeLinear(x, s, z)", "opset-10", opset=10, x=x, s=scales(1), z=zeros(U8, 1)
    )
    edges = exactly([0.25, 0.75, 1.25, -0.25, -0.75, 1e30, -1e30, np.inf, -np.inf, 62.25, 62.75])
    yield case("y = QuantizeLinear(x, s, z)", "halves", x=edges, s=F32(0.5), z=I8(1))
    halves = normal("n", "k", dtype=F16)
    text = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    yield case(text, numpy=False, outputs="q y", x=halves, s=F16(2**-6), z=U8(120))
    yield case("y = DequantizeLinear(x, s)", x=anything(I32, "n", "k"), s=scales())
    block = "<axis = 1, block_size = 4>"
    for dtype in (I8, int4, uint4):
        text = f"q = QuantizeLinear{block}(x, s, z) y = DequantizeLinear{block}(q, s, z)"
        s = constant(uniform(0.1, 0.3, 3, 3, 5))
        yield case(
            text, f"blocks-{dtype.__name__}", x=normal(3, 11, 5), s=s, z=zeros(dtype, 3, 3, 5)
        )
    text = "w = DequantizeLinear<axis = 0, block_size = 16>(q, s) y = MatMul(x, w)"
    yield case(
        text,
        "int4",
        x=normal("n", 40),
        q=constant(integers(-8, 8, 40, 13, dtype=int4)),
        s=scales(3, 13),
    )
    text = "q = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(q, s, z)"
    yield case(text, "microsoft", x=x, s=scales(), z=np.uint16(30000))
    text = "y, s, z = DynamicQuantizeLinear(x)"
    yield case(text, x=normal("n", "k", mean=0.5))
    yield case(text, "negative", x=uniform(-9, -1, "k"))
    yield case(text, "zeros", x=exactly([0, 0, 0]))
    yield case(text, "scalar", x=exactly(3))


def matrix_products():
    a = anything(U8, 2, "n", 37)
    right = {"b": levels(I8, 37, 19), "bs": scales(19), "bz": zeros(I8, 19)}
    left = {"a": a, "s": scales(), "z": zeros(U8)}
    result = {"ys": F32(0.0731), "yz": U8(121)}
    bias = constant(normal(19))
    yield case("y = QLinearMatMul(a, s, z, b, bs, bz, ys, yz)", **left, **right, **result)
    text = "y = com.microsoft.MatMulIntegerToFloat(a, b, s, bs, z, bz, bias)"
    yield case(text, **left, **right, bias=bias)
    text = "y = com.microsoft.DynamicQuantizeMatMul(a, b, bs, bz, bias)"
    yield case(text, a=normal(2, "n", 37), **right, bias=bias)
    left["a"] = anything(U8, "n", 37)
    sums = constant(integers(-5000, 5000, 19, dtype=I32))
    yield case(
        "y = com.microsoft.QGemm(a, s, z, b, bs, bz, c, ys, yz)", **left, **right, c=sums, **result
    )
    left["a"], right["b"] = anything(U8, 37, "k"), levels(I8, 19, 37)
    text = "y = com.microsoft.QGemm<transA = 1, transB = 1, alpha = 0.5>(a, s, z, b, bs, bz)"
    yield case(text, "to-floats", **left, **right)


CONVOLUTIONS = {
    "padded": ("pads = [1, 2, 0, 1]", 8, (12, 8, 3, 3)),
    "odd-groups": (
        "group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 2, 1, 2]",
        10,
        (6, 5, 2, 3),
    ),
    "pointwise": ("group = 1", 16, (9, 16, 1, 1)),
    "depthwise": ('group = 8, auto_pad = "SAME_UPPER"', 8, (8, 1, 3, 3)),
    "first": ("strides = [2, 2], pads = [3, 3, 3, 3]", 3, (8, 3, 7, 7)),
    "long": ("pads = [50, 50]", 3, (4, 3, 101)),
}


def convolutions():
    for label, (attributes, channels, shape) in CONVOLUTIONS.items():
        x = anything(U8, 2, channels, *(9, "k")[4 - len(shape) :])
        tensors = {"x": x, "w": levels(U8, *shape), "z": anything(U8), "wz": zeros(U8)}
        yield case(f"y = ConvInteger<{attributes}>(x, w, z, wz)", label, **tensors)
    for label in ("padded", "odd-groups", "depthwise"):
        attributes, channels, shape = CONVOLUTIONS[label]
        yield case(
            f"y = QLinearConv<{attributes}>(x, s, z, w, ws, wz, ys, yz, bias)",
            label,
            x=anything(U8, 2, channels, 9, "k"),
            s=scales(),
            z=U8(101),
            w=levels(I8, *shape),
            ws=scales(shape[0]),
            wz=np.zeros(shape[0], I8),
            ys=F32(0.113),
            yz=U8(130),
            bias=constant(integers(-5000, 5000, shape[0], dtype=I32)),
        )


def n_bits(bits, block, k, zero_points=None, dtype=F32, n=21, **more):
    blocks = -(-k // block)
    tensors = {
        "a": normal(2, "n", k, dtype=dtype, std=k**-0.5),
        "b": levels(U8, n, blocks, block * bits // 8),
        "s": scales(n, blocks, dtype=dtype),
    }
    if zero_points == "packed":
        tensors["z"] = levels(U8, n, -(-blocks * bits // 8))
    elif zero_points == "real":
        tensors["z"] = constant(uniform(0, 2**bits, n, blocks))
    tensors |= more
    names = ", ".join(
        name if name in tensors else '""' for name in ("a", "b", "s", "z", "g", "bias")
    )
    sizes = f"K = {k}, N = {n}, bits = {bits}, block_size = {block}"
    text = f"y = com.microsoft.MatMulNBits<{sizes}>({names})"
    label = "-".join(map(str, [bits, block, zero_points or "symmetric", *more]))
    return case(text, label, numpy=False, **tensors)


def narrow_weights():
    yield n_bits(4, 32, 128)
    yield n_bits(4, 16, 75, "packed", bias=constant(normal(21)))
    yield n_bits(4, 64, 192, "real")
    yield n_bits(4, 256, 300, "packed", F16)
    yield n_bits(4, 32, 64, b=anything(U8, 21, 2, 16))
    yield n_bits(2, 16, 80, "packed")
    yield n_bits(2, 128, 256)
    yield n_bits(8, 32, 100, "packed")
    yield n_bits(8, 128, 128)


CASES = [*linear(), *matrix_products(), *convolutions(), *narrow_weights()]
