"""Operators that make, move or pick elements without computing on them."""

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
)
from operator_cases import case

# One type for each way of storing elements. Odd widths make packed rows straddle words.
STORAGE = (F32, F16, I64, U8, BOOL)
LARGEST, SMALLEST = 2**63 - 1, -(2**63)
X = normal("n", 4, 6)


def sources():
    yield case("y = Identity(x)", x=X)
    yield case("a = Neg(x) b = Identity(a) c = Identity(a)", "shared", outputs="a b c", x=X)
    yield case("y = Dropout(x, ratio)", x=X, ratio=F32(0.5))
    yield case("y, mask = Dropout(x)", "mask", x=X)
    yield case("c = Constant<value_floats = [1.5, -2.0]>() y = Mul(x, c)", x=normal("n", 2))
    yield case("y = Shape(x) z = Size(x)", x=X)
    yield case("y = Shape<start = -3, end = 2>(x)", "part", x=X)
    yield case("s = Shape(x) y = ConstantOfShape(s)", x=X)
    for value in ("float[1] {2.5}", "int64[1] {5000000000}", "bool[1] {1}"):
        text = f"y = ConstantOfShape<value = {value}>(s)"
        yield case(text, value.partition("[")[0], s=integers(1, 9, 2))
    text = "n = Size(x) y = Range(zero, n, one) z = Range(n, zero, back)"
    yield case(text, x=normal("n"), zero=I64(0), one=I64(1), back=I64(-3))
    for dtype in (I64, I32):
        bounds = {"a": integers(-9, 0, dtype=dtype), "b": integers(1, 40, dtype=dtype)}
        yield case("y = Range(a, b, step)", **bounds, step=integers(1, 4, dtype=dtype))
    yield case("y = Range(a, b, step)", a=exactly(1), b=exactly(4.1), step=exactly(0.5))


def reshapes():
    yield case("y = Reshape(x, s)", x=X, s=ints(-1, 8))
    yield case("y = Reshape(x, s)", "copied-axis", x=X, s=ints(0, 2, 12))
    yield case("y = Reshape(x, s)", "to-scalar", x=normal(1, 1), s=ints())
    yield case("y = Reshape<allowzero = 1>(x, s)", "allowzero", x=normal(0, 4), s=ints(4, 0))
    yield case("y = Reshape(x, s)", "shape-input", x=normal(4, 6), s=exactly([3, -1], I64))
    yield case("t = Transpose(x) y = Reshape(t, s)", "of-a-view", x=X, s=ints(3, 8, -1))
    for axis in (0, 2, -1, 3):
        yield case(f"y = Flatten<axis = {axis}>(x)", f"axis{axis}", x=X)
    yield case("y = Squeeze(x, axes)", x=normal("n", 1, 3, 1), axes=ints(1, -1))
    yield case("y = Squeeze(x)", "all", x=normal(1, "k", 1, 3))
    yield case("y = Squeeze<axes = [1]>(x)", "attribute", opset=11, x=normal("n", 1, 3))
    yield case("y = Unsqueeze(x, axes)", x=X, axes=ints(-1, 0))
    yield case("y = Unsqueeze<axes = [1, 3]>(x)", "attribute", opset=11, x=X)


def repeats():
    for dtype in STORAGE:
        yield case("y = Transpose<perm = [2, 0, 1]>(x)", x=anything(dtype, "n", 3, 5))
    yield case("y = Transpose(x)", "reversed", x=normal("n", 67, "k"))
    yield case(
        "y = Transpose<perm = [0, 3, 5, 1, 4, 2]>(x)", "rank-6", x=normal("n", 2, 3, 2, 4, 3)
    )
    for dtype in (F32, I64, BOOL):
        yield case("y = Expand(x, s)", x=anything(dtype, "n", 1), s=ints(2, 1, 5))
    yield case("s = Shape(like) y = Expand(x, s)", "like", x=normal(4, 1), like=X)
    for dtype in (F32, I8):
        yield case("y = Tile(x, times)", x=anything(dtype, "n", 3, 5), times=ints(2, 1, 3))
    yield case("y = Tile(x, times)", "times-input", x=normal(2, 3), times=integers(0, 4, 2))


def slices():
    text = "y = Slice(x, starts, ends, axes, steps)"
    bounds = {
        "inner": ((1, 2), (3, -1), (1, 2), (1, 1)),
        "to-the-end": ((1,), (LARGEST,), (0,), (1,)),
        "from-the-end": ((-4,), (1000,), (0,), (1,)),
        "stepped": ((0, 1), (LARGEST, 6), (0, -1), (3, 2)),
        "reversed": ((-1,), (SMALLEST,), (0,), (-1,)),
        "reversed-stepped": ((100,), (0,), (2,), (-2,)),
        "empty": ((3,), (1,), (1,), (1,)),
    }
    for label, values in bounds.items():
        names = ("starts", "ends", "axes", "steps")
        constants = {name: ints(*value) for name, value in zip(names, values, strict=True)}
        yield case(text, label, x=X, **constants)
    for dtype in STORAGE:
        x = anything(dtype, "n", 7)
        yield case("y = Slice(x, starts, ends)", x=x, starts=ints(1, 1), ends=ints(LARGEST, 6))
    moving = {"starts": integers(-4, 2, 2, dtype=I32), "ends": integers(2, 9, 2, dtype=I32)}
    yield case("y = Slice(x, starts, ends)", "bound-inputs", x=X, **moving)
    yield case("y = Slice<starts = [1], ends = [3], axes = [1]>(x)", "attributes", opset=9, x=X)


