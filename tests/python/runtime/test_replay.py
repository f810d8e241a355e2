"""Every run is a replay: the counts that `reprise.stats()` shows, with no option set."""

import numpy as np
import pytest

import onnxruntime_ep_reprise as reprise
from exports import exported
from graphs import Graph, mlp, normal
from harness import (
    Reference,
    Session,
    assert_close,
    assert_model_close,
    counting,
    in_subprocess,
    open_session,
    settled_stats,
)
from samples import minilm_path, random_tokens, with_token_types


def minilm_feed(batch, length):
    return with_token_types(random_tokens(batch, length, vocabulary=30000))


def assert_no_shader_after_warm_up(model, make_feed, warm_up, shapes):
    session, reference = open_session(model), Reference(model)
    session.run(None, make_feed(*warm_up))
    with counting() as growth:
        for shape in shapes:
            feed = make_feed(*shape)
            assert_model_close(session.run(None, feed), reference.run(feed))
    assert growth["shader_compilations"] == 0
    assert growth["dispatches"] > 0


def assert_pure_replays(growth, runs):
    counts = {key: growth[key] for key in ("replays", "submits", "waits")}
    assert counts == dict.fromkeys(counts, runs)
    assert growth["buffers_created"] == growth["captures"] == growth["shader_compilations"] == 0
    assert growth["device_bytes"] == 0


def minilm_after_warm_up(warm_up, shapes):
    assert_no_shader_after_warm_up(minilm_path(), minilm_feed, warm_up, shapes)


def small_bert_after_warm_up(warm_up, lengths):
    model = exported("small", "bert", "sdpa", "torchscript", 17, 2)
    shapes = [(1 + length % 3, length) for length in lengths]
    assert_no_shader_after_warm_up(model, random_tokens, warm_up, shapes)


# These take a new process, since pipelines that another test built would hide a compilation.
@pytest.mark.parametrize(
    "warm_up",
    [
        (1, 1),
        pytest.param((2, 16), marks=pytest.mark.full),
        pytest.param((1, 512), marks=pytest.mark.full),
    ],
    ids=str,
)
def test_minilm_compiles_no_shader_after_one_run(warm_up):
    shapes = [
        (1, 1),
        (1, 2),
        (2, 1),
        (3, 3),
        (1, 12),
        (5, 17),
        (1, 64),
        (1, 129),
        (33, 4),
        (1, 512),
    ]
    in_subprocess(minilm_after_warm_up, warm_up, shapes)


@pytest.mark.full
def test_minilm_compiles_no_shader_for_a_large_batch():
    in_subprocess(minilm_after_warm_up, (1, 8), [(16, 128)])


@pytest.mark.full
def test_no_length_from_1_to_512_compiles_a_shader():
    in_subprocess(small_bert_after_warm_up, (1, 7), range(1, 513))


@pytest.mark.oldest_ort
def test_minilm_repeats_a_shape_with_one_submit_one_wait_and_no_buffer():
    session, reference = open_session(minilm_path()), Reference(minilm_path())
    feed = minilm_feed(2, 9)
    # ORT lays its own memory out anew on the second run of a shape.
    for _ in range(2):
        session.run(None, feed)
    with counting() as growth:
        for _ in range(3):
            feed["input_ids"] = np.roll(feed["input_ids"], 1)
            assert_model_close(session.run(None, feed), reference.run(feed))
    assert_pure_replays(growth, 3)


@pytest.mark.oldest_ort
def test_many_inputs_and_outputs_are_still_one_submit_and_one_wait():
    graph = Graph(
        "sum = Add(a, b) product = MatMul(a, c) top = ArgMax(b)",
        a=normal(5, 8),
        b=normal(5, 8),
        c=normal(8, 3),
    )
    session, reference = open_session(graph), Reference(graph)
    for _ in range(2):
        session.run(None, graph.feed())
    with counting() as growth:
        for _ in range(10):
            feed = graph.feed()
            assert_close(session.run(None, feed), reference.run(feed))
    assert_pure_replays(growth, 10)


def test_alternating_shapes_creates_no_buffer():
    graph = mlp()
    session = open_session(graph)
    for rows in (64, 5, 64, 5):
        session.run(None, graph.feed(rows=rows))
    with counting() as growth:
        for rows in (64, 5, 64, 5):
            session.run(None, graph.feed(rows=rows))
    assert growth["buffers_created"] == 0
    assert growth["waits"] == 4


def test_growing_sizes_reserve_geometrically():
    graph = mlp()
    session = open_session(graph)
    runs_that_allocated = 0
    for rows in range(100, 400):
        before = reprise.stats()["buffers_created"]
        session.run(None, graph.feed(rows=rows))
        runs_that_allocated += reprise.stats()["buffers_created"] > before
    assert 1 <= runs_that_allocated <= 30


def test_sessions_share_pipelines():
    first = Session(mlp())
    first.check(rows=4)
    with counting() as growth:
        Session(mlp()).check(rows=4)
    assert growth["shader_compilations"] == 0


def test_counters_follow_a_session_from_start_to_end():
    before = settled_stats()
    graph = mlp(width=17, inner=259)
    session = open_session(graph)
    session.run(None, graph.feed(rows=3))
    during = reprise.stats()
    for key in (
        "shader_compilations",
        "captures",
        "dispatches",
        "submits",
        "buffers_created",
        "waits",
    ):
        assert during[key] > before[key], key
    assert during["device_bytes"] >= 2 * 17 * 259 * 4
    (new,) = [each for each in during["graphs"] if each not in before["graphs"]]
    assert new["id"] is None
    assert new["dispatches"] >= 2
    assert 0 < new["bytes"] <= during["device_bytes"]
    del session
    assert settled_stats()["graphs"] == before["graphs"]
