"""`gpu_graph_id` picks a graph that owns its buffers, and release gives them back.

Python has `release_captured_graph` only in ORT versions later than the oldest supported one.
"""

import itertools

import pytest

from graphs import mlp
from harness import (
    ORT_ERRORS,
    Session,
    assert_close,
    bind,
    counting,
    device_zeros,
    in_threads,
    run_options,
    to_device,
)


def capturing(**sizes):
    return Session(mlp(**sizes), enableGraphCapture=1)


def ids(graphs):
    return sorted(graph["id"] for graph in graphs)


@pytest.mark.oldest_ort
def test_the_default_id_is_zero(alive):
    session = capturing()
    session.check(rows=4)
    session.check(rows=4, graph_id=0)
    assert ids(alive()) == [0]


@pytest.mark.oldest_ort
def test_id_minus_one_keeps_no_graph(alive):
    session = capturing()
    for rows in (4, 4, 9):
        session.check(rows=rows, graph_id=-1)
        assert alive() == []


def test_ids_name_nothing_without_the_option(alive):
    session = Session(mlp())
    session.check(rows=4, graph_id=7)
    assert [graph["id"] for graph in alive()] == [None]


def test_an_id_that_is_no_number_is_refused():
    session = capturing()
    with pytest.raises(ORT_ERRORS, match="seven"):
        session.check(rows=4, graph_id="seven")
    session.check(rows=4, graph_id=7)


@pytest.mark.oldest_ort
def test_each_id_replays_its_own_recording_in_any_order(alive):
    session = capturing()
    rows = {0: 3, 1: 40, 2**31 - 1: 3}
    for graph_id in [*rows] * 2:
        session.check(rows=rows[graph_id], graph_id=graph_id)
    order = [*itertools.chain(*itertools.permutations(rows))]
    with counting() as growth:
        for graph_id in order:
            session.check(rows=rows[graph_id], graph_id=graph_id)
    assert growth["replays"] == len(order)
    assert growth["captures"] == growth["buffers_created"] == 0
    assert ids(alive()) == sorted(rows)


@pytest.mark.oldest_ort
def test_running_one_id_leaves_the_results_of_another():
    session = capturing()
    inputs = [device_zeros(5, 16) for _ in range(3)]
    outputs = [device_zeros(5, 16) for _ in range(3)]
    bindings = [bind(session, {"x": x}, {"y": y}) for x, y in zip(inputs, outputs, strict=True)]
    for order in itertools.permutations(range(3)):
        feeds = [session.model.feed(rows=5) for _ in range(3)]
        for graph_id in order:
            inputs[graph_id].update_inplace(feeds[graph_id]["x"])
            session.ort.run_with_iobinding(bindings[graph_id], run_options(graph_id))
        for feed, output in zip(feeds, outputs, strict=True):
            assert_close([output.numpy()], session.reference.run(feed))


def test_ids_share_weights_and_pipelines_but_not_buffers(alive):
    session = capturing(width=512, inner=1024)
    weight_bytes, hidden_bytes = 512 * 1024 * 4, 8 * 1024 * 4
    session.check(rows=8, graph_id=1)
    with counting() as growth:
        session.check(rows=8, graph_id=2)
    assert growth["shader_compilations"] == 0
    assert hidden_bytes <= growth["device_bytes"] < weight_bytes
    assert ids(alive()) == [1, 2]
    assert all(graph["bytes"] >= hidden_bytes for graph in alive())


def test_named_graphs_are_never_evicted(alive):
    session = capturing()
    for graph_id in range(50):
        session.check(rows=2, graph_id=graph_id)
    assert ids(alive()) == list(range(50))


def test_release_frees_that_graph_at_once_and_no_other(alive):
    session = capturing(inner=1024)
    for graph_id, rows in [(1, 256), (2, 64)] * 2:
        session.check(rows=rows, graph_id=graph_id)
    first, second = sorted(alive(), key=lambda graph: graph["id"])
    assert first["bytes"] >= 256 * 1024 * 4
    with counting() as growth:
        session.ort.release_captured_graph(1)
    assert growth["device_bytes"] <= -first["bytes"]
    assert alive() == [second]
    with counting() as growth:
        session.check(rows=64, graph_id=2)
    assert (growth["replays"], growth["captures"], growth["buffers_created"]) == (1, 0, 0)


def test_releasing_the_last_graph_leaves_only_the_weights():
    session = capturing(inner=1024)
    session.check(rows=1, graph_id=1)
    session.ort.release_captured_graph(1)
    with counting() as growth:
        session.check(rows=4096, graph_id=1)
        session.ort.release_captured_graph(1)
    assert growth["buffers_created"] > 0
    assert growth["device_bytes"] == 0


def test_a_released_id_can_be_captured_again(alive):
    session = capturing()
    for rows in (4, 4, 9):
        for _ in range(3):
            session.check(rows=rows, graph_id=1)
        assert ids(alive()) == [1]
        session.ort.release_captured_graph(1)
        assert alive() == []


def test_releasing_an_unknown_or_released_id_does_nothing(alive):
    session = capturing()
    session.ort.release_captured_graph(0)
    session.check(rows=4, graph_id=1)
    session.check(rows=4, graph_id=2)
    session.ort.release_captured_graph(2)
    with counting() as growth:
        for graph_id in (2, 0, 99, -1):
            session.ort.release_captured_graph(graph_id)
    assert growth["device_bytes"] == 0
    assert ids(alive()) == [1]
    session.check(rows=4, graph_id=1)


def test_sessions_do_not_share_ids(alive):
    first, second = capturing(), capturing(inner=40)
    first.check(rows=4, graph_id=1)
    (of_first,) = alive()
    second.check(rows=4, graph_id=1)
    assert len({graph["session"] for graph in alive()}) == 2
    second.ort.release_captured_graph(1)
    assert alive() == [of_first]


def test_release_with_work_in_flight_keeps_the_result():
    session = capturing(width=256, inner=512)
    feed = session.model.feed(rows=200)
    y = device_zeros(200, 256)
    session.ort.run_with_iobinding(bind(session, {"x": to_device(feed["x"])}, {"y": y}))
    session.ort.release_captured_graph(0)
    assert_close([y.numpy()], session.reference.run(feed))


def test_release_races_runs_of_the_same_id(alive):
    session = capturing()

    def run(rng):
        for _ in range(200):
            session.check(session.model.feed(rng, rows=32), graph_id=1)

    def run_and_release(rng):
        for _ in range(200):
            session.ort.release_captured_graph(1)
            session.check(session.model.feed(rng, rows=1), graph_id=2)

    in_threads(run, run, run_and_release)
    session.ort.release_captured_graph(1)
    assert ids(alive()) == [2]