def splits_and_joins():
    yield case("a, b, c = Split<axis = -1>(x, sizes)", x=X, sizes=ints(1, 0, 5))
    yield case("a, b = Split<axis = 1>(x)", "equal", opset=13, x=X)
    yield case("a, b = Split<axis = 2, split = [2, 4]>(x)", "attribute", opset=11, x=X)
    yield case("a, b, c = Split<axis = 1, num_outputs = 3>(x)", "uneven", x=anything(U8, "n", 7))
    for dtype in STORAGE:
        parts = {"a": anything(dtype, "n", 3), "b": anything(dtype, "n", "k")}
        yield case("y = Concat<axis = -1>(a, b, a)", **parts)
    parts = {"a": X, "b": constant(normal(2, 4, 6)), "c": normal(0, 4, 6)}
    yield case("y = Concat<axis = 0>(a, c, b)", "with-empty", **parts)
    many = {f"x{index}": normal("n", 1 + index % 4, 3) for index in range(40)}
    yield case(f"y = Concat<axis = 1>({', '.join(many)})", "more-inputs-than-bindings", **many)


def pads():
    x = normal("k", 4, 6)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case(f'y = Pad<mode = "{mode}">(x, pads)', mode, x=x, pads=ints(0, 1, 3, 0, 2, 0))
    yield case("y = Pad(x, pads)", "crops", x=x, pads=ints(1, -1, 2, 2, 0, -3))
    yield case("y = Pad(x, pads)", "of-empty", x=normal("n", 3), pads=ints(1, 0, 1, 0))
    yield case("y = Pad(x, pads)", "pads-input", x=normal(3, 4), pads=integers(0, 3, 4))
    yield case(
        "y = Pad<pads = [0, 1, 0, 2], value = 1.5>(x)", "attributes", opset=10, x=normal(3, 4)
    )
    for dtype in (F32, F16, I64, U8):
        fill = {"x": anything(dtype, "k", 5), "value": anything(dtype)}
        yield case("y = Pad(x, pads, value, axes)", "value", **fill, pads=ints(1, 3), axes=ints(-1))
    yield case("y = Trilu(x)", x=X)
    yield case("y = Trilu<upper = 0>(x, k)", "lower", x=anything(BOOL, "k", "k"), k=I64(-1))
    yield case("y = Trilu(x, k)", "offset-input", x=anything(I64, 2, 4, 5), k=integers(-5, 6))


def gathers():
    for dtype in STORAGE:
        # The NumPy evaluator gets the shape wrong for empty indices.
        indices = integers(-9, 9, "n", 2)
        yield case("y = Gather(x, i)", numpy=False, x=anything(dtype, 9, 5), i=indices)
    yield case("y = Gather(x, i)", "table", x=constant(normal(50, 16)), i=integers(0, 50, "n", "k"))
    yield case("y = Gather<axis = -1>(x, i)", "int32", x=X, i=integers(-6, 6, 2, 3, dtype=I32))
    yield case("y = Gather<axis = 1>(x, i)", "scalar", x=X, i=I64(-1))
    yield case("y = Gather(x, i)", "last-of-dynamic", x=normal("k", 3), i=ints(-1, 0))
    yield case("i = ArgMax<axis = 1>(a) y = Gather(x, i)", "computed", a=X, x=normal(4, 3))
    yield case("y = GatherElements(x, i)", x=normal(9, 5), i=integers(-9, 9, "n", 5))
    narrow = integers(-6, 6, "n", 3, 2, dtype=I32)
    yield case("y = GatherElements<axis = 2>(x, i)", "smaller", x=anything(U8, "n", 4, 6), i=narrow)
    yield case("y = GatherND(x, i)", x=normal(4, 4, 6), i=integers(-4, 4, "n", 2))
    yield case(
        "y = GatherND(x, i)", "elements", x=anything(BOOL, 5, 5), i=integers(0, 5, "k", 3, 2)
    )
    batched = {"x": normal("k", 4, 6), "i": integers(0, 4, "k", 3, 1)}
    yield case("y = GatherND<batch_dims = 1>(x, i)", "batched", **batched)


CASES = [
    *sources(),
    *reshapes(),
    *repeats(),
    *slices(),
    *splits_and_joins(),
    *pads(),
    *gathers(),
]
