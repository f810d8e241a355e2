"""Arithmetic, activations, comparisons and casts."""

import numpy as np

from graphs import (
    BOOL,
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
    normal,
    onnx_type,
    type_name,
    uniform,
)
from operator_cases import case

INTEGERS = (I64, I32, U32, I8, U8)
TYPES = (F32, F16, *INTEGERS, BOOL)
MAGNITUDES = np.geomspace(1e-3, 5e3, 41)
EXTREMES = np.concatenate([-MAGNITUDES, [0], MAGNITUDES])
HALVES = np.arange(-4, 4.5, 0.25)
SPECIALS = [0, -1, np.nan, np.inf, -np.inf, 6e4, 2]

UNARY = [
    *("Abs", "Neg", "Exp", "Sin", "Cos", "Tanh", "Erf", "Floor", "Ceil", "Round", "Sign"),
    *(
        "Sigmoid",
        "Relu",
        "LeakyRelu",
        "Elu",
        "Selu",
        "Softplus",
        "HardSigmoid",
        "HardSwish",
        "Gelu",
    ),
]
WITH_ATTRIBUTES = [
    "LeakyRelu<alpha = 0.3>",
    "Elu<alpha = 2.0>",
    "Selu<alpha = 2.0, gamma = 3.0>",
    "HardSigmoid<alpha = 0.5, beta = 0.6>",
    'Gelu<approximate = "tanh">',
]
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def each_of(ops, arguments):
    """One node and one output for each operator, which keeps the number of sessions down."""
    return " ".join(f"y{index} = {op}({arguments})" for index, op in enumerate(ops))


def unary():
    for op in UNARY:
        yield case(f"y = {op}(x)", x=normal("n", 13, std=2))
    for op in WITH_ATTRIBUTES:
        yield case(f"y = {op}(x)", "attributes", x=normal("n", 13, std=2))
    for op in ("Log", "Sqrt", "Reciprocal"):
        yield case(f"y = {op}(x)", x=uniform(0.01, 50, "n", 13))
    yield case(each_of(UNARY, "x"), x=normal(5, 13, std=2, dtype=F16))
    yield case(each_of(["Log", "Sqrt", "Reciprocal"], "x"), x=uniform(0.01, 50, 65, dtype=F16))
    for op in ("Tanh", "Sigmoid", "Erf", "Softplus", "Elu", "Gelu", WITH_ATTRIBUTES[-1]):
        yield case(
            f"y = {op}(x)", "tanh-extremes" if "<" in op else "extremes", x=exactly(EXTREMES)
        )
    yield case(each_of(["Round", "Floor", "Ceil", "Sign"], "x"), "ties", x=exactly(HALVES))
    for dtype in (I64, I32, I8):
        yield case(each_of(["Abs", "Neg", "Sign"], "x"), numpy=True, x=anything(dtype, "n", 13))
    yield case("y = Relu(x)", x=anything(I32, "n", 13))
    for dtype in (F32, F16):
        tests = ["IsNaN", "IsInf", "IsInf<detect_negative = 0>", "IsInf<detect_positive = 0>"]
        yield case(each_of(tests, "x"), x=exactly(SPECIALS, dtype))


def clips():
    x = normal("n", 13)
    yield case("y = Clip(x, low, high)", x=x, low=F32(-0.5), high=F32(1))
    yield case("y = Clip(x, low)", "low", x=x, low=F32(-0.5))
    yield case("y = Clip(x, , high)", "high", x=x, high=F32(0.5))
    yield case("y = Clip(x, low, high)", "inputs", x=x, low=uniform(-1, 0), high=uniform(0, 1))
    yield case("y = Clip(x, low, high)", "crossed", x=x, low=F32(1), high=F32(-1))
    yield case("y = Clip<min = -0.5, max = 1.0>(x)", "attributes", opset=10, x=x)
    yield case("y = Clip(x, low, high)", x=anything(I8, "n", 13), low=I8(-20), high=I8(70))
    wide = integers(-(2**33), 2**33, "n", 13)
    yield case("y = Clip(x, low, high)", numpy=True, x=wide, low=I64(-(2**32)), high=I64(2**31))
    yield case("y = PRelu(x, slope)", x=normal("n", 3, 4, 5), slope=constant(normal(3, 1, 1)))


def binary():
    for op in ("Add", "Sub", "Mul", "Div", "Min", "Max"):
        yield case(f"y = {op}(a, b)", a=normal("n", 1, 5), b=uniform(0.5, 2, 3, 1))
    arithmetic = ["Add", "Sub", "Mul", "Min", "Max"]
    for dtype in (F16, *INTEGERS):
        operands = {"a": anything(dtype, "n", 13), "b": anything(dtype, 13)}
        yield case(each_of(arithmetic, "a, b"), numpy=True, **operands)
    shapes = {
        "same": (("n", 8), ("n", 8)),
        "scalar": ((), ("n", 8)),
        "scalars": ((), ()),
        "row": (("n", 8), (8,)),
        "column": (("n", 8), ("n", 1)),
        "outer": (("n", 1), (1, "k")),
        "rank-6": ((2, 1, 3, 1, "n", 1), (3, 1, 2, 1, 3)),
    }
    for label, (a, b) in shapes.items():
        yield case("y = Sub(a, b)", label, a=normal(*a), b=normal(*b))
    for op in ("Sum", "Mean", "Min", "Max"):
        yield case(f"y = {op}(a, b, c)", "three", a=normal("n", 5), b=normal(5), c=normal("n", 1))
    yield case("y = Sum(a)", "one", a=normal("n", 5))
    many = {f"x{index}": normal("n", 5) for index in range(20)}
    yield case(f"y = Sum({', '.join(many)})", "more-inputs-than-bindings", **many)


