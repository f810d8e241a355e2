"""The fused layers that ONNX Runtime's optimisers leave in files."""

from ..builder import F32, FLOATS, I32, I64, elements, fixed, is_fixed
from .recipe import recipe


def _pick_tokens(g):
    return g.pick([3], FLOATS, lambda v: min(elements(v.dims)) > 0 and is_fixed(v.dims[2]))


def _heads(g, width):
    return g.choice([n for n in (1, 2, 3, 4) if width % n == 0])


def _lengths(g, batch, longest):
    def make(shape, run):
        return g.numbers.integers(1, longest[run] + 1, shape)

    return g.made(I32, [batch], make, steady=False)


@recipe("com.microsoft:SkipSimplifiedLayerNormalization SimplifiedLayerNormalization")
def simplified_norm(g):
    x = g.pick([3], FLOATS)
    gamma, bias = (g.new(x.dtype, x.dims[-1:], 0.9) for _ in range(2))
    if "Skip" in g.op:
        g.add(x, g.new(x.dtype, x.dims, 0), gamma, g.maybe(bias), epsilon=2.0**-10)
    else:
        g.add(x, gamma, axis=-1, epsilon=2.0**-10)


@recipe("com.microsoft:EmbedLayerNormalization", 0.5)
def embed(g):
    tokens, width, dtype = [g.dim(), g.dim()], fixed(g.randint(4, 40)), g.dtype(FLOATS)
    g.require(min(elements(tokens)) > 0)
    rows = (fixed(g.randint(1, 30)), fixed(max(tokens[1]) + 1), fixed(2))
    words, places, kinds = (g.new(dtype, [each, width], 0.9) for each in rows)
    ids, kind = (g.indices(tokens, each, I32, negative=False) for each in rows[::2])
    kind, kinds = (kind, kinds) if g.flag() else (None, None)
    gamma, beta = (g.new(dtype, [width], 0.9) for _ in range(2))
    mask = g.maybe(g.new(I32, tokens, low=0, high=1))
    g.add(ids, kind, words, places, kinds, gamma, beta, mask, outputs=2, epsilon=2.0**-10)


@recipe("com.microsoft:FusedGemm", 0.5)
def fused_gemm(g):
    x, columns, trans_b = g.pick([2], FLOATS), g.dim(), g.flag()
    w = g.weights(x.dtype, [x.dims[1], columns][:: -1 if trans_b else 1], max(x.dims[1]))
    activation = g.choice(("Relu", "Sigmoid", "Tanh"))
    g.add(x, w, g.maybe(g.new(x.dtype, [columns])), transB=trans_b, activation=activation)


@recipe("com.microsoft:MultiHeadAttention", 1.5)
def multi_head_attention(g):
    q, length = _pick_tokens(g), g.dim()
    g.require(min(length) > 0)
    batch, queries, width = q.dims
    heads = _heads(g, width[0])
    value_width = g.choice((width, fixed(heads * g.randint(1, 9))))
    g.add(
        q,
        g.new(q.dtype, [batch, length, width], 0.1, -1, 1),
        g.new(q.dtype, [batch, length, value_width], 0.1),
        g.maybe(g.weights(q.dtype, [fixed(2 * width[0] + value_width[0])], 9)),
        g.maybe(_lengths(g, batch, length), 0.3),
        g.maybe(g.new(q.dtype, [fixed(1), fixed(heads), queries, length]), 0.3),
        num_heads=heads,
        scale=g.maybe(0.25),
        unidirectional=g.flag() if length == queries else 0,
    )


@recipe("com.microsoft:Attention")
def projected_attention(g):
    x, heads = _pick_tokens(g), g.randint(1, 3)
    columns = fixed(3 * heads * g.choice((1, 3, 4, 8)))
    g.add(
        x,
        g.weights(x.dtype, [x.dims[2], columns], x.dims[2][0]),
        g.weights(x.dtype, [columns], 9),
        g.maybe(_lengths(g, *x.dims[:2])),
        num_heads=heads,
        unidirectional=g.flag(),
    )


@recipe("com.microsoft:RotaryEmbedding")
def rotary(g):
    x = g.pick([4], FLOATS, lambda v: is_fixed(v.dims[3]) and v.dims[3][0] in range(2, 999, 2))
    rows = fixed(max(x.dims[2]) + 3)
    places, bound = g.choice((([x.dims[0], x.dims[2]], rows), ([fixed(1)], fixed(3))))
    tables = [g.new(x.dtype, [rows, fixed(x.dims[3][0] // 2)], low=-1, high=1) for _ in range(2)]
    g.add(x, g.indices(places, bound, I64, negative=False), *tables, interleaved=g.flag())


@recipe("ai.onnx.ml:Binarizer ai.onnx.ml:ArrayFeatureExtractor", 0.3)
def machine_learning(g):
    x = g.pick([1, 2, 3], [F32])
    if g.op.endswith("Binarizer"):
        g.add(x, threshold=g.maybe(0.25))
    else:
        g.add(x, g.indices([g.dim()], x.dims[-1], I64, negative=False))
