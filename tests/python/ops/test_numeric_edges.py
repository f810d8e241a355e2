"""Arithmetic where shader built-ins, 32-bit words and packed elements fall short, against NumPy."""

import math

import numpy as np
import pytest

from graphs import BOOL, F16, F32, F64, I8, I64, U8, Graph, anything, exactly, ints, onnx_type
from harness import along, check_dynamic, open_session
from operator_cases.elementwise import each_of

I16, U16, U64 = np.int16, np.uint16, np.uint64
# Devices may flush anything smaller to zero.
SMALLEST = float(np.finfo(F32).tiny)
NEAR_ONE = [1 - 2**-24, 1 + 2**-23, 0.999, 1.001]
SIZES = [0, 1, *NEAR_ONE, 88.5, 89.2, 8193, np.inf, *np.geomspace(1e-30, 3e38, 140)]
SIZES += [*np.arange(0.05, 12, 0.05)]
REALS = np.array([np.nan, *SIZES, *np.negative(SIZES)], F32)
FEW_SIZES = [0, 1e-30, 0.1, 0.5, 0.9999, 1, 1.0001, 2, 3, 7.25, 1e4, 2**24 - 1, 1e20, 3e38, np.inf]
FEW_REALS = np.array([np.nan, *FEW_SIZES, *np.negative(FEW_SIZES)], F32)

FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sign": np.sign,
}
COMPARISONS = {"Equal": np.equal, "Less": np.less, "GreaterOrEqual": np.greater_equal}
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
EXTREMES = {"Min": np.minimum, "Max": np.maximum}


def run(text, opset=21, options=None, **arrays):
    graph = Graph(text, opset, **{name: exactly(a, a.dtype.type) for name, a in arrays.items()})
    return open_session(graph, poisonScratch=1, **(options or {})).run(None, arrays)


def assert_rounds_to(output, function, *arguments, rtol):
    with np.errstate(all="ignore"):
        expected = function(*(argument.astype(F64) for argument in arguments)).astype(output.dtype)
    np.testing.assert_allclose(output, expected, rtol=rtol, atol=SMALLEST)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function_over_every_magnitude(op):
    [y] = run(f"y = {op}(x)", x=REALS)
    assert_rounds_to(y, FUNCTIONS[op], REALS, rtol=3e-5)


@pytest.mark.parametrize(
    ("op", "function", "rtol"),
    [("Div", np.divide, 3e-7), ("Pow", np.power, 1e-4), ("Mod<fmod = 1>", np.fmod, 0)],
)
def test_pairs_of_floats(op, function, rtol):
    [y] = run(f"y = {op}(a, b)", a=FEW_REALS[:, None], b=FEW_REALS)
    assert_rounds_to(y, function, FEW_REALS[:, None], FEW_REALS, rtol=rtol)


@pytest.mark.parametrize("divisor", [3, 127, 255])
def test_division_by_a_literal_rounds_correctly(divisor):
    """Quantisation scales are such quotients, and their last bit decides ties."""
    x = np.random.default_rng(0).standard_normal(2000).astype(F32)
    [y] = run(f"d = Constant<value_float = {divisor}.0>() y = Div(x, d)", x=x)
    np.testing.assert_array_equal(y, x / F32(divisor))


def test_a_cast_to_4_bits_rounds_halves_away_from_zero():
    x = F32([1.5, 2.5, 2.7, -1.5, -0.6, 6.6, 0.49999997, -0.4, 3, -8])
    [y] = run("narrow = Cast<to = 22>(x) y = Cast<to = 6>(narrow)", x=x)
    assert y.tolist() == [2, 3, 3, -2, -1, 7, 0, 0, 3, -8]


def test_whole_powers_and_roots_are_exact():
    bases, exponents = np.meshgrid(
        F32([-7, -3, 2, 3, 5, 10, 255, 4095]), np.arange(1, 24, dtype=F32)
    )
    exact = bases.astype(F64) ** exponents
    fits = np.abs(exact) < 2**24
    [y] = run("y = Pow(a, b)", a=bases[fits], b=exponents[fits])
    np.testing.assert_array_equal(y, exact[fits])
    roots = np.arange(4097, dtype=F32)
    for y in run("y = Sqrt(x) z = Pow(x, half)", x=roots**2, half=F32([0.5])):
        np.testing.assert_array_equal(y, roots)


def test_a_mean_of_integers_whose_sum_overflows():
    x = np.array([[2**31 - 1, 2**31 - 1, 5], [-(2**31), -(2**31), -8]], np.int32)
    [y] = run("y = ReduceMean<axes = [1], keepdims = 0>(x)", opset=17, x=x)
    assert y.tolist() == [int(row.sum(dtype=I64) / 3) for row in x]


def test_a_range_of_floats_up_to_a_size_needs_one_program():
    text = "size = Size(x) end = Cast<to = 1>(size) y = Range(start, end, step)"
    graph = Graph(text, x=anything(F32, "n"), start=F32(-3), step=F32(2))
    assert len(check_dynamic(graph, along("n", 40, 7, 1, 1000)).programs) == 1


