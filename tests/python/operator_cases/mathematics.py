"""Trigonometry, bits, the rarer activations and norms, rearrangements, losses, Einsum and Det."""

import numpy as np

from graphs import (
    F16,
    F32,
    I8,
    I32,
    I64,
    U8,
    U32,
    anything,
    bools,
    constant,
    exactly,
    integers,
    ints,
    normal,
    uniform,
)
from operator_cases import case
from operator_cases.elementwise import each_of

ACTIVATIONS = [
    *("Celu<alpha = 2.0>", "ThresholdedRelu<alpha = 0.5>", "Softsign", "Mish"),
    "Shrink<bias = 0.5, lambd = 1.0>",
]
BITWISE = ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
SHIFTS = ['BitShift<direction = "LEFT">', 'BitShift<direction = "RIGHT">']


def functions():
    for dtype in (F32, F16):
        bounded = ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"]
        yield case(each_of(bounded, "x"), x=uniform(-0.99, 0.99, "n", 5, dtype=dtype))
        yield case("y = Acosh(x)", x=uniform(1, 9, "n", 5, dtype=dtype))
        x = normal("n", 5, std=2, dtype=dtype)
        yield case(each_of(ACTIVATIONS[dtype is F16 :], "x"), x=x)
    yield case("y = Swish<alpha = 1.7>(x)", opset=24, numpy=True, x=normal("n", 5))

    means = "z = Mul(a, alpha) gate = Sigmoid(z) swish = Mul(a, gate) y = Mul(swish, b)"
    means = f"alpha = Constant<value_float = 1.7>() {means}"
    pair = {"a": normal("n", 5), "b": normal("n", 5)}
    yield case("y = SwiGLU<alpha = 1.7>(a, b)", opset=28, means=means, **pair)
    yield case("y = Mod(a, b)", "floats", opset=28, a=normal("n", 4), b=exactly([2, -0.3, 0.1, -9]))
    yield case("y = Shrink<bias = 2.0, lambd = 3.0>(x)", x=integers(-9, 9, "n", 5, dtype=I8))
    yield case("y = ai.onnx.ml.Binarizer<threshold = 0.3>(x)", x=normal("n", 5))


def bits():
    for dtype in (I64, I32, U8):
        text = each_of(BITWISE, "a, b") + " inverse = BitwiseNot(a)"
        yield case(text, a=anything(dtype, "n", 7), b=anything(dtype, 7))
    for dtype, width in ((U8, 8), (U32, 32)):
        amounts = integers(0, width, 7, dtype=dtype)
        yield case(each_of(SHIFTS, "a, b"), a=anything(dtype, "n", 7), b=amounts)
    for dtype in (I8, I64):
        amounts = exactly([0, 1, 7, 8, 33, 64, -1], dtype)
        yield case(each_of(SHIFTS, "a, b"), opset=28, a=anything(dtype, "n", 7), b=amounts)
    text = "word = BitCast<to = 6>(x) next = Add(word, step) y = BitCast<to = 1>(next)"
    yield case(text, opset=26, outputs="word y", x=normal("n", 7), step=I32(1 << 23))


def rearrangements():
    for mode in ("DCR", "CRD"):
        attributes = f'<blocksize = 2, mode = "{mode}">'
        yield case(f"y = DepthToSpace{attributes}(x)", mode, x=normal(2, 12, "k", 3))
        yield case(f"y = SpaceToDepth{attributes}(x)", mode, opset=28, x=normal("k", 3, 4, 6))
    yield case("y = DepthToSpace<blocksize = 3>(x)", opset=7, x=normal("n", 9, 2, 1))
    yield case("y = DepthToSpace<blocksize = 3>(x)", numpy=True, x=anything(U8, "k", 9, 3, 1))
    text = "y = CenterCropPad<axes = [-1, 0]>(x, shape)"
    yield case(text, numpy=True, x=normal("k", 2, 9), shape=ints(4, 14))
    text = "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, lengths)"
    yield case(text, x=normal("k", 5, 3), lengths=integers(0, 6, "k"))
    yield case("y = ReverseSequence(x, lengths)", x=bools(5, "k"), lengths=integers(1, 6, "k"))
    hot = {"x": integers(-8, 8, "k", 3), "depth": I64(6), "values": normal(2)}
    yield case("y = OneHot<axis = 1>(x, depth, values)", **hot)
    yield case("y = OneHot(x, depth, values)", "opset-9", opset=9, **hot)
    yield case("a = EyeLike<k = -2>(x) b = EyeLike<k = 1, dtype = 7>(x)", x=normal("k", 9))
    text = "y = ai.onnx.ml.ArrayFeatureExtractor(x, at)"
    yield case(text, x=normal("k", 2, 9), at=integers(0, 9, 4))


