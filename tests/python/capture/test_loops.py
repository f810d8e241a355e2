"""A Loop whose count the host knows is recorded once, with many steps in a submit."""

import numpy as np
import pytest

from graphs import F16, I64, Graph, constant, exactly, integers, ints, normal, weights
from harness import ORT_ERRORS, Session, along, check_dynamic, counting

SCAN = Graph(
    """last, all = Scan<num_scan_inputs = 1, scan_input_directions = [1],
           body = step (float[2, 7] h, float[2, 7] e) => (float[2, 7] next, float[2, 7] out) {
               p = MatMul(h, w)  s = Add(p, e)  next = Tanh(s)  out = Neg(next)
           }>(first, x)""",
    first=normal(2, 7),
    x=normal("steps", 2, 7),
    w=weights(7, 7, fan_in=28),
)


def loop(step, **tensors):
    """`step` makes `next` and `out` of the iteration `i` and the carried `h`."""
    text = f"""last, all = Loop<body = step (int64 i, bool go, float[] h)
                   => (bool more, float[] next, float[] out) {{ more = Identity(go)  {step} }}
               >(n, "", first)"""
    return Graph(text, **{"n": exactly(500, I64), "first": normal(5)} | tensors)


GATHERING = loop("e = Gather(x, i)  next = Add(h, e)  out = Mul(next, e)", x=normal(500, 5))


@pytest.mark.parametrize("graph", [SCAN, GATHERING], ids=["Scan", "Loop"])
def test_500_steps_take_a_few_submits_and_no_new_recording(graph):
    session = Session(graph, poisonScratch=0)
    for _ in range(6):
        session.check(steps=500)
    with counting() as growth:
        session.check(steps=500)
    assert growth["submits"] <= 8
    assert growth["captures"] == 0


def test_other_counts():
    check_dynamic(SCAN, along("steps", 1, 2, 3, 70, 9000, 4, 70))


def test_a_limit_on_the_dispatches_of_a_submit_holds():
    session = Session(SCAN, maxNumPendingDispatches=20)
    with counting() as growth:
        session.check(steps=200)
    assert growth["dispatches"] / 20 <= growth["submits"] < 100


def test_carried_values_that_swap_and_are_not_whole_words():
    graph = Graph(
        """p, q, all = Loop<body = step (int64 i, bool go, float16[3] a, float16[3] b)
               => (bool more, float16[3] c, float16[3] d, float16[3] out) {
                   more = Identity(go)  c = Identity(b)  d = Neg(a)  out = Identity(a)
               }>(n, "", x, y)""",
        n=exactly(43, I64),
        x=normal(3, dtype=F16),
        y=normal(3, dtype=F16),
    )
    feed = graph.feed()
    p, q, stacked = Session(graph).run(feed)
    cycle = [feed["x"], feed["y"], -feed["x"], -feed["y"]]
    np.testing.assert_array_equal([*stacked, p, q], [cycle[i % 4] for i in range(45)])


CHANGING = {
    "a branch on the iteration": loop(
        """early = Less(i, k)
           next = If<then_branch = t () => (float[] a) { a = Sin(h) },
                     else_branch = e () => (float[] b) { b = Cos(h) }>(early)
           out = Identity(next)""",
        k=I64(123),
    ),
    "a slice that grows": loop(
        """j = Unsqueeze(i, zero)  end = Add(j, one)  part = Slice(x, zero, end)
           most = ReduceMax(part, zero)  next = Max(h, most)  out = Add(next, most)""",
        x=normal(500),
        zero=ints(0),
        one=ints(1),
    ),
    "a carried value that grows": loop(
        "next = Concat<axis = 0>(h, e)  out = ReduceMax(next)", n=exactly(20, I64), e=normal(2)
    ),
}


@pytest.mark.parametrize("name", CHANGING)
def test_steps_that_differ(name):
    session = Session(CHANGING[name])
    for _ in range(2):
        session.check()


def test_each_step_draws_its_own_random_numbers():
    graph = loop("out = RandomUniformLike(h)  next = Identity(h)", n=exactly(30, I64))
    assert len(np.unique(Session(graph).run(graph.feed())[1], axis=0)) == 30


def test_a_bad_index_in_one_step_is_an_error():
    graph = loop(
        "j = Gather(order, i)  [lookup] e = Gather(x, j)  next = Add(h, e)  out = Identity(e)",
        order=integers(0, 9, 500),
        x=constant(normal(9, 5)),
    )
    session = Session(graph)
    feed = graph.feed()
    feed["order"][250] = 77
    with pytest.raises(ORT_ERRORS, match=r"'lookup'.*index 77 is out of range"):
        session.run(feed)
    session.check()
