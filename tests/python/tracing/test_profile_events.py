"""Each dispatch of each run is an event in ORT's own profile."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from browser import ask_perfetto
from graphs import Graph, mlp, normal, weights
from harness import (
    Reference,
    Session,
    assert_close,
    counting,
    in_subprocess,
    in_threads,
    open_session,
    run_options,
)
from traces import (
    AWKWARD_NAMES,
    awkward_mlp,
    chain,
    kernel_events,
    profiled_session,
    read_events,
)


def finish(session):
    return kernel_events(read_events(session.end_profiling()))


def column(events, key):
    return [event["args"][key] for event in events]


@pytest.mark.oldest_ort
@pytest.mark.parametrize("limits", ["device", "baseline"])
def test_every_dispatch_lies_inside_its_run(tmp_path, limits):
    graph = mlp()
    session = profiled_session(graph, tmp_path, enableGraphCapture=1, limits=limits)
    runs = [(1, 4), (1, 4), (1, 4), (2, 4), (1, 3), (-1, 4)]
    with counting() as grown:
        for graph_id, rows in runs:
            feed = graph.feed(rows=rows)
            assert_close(session.run(None, feed, run_options(graph_id)), Reference(graph).run(feed))
    events = read_events(session.end_profiling())
    kernels = kernel_events(events)
    assert len(kernels) == grown["dispatches"] == 2 * len(runs)
    spans = [event for event in events if event["name"] == "model_run"]
    for number, ((graph_id, rows), span) in enumerate(zip(runs, spans, strict=True), 1):
        first, second = kernels[2 * number - 2 : 2 * number]
        assert first["name"].startswith("first&MatMul&")
        assert column([first, second], "nodes") == [["first", "relu"], ["second"]]
        assert first["args"]["shapes"] == f"f32[{rows},16] f32[16,24] -> f32[{rows},24]"
        assert int(first["args"]["flops"]) == 2 * rows * 16 * 24
        assert int(first["args"]["bytes"]) >= 4 * (rows * 16 + 16 * 24 + rows * 24)
        for event in (first, second):
            assert (event["args"]["run"], event["args"]["graph_id"]) == (str(number), str(graph_id))
            assert abs(int(event["args"]["duration_ns"]) - 1000 * event["dur"]) < 1000
            assert int(event["args"]["duration_ns"]) > 0
        assert span["ts"] <= first["ts"]
        assert first["ts"] + first["dur"] <= second["ts"]
        assert second["ts"] + second["dur"] <= span["ts"] + span["dur"] + 1
    assert column(kernels, "replayed").count("true") == 2 * grown["replays"] > 0
    assert column(kernels, "replayed")[0] == "false"


def test_the_profiled_plan_is_the_plan_that_runs_unprofiled(tmp_path):
    graph = mlp()
    feed = graph.feed(rows=5)
    plain, profiled = Session(graph), profiled_session(graph, tmp_path)
    expected = plain.check(feed)
    with counting() as grown:
        np.testing.assert_array_equal(profiled.run(None, feed), expected)
    assert (grown["submits"], grown["waits"], grown["shader_compilations"]) == (1, 1, 0)
    for event, planned in zip(finish(profiled), plain.dispatches, strict=True):
        assert event["name"] == f"{planned['nodes'][0]}&{planned['op']}&{planned['kernel']}"
        for key in ("variant", "nodes", "shapes", "flops", "bytes"):
            assert str(event["args"][key]) == str(planned[key])


def test_a_time_belongs_to_its_kernel(tmp_path):
    """The product does a million times the work of its neighbours."""
    graph = Graph(
        "[before] b = Neg(a) [large] y = MatMul(x, w) [after] d = Abs(c)",
        a=normal(4),
        c=normal(4),
        x=normal(512, 512),
        w=weights(512, 512, fan_in=512),
    )
    session = profiled_session(graph, tmp_path, fusion=0)
    for _ in range(5):
        session.run(None, graph.feed())
    least = {}
    for event in finish(session):
        time = int(event["args"]["duration_ns"])
        least[event["name"]] = min(least.get(event["name"], time), time)
    assert max(least, key=least.get).startswith("large&")


def test_sessions_on_one_device_see_only_their_own_events(tmp_path):
    graphs = [mlp(), chain(3), mlp(8, 8)]
    sessions = [
        profiled_session(graphs[0], tmp_path / "a"),
        profiled_session(graphs[1], tmp_path / "b", fusion=0),
        open_session(graphs[2]),
    ]

    def runs(i):
        return lambda rng: [sessions[i].run(None, graphs[i].feed(rng, rows=2)) for _ in range(10)]

    in_threads(runs(0), runs(1), runs(2))
    first, second = finish(sessions[0]), finish(sessions[1])
    assert column(first, "nodes") == [["first", "relu"], ["second"]] * 10
    assert column(second, "nodes") == [["n0"], ["n1"], ["n2"]] * 10
    assert len(set(column(first + second, "session"))) == 2


def test_runs_after_the_end_of_the_profile_still_work(tmp_path):
    graph = mlp()
    session = profiled_session(graph, tmp_path)
    feed = graph.feed(rows=2)
    session.run(None, feed)
    assert len(finish(session)) == 2
    assert_close(session.run(None, feed), Reference(graph).run(feed))


def test_one_run_spans_its_partitions(tmp_path):
    graph = mlp()
    session = profiled_session(graph, tmp_path, allow_cpu=True, forceCpuNodeNames="relu")
    session.run(None, graph.feed(rows=2))
    events = finish(session)
    assert column(events, "nodes") == [["first"], ["second"]]
    assert column(events, "run") == ["1", "1"]


def check_long_chain(folder, length):
    graph = chain(length)
    session = profiled_session(graph, Path(folder), fusion=0)
    for _ in range(2):
        feed = graph.feed()
        np.testing.assert_array_equal(session.run(None, feed)[0], feed["v0"])
    events = finish(session)
    assert column(events, "nodes") == [[f"n{i}"] for i in range(length)] * 2
    assert all(0 < int(time) < 60e9 for time in column(events, "duration_ns"))
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(events))


@pytest.mark.parametrize("length", [600, pytest.param(4200, marks=pytest.mark.full)])
def test_more_dispatches_than_a_query_set_holds(tmp_path, length):
    """Reprise's query sets hold 512 timestamps, and WebGPU's at most 4,096."""
    check_long_chain(tmp_path, length)


def test_timestamps_around_passes(tmp_path):
    in_subprocess(check_long_chain, str(tmp_path), 300, REPRISE_TIMESTAMP_PASSES="1")


@pytest.mark.oldest_ort
def test_node_names_stay_text(tmp_path):
    graph = awkward_mlp()
    session = profiled_session(graph, tmp_path)
    session.run(None, graph.feed(rows=2))
    first, second = finish(session)
    assert first["name"].startswith(AWKWARD_NAMES[0] + "&MatMul&")
    assert first["args"]["nodes"] + second["args"]["nodes"] == AWKWARD_NAMES


def test_a_profile_without_timestamps_warns_once(tmp_path, capfd):
    graph = mlp()
    session = profiled_session(graph, tmp_path, limits="baseline")
    for _ in range(3):
        session.run(None, graph.feed(rows=2))
    assert capfd.readouterr().err.count("falling back to synchronous timing") == 1


def test_perfetto_opens_the_profile(tmp_path):
    graph = awkward_mlp()
    session = profiled_session(graph, tmp_path)
    for _ in range(3):
        session.run(None, graph.feed(rows=2))
    path = Path(session.end_profiling())
    slices, problems = ask_perfetto(
        path.read_bytes(),
        """select name, dur, depth, extract_arg(arg_set_id, 'args.nodes[0]') as node
           from slice where category = 'Api' order by ts""",
        "select name from stats where severity in ('error', 'data_loss') and value > 0",
    )
    events = kernel_events(read_events(path))
    assert slices == [(e["name"], 1000 * e["dur"], 0, e["args"]["nodes"][0]) for e in events]
    assert [node for *_, node in slices] == [AWKWARD_NAMES[0], AWKWARD_NAMES[2]] * 3
    assert problems == []
