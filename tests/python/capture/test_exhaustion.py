"""Running past `memoryBudget`, and losing the device."""

import itertools
import re

import pytest

from graphs import Graph, integers, ints, mlp, normal, weights
from harness import ORT_ERRORS, Session, bind, counting, in_subprocess, run_options, to_device

MIB = 2**20
BUDGET = 24 * MIB


def wide_mlp(**options):
    """Its intermediate takes 4 KiB for each row."""
    return Session(mlp(inner=1024), memoryBudget=BUDGET, **options)


def test_a_run_past_the_budget_fails_and_a_smaller_one_runs(capture):
    session = wide_mlp(enableGraphCapture=capture)
    for _ in range(2):
        with pytest.raises(ORT_ERRORS, match=r"(?s)memoryBudget") as error:
            session.run(session.model.feed(rows=8192))
        message = str(error.value)
        assert re.search("need", message)
        assert re.search("held|hold", message)
        assert max(map(int, re.findall(r"\d+", message))) >= 32 * MIB
        session.check(rows=100)


def test_growth_stops_at_the_budget_instead_of_failing():
    session = wide_mlp()
    # Doubling the first run's 16 MiB would pass the budget; the second needs only 18.
    session.check(rows=4096)
    session.check(rows=4608)


def relu(**options):
    """It has no intermediate. Each row takes 1 KiB as input, as output and on its way back."""
    return Session(Graph("y = Relu(x)", x=normal("rows", 256)), **options)


def test_an_input_past_the_budget_does_not_spoil_smaller_runs(capture):
    session = relu(memoryBudget=10 * MIB, enableGraphCapture=capture)
    session.check(rows=1024)
    with pytest.raises(ORT_ERRORS, match="memoryBudget"):
        session.check(rows=9728)
    for rows in (1024, 1024, 512, 2048, 3072, 1, 3072):
        session.check(rows=rows)


def test_a_small_output_that_is_kept_holds_no_large_buffer():
    session = relu()
    session.check(rows=8192)
    kept = []
    with counting() as growth:
        for _ in range(4):
            kept.append(bind(session, session.model.feed(rows=1), {"y": "webgpu"}))
            session.ort.run_with_iobinding(kept[-1])
            session.check(rows=8192)
    assert growth["device_bytes"] < MIB


def test_weights_count_against_the_budget():
    with pytest.raises(ORT_ERRORS, match="memoryBudget"):
        Session(mlp(width=512, inner=1024), memoryBudget=MIB).check(rows=1)


def test_a_budget_belongs_to_one_session():
    other = Session(mlp(inner=1024))
    other.check(rows=8192)
    wide_mlp().check(rows=1024)


def test_unnamed_graphs_are_dropped_to_make_room(alive):
    # Each set of axes needs a program of its own, with an intermediate of 4 MiB.
    graph = Graph(
        "h = MatMul(x, w) p = LogSoftmax(h) y = ReduceMax(p, axes)",
        x=normal(2, 2, 2, 2, 64, 8),
        w=weights(8, 1024, fan_in=8),
        axes=integers(0, 1, 3),
    )
    session = Session(graph, memoryBudget=BUDGET)
    for axes in itertools.combinations(range(5), 2):
        session.check(graph.feed() | {"axes": ints(*axes, 5)})
        assert 4 * MIB <= sum(each["bytes"] for each in alive()) <= BUDGET


def test_named_graphs_are_kept_until_they_are_released(alive):
    session = wide_mlp(enableGraphCapture=1)
    for graph_id in (1, 2):
        session.check(rows=2304, graph_id=graph_id)
    with pytest.raises(ORT_ERRORS, match="memoryBudget"):
        session.check(rows=2304, graph_id=3)
    assert {1, 2} <= {graph["id"] for graph in alive()}
    session.check(rows=2304, graph_id=1)
    session.ort.release_captured_graph(2)
    session.check(rows=2304, graph_id=3)


def lose_the_device(capture):
    session, bystander = (Session(mlp(), enableGraphCapture=capture) for _ in range(2))
    feed = session.model.feed(rows=4)
    tensor = to_device(feed["x"])
    session.check(feed)
    bystander.check(feed)
    with pytest.raises(ORT_ERRORS, match=r"(?i)device.*lost"):
        session.ort.run(None, feed, run_options(entries={"reprise.inject_device_loss": "1"}))
    for old in (session, bystander):
        with pytest.raises(ORT_ERRORS, match=r"(?i)device.*lost"):
            old.run(feed)
    fresh = Session(mlp(), enableGraphCapture=capture)
    fresh.check(feed)
    with pytest.raises(ORT_ERRORS, match=r"(?i)lost"):
        fresh.run({"x": tensor})
    del session, bystander, old, tensor
    fresh.check(rows=9)
    assert (to_device(feed["x"]).numpy() == feed["x"]).all()


def test_a_lost_device_fails_its_runs_and_a_new_session_works(capture):
    # In a new process, since every session shares the device.
    in_subprocess(lose_the_device, capture)
