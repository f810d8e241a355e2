"""Results that take the memory of an operand: of a tensor in the graph, or of a caller's input."""

import numpy as np
import pytest

from graphs import F16, F32, I64, Graph, integers, normal, type_name, weights
from harness import (
    Session,
    assert_close,
    bind,
    check_static,
    counting,
    run_bound,
    to_device,
)


def rows(reduction="none", dtype=F32):
    """With more updates than rows to choose from, some are sure to meet."""
    return Graph(
        f'y = ScatterND<reduction = "{reduction}">(x, at, new)',
        x=integers(-9, 9, 50, 6, dtype=dtype),
        at=integers(-4, 4, 11, 1),
        new=integers(-9, 9, 11, 6, dtype=dtype),
    )


def elements(reduction, axis):
    return Graph(
        f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, at, new)',
        x=normal(7, 8, 9),
        at=integers(-3, 3, 7, 5, 7),
        new=normal(7, 5, 7),
    )


def copies_of(session):
    maps = [each for each in session.dispatches if each["kernel"] == "map"]
    return sum(each["shapes"] == "f32[50,6] -> f32[50,6]" and each["op"] != "Neg" for each in maps)


def steps_in_place(graph, steps=3, **options):
    """Feed `y` back as `x` in one device tensor. Return the session and a step's counters."""
    session, feed = Session(graph, **options), graph.feed()
    state = to_device(feed["x"])
    others = dict.fromkeys(graph.outputs[1:], "cpu")
    for _ in range(steps):
        with counting() as growth:
            binding = bind(session, feed | {"x": state}, {"y": state} | others)
            outputs = run_bound(session, binding)
        expected = session.reference.run(feed)
        assert_close(outputs, expected)
        feed = graph.feed() | {"x": expected[0].astype(feed["x"].dtype)}
    return session, growth


@pytest.mark.sampled
@pytest.mark.parametrize(
    "graph",
    [
        *(pytest.param(rows(dtype=each), id=type_name(each)) for each in (F32, F16, I64)),
        pytest.param(rows("add"), id="rows-add"),
        *(pytest.param(elements("none", axis), id=f"axis-{axis}") for axis in range(3)),
        pytest.param(elements("max", 1), id="elements-max"),
    ],
)
def test_a_scatter_into_the_callers_tensor_copies_nothing(graph):
    session, growth = steps_in_place(graph)
    assert session.kernels[-1] == "update"
    assert growth["dispatches"] == len(session.dispatches) - 1
    session.check()


def test_a_chain_of_scatters_makes_one_copy():
    tensors = rows().inputs | {"more": normal(11, 6), "other": integers(0, 50, 11, 1)}
    graph = Graph("first = ScatterND(x, at, new) y = ScatterND(first, other, more)", **tensors)
    session, growth = steps_in_place(graph)
    assert copies_of(session) == 1
    assert growth["dispatches"] == len(session.dispatches) - 1


@pytest.mark.parametrize(
    ("rest", "outputs", "copies"),
    [("", "y", 0), ("", "y p", 1), ("z = Sub(y, p)", "z", 1), ("z = Neg(y)", "z", 0)],
)
def test_a_product_is_scattered_into_unless_it_is_read_again(rest, outputs, copies):
    graph = Graph(
        f"p = MatMul(a, w) y = ScatterND(p, at, new) {rest}",
        outputs=outputs,
        a=normal(50, 8),
        w=weights(8, 6, fan_in=8),
        at=integers(0, 50, 1, 1),
        new=normal(1, 6),
    )
    session = check_static(graph)
    assert "update" in session.kernels
    assert copies_of(session) == copies


def test_an_input_that_is_read_after_the_scatter_keeps_its_values():
    graph = Graph("y = ScatterND(x, at, new) z = Sub(y, x)", outputs="y z", **rows().inputs)
    steps_in_place(graph)


def test_updates_may_come_from_the_tensor_that_they_change():
    graph = Graph(
        "new = Gather(x, source) y = ScatterND(x, at, new)",
        x=normal(12, 6),
        source=integers(0, 12, 11),
        at=integers(0, 12, 11, 1),
    )
    steps_in_place(graph)


@pytest.mark.parametrize(("last", "copied"), [("Tanh(q)", False), ("Add(q, x)", True)])
def test_a_state_that_has_been_read_is_overwritten_with_no_copy(last, copied):
    def bytes_held(in_place):
        graph = Graph(
            f"p = MatMul(x, u) q = MatMul(p, v) y = {last}",
            x=normal(64, 32),
            u=weights(32, 16, fan_in=32),
            v=weights(16, 32, fan_in=16),
        )
        session, feed = Session(graph), graph.feed()
        x = to_device(feed["x"])
        y = x if in_place else to_device(feed["x"])
        with counting() as growth:
            session.ort.run_with_iobinding(bind(session, {"x": x}, {"y": y}))
        assert_close([y.numpy()], session.reference.run(feed))
        return growth["device_bytes"]

    size = 64 * 32 * np.dtype(F32).itemsize
    assert bytes_held(True) - bytes_held(False) == size * copied
