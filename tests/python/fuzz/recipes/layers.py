"""Reductions, products, normalisations, attention, losses and recurrent layers."""

import numpy as np

from ..builder import BOOL, FLOATS, I32, I64, elements, fixed, is_fixed, ranks
from .recipe import recipe


def _pick_summable(g, rank):
    """Some of the CPU's integer sums go through floating point, so they do not wrap."""
    return g.pick(rank, where=lambda value: value.dtype.kind == "f" or value.within(-100, 100))


def _reduce(g, x):
    axes = g.maybe(g.axes(x.rank), 0.85) if x.rank else None
    axes = axes and [g.spell_for(x, axis) for axis in axes]
    noop = g.maybe(1, 0.2) if axes is None else None
    g.add(x, axes=axes, keepdims=g.maybe(g.flag(), 0.8), noop_with_empty_axes=noop)


@recipe("ReduceSum ReduceMean", 5)
def sums(g):
    _reduce(g, _pick_summable(g, ranks(0)))


@recipe("ReduceMax ReduceMin", 3)
def extremes(g):
    _reduce(g, g.pick())


@recipe("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp ReduceProd", 3)
def other_reductions(g):
    if g.op == "ReduceProd":
        _reduce(g, g.pick(low=-1.5, high=1.5))
    elif "Log" in g.op:
        _reduce(g, g.pick(types=FLOATS, low=0.1 if g.op == "ReduceLogSum" else -20, high=20))
    else:
        _reduce(g, _pick_summable(g, ranks(0)))


@recipe("CumSum CumProd", 2)
def cumulative(g):
    x = g.pick(ranks(1))
    axis = np.array(g.axis(x.rank), g.choice((I32, I64)))
    g.add(x, axis=axis, exclusive=g.flag(), reverse=g.flag())


@recipe("Softmax Softmax LogSoftmax", 4)
def softmax(g):
    x = g.pick(ranks(1))
    g.add(x, axis=g.choice((g.axis(x.rank), x.rank - 1)))


def _factor(g, x, dims, fan_in):
    """The second operand of a product: a value of these dims if there is one, else weights."""
    fitting = [value for value in g.pool if value.dims == dims and value.dtype == x.dtype]
    return g.choice(fitting) if fitting and g.flag() else g.weights(x.dtype, dims, max(fan_in))


@recipe("MatMul", 9)
def matmul(g):
    x = _pick_summable(g, ranks(1, 5))
    batch = [g.choice((dim, dim, fixed(1))) for dim in x.dims[g.choice((0, 1, 4, 4)) : -2]]
    if g.chance(0.25):
        inner = x.dims[max(-2, -x.rank)]
        g.add(_factor(g, x, [*batch, g.dim(), inner], inner), x)
    else:
        inner = x.dims[-1]
        dims = [inner] if g.chance(0.1) else [*batch, inner, g.dim()]
        g.add(x, _factor(g, x, dims, inner))


@recipe("Gemm Gemm Gemm Gemm com.microsoft:FusedMatMul com.microsoft:TransposeMatMul", 3)
def gemm(g):
    x, trans_a, trans_b = g.pick([2], FLOATS), g.flag(), g.flag()
    rows, inner = x.dims[:: -1 if trans_a else 1]
    columns = g.dim()
    w = _factor(g, x, [inner, columns][:: -1 if trans_b else 1], inner)
    named = {"transA": trans_a, "transB": trans_b, "alpha": g.maybe(0.5)}
    if g.op == "Gemm":
        bias = g.partner([rows, columns], x.dtype, grow=False)
        g.add(x, w, g.maybe(bias, 0.7), beta=g.choice((None, 0.0, -1.5)), **named)
    else:
        g.add(x, w, **named)