def test_nan_and_infinity_in_comparisons_and_extremes():
    ops = COMPARISONS | EXTREMES
    a, b = FEW_REALS[:, None], FEW_REALS
    for y, function in zip(run(each_of(ops, "a, b"), a=a, b=b), ops.values(), strict=True):
        np.testing.assert_array_equal(y, function(a, b))


def edges_of(dtype):
    limits = np.iinfo(dtype)
    near = {sign * 2**bit + step for bit in (0, 7, 15, 31, 32, 53, 63) for step in (-1, 0, 1)
            for sign in (1, -1)}  # fmt: skip
    inside = [value for value in near if limits.min <= value <= limits.max]
    drawn = anything(dtype, 6).draw(np.random.default_rng(0), {}) if dtype is not U64 else []
    return np.array([limits.max, *sorted(inside), *map(int, drawn)], dtype)


def truncated(a, b):
    return (a - np.fmod(a, b)) // b


@pytest.mark.parametrize("dtype", [I64, U64, I16, U16])
def test_pairs_of_integers(dtype):
    ops = ARITHMETIC | COMPARISONS | EXTREMES
    ops |= {"Div": truncated, "Mod": np.mod, "Mod<fmod = 1>": np.fmod, "BitwiseXor": np.bitwise_xor}
    a = edges_of(dtype)[:, None]
    b = a[a != 0]
    with np.errstate(over="ignore"):
        for y, (op, function) in zip(run(each_of(ops, "a, b"), a=a, b=b), ops.items(), strict=True):
            np.testing.assert_array_equal(y, function(a, b), err_msg=op, strict=True)


@pytest.mark.parametrize("dtype", [I64, U64, I16, U16])
def test_casts_of_integers(dtype):
    targets = [I64, U64, I16, U16, I8, BOOL, F32]
    x = edges_of(dtype)
    outputs = run(each_of([f"Cast<to = {onnx_type(to)}>" for to in targets], "x"), x=x)
    for y, to in zip(outputs, targets, strict=True):
        np.testing.assert_array_equal(y, x.astype(to), strict=True)


def test_int64_powers_shifts_and_reductions():
    x = edges_of(I64)
    amounts = np.arange(64, dtype=U64)[:, None]
    shifts = each_of(['BitShift<direction = "LEFT">', 'BitShift<direction = "RIGHT">'], "x, by")
    left, right = run(shifts, x=x.view(U64), by=amounts)
    np.testing.assert_array_equal([left, right], [x.view(U64) << amounts, x.view(U64) >> amounts])
    [power] = run("y = Pow(a, b)", a=ints(3, -7, 2**31 + 1), b=ints(39, 21, 2))
    assert power.tolist() == [3**39, -(7**21), (2**31 + 1) ** 2]
    reductions = {"ReduceSum": np.sum, "ReduceMin": np.min, "ArgMax": np.argmax}
    outputs = run(each_of(reductions, "x"), x=x[1:])
    assert [y.item() for y in outputs] == [function(x[1:]) for function in reductions.values()]


@pytest.mark.parametrize("limits", ["device", "baseline"])
@pytest.mark.parametrize("dtype", [BOOL, U8, I16, F16])
def test_packed_elements_at_odd_widths(dtype, limits):
    text = """turned = Transpose(x) joined = Concat<axis = 1>(x, x, x)
              tail = Slice(x, one, end, one) chosen = Where(c, x, first) picked = Gather(x, rows)"""
    tensors = {"x": anything(dtype, "n", "k"), "c": anything(BOOL, "k"), "first": anything(dtype)}
    graph = Graph(text, **tensors, one=ints(1), end=ints(99), rows=ints(-1, 0, 0))
    session = open_session(graph, poisonScratch=1, limits=limits)
    for n, k in [(9, 13), (1, 2), (3, 3), (2, 5), (5, 7)]:
        feed = graph.feed(n=n, k=k)
        x = feed["x"]
        chosen = np.where(feed["c"], x, feed["first"])
        expected = [x.T, np.tile(x, 3), x[:, 1:], chosen, x[[-1, 0, 0]]]
        for y, reference in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_array_equal(y, reference, strict=True)


def to_bfloat16(x):
    bits = x.astype(F32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(F32)


def test_bfloat16_is_stored_rounded_and_computed_in_f32():
    x = np.random.default_rng(0).uniform(0, 1e6, (5, 301)).astype(F32)
    text = """b = Cast<to = 16>(x) back = Cast<to = 1>(b) bits = BitCast<to = 4>(b)
              total = ReduceSum(b) y = Cast<to = 1>(total)"""
    back, bits, total = run(text, opset=26, x=x)
    np.testing.assert_array_equal(back, to_bfloat16(x))
    np.testing.assert_array_equal(bits, back.view(np.uint32) >> 16)
    np.testing.assert_allclose(total.item(), back.sum(dtype=F64), rtol=2**-8)


@pytest.mark.parametrize(("count", "options"), [(21, {"limits": "baseline"}), (2, {"fusion": 0})])
def test_an_f16_mean_of_large_inputs_does_not_overflow(count, options):
    inputs = {f"x{i}": np.full(3, 6e4 - 64 * i, F16) for i in range(count)}
    [y] = run(f"y = Mean({', '.join(inputs)})", options=options, **inputs)
    assert y.tolist() == [6e4 - 32 * (count - 1)] * 3