def norms():
    ties = integers(0, 3, "n", 4, 5, dtype=F32)
    yield case("a = Hardmax<axis = 1>(x) b = Hardmax(x)", x=ties)
    yield case("y = Hardmax(x)", "opset-11", opset=11, x=ties)
    group = "y = GroupNormalization<num_groups = 3>(x, scale, bias)"
    yield case(group, x=normal(2, 6, "k", 3), scale=normal(6), bias=normal(6))
    yield case(group, "opset-18", opset=18, x=normal(2, 6, "k"), scale=normal(3), bias=normal(3))
    both = "a = LpNormalization<axis = 0, p = 1>(x) b = LpNormalization(x)"
    yield case(both, x=integers(-1, 2, "k", 2, dtype=F32))
    yield case("y = LpNormalization(x)", x=normal("k", 9, std=900, dtype=F16))
    yield case("y = MeanVarianceNormalization(x)", x=normal("k", 3, 4, 5))
    yield case("y = MeanVarianceNormalization<axes = [2]>(x)", "axes", x=normal("k", 3, 9))

    def parameters(*shape):
        drawn = {name: normal(*shape) for name in ("scale", "bias", "mean")}
        return {"x": normal("k", 3, 8), **drawn, "variance": uniform(0.5, 2, *shape)}

    inputs = "(x, scale, bias, mean, variance)"
    text = f"y, m, v = BatchNormalization<training_mode = 1, momentum = 0.7>{inputs}"
    yield case(text, "training", **parameters(3))
    text = f"y, m, v, saved_m, saved_v = BatchNormalization{inputs}"
    yield case(text, "training-opset-9", opset=9, **parameters(3))
    text = f"y = BatchNormalization<spatial = 0>{inputs}"
    yield case(text, "not-spatial", opset=7, **parameters(3, 8))


def losses():
    for reduction in ("none", "sum", "mean"):
        attributes = f'<reduction = "{reduction}", ignore_index = -1>'
        tensors = {"x": normal("k", 5, 9), "t": integers(-1, 5, "k", 9), "w": uniform(0.5, 2, 5)}
        yield case(f"y = NegativeLogLikelihoodLoss{attributes}(x, t, w)", reduction, **tensors)
        yield case(f"y, p = SoftmaxCrossEntropyLoss{attributes}(x, t, w)", reduction, **tensors)
    scores = normal(9000, 3, std=20, dtype=F16)
    yield case("y = SoftmaxCrossEntropyLoss(x, t)", x=scores, t=integers(0, 3, 9000, dtype=I32))


def einsums():
    equations = {
        "bhqd,bhkd->bhqk": [(2, 3, "k", 8), (2, 3, 5, 8)],
        "ij, jK": [("n", 4), (4, 5)],
        "...ii->...i": [("n", 4, 4)],
        "ii": [("k", "k")],
        "i,i": [("k",), ("k",)],
        "i,j->ji": [("n",), (3,)],
        "abc,dcb->d": [(2, "k", 3), (4, 3, "k")],
        "...ij,...jk": [(2, 1, "k", 3), (1, 4, 3, 5)],
        "ij,jk,kl,l->li": [("k", 3), (3, 4), (4, 5), (5,)],
        ",ij->j": [(), ("k", 3)],
    }
    for equation, shapes in equations.items():
        tensors = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
        text = f'y = Einsum<equation = "{equation}">({", ".join(tensors)})'
        yield case(text, equation, numpy=True, **tensors)
    product = 'y = Einsum<equation = "ij,kj->ki">(a, b)'
    yield case(product, "broadcast", numpy=True, a=normal("k", 1), b=normal(3, 4))
    yield case(product, a=normal("n", 9, dtype=F16), b=constant(normal(3, 9, dtype=F16)))
    yield case(product, numpy=True, a=anything(I64, "n", 9), b=anything(I64, 3, 9))


def determinants():
    yield case("y = Det(x)", "batch", x=normal("n", 2, 5, 5))
    yield case("y = Det(x)", "sizes", numpy=True, x=normal("k", "k", std=0.2))
    yield case("y = Det(x)", x=normal("k", 3, 3, dtype=F16))
    special = [np.zeros((3, 3)), np.ones((3, 3)), np.eye(3)[[1, 2, 0]], np.eye(3)[::-1]]
    yield case("y = Det(x)", "singular-and-permuted", x=exactly(special))


def grams():
    pool = "pool_int64s = [0, 2, 1, 1, 2, 0, 0, 1, 2], ngram_counts = [0, 2, 6]"
    places = "ngram_indexes = [4, 0, 1, 3, 2], weights = [0.5, 1.5, 2.5, 3.5, 4.5]"
    for mode, shortest, shape in [("TF", 1, ("k",)), ("IDF", 2, (3, "k")), ("TFIDF", 1, (3, "n"))]:
        lengths = f"min_gram_length = {shortest}, max_gram_length = 3, max_skip_count = 2"
        text = f'y = TfIdfVectorizer<mode = "{mode}", {lengths}, {pool}, {places}>(x)'
        yield case(text, mode, x=integers(0, 4, *shape, dtype=I32))


CASES = [
    *functions(),
    *bits(),
    *rearrangements(),
    *norms(),
    *losses(),
    *einsums(),
    *determinants(),
    *grams(),
]
