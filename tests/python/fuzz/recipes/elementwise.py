"""Operators that work on each element, and those that make values from sizes."""

import numpy as np

from ..builder import BOOL, F32, FLOATS, I32, I64, TYPES, ranks
from ..case import onnx_type
from .recipe import recipe

_DOMAINS = {
    "Log": (0.01, 50),
    "Sqrt": (0, 50),
    "Asin": (-1, 1),
    "Acos": (-1, 1),
    "Atanh": (-0.99, 0.99),
    "Acosh": (1, 50),
}


@recipe("Abs Neg Relu Sigmoid Tanh Exp Erf Identity Not", 8)
def common(g):
    g.add(g.pick())


@recipe(
    """Ceil Floor Round Sign Reciprocal Sin Cos Tan Atan Sinh Cosh Asinh Softplus Softsign Mish
    HardSwish IsNaN BitwiseNot Dropout""",
    5,
)
def rare(g):
    g.add(g.pick())


@recipe(" ".join(_DOMAINS), 2)
def partial(g):
    low, high = _DOMAINS[g.op]
    g.add(g.pick(low=low, high=high))


@recipe("Elu Selu Celu LeakyRelu HardSigmoid ThresholdedRelu Shrink Swish Gelu IsInf", 4)
def activation(g):
    numbers = {key: g.maybe(g.choice((0.125, 0.5, 1.5))) for key in ("alpha", "beta", "gamma")}
    g.add(
        g.pick(types=FLOATS),
        **numbers,
        lambd=g.maybe(1.0),
        approximate=g.maybe("tanh"),
        detect_negative=g.flag(),
    )


@recipe("com.microsoft:Gelu com.microsoft:QuickGelu com.microsoft:FastGelu com.microsoft:BiasGelu")
def microsoft_gelu(g):
    x = g.pick(ranks(1), FLOATS)
    biased = g.op.endswith("BiasGelu") or (g.op.endswith("FastGelu") and g.flag())
    g.add(x, g.new(x.dtype, x.dims[-1:]) if biased else None)


def _in_any_order(g, x, **attributes):
    g.add(*g.sample([x, g.partner(x.dims, x.dtype)], 2), **attributes)


@recipe("Add Sub Mul", 14)
def arithmetic(g):
    _in_any_order(g, g.pick())


@recipe("Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor", 4)
def logic(g):
    _in_any_order(g, g.pick())


@recipe("BitwiseAnd BitwiseOr BitwiseXor")
def bitwise(g):
    _in_any_order(g, g.pick())


@recipe("BitShift", 0.5)
def shift(g):
    x = g.pick()
    amount = g.partner(x.dims, x.dtype, low=0, high=8 * x.dtype.itemsize - 1)
    g.add(x, amount, direction=g.choice(("LEFT", "RIGHT")))


@recipe("Div Div Mod", 4)
def divide(g):
    x = g.pick()
    is_float = x.dtype.kind == "f"
    if is_float and g.op == "Div" and g.flag():
        return _in_any_order(g, x)
    # The CPU traps on an integer divided by zero, and on the lowest divided by -1.
    low, high = (-7, -2) if x.dtype.kind != "u" and g.flag() else (1, g.choice((7, 100)))
    fmod = 1 if is_float else g.flag()
    # The CPU takes fmod through a double.
    g.require(g.op == "Div" or not fmod or is_float or x.within(-(2**53), 2**53))
    return g.add(x, g.partner(x.dims, x.dtype, low=low, high=high), fmod=fmod)


@recipe("Pow", 2)
def power(g):
    if g.flag():
        x = g.pick(low=-9, high=9)
        choices = (0, 1, 2, 2, 3, 4, *((-1, -2, 0.5) if x.dtype.kind == "f" else ()))
        g.add(x, g.given(np.array(g.choice(choices), x.dtype)))
    else:
        x = g.pick(low=0.1, high=5)
        dtype = g.choice((x.dtype, I32, I64)) if g.opset >= 12 else x.dtype
        g.add(x, g.partner(x.dims, dtype, low=-2 if x.dtype.kind == "f" else 0, high=3))


@recipe("Max Min Sum Mean", 3)
def variadic(g):
    x = g.pick()
    count = g.choice((0, 1, 1, 1, 2, 3, 11))
    g.add(x, *(g.partner(x.dims, x.dtype, grow=count == 1) for _ in range(count)))


@recipe("PRelu")
def prelu(g):
    x = g.pick()
    g.add(x, g.partner(x.dims, x.dtype, grow=False))


@recipe("Clip", 2)
def clip(g):
    x = g.pick()
    low, high = (np.array(g.randint(*span)).astype(x.dtype) for span in ((-2, 1), (0, 3)))
    g.add(x, min=g.maybe(low, 0.7), max=g.maybe(high, 0.7))


@recipe("Where", 3)
def where(g):
    op, g.op = g.op, "Identity"
    x = g.pick()
    choices = g.sample([x, g.partner(x.dims, x.dtype)], 2)
    g.add(g.partner(x.dims, BOOL, grow=False), *choices, op=op)


@recipe("Cast Cast Cast CastLike", 5)
def cast(g):
    x, dtype = g.pick(), g.choice(TYPES + FLOATS * 3)
    if x.dtype.kind == "f" and dtype.kind in "iu":  # Out of range, the result is undefined.
        g.require(x.within(np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**30)))
    if g.op == "Cast":
        g.add(x, to=onnx_type(dtype))
    else:
        g.add(x, g.new(dtype, []))


@recipe("Shape Shape Size")
def shape(g):
    x = g.pick()
    g.add(x, start=g.maybe(g.randint(-3, 2), 0.3), end=g.maybe(g.randint(-2, 7), 0.3))


@recipe("ConstantOfShape")
def fill(g):
    value = np.array([g.randint(0, 3)], g.choice(TYPES + FLOATS * 3))
    g.add(g.sizes(g.shape(g.randint(0, 3))), value=value)


@recipe("Range")
def count(g):
    dtype, step = g.choice((F32, I32, I64)), g.choice((1, 1, 2, 3, -1, -2))
    if g.pool and dtype == I64 and g.pool[-1].rank:
        shape = g.add(g.pool[-1], op="Shape", share=False)
        limit = g.add(shape, g.given(np.array(0, I64), 1), op="Gather", share=False)
    else:
        limit = g.made(dtype, [], lambda shape, run: g.randint(-9, 20))
    g.add(g.given(np.array(g.randint(-3, 3), dtype)), limit, g.given(np.array(step, dtype)))


@recipe("EyeLike", 0.3)
def eye(g):
    g.add(g.pick([2]), k=g.randint(-3, 3), dtype=g.maybe(onnx_type(g.choice((F32, I32, I64)))))


@recipe("HannWindow HammingWindow BlackmanWindow", 0.3)
def window(g):
    g.add(g.given(np.array(g.size() + 2, I64), 0.5), periodic=g.flag())
