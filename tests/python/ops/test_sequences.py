"""Sequences as exporters write them: a split, a list of known length, or what a Loop collects."""

import numpy as np
import pytest

from compiled import compile_model
from graphs import F16, I64, Graph, exactly, ints, normal
from harness import (
    ORT_ERRORS,
    Reference,
    Session,
    along,
    assert_close,
    check_dynamic,
    open_session,
)

SPLITS = {
    "rows": ("<axis = 1>(x)", {}),
    "unbound": ("<axis = -1, keepdims = 0>(x)", {}),
    "equal": ("<axis = 1>(x, split)", {"split": I64(2)}),
    "equal ones": ("<axis = 1, keepdims = 0>(x, split)", {"split": I64(1)}),
    "listed": ("<axis = 2, keepdims = 0>(x, split)", {"split": ints(1, 0, 3)}),
}


def split_and_read(name):
    arguments, given = SPLITS[name]
    return Graph(
        f"""parts = SplitToSequence{arguments} first = SequenceAt(parts, zero)
            chosen = SequenceAt(parts, at) count = SequenceLength(parts)""",
        x=normal(2, "n", 4),
        at=exactly(0, I64),
        zero=I64(0),
        **given,
    )


@pytest.mark.parametrize("name", SPLITS)
def test_a_split(name):
    graph = split_and_read(name)
    session = Session(graph)
    for n, at in [(5, 2), (5, 1), (6, -1), (7, -1), (7, -3)]:
        session.check(graph.feed(n=n) | {"at": np.array(at)})


@pytest.mark.parametrize("at", [3, -4, 2**40])
def test_a_position_out_of_range_fails_that_run(at):
    graph = split_and_read("equal")
    session = Session(graph)
    with pytest.raises(ORT_ERRORS, match=f"position {at} is out of range for a sequence of 3"):
        session.run(graph.feed(n=5) | {"at": np.array(at)})
    session.check(n=5)


def test_chunks_that_do_not_add_up():
    graph = Graph(
        "parts = SplitToSequence(x, split) y = SequenceAt(parts, zero)",
        x=normal("n"),
        split=ints(1, 2),
        zero=I64(0),
    )
    with pytest.raises(ORT_ERRORS, match="add up to 3, not 4"):
        Session(graph).run(graph.feed(n=4))


def test_a_list_that_is_edited():
    graph = Graph(
        """s0 = SequenceConstruct(a, b) s1 = SequenceInsert(s0, c) s2 = SequenceInsert(s1, c, one)
           s3 = SequenceErase(s2, back) s4 = Identity(s3) s5 = SequenceErase(s4)
           joined = ConcatFromSequence<axis = 0>(s2)
           stacked = ConcatFromSequence<axis = -1, new_axis = 1>(s5)
           fixed = SequenceAt(s2, back) chosen = SequenceAt(s1, at) count = SequenceLength(s5)""",
        a=normal("n", 3),
        b=normal(2, 3),
        c=normal("n", 3),
        at=exactly(0, I64),
        one=I64(1),
        back=I64(-2),
    )
    session = Session(graph)
    for n, at in [(4, 0), (1, -2), (0, 2)]:
        session.check(graph.feed(n=n) | {"at": np.array(at)})


def loop(steps, start, body, name=""):
    """A Loop whose `body` makes the list `out{name}` of the list `in{name}`."""
    return f"""Loop({steps}, "", {start}) <body =
        step (int64 i{name}, bool go{name}, seq(float) in{name})
          => (bool on{name}, seq(float) out{name}) {{
          on{name} = Identity(go{name}) {body} }}>"""


def collecting(body, joiner, start="list = SequenceEmpty()"):
    return Graph(
        f"""rows = SplitToSequence(x) steps = SequenceLength(rows) {start}
            all = {loop("steps", "list", body)} y = ConcatFromSequence<{joiner}>(all)""",
        x=normal("n", 3),
        first=normal(1, 3),
        zero=I64(0),
        axes=ints(0),
        outputs="y",
    )


APPEND = "row = SequenceAt(rows, i) t = Tanh(row) out = SequenceInsert(in, t)"
BODIES = {
    "one": APPEND,
    "two": """row = SequenceAt(rows, i) mid = SequenceInsert(in, row)
              out = SequenceInsert(mid, first)""",
    "nested": "out = "
    + loop("i", "in", "r = SequenceAt(rows, i2) out2 = SequenceInsert(in2, r)", "2"),
}
JOINERS = ["axis = 0", "axis = -1", "axis = 0, new_axis = 1", "axis = -1, new_axis = 1"]


