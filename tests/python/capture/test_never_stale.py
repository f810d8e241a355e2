"""Whatever changes between two runs of a captured graph, the second is right."""

import itertools

import numpy as np
import pytest

from graphs import Graph, integers, ints, mlp, normal
from harness import (
    Session,
    assert_close,
    bind,
    counting,
    device_zeros,
    run_bound,
    to_device,
)

pytestmark = pytest.mark.oldest_ort


@pytest.fixture
def session(capture):
    return Session(mlp(), enableGraphCapture=capture)


def test_new_host_inputs(session):
    for _ in range(5):
        session.check(rows=4)


def test_a_host_array_changed_in_place(session):
    feed = session.model.feed(rows=4)
    for _ in range(5):
        feed["x"] += 1
        session.check(feed)


def test_other_bindings_and_other_device_tensors(session):
    inputs = [session.model.feed(rows=4) for _ in range(3)]
    tensors = [to_device(feed["x"]) for feed in inputs]
    outputs = [device_zeros(4, 16) for _ in range(2)]
    for source, y in [*itertools.product(range(3), outputs)] * 2:
        y.update_inplace(np.zeros((4, 16), np.float32))
        binding = bind(session, {"x": tensors[source]}, {"y": y})
        assert_close(run_bound(session, binding), session.reference.run(inputs[source]))


def test_one_binding_with_tensors_that_are_freed_and_replaced(session):
    binding = bind(session, {}, {})
    for _ in range(10):
        feed = session.model.feed(rows=4)
        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        binding.bind_ortvalue_input("x", to_device(feed["x"]))
        binding.bind_ortvalue_output("y", device_zeros(4, 16))
        assert_close(run_bound(session, binding), session.reference.run(feed))


def test_device_tensors_updated_in_place(session):
    x = device_zeros(4, 16)
    binding = bind(session, {"x": x}, {"y": device_zeros(4, 16)})
    for step in range(6):
        feed = session.model.feed(rows=4)
        with counting() as growth:
            x.update_inplace(feed["x"])
            assert_close(run_bound(session, binding), session.reference.run(feed))
        assert step < 2 or (growth["replays"], growth["captures"]) == (1, 0)


def test_an_update_does_not_reach_a_run_already_made(session):
    x = device_zeros(4, 16)
    feeds = [session.model.feed(rows=4) for _ in range(4)]
    outputs = [device_zeros(4, 16) for _ in feeds]
    for feed, y in zip(feeds, outputs, strict=True):
        x.update_inplace(feed["x"])
        session.ort.run_with_iobinding(bind(session, {"x": x}, {"y": y}))
    for feed, y in zip(feeds, outputs, strict=True):
        assert_close([y.numpy()], session.reference.run(feed))


def test_host_and_device_runs_take_turns(session):
    feed = session.model.feed(rows=4)
    binding = bind(session, {"x": to_device(feed["x"])}, {"y": device_zeros(4, 16)})
    for _ in range(3):
        session.check(rows=4)
        assert_close(run_bound(session, binding), session.reference.run(feed))


def test_new_shapes_under_a_captured_id(session):
    for rows in (4, 4, 4, 300, 1, 0, 4, 37, 300):
        session.check(rows=rows, graph_id=1)


def test_the_same_number_of_elements_in_another_shape(capture):
    session = Session(Graph("y = Softmax(x)", x=normal("a", "b")), enableGraphCapture=capture)
    for a, b in [(4, 6), (4, 6), (6, 4), (1, 24), (4, 6)]:
        session.check(a=a, b=b)


SHAPE_DECIDERS = {
    "Reshape(x, s)": [(2, 12), (2, 12), (12, 2), (-1, 3), (0, -1), (2, 12)],
    "Tile(x, s)": [(1, 2), (1, 2), (2, 1), (0, 3), (3, 3)],
    "Slice(x, zeros, s)": [(2, 3), (2, 3), (3, 2), (-1, 100), (0, 1)],
    "ReduceSum(x, s)": [(0,), (0,), (1,), (-2,)],
    "Unsqueeze(x, s)": [(0,), (0,), (2,), (1,)],
}


@pytest.mark.parametrize("call", SHAPE_DECIDERS)
@pytest.mark.parametrize("place", ["host", "device"])
def test_a_new_value_in_an_input_that_decides_a_shape(capture, call, place):
    values = SHAPE_DECIDERS[call]
    graph = Graph(
        f"z = {call} y = Neg(z)",
        x=normal(4, 6),
        s=integers(0, 1, len(values[0])),
        **({"zeros": ints(0, 0)} if "zeros" in call else {}),
    )
    session = Session(graph, enableGraphCapture=capture)
    on_device = to_device(ints(*values[0]))
    for value in values:
        feed = graph.feed() | {"s": ints(*value)}
        on_device.update_inplace(feed["s"])
        given = feed | {"s": on_device} if place == "device" else feed
        assert_close(session.run(given), session.reference.run(feed))


def test_an_input_of_unknown_rank(capture):
    graph = Graph("y = Softmax(x)", x=normal("n"))
    model = graph.proto()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = Session(model, enableGraphCapture=capture)
    for shape in [(6,), (2, 3), (1, 3, 2), (6,)]:
        session.check({"x": graph.feed(n=6)["x"].reshape(shape)})


@pytest.mark.parametrize("place", ["host", "device"])
def test_outputs_kept_while_later_runs_go_on(session, place):
    kept = []
    for rows in (4, 4, 4, 50, 4, 4):
        feed = session.model.feed(rows=rows)
        binding = bind(session, feed, {"y": "cpu" if place == "host" else "webgpu"})
        session.ort.run_with_iobinding(binding)
        kept.append((feed, binding.get_outputs()[0], session.run(feed)))
    for feed, value, arrays in kept:
        assert_close([value.numpy(), *arrays], session.reference.run(feed) * 2)


def test_the_unnamed_cache_holds_at_most_32_graphs(alive):
    # Each set of axes needs a program of its own.
    graph = Graph("y = ReduceSum(x, axes)", x=normal(*[2] * 8), axes=integers(0, 1, 3))
    session = Session(graph)
    choices = [*itertools.combinations(range(8), 3)][:36]
    for axes in choices + choices[:2]:
        session.check(graph.feed() | {"axes": ints(*axes)})
        assert 1 <= len(alive()) <= 32
    assert {each["id"] for each in alive()} == {None}
