"""Work is cut into submits that no driver resets, and a run has a limit in time."""

import numpy as np
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import BOOL, F32, I64, Graph, constant, exactly, ints, normal, uniform, weights
from harness import ORT_ERRORS, Session, counting, open_session
from traces import chain

ENDLESS = np.iinfo(I64).max
only_on_software = pytest.mark.skipif(
    reprise.devices()[0]["kind"] != "software", reason="a GPU does this in one submit"
)


def growth_of_a_replay(session, **sizes):
    session.check(**sizes)
    with counting() as growth:
        session.check(**sizes)
    return growth


def test_a_short_model_takes_one_submit():
    assert growth_of_a_replay(Session(chain(40), fusion=0))["submits"] == 1


@pytest.mark.parametrize(("most", "submits"), [(1, 12), (5, 3), (12, 1), (0, 1)])
def test_a_submit_has_at_most_the_pending_dispatches(most, submits):
    growth = growth_of_a_replay(Session(chain(12), fusion=0, maxNumPendingDispatches=most))
    assert (growth["dispatches"], growth["submits"]) == (12, submits)


LONG_DISPATCHES = {
    "product": Graph("y = MatMul(x, w)", x=normal("n", 1024), w=weights(1024, 1024, fan_in=1024)),
    "reduction": Graph(
        "d = Sub(x, w) a = Abs(d) y = ReduceMax<keepdims = 0>(a, axes)",
        x=normal("n", 1, 256),
        w=constant(normal(512, 256)),
        axes=ints(2),
    ),
}


@pytest.mark.sampled
@only_on_software
@pytest.mark.parametrize("name", LONG_DISPATCHES)
def test_one_long_dispatch_is_split(name):
    session = Session(LONG_DISPATCHES[name])
    assert growth_of_a_replay(session, n=1501)["submits"] > len(session.dispatches)
    assert growth_of_a_replay(session, n=9)["submits"] == 1


def counter(stop):
    """Counts its steps, while the count is below `limit` if it is to `stop`."""
    condition = "on = Less(next, limit)" if stop else "on = Identity(going)"
    return Graph(
        f"""y = Loop<body = body (int64 step, bool going, float sum) => (bool on, float next) {{
                next = Add(sum, one) {condition}
            }}>(count, yes, zero)""",
        count=exactly(1, I64),
        **({"limit": exactly(1)} if stop else {}),
        zero=exactly(0),
        one=F32(1),
        yes=constant(exactly(True, BOOL)),
    )


def count_to(session, steps, **more):
    feed = {"count": np.array(steps, I64), "zero": np.array(0, F32)}
    return session.run(None, feed | {name: np.array(each, F32) for name, each in more.items()})[0]


def test_a_loop_that_is_known_to_be_too_long_is_refused_before_its_first_step():
    session = open_session(counter(stop=False))
    with counting() as growth, pytest.raises(ORT_ERRORS, match=r"steps.*maxRunSeconds is 600"):
        count_to(session, 10**12)
    assert growth["dispatches"] < 5
    assert count_to(session, 7) == 7


def test_a_loop_that_can_stop_is_limited_by_its_work_alone():
    session = open_session(counter(stop=True), maxRunSeconds=2)
    assert count_to(session, ENDLESS, limit=5) == 5
    with pytest.raises(ORT_ERRORS, match="longer than maxRunSeconds, which is 2"):
        count_to(session, ENDLESS, limit=np.inf)
    assert count_to(session, ENDLESS, limit=3) == 3


def test_a_dispatch_that_is_known_to_be_too_long_is_refused_before_it_starts():
    graph = Graph(
        "a = Expand(x, rows) b = Expand(x, columns) y = MatMul(a, b)",
        x=uniform(0, 1, 1, 1),
        rows=exactly([3, 5], I64),
        columns=exactly([5, 3], I64),
    )
    session = Session(graph, maxRunSeconds=0.002)
    huge = graph.feed() | {"rows": ints(7000, 300000), "columns": ints(300000, 7000)}
    with counting() as growth, pytest.raises(ORT_ERRORS, match=r"would take about.*maxRunSeconds"):
        session.run(huge)
    assert growth["dispatches"] == 0