@recipe("Einsum", 2)
def einsum(g):
    x = _pick_summable(g, ranks(1, 4))
    sizes = dict(zip("abcd", x.dims, strict=False))
    terms, operands = ["".join(sizes)], [x]
    sizes |= {"i": g.dim(), "j": g.dim()}
    for _ in range(g.choice((0, 1, 1, 1, 2))):
        letters = g.choices(list(sizes), k=g.randint(1, 3))
        dims = [sizes[letter] for letter in letters]
        terms.append("".join(letters))
        operands.append(_factor(g, x, dims, elements(dims)))
    # The CPU divides by the size of an empty operand, and the process ends.
    g.require(all(min(elements(operand.dims)) > 0 for operand in operands))
    used = sorted(set("".join(terms)))
    result = "->" + "".join(g.sample(used, g.randint(0, len(used)))) if g.chance(0.85) else ""
    g.add(*operands, equation=",".join(terms) + result)


@recipe("Det", 0.3)
def determinant(g):
    g.add(g.new(g.dtype(), g.shape(g.flag()) + [fixed(g.randint(1, 4))] * 2, 0))


@recipe("LayerNormalization LayerNormalization RMSNormalization", 4)
def layer_norm(g):
    x = g.pick(ranks(1), FLOATS)
    axis = g.choice((-1, -1, g.axis(x.rank)))
    scale, bias = (g.new(x.dtype, x.dims[axis:], 0.8) for _ in range(2))
    g.add(x, scale, B=g.maybe(bias), axis=axis, epsilon=g.maybe(0.125))


@recipe("com.microsoft:SkipLayerNormalization")
def skip_layer_norm(g):
    x = g.pick([3], FLOATS)
    gamma, beta, bias = (g.new(x.dtype, x.dims[-1:], 0.9) for _ in range(3))
    g.add(x, g.new(x.dtype, x.dims, 0), gamma, g.maybe(beta), g.maybe(bias), epsilon=2.0**-10)


@recipe("BatchNormalization InstanceNormalization GroupNormalization", 3)
def channel_norm(g):
    x = g.pick(ranks(2 if g.op == "BatchNormalization" else 3, 5), FLOATS)
    channels = x.dims[1]
    operands = [g.new(x.dtype, [channels], 0.8) for _ in range(2)]
    if g.op == "BatchNormalization":
        operands += [g.new(x.dtype, [channels], 0.8, low, 2) for low in (-2, 0.3)]
    groups = g.choice([n for n in (1, 2, 3, 4) if all(size % n == 0 for size in channels)])
    g.add(x, *operands, epsilon=g.maybe(0.125), num_groups=groups)


@recipe("LpNormalization MeanVarianceNormalization")
def other_norms(g):
    x = g.pick(ranks(1), FLOATS)
    g.add(x, axis=g.axis(x.rank), p=g.randint(1, 2), axes=[a % x.rank for a in g.axes(x.rank)])


def _heads(g):
    """Queries, and the dims of keys that suit them."""
    q = g.pick([4], FLOATS, lambda value: min(elements(value.dims)) > 0)
    length = g.dim()
    g.require(min(length) > 0)
    return q, [*q.dims[:2], length, q.dims[3]]


@recipe("Softmax", 2)
def spelled_out_attention(g):
    g.require(g.opset >= 13)
    q, dims = _heads(g)
    k = g.add(g.new(q.dtype, dims, 0.1, -1, 1), op="Transpose", perm=[0, 1, 3, 2])
    scores = g.add(q, k, op="MatMul")
    if g.flag():
        op, scale = g.choice((("Mul", 0.25), ("Div", 4)))
        scores = g.add(scores, g.given(np.array(scale, q.dtype)), op=op)
    if g.flag():
        scores = g.add(scores, g.partner(scores.dims, q.dtype, grow=False), op="Add")
    values = g.new(q.dtype, [*dims[:3], g.choice((dims[3], g.dim()))], 0.1)
    g.add(g.add(scores, axis=-1), values, op="MatMul")


