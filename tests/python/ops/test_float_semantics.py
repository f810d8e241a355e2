"""Float arithmetic that a driver's compiler would like to rewrite, against NumPy's float32."""

import numpy as np
import pytest

from graphs import BOOL, F16, F32, Graph, exactly, ints, normal
from harness import Session, assert_close, open_session

LARGE = F32(1.5 * 2**23)
INFINITY = F32(np.inf)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -2.5, 3e38], F32)


def run(text, opset=21, constants=None, **arrays):
    inputs = {name: exactly(array, array.dtype.type) for name, array in arrays.items()}
    graph = Graph(text, opset, **inputs, **(constants or {}))
    return open_session(graph, poisonScratch=1).run(None, arrays)


# Each gives another result if it is cancelled, reassociated or distributed.
AS_WRITTEN = {
    "a = Add(x, c) y = Sub(a, c)": lambda x, c: (x + c) - c,
    "a = Sub(x, c) y = Add(a, c)": lambda x, c: (x - c) + c,
    "a = Add(c, x) y = Sub(c, a)": lambda x, c: c - (c + x),
    "a = Add(x, c) y = Sub(a, x)": lambda x, c: (x + c) - x,
    "a = Add(x, c) b = Neg(c) y = Add(a, b)": lambda x, c: (x + c) + -c,
    "a = Add(x, c) b = Neg(a) y = Add(b, c)": lambda x, c: -(x + c) + c,
    "a = Add(x, c) b = Sub(a, c) y = Sub(x, b)": lambda x, c: x - ((x + c) - c),
    "b = Neg(c) y = Sum(x, c, b)": lambda x, c: (x + c) + -c,
    "a = Add(x, c) b = Relu(a) y = Sub(b, c)": lambda x, c: np.maximum(x + c, 0) - c,
}


@pytest.mark.parametrize("text", AS_WRITTEN)
@pytest.mark.parametrize("constant", [True, False])
def test_sums_are_done_as_written(text, constant):
    x = np.linspace(-9, 9, 37, dtype=F32) + F32(0.1)
    c = np.array(LARGE)
    (y,) = run(text, constants={"c": c}, x=x) if constant else run(text, x=x, c=c)
    np.testing.assert_array_equal(y, AS_WRITTEN[text](x, c))


@pytest.mark.parametrize("text", ["a = Mul(x, c) y = Div(a, c)", "a = Mul(x, c) y = Mul(a, d)"])
def test_a_product_that_overflows_stays_infinite(text):
    constants = {"c": F32(2.0**100), "d": F32(2.0**-100)}
    (y,) = run(text, constants=constants, x=np.array([1, 2.0**40, -(2.0**40)], F32))
    np.testing.assert_array_equal(y, [1, np.inf, -np.inf])


def test_the_epilogue_of_a_product_is_done_as_written():
    x, w = np.eye(24, dtype=F32), np.linspace(-9, 9, 24 * 20, dtype=F32).reshape(24, 20)
    text = "p = MatMul(x, w) a = Add(p, c) y = Sub(a, c)"
    (y,) = run(text, constants={"c": LARGE, "w": w}, x=x)
    np.testing.assert_array_equal(y, np.rint(w))


def test_the_operand_of_a_reduction_is_done_as_written():
    x = np.linspace(-9, 9, 3 * 7, dtype=F32).reshape(3, 7)
    text = "a = Add(x, c) b = Sub(a, c) y = ReduceSum<keepdims = 0>(b, axes)"
    (y,) = run(text, constants={"c": LARGE, "axes": ints(1)}, x=x)
    np.testing.assert_array_equal(y, np.rint(x).sum(1))


# Each is something simpler for real numbers.
NOT_ONLY_REALS = {
    "y = Sub(x, x)": lambda x: x - x,
    "y = Div(x, x)": lambda x: x / x,
    "y = Mul(x, zero)": lambda x: x * F32(0),
    "y = Equal(x, x)": lambda x: x == x,
    "y = LessOrEqual(x, x)": lambda x: x <= x,
    "a = Less(x, zero) y = Not(a)": lambda x: ~(x < 0),
    "y = Less(x, infinity)": lambda x: x < np.inf,
    "y = IsNaN(x)": np.isnan,
    "y = IsInf(x)": np.isinf,
    "y = IsInf<detect_positive = 0>(x)": np.isneginf,
    "a = Add(x, x) y = IsInf(a)": lambda x: np.isinf(x + x),
    "a = Sub(x, infinity) y = IsNaN(a)": lambda x: np.isnan(x - INFINITY),
    "a = Sqrt(x) y = IsNaN(a)": lambda x: np.isnan(np.sqrt(x)),
    "a = Less(x, zero) y = Where(a, infinity, x)": lambda x: np.where(x < 0, INFINITY, x),
    "y = Cast<to = 9>(x)": lambda x: x != 0,
}


@pytest.mark.parametrize("text", NOT_ONLY_REALS)
def test_infinity_and_nan_are_kept(text):
    (y,) = run(text, constants={"zero": F32(0), "infinity": INFINITY}, x=SPECIAL)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y, NOT_ONLY_REALS[text](SPECIAL))


def test_halves_that_share_a_word_keep_infinity_and_nan():
    with np.errstate(over="ignore"):
        x = SPECIAL.astype(F16)
    np.testing.assert_array_equal(run("y = Neg(x)", x=x)[0], -x)


@pytest.mark.parametrize("width", [5, 300])
def test_softmax_gives_nothing_to_minus_infinity(width):
    x = np.random.default_rng(0).standard_normal((3, width), F32)
    x[:, ::2] = -np.inf
    (y,) = run("y = Softmax(x)", x=x)
    assert_close([y], [np.exp(x) / np.exp(x).sum(1, keepdims=True)])
    assert not y[:, ::2].any()


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("queries", [1, 20])
def test_attention_obeys_a_boolean_mask(dtype, queries):
    mask = np.random.default_rng(1).random((queries, 70)) < 0.5
    mask[:, :33] = False  # A whole first block of keys.
    graph = Graph(
        "y = Attention(q, k, v, mask)",
        23,
        q=normal(1, 2, queries, 16, dtype=dtype),
        k=normal(1, 2, 70, 16, dtype=dtype),
        v=normal(1, 2, 70, 16, dtype=dtype),
        mask=exactly(mask, BOOL),
    )
    Session(graph).check()
