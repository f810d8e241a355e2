"""Operators on quantised values."""

from ..builder import BOOL, F32, FLOATS, I8, I32, U8, elements, fixed, ranks
from .images import filters, pick_image
from .recipe import recipe


def _parameters(g, x, real, integer):
    """A scale, a zero point and their attributes: for the tensor, an axis, or blocks."""
    dims, named = [], {}
    if x.rank and g.opset >= 13 and ":" not in g.op and g.flag():
        named["axis"] = axis = g.axis(x.rank)
        dims = [x.dims[axis]]
        if g.opset >= 21 and g.flag():
            named["block_size"] = block = g.randint(2, 4)
            dims = x.dims
            dims[axis] = tuple(-(-size // block) for size in dims[axis])
    zero = g.new(integer, dims, 0.8)
    return [g.new(real, dims, 0.8, 0.02, 0.3), zero if integer != U8 else g.maybe(zero)], named


@recipe("QuantizeLinear QuantizeLinear com.microsoft:QuantizeLinear", 1.5)
def quantize(g):
    x = g.pick(types=[F32])
    operands, named = _parameters(g, x, F32, g.choice((I8, U8)))
    g.add(x, *operands, **named)


@recipe("DequantizeLinear DequantizeLinear com.microsoft:DequantizeLinear", 2)
def dequantize(g):
    x = g.pick(types=(I8, U8))
    operands, named = _parameters(g, x, g.choice(FLOATS), x.dtype)
    g.add(x, *operands, **named)


@recipe("DynamicQuantizeLinear", 0.7)
def quantize_dynamically(g):
    g.add(g.pick(where=lambda value: all(array.size for array in value.runs)), outputs=3)


def _weights(g, dims):
    """Seven bits: without VNNI the CPU saturates sums of two 8-bit products."""
    dtype = g.choice((I8, U8))
    return g.new(dtype, dims, 0.7, -63, 63), g.new(dtype, [], 0.8, -9, 9)


@recipe("MatMulInteger", 1.5)
def matmul(g):
    x = g.pick(ranks(2, 4))
    w, zero = _weights(g, [x.dims[-1], g.dim()])
    g.add(x, w, g.maybe(g.new(x.dtype, [])), g.maybe(zero))


@recipe("com.microsoft:MatMulIntegerToFloat", 0.5)
def matmul_to_float(g):
    x, columns = g.pick(ranks(2, 4), [U8]), g.dim()
    w, zero = _weights(g, [x.dims[-1], columns])
    scales = [g.new(F32, dims, 0.8, 0.002, 0.02) for dims in ([], g.choice(([], [columns])))]
    g.add(x, w, *scales, g.new(U8, []), zero, g.maybe(g.new(F32, [columns])))


@recipe("ConvInteger")
def convolve(g):
    x = pick_image(g)
    named, dims = filters(g, x)
    w, zero = _weights(g, dims)
    g.add(x, w, g.maybe(g.new(x.dtype, [])), g.maybe(zero), **named)


def _exact(g, dtype, *powers):
    """A scale and a zero point. Powers of two keep products exact, so they round one way."""
    return g.made(F32, [], lambda shape, run: 2.0 ** g.choice(powers), 0.8), g.new(dtype, [])


@recipe("QLinearMatMul QLinearConv")
def requantizing(g):
    if g.op == "QLinearConv":
        x = pick_image(g)
        named, dims = filters(g, x)
    else:
        x = g.pick(ranks(2, 4))
        named, dims = {}, [x.dims[-1], g.dim()]
    w, zero = _weights(g, dims)

    operands = [x, *_exact(g, x.dtype, -4, -3), w, _exact(g, x.dtype, -5, -4)[0], zero]
    g.add(*operands, *_exact(g, x.dtype, -2, 0), **named)


@recipe("com.microsoft:QGemm", 0.5)
def gemm(g):
    x, columns, trans_b = g.pick([2], [U8]), g.dim(), g.flag()
    w, zero = _weights(g, [x.dims[1], columns][:: -1 if trans_b else 1])
    operands = [x, *_exact(g, U8, -4, -3), w, _exact(g, U8, -5, -4)[0], zero]
    bias = g.maybe(g.new(I32, [columns], low=-500, high=500))
    g.add(*operands, bias, *(_exact(g, U8, -2, 0) if g.flag() else ()), transB=trans_b)


@recipe("com.microsoft:DynamicQuantizeMatMul", 0.5)
def quantize_and_multiply(g):
    x, columns = g.pick(ranks(2, 4), [F32], lambda v: min(elements(v.dims)) > 0), g.dim()
    w, zero = _weights(g, [x.dims[-1], columns])
    g.add(x, w, g.new(F32, [], 0.8, 0.002, 0.02), zero, g.maybe(g.new(F32, [columns])))


@recipe("com.microsoft:QLinearAdd com.microsoft:QLinearMul com.microsoft:QLinearWhere")
def quantized_binary(g):
    x = g.pick(types=(I8, U8))
    first = [g.partner(x.dims, BOOL, grow=False)] if g.op.endswith("Where") else []
    operands = [x, *_exact(g, x.dtype, -3), g.partner(x.dims, x.dtype), *_exact(g, x.dtype, -3, -2)]
    # A fine step leaves nothing to round: the CPU adds the zero point first, and so breaks ties
    # another way.
    g.add(*first, *operands, *_exact(g, x.dtype, -6 if g.op.endswith("Mul") else -3))


@recipe("com.microsoft:QLinearLeakyRelu com.microsoft:QLinearConcat", 0.5)
def quantized_unary(g):
    x = g.pick(ranks(1), (I8, U8))
    operands, result = [x, *_exact(g, x.dtype, -3)], _exact(g, x.dtype, -4, -3, -2)
    if g.op.endswith("Concat"):
        operands += [g.new(x.dtype, x.dims), *_exact(g, x.dtype, -4, -3)]
        g.add(*result, *operands, axis=g.axis(x.rank))
    else:
        g.add(*operands, *result, alpha=0.25)


@recipe("com.microsoft:MatMulNBits", 1.5)
def matmul_four_bits(g):
    x = g.pick(ranks(2, 4), FLOATS, lambda v: len(set(v.dims[-1])) == 1 and v.dims[-1][0] > 0)
    inner, columns, block = x.dims[-1][0], g.size() + 1, g.choice((16, 32))
    blocks = -(-inner // block)
    packed = g.new(U8, list(map(fixed, (columns, blocks, block // 2))), 1, 0, 255)
    scales = g.new(x.dtype, [fixed(columns), fixed(blocks)], 1, 0.01, 0.05)
    zeros = g.maybe(g.new(U8, [fixed(columns), fixed(-(-blocks // 2))], 1, 0, 255))
    g.add(x, packed, scales, zeros, K=inner, N=columns, bits=4, block_size=block)
