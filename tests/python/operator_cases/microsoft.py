"""The com.microsoft operators on floats that the CPU provider also has."""

from graphs import F16, F32, I32, U8, anything, constant, integers, normal, uniform, weights
from operator_cases import case


def microsoft(outputs, call, label="", **tensors):
    return case(f"{outputs} = com.microsoft.{call}", label, numpy=False, **tensors)


def vector(size, **how):
    return constant(normal(size, **how))


def activations():
    x = normal("n", 13, std=3)
    yield microsoft("y", "Gelu(x)", x=x)
    yield microsoft("y", "BiasGelu(x, b)", x=x, b=vector(13))
    yield microsoft("y", "FastGelu(x)", x=x)
    yield microsoft("y", "FastGelu(x, b)", "bias", x=x, b=vector(13))
    yield microsoft("y", "QuickGelu<alpha = 1.3>(x)", x=x)
    x, b = normal(2, "n", 12), vector(12)
    means = "t = Add(x, b) l, r = Split<axis = 2, num_outputs = 2>(t) g = Gelu(r) y = Mul(l, g)"
    yield microsoft("y", "BiasSplitGelu(x, b)", means=means, x=x, b=b)
    means = "y = Sum(x, b, skip)"
    yield microsoft("y", "BiasAdd(x, b, skip)", means=means, x=x, b=b, skip=x)
    means = "p = MatMul(x, w) y = com.microsoft.FastGelu(p, b)"
    w = weights(12, 12, fan_in=12)
    yield microsoft("y", "GemmFastGelu(x, w, b)", means=means, x=x, w=w, b=b)


def layouts():
    first, last = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
    window = "<pads = [1, 1, 0, 1], strides = [2, 1], group = 2>"
    means = f"a = {first}(x) f = {first}(w) c = Conv{window}(a, f, b) y = {last}(c)"
    tensors = {"x": normal(2, 5, "k", 8), "w": weights(6, 2, 3, 4, fan_in=24), "b": vector(6)}
    yield microsoft("y", f"NhwcConv{window}(x, w, b)", means=means, **tensors)
    x = anything(U8, 2, 5, "k", 8)
    yield microsoft("y", "NhwcMaxPool<kernel_shape = [2, 3], pads = [0, 1, 1, 1]>(x)", x=x)
    call = "QLinearConv<channels_last = 1, pads = [1, 1, 1, 1]>(x, s, z, w, s, z, t, z)"
    steps = {"s": F32(2**-5), "t": F32(2), "z": U8(120)}
    yield microsoft("y", call, x=x, w=constant(anything(U8, 5, 8, 3, 3)), **steps)
    grid = uniform(-1.2, 1.2, 2, "k", 3, 2)
    yield microsoft("y", "GridSample(x, grid)", x=normal(2, 3, 4, 5), grid=grid)
    yield microsoft("y", "Trilu<upper = 0>(x)", x=normal("k", 5))


def norms():
    x = normal(2, "k", 24)
    affine = {"g": vector(24), "b": vector(24)}
    call = "SkipLayerNormalization<epsilon = 0.01>(x, skip, g, b, bias)"
    yield microsoft('y, "", "", total', call, x=x, skip=x, **affine, bias=vector(24))
    yield microsoft(
        "y",
        "SkipLayerNormalization(x, skip, g)",
        "broadcast",
        x=x,
        skip=normal("k", 24),
        g=vector(24),
    )
    half = normal(2, "k", 24, dtype=F16, std=100)
    yield microsoft(
        "y", "SkipLayerNormalization(x, skip, g)", x=half, skip=half, g=vector(24, dtype=F16)
    )
    yield microsoft(
        'y, "", "", total', "SkipSimplifiedLayerNormalization(x, skip, g, b)", x=x, skip=x, **affine
    )
    yield case(
        "y = SimplifiedLayerNormalization<axis = -1, epsilon = 0.01>(x, g)", x=x, g=vector(24)
    )
    tables = {
        "ids": integers(0, 50, 2, "k", dtype=I32),
        "words": constant(normal(50, 24)),
        "places": constant(normal(70, 24)),
        **affine,
    }
    flags = integers(0, 2, 2, "k", dtype=I32)
    call = "EmbedLayerNormalization(ids, kind, words, places, kinds, g, b, mask)"
    yield microsoft(
        "y, lengths", call, **tables, kind=flags, kinds=constant(normal(2, 24)), mask=flags
    )
    call = 'EmbedLayerNormalization(ids, "", words, places, "", g, b, "", at)'
    yield microsoft(
        "y, lengths, total", call, "positions", **tables, at=integers(0, 70, 1, "k", dtype=I32)
    )