@pytest.mark.parametrize("joiner", JOINERS)
@pytest.mark.parametrize("body", BODIES)
def test_a_loop_collects(body, joiner):
    check_dynamic(collecting(BODIES[body], joiner), along("n", 4, 2, 5))


@pytest.mark.parametrize("joiner", JOINERS)
def test_a_loop_of_no_steps_leaves_the_list_as_it_was(joiner):
    graph = collecting(APPEND, joiner, "list = SequenceConstruct(first)")
    check_dynamic(graph, along("n", 3, 0, 1))


def test_nothing_joined_is_an_empty_vector():
    graph = collecting(APPEND, "axis = 0")
    assert Session(graph).run(graph.feed(n=0))[0].shape == (0,)


def test_elements_of_different_lengths():
    body = "end = Unsqueeze(i, axes) t = Slice(x, axes, end, axes) out = SequenceInsert(in, t)"
    check_dynamic(collecting(body, "axis = 0"), along("n", 5, 1, 70))


def recurrence(dtype=np.float32):
    name = "float16" if dtype is F16 else "float"
    return Graph(
        f"""empty = SequenceEmpty<dtype = {10 if dtype is F16 else 1}>()
            states, last, negated = Loop(steps, "", empty, x) <body =
              step (int64 i, bool go, seq({name}) list, {name}[3] h)
                => (bool on, seq({name}) longer, {name}[3] next, {name}[3] minus) {{
                on = Identity(go) next = Add(h, x) minus = Neg(h)
                longer = SequenceInsert(list, next) }}>
            stacked = ConcatFromSequence<axis = 1, new_axis = 1>(states)
            joined = ConcatFromSequence<axis = 0>(states)""",
        steps=exactly(4, I64),
        x=exactly([1, 2, -3], dtype),
    )


@pytest.mark.parametrize("dtype", [np.float32, F16])
def test_a_list_beside_a_state_and_a_scan_output(dtype):
    graph = recurrence(dtype)
    Session(graph, reference=Reference(graph, numpy=False)).check()


def test_a_compiled_model(tmp_path):
    graph = recurrence()
    session = open_session(compile_model(graph, tmp_path / "compiled.onnx"))
    assert_close(session.run(None, graph.feed()), Reference(graph).run(graph.feed()))


def test_a_loop_that_reads_its_own_list_goes_to_the_cpu():
    body = "[peek] t = SequenceAt(in, zero) out = SequenceInsert(in, t)"
    graph = collecting(body, "axis = 0", "[start] list = SequenceConstruct(first)")
    session = Session(graph, allow_cpu=True)
    session.check(n=2)
    assert "as node 'peek' (SequenceAt) uses it" in session.placement["start"]["reason"]


def test_a_sequence_as_an_output_goes_to_the_cpu():
    graph = Graph("[first] t = Tanh(x) [split] y = SplitToSequence(t)", x=normal(2, 3))
    session, feed = Session(graph, allow_cpu=True), graph.feed()
    assert_close(session.run(feed)[0], session.reference.run(feed)[0])
    assert session.cpu_nodes == {"split"}


def test_empty_elements_are_skipped_whatever_their_width():
    graph = Graph(
        "list = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 0>(list)",
        a=normal("n", "k"),
        b=normal("m", 3),
    )
    runs = [{"n": 0, "k": 4, "m": 2}, {"n": 0, "k": 0, "m": 2}, {"n": 0, "k": 3, "m": 0}]
    check_dynamic(graph, runs)


@pytest.mark.parametrize("dtype", [object, np.float64], ids=["strings", "float64"])
def test_a_list_that_is_only_counted_has_its_types_checked(dtype):
    graph = Graph(
        "[list] both = SequenceConstruct(x, x) y = SequenceLength(both)", x=normal(2, dtype=dtype)
    )
    session = Session(graph, allow_cpu=True)
    session.check({"x": np.array(["1", "2"]).astype(dtype)})
    assert "list" in session.cpu_nodes


@pytest.mark.parametrize(
    "text", [f"SequenceConstruct({', '.join('x' * 17)})", "SplitToSequence(x, ones)"]
)
def test_a_choice_among_many_would_take_too_many_programs(text):
    graph = Graph(
        f"[list] all = {text} y = SequenceAt(all, at)",
        x=normal(17),
        ones=np.ones(17, I64),
        at=exactly(16, I64),
    )
    session = Session(graph, allow_cpu=True)
    session.check()
    assert "list" in session.cpu_nodes