def division():
    ops = ["Div", "Mod", "Mod<fmod = 1>"]
    for dtype in (I64, I32, I8):
        a = integers(-100, 100, "n", 6, dtype=dtype)
        yield case(each_of(ops, "a, b"), "signs", a=a, b=exactly([7, -7, 1, -1, 3, -50], dtype))
    for dtype in (U32, U8):
        b = integers(1, 200, 13, dtype=dtype)
        yield case(each_of(ops[:2], "a, b"), a=anything(dtype, "n", 13), b=b)
    divisors = exactly([3, -7, 2**32 + 1, -(2**40) - 5, 2**62], I64)
    yield case(each_of(ops[:2], "a, b"), "wide", a=anything(I64, "n", 5), b=divisors)
    quarters = exactly(HALVES[:, None] * 3)
    yield case("y = Mod<fmod = 1>(a, b)", a=quarters, b=exactly([2, -2, 0.875, -5.5]))
    yield case("y = Div(a, b)", a=normal("n", 5, dtype=F16), b=uniform(0.5, 2, 5, dtype=F16))


def powers():
    yield case("y = Pow(a, b)", a=uniform(0.1, 4, "n", 5), b=normal(5))
    for exponent in (2, 3, -1, 0):
        yield case("y = Pow(a, b)", f"to-{exponent}", a=normal("n", 5, std=30), b=F32(exponent))
    bases = exactly([[-2.5], [-1], [0], [3]])
    yield case("y = Pow(a, b)", "negative-base", a=bases, b=exactly([0, 1, 2, 3, 6]))
    yield case("y = Pow(a, b)", "integer-exponent", a=normal("n", 5), b=integers(0, 5, 5))
    yield case(
        "y = Pow(a, b)", a=integers(-9, 9, "n", 5, dtype=I32), b=integers(0, 8, 5, dtype=I32)
    )
    squares = exactly(np.arange(1, 129) ** 2)
    yield case("root = Pow(x, half) y = Cast<to = 7>(root)", "exact-root", x=squares, half=F32(0.5))


def logic():
    for dtype in (F32, F16, I32, I8):
        few = integers(-2, 3, "n", 13, dtype=dtype)
        yield case(each_of(COMPARISONS, "a, b"), a=few, b=integers(-2, 3, 13, dtype=dtype))
    edges = {
        I64: [0, 1, -1, 2**31, 2**32, 2**32 + 1, -(2**32), -(2**63), 2**63 - 1],
        U32: [0, 1, 2**31 - 1, 2**31, 2**32 - 1],
        U8: [0, 127, 128, 255],
    }
    for dtype, values in edges.items():
        a, b = exactly([[value] for value in values], dtype), exactly(values, dtype)
        yield case(each_of(COMPARISONS, "a, b"), numpy=True, a=a, b=b)
    yield case(each_of(["And", "Or", "Xor", "Equal"], "a, b"), a=bools("n", 1, 7), b=bools(3, 1))
    yield case("y = Not(x)", x=bools("n", 7))
    for dtype in TYPES:
        choices = {"a": anything(dtype, "n", 1, 5), "b": anything(dtype, 5)}
        yield case("y = Where(c, a, b)", numpy=True, **choices, c=bools("n", 3, 1))
    unchosen = {"a": exactly([np.nan, 1, np.inf]), "c": exactly([0, 1, 0], BOOL)}
    yield case("y = Where(c, a, b)", "unchosen-nan", **unchosen, b=normal(3))


def casts():
    to_all = each_of([f"Cast<to = {onnx_type(dtype)}>" for dtype in TYPES], "x")
    for dtype in TYPES:
        x = bools("n", 13) if dtype is BOOL else uniform(0, 9, "n", 13, dtype=dtype)
        yield case(to_all, "to-all", numpy=True, x=x)
    narrowings = [(I64, I32), (I64, F32), (I64, BOOL), (I32, I64), (U32, I64), (U32, F32)]
    for source, target in [*narrowings, (I32, I8), (I32, U8), (I8, I64), (I8, U8)]:
        text = f"y = Cast<to = {onnx_type(target)}>(x)"
        yield case(text, f"to-{type_name(target)}", numpy=True, x=anything(source, "n", 13))
    yield case("y = Cast<to = 9>(x)", "high-word-to-bool", x=exactly([0, 2**32, -(2**40)], I64))
    yield case("y = Cast<to = 7>(x)", "truncates", x=exactly([-2.9, -0.5, 2.9, 3e9, -1e15]))
    rounding = "half = Cast<to = 10>(x) back = Cast<to = 1>(half) y = Sub(back, x)"
    yield case(rounding, "rounds-to-f16", numpy=True, x=exactly([2049, 4097.5, 1000.0625, -8193]))
    yield case("y = CastLike(x, like)", x=normal("n", 5, std=9), like=I32(0))


CASES = [*unary(), *clips(), *binary(), *division(), *powers(), *logic(), *casts()]