def products():
    conv = {"x": normal(2, 4, 6, "k"), "w": weights(5, 4, 3, 3, fan_in=9), "b": vector(5)}
    for name, listed in {
        "Relu": None,
        "Clip": [0.0, 1.5],
        "HardSigmoid": [0.3, 0.4],
        "LeakyRelu": [0.2],
    }.items():
        more = f", activation_params = {listed}" if listed else ""
        call = f'FusedConv<pads = [1, 1, 1, 1], activation = "{name}"{more}>(x, w, b, z)'
        yield microsoft("y", call, name, **conv, z=normal(2, 5, 6, "k"))
    gemm = {"x": normal("k", 9), "w": weights(5, 9, fan_in=9), "b": vector(5)}
    leaky = 'activation = "LeakyRelu", activation_alpha = 0.2'
    call = f"FusedGemm<transB = 1, alpha = 0.5, {leaky}>(x, w, b)"
    yield microsoft("y", call, "LeakyRelu", **gemm)
    yield microsoft(
        "y", 'FusedGemm<transB = 1, beta = 2.0, activation = "Tanh">(x, w, b)', "Tanh", **gemm
    )
    yield microsoft(
        "y", "FusedMatMul<transB = 1, alpha = 0.25>(a, b)", a=normal(2, "n", 9), b=normal(2, "k", 9)
    )
    call = "FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(a, b)"
    yield microsoft("y", call, "batch", a=normal(9, 2, 3, "k"), b=normal(9, 2, 3, 5))
    yield microsoft("y", "TransposeMatMul<transA = 1>(a, b)", a=normal(9, "k"), b=normal(9, 4))


def attentions():
    qkv = {"q": normal(2, "k", 16), "key": normal(2, 9, 16), "v": normal(2, 9, 24)}
    call = "MultiHeadAttention<num_heads = 2>(q, key, v, bias, mask, added)"
    mask = integers(0, 2, 2, 9, dtype=I32)
    yield microsoft("y", call, **qkv, bias=vector(56), mask=mask, added=normal(1, 2, "k", 9))
    call = 'MultiHeadAttention<num_heads = 2, scale = 0.3>(q, key, v, "", ends)'
    yield microsoft("y", call, "lengths", **qkv, ends=integers(1, 10, 2, dtype=I32))
    step = {name: normal(2, "k", 16) for name in ("q", "key", "v")}
    step |= {name: normal(2, 2, 5, 8) for name in ("past_key", "past_v")}
    inputs = 'q, key, v, "", "", "", past_key, past_v'
    call = f"MultiHeadAttention<num_heads = 2, unidirectional = 1>({inputs})"
    yield microsoft("y, all_keys, all_v", call, "cache", **step)
    projected = {"x": normal(2, "k", 12), "w": weights(12, 48, fan_in=12), "b": vector(48)}
    call = "Attention<num_heads = 2, qkv_hidden_sizes = [12, 12, 24]>(x, w, b, ends)"
    yield microsoft("y", call, "projected", **projected, ends=integers(1, 2, 2, dtype=I32))
    call = 'Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", past)'
    yield microsoft("y, present", call, "projected-cache", **projected, past=normal(2, 2, 2, 5, 8))
    caches = {name: constant(normal(90, 4)) for name in ("cos", "sin")}
    call = "RotaryEmbedding(x, at, cos, sin)"
    yield microsoft("y", call, "start", x=normal(2, "k", 24), at=integers(0, 9, 1), **caches)


CASES = [*activations(), *layouts(), *norms(), *products(), *attentions()]
