"""With `precision=auto` an f32 model uses f16, but never for a value that f16 cannot hold."""

import numpy as np
import pytest

from graphs import F32, Graph, constant, integers, ints, normal, weights
from harness import ORT_ERRORS, Reference, Session, bind, counting, run_bound, to_device

AUTO = {"backend": "vulkan", "precision": "auto"}


def attention(head, scale=0.25, std=1.0):
    """With the projection that follows it."""
    return Graph(
        f"""a = Attention<scale = {scale}>(q, k, x)  t = Transpose<perm = [0, 2, 1, 3]>(a)
            r = Reshape(t, rows)  y = MatMul(r, w)""",
        opset=23,
        q=normal(3, 8, 20, 16),
        k=normal(3, 8, 40, 16, std=std),
        x=normal(3, 8, 40, head),
        rows=ints(3, 20, -1),
        w=weights(8 * head, 33, fan_in=head),
    )


MODELS = {
    "products": Graph(
        "h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v)",
        x=normal(40, 64),
        w=weights(64, 96, fan_in=64),
        v=weights(96, 48, fan_in=96),
    ),
    "convolutions": Graph(
        "c = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(c)  y = Conv<strides = [2, 2]>(r, v)",
        x=normal(3, 8, 7, 7),
        w=weights(16, 8, 3, 3, fan_in=72),
        v=weights(12, 16, 3, 3, fan_in=144),
    ),
    "attention": attention(16),
    "attention of narrow heads": attention(4),
}


def worst_error(session, feed):
    """Of any one row or picture, by its own norm."""
    (y,), (exact,) = session.run(feed), session.reference.run(feed)
    y, exact = (each.astype(float) for each in (y, exact))
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(y, exact, strict=True))


def in_f16(session, feed):
    """Check the result, and tell by its error which type gave it."""
    error = worst_error(session, feed)
    assert error < 2e-3
    return error > 3e-5


@pytest.mark.parametrize("name", MODELS)
def test_one_row_out_of_range_costs_one_run_in_f32(name):
    graph = MODELS[name]
    session = Session(graph, **AUTO)
    for scale in (1e6, 1e-6, 1e-30):
        assert in_f16(session, graph.feed())
        feed = graph.feed()
        feed["x"][-1] *= scale
        assert not in_f16(session, feed)
    assert in_f16(session, graph.feed())


def test_attention_is_narrowed_unless_it_magnifies_its_scores():
    for graph, narrowed in ((attention(16), True), (attention(16, 3e7, 1e-8), False)):
        session = Session(graph, **AUTO)
        assert in_f16(session, graph.feed())
        assert [
            d["variant"][0] == "m" for d in session.dispatches if d["kernel"] == "attention"
        ] == [narrowed]


@pytest.mark.parametrize("columns", [slice(None), 47])
@pytest.mark.parametrize(
    ("rows", "size"), [(40, 1e-7), (40, 1e-9), (40, 1e13), (1, 1e13), (1, 1e34)]
)
def test_a_feature_whose_size_the_weights_undo(rows, size, columns):
    w = np.random.default_rng(0).standard_normal((64, 48), F32)
    kept = w[0, columns] / F32(size)
    w[0] = 0
    w[0, columns] = kept
    graph = Graph("y = MatMul(x, w)", x=normal(rows, 64), w=w)
    feed = graph.feed()
    feed["x"][:, 0] *= size
    assert not in_f16(Session(graph, **AUTO), feed)


def test_zeros_infinities_and_a_few_tiny_values_are_within_range():
    graph = Graph("y = MatMul(x, w)", x=normal(40, 64), w=weights(64, 48, fan_in=64))
    session = Session(graph, **AUTO)
    feed = graph.feed()
    feed["x"][0], feed["x"][1, :60], feed["x"][2, 0], feed["x"][3, 0] = 0, 1e-9, np.inf, np.nan
    (y,), (exact,) = session.run(feed), session.reference.run(feed)
    np.testing.assert_allclose(y, exact, atol=5e-3)
    assert len(session.programs) == 1


@pytest.mark.parametrize("rows", [1, 40])
def test_weights_of_any_size_are_held_in_f16(rows):
    sizes = np.tile(np.logspace(25, -25, 4), 12)
    w = np.random.default_rng(0).standard_normal((64, 48)) * sizes
    graph = Graph("y = MatMul(x, w)", x=normal(rows, 64), w=w.astype(F32))
    session = Session(graph, **AUTO)
    (y,), (exact,) = session.run(feed := graph.feed()), session.reference.run(feed)
    assert 1e-5 < np.abs((y - exact) / np.linalg.norm(w, axis=0)).max() < 2e-3
    assert len(session.programs) == 1


@pytest.mark.parametrize("gain", [1e7, 1e-7])
def test_a_model_that_never_fits_is_seldom_tried_in_f16(gain):
    graph = Graph(
        "h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v)",
        x=normal(40, 64),
        w=constant(normal(64, 96, std=gain)),
        v=constant(normal(96, 48, std=1 / gain)),
    )
    session = Session(graph, **AUTO)
    with counting() as growth:
        assert not any(in_f16(session, graph.feed()) for _ in range(40))
    assert growth["dispatches"] <= 40 * 2 + 6 * 3


def test_positions_keep_their_digits():
    graph = Graph(
        "angles = MatMul(x, w)  y = Sin(angles)",
        x=integers(3000, 9000, 70, 1, dtype=F32),
        w=constant(normal(1, 80, std=0.01)),
    )
    Session(graph, **AUTO).check()


def test_dynamic_rows():
    graph = Graph("y = MatMul(x, w)", x=normal("rows", 64), w=weights(64, 48, fan_in=64))
    session = Session(graph, **AUTO)
    for rows in (30, 1, 9, 8, 100):
        assert in_f16(session, graph.feed(rows=rows))
        feed = graph.feed(rows=rows)
        assert worst_error(session, {"x": feed["x"] * F32(1e-8)}) < 2e-3


def test_an_output_on_its_input_is_right():
    graph = Graph(
        "h = MatMul(x, w)  y = MatMul(h, w)",
        x=normal(32, 32, std=1e6),
        w=weights(32, 32, fan_in=32),
    )
    session = Session(graph, **AUTO)
    feed = graph.feed()
    shared = to_device(feed["x"])
    (y,) = run_bound(session, bind(session, {"x": shared}, {"y": shared}))
    np.testing.assert_allclose(y, Reference(graph).run(feed)[0], rtol=1e-3, atol=100)


def test_a_bad_index_is_still_an_error():
    graph = Graph(
        "j = Neg(i)  e = Gather(table, j)  y = MatMul(e, w)",
        i=integers(0, 9, 20),
        table=constant(normal(10, 32)),
        w=weights(32, 16, fan_in=32),
    )
    session = Session(graph, **AUTO)
    with pytest.raises(ORT_ERRORS, match="index -50 is out of range"):
        session.run({"i": np.full(20, 50)})
    assert in_f16(session, graph.feed())