@recipe("Attention", 5)
def attention(g):
    g.schema()
    q, dims = _heads(g)
    dims[1] = g.choice((dims[1], fixed(1)))
    value_dims = [*dims[:3], g.choice((dims[3], fixed(g.randint(1, 9))))]
    k, v = g.new(q.dtype, dims, 0.1, -1, 1), g.new(q.dtype, value_dims, 0.1)
    past, total = [], dims[2]
    if g.chance(0.3):
        before = g.dim()
        past = [g.new(q.dtype, [*d[:2], before, d[3]], 0) for d in (dims, value_dims)]
        total = tuple(map(sum, zip(total, before, strict=True)))
    mask_dims = [*g.choice(([], [q.dims[0], fixed(1)], q.dims[:2])), q.dims[2], total]

    def first_key_is_seen(shape, run):
        return (g.numbers.random(shape) < 0.7) | (np.arange(shape[-1]) == 0)

    mask = g.choice((None, g.new(q.dtype, mask_dims), g.made(BOOL, mask_dims, first_key_is_seen)))
    named = {"is_causal": g.flag(), "scale": g.maybe(0.25), "softcap": g.maybe(2.0, 0.2)}
    g.add(q, k, v, mask, *past, outputs=3 if past else 1, **named)


@recipe("RotaryEmbedding", 3)
def rotary(g):
    x = g.pick([4], FLOATS, lambda v: is_fixed(v.dims[3]) and v.dims[3][0] in range(2, 999, 2))
    half = g.choice((x.dims[3][0] // 2, g.randint(1, x.dims[3][0] // 2)))
    places, rows = [x.dims[0], x.dims[2]], fixed(max(x.dims[2]) + 3)
    positions = g.maybe(g.indices(places, rows, I64, negative=False))
    dims = [*([rows] if positions else places), fixed(half)]
    tables = [g.new(x.dtype, dims, low=-1, high=1) for _ in range(2)]
    g.add(x, *tables, positions, interleaved=g.flag(), rotary_embedding_dim=2 * half)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(g):
    x = g.pick(ranks(2, 4), FLOATS)
    labels = g.indices([x.dims[0], *x.dims[2:]], x.dims[1], negative=False)
    weights = g.maybe(g.new(x.dtype, [x.dims[1]], low=0.2, high=2))
    reduction = g.choice(("none", "sum", "mean"))
    g.add(x, labels, weights, reduction=reduction, ignore_index=g.maybe(1))


@recipe("RNN GRU LSTM", 1.5)
def recurrent(g):
    x = g.pick([3], FLOATS, lambda v: min(elements(v.dims)) > 0 and max(v.dims[0]) <= 9)
    direction, hidden = g.choice(("forward", "reverse", "bidirectional")), g.randint(1, 9)
    ways = fixed(1 + (direction == "bidirectional"))
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[g.op] * hidden
    state = [ways, x.dims[1], fixed(hidden)]
    lengths = g.made(
        I32,
        [x.dims[1]],
        lambda shape, run: g.numbers.integers(1, x.dims[0][run] + 1, shape),
        steady=False,
    )
    g.add(
        x,
        g.weights(x.dtype, [ways, fixed(gates), x.dims[2]], max(x.dims[2])),
        g.weights(x.dtype, [ways, fixed(gates), fixed(hidden)], hidden),
        outputs=g.randint(1, 2 + (g.op == "LSTM")),
        B=g.maybe(g.weights(x.dtype, [ways, fixed(2 * gates)], 4)),
        sequence_lens=g.maybe(lengths, 0.3),
        initial_h=g.maybe(g.new(x.dtype, state)),
        initial_c=g.maybe(g.new(x.dtype, state)),
        P=g.maybe(g.weights(x.dtype, [ways, fixed(3 * hidden)], 4), 0.3),
        direction=direction,
        hidden_size=hidden,
        linear_before_reset=g.flag(),
    )
