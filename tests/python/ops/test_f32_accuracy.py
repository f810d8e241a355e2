"""Products in f32 are within 1e-5 of float64, also where they are large enough for bf16x3."""

import numpy as np
import pytest

from graphs import F32, Graph, constant, normal, uniform, weights
from harness import Session, assert_model_close


def error(y, exact):
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(("left", "right"), [(1e-20, 1), (1e20, 1e15), (1e-20, 1e20), (1, 1e-20)])
def test_range(left, right):
    graph = Graph("y = MatMul(a, b)", a=normal(1024, 300), b=normal(300, 1024))
    a, b = graph.feed().values()
    feed = {"a": a * F32(left), "b": b * F32(right)}
    assert error(Session(graph).run(feed)[0], feed["a"].astype(float) @ feed["b"]) < 1e-5


def test_long_sums_of_one_sign():
    graph = Graph("y = MatMul(a, b)", a=uniform(0, 1, 256, 8192), b=uniform(0, 1, 8192, 256))
    feed = graph.feed()
    assert error(Session(graph).run(feed)[0], feed["a"].astype(float) @ feed["b"]) < 1e-5


@pytest.mark.parametrize("rows", [1024, pytest.param(8192, marks=pytest.mark.full)])
def test_infinities_nan_and_the_largest_floats(rows):
    graph = Graph("y = MatMul(a, b)", a=normal(rows, 512), b=uniform(-0.5, 0.5, 512, 512))
    a, b = graph.feed().values()
    a[:5, 0] = np.inf, -np.inf, np.nan, np.finfo(F32).max, np.finfo(F32).min
    b[0, :2] = 0, 0.25
    with np.errstate(invalid="ignore"):
        exact = a.astype(float) @ b
    np.testing.assert_allclose(Session(graph).run({"a": a, "b": b})[0], exact, rtol=1e-4, atol=1e-3)


@pytest.mark.full
def test_convolutions_with_a_residual():
    """The tensor between them is read both whole and split."""
    graph = Graph(
        """a = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(a)
           b = Conv<pads = [1, 1, 1, 1]>(r, v)  y = Add(b, r)""",
        x=normal(2, 128, 75, 75),
        w=weights(128, 128, 3, 3, fan_in=1152),
        v=weights(128, 128, 3, 3, fan_in=1152),
    )
    session = Session(graph)
    feed = graph.feed()
    assert error(session.run(feed)[0], session.reference.run(feed)[0]) < 1e-5


@pytest.mark.parametrize("length", [400, pytest.param(1300, marks=pytest.mark.full)])
def test_attention(length):
    graph = Graph(
        "y = Attention<is_causal = 1>(q, k, v)",
        opset=23,
        q=normal(2, 12, length, 40),
        k=normal(2, 12, length, 40),
        v=constant(normal(2, 12, length, 40, std=1e-20)),
    )
    feed = graph.feed()
    scores = feed["q"].astype(float) @ feed["k"].swapaxes(2, 3) / 40**0.5
    terms = np.tril(np.exp(scores))
    exact = terms / terms.sum(3, keepdims=True) @ graph.constants["v"]
    assert error(Session(graph).run(feed)[0], exact) < 1e-5


@pytest.mark.full
def test_attention_of_computed_queries_and_keys():
    """As after a rotary embedding, they are dear enough to be stored before they are split."""
    graph = Graph(
        """p = MatMul(x, w)  a = Mul(p, cosine)  b = Mul(p, sine)  c = Sin(b)  d = Cos(b)
           e = Add(a, c)  f = Add(a, d)  g = Reshape(e, heads)  h = Reshape(f, heads)
           u = MatMul(x, w2)  i = Reshape(u, heads)  v = Transpose<perm = [1, 0, 2]>(i)
           q = Transpose<perm = [1, 0, 2]>(g)  k = Transpose<perm = [1, 2, 0]>(h)
           s = MatMul(q, k)  t = Mul(s, scale)  n = Softmax(t)  o = MatMul(n, v)
           y = MatMul(o, w3)""",
        x=normal(4096, 128),
        w=weights(128, 512, fan_in=128),
        w2=weights(128, 512, fan_in=128),
        w3=weights(64, 16, fan_in=64),
        cosine=constant(uniform(-1, 1, 4096, 512)),
        sine=constant(uniform(-1, 1, 512)),
        heads=np.array([4096, 8, 64]),
        scale=F32(0.125),
    )
    session, feed = Session(graph), graph.feed()
    assert_model_close(session.run(feed), session.reference.run(feed))
