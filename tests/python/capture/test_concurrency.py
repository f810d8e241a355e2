"""Threads run captured graphs while other sessions come and go and some runs fail."""

from functools import partial

import pytest

from graphs import Graph, constant, integers, mlp, normal, weights
from harness import ORT_ERRORS, Session, assert_close, bind, in_threads, run_bound, to_device

pytestmark = pytest.mark.oldest_ort


def model():
    return Graph(
        """[negate] n = Neg(ids) [lookup] e = Gather(table, n) h = MatMul(e, w) r = Relu(h)
           [product] y = MatMul(r, x)""",
        ids=integers(-19, 20, "rows"),
        table=constant(normal(20, 16)),
        w=weights(16, 24, fan_in=16),
        x=normal("inner", 8),
    )


def work(session, rng):
    for _ in range(60):
        graph_id = rng.choice([-1, 0, 1, 2])
        feed = session.model.feed(rng, rows=rng.choice([1, 5, 5, 64]), inner=24)
        action = rng.choice(["host", "host", "device", "bad shape", "bad index"])
        if action == "host":
            session.check(feed, graph_id)
        elif action == "device":
            inputs = {name: to_device(array) for name, array in feed.items()}
            outputs = run_bound(session, bind(session, inputs, {"y": "webgpu"}), graph_id)
            assert_close(outputs, session.reference.run(feed))
        elif action == "bad shape":
            with pytest.raises(ORT_ERRORS, match="product"):
                session.run(feed | {"x": feed["x"][1:]}, graph_id)
        else:
            with pytest.raises(ORT_ERRORS, match="lookup"):
                session.run(feed | {"ids": feed["ids"] + 100}, graph_id)


def come_and_go(capture, rng):
    for _ in range(20):
        session = Session(mlp(), enableGraphCapture=capture)
        session.check(session.model.feed(rng, rows=3))


@pytest.mark.parametrize("count", [1, 4], ids=["one-session", "four-sessions"])
def test_four_threads(count, capture):
    sessions = [Session(model(), enableGraphCapture=capture) for _ in range(count)]
    workers = [partial(work, sessions[thread % count]) for thread in range(4)]
    in_threads(*workers, partial(come_and_go, capture))


def test_a_failed_run_leaves_no_id_behind_for_the_next(alive):
    session = Session(model(), enableGraphCapture=1)
    with pytest.raises(ORT_ERRORS, match="product"):
        session.run(session.model.feed(rows=3, inner=23), graph_id=5)
    before = alive()
    session.check(rows=3, inner=24, graph_id=-1)
    assert alive() == before
    session.check(rows=3, inner=24)
    assert [graph["id"] for graph in alive() if graph not in before] == [0]
