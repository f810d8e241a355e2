"""A long prompt runs in chunks where that gives the same, and whole where it might not."""

import numpy as np
import pytest

import test_cache_layouts as layouts
from graphs import I32, I64, Graph, integers, normal, weights
from harness import (
    ORT_ERRORS,
    Reference,
    Session,
    assert_close,
    bind,
    counting,
    programs_run,
    run_bound,
    to_device,
)
from test_group_query_attention import CASES, Case, shared_run

CHUNK = 16


def check_in_pieces(session, feed):
    """Return how many times a program ran."""
    with counting() as growth:
        session.check(feed)
    return programs_run(growth)


@pytest.mark.parametrize("name", ["plain", "packed rotary", "window and cap", "sink", "f16"])
def test_attention_in_chunks(name):
    case = CASES[name]
    session = case.session(promptChunk=CHUNK)
    steps = {(16, 16, 0): 1, (17, 17, 0): 2, (50, 50, 0): 4, (48, 90, 42): 3, (35, 90, 100): 3}
    for (new, total, capacity), chunks in steps.items():
        assert check_in_pieces(session, case.feed(new, [total], capacity)) == chunks


@pytest.mark.parametrize("name", [name for name in layouts.CASES if "bits" in name])
def test_a_quantized_cache(name):
    case = layouts.CASES[name]
    session = Session(case.graph, reference=Reference(case.graph, numpy=False), promptChunk=CHUNK)
    feed = case.feed(40, [50], 12 if case.windowed else 64)
    with counting() as growth:
        case.compare(session.run(feed), session.reference.run(feed), feed)
    assert programs_run(growth) == 3


def test_by_default_a_chunk_has_2048_tokens():
    case = Case(heads=(1, 1), size=8)
    assert check_in_pieces(case.session(), case.feed(2049, [2049], 0)) == 2
    assert check_in_pieces(case.session(promptChunk=0), case.feed(2049, [2049], 0)) == 1


@pytest.mark.parametrize("name", ["positions", "bias", "not causal"])
def test_attention_that_needs_the_whole_prompt(name):
    session = CASES[name].session(promptChunk=CHUNK)
    assert check_in_pieces(session, CASES[name].feed(40, [40], 0)) == 1


@pytest.mark.parametrize("attributes", ["", "local_window_size = 5, sliding_window_cache = 1"])
def test_rows_that_end_in_different_chunks(attributes):
    case, lengths = Case(attributes), [50, 3, 16, 29]
    session, feed = case.session(promptChunk=CHUNK), case.feed(50, lengths, 12 * bool(attributes))
    ours = session.run(feed)
    for row, length in enumerate(lengths):
        alone = {name: feed[name][row : row + 1, :length] for name in ("q", "key", "v")}
        alone |= {name: feed[name][row : row + 1] for name in ("old_key", "old_v", "last")}
        y, key, _ = session.reference.run(alone | {"total": np.array(length, I32)})
        held = layouts.CASES["window"].resident(length, 12) if attributes else length
        assert_close([ours[0][row, :length], ours[1][row, :, :held]], [y[0], key[0, :, :held]])


@pytest.mark.parametrize("options", [{}, {"fusion": 0}, {"enableGraphCapture": 1}])
def test_a_shared_cache(options):
    case = CASES["packed rotary"]
    session = case.session(promptChunk=CHUNK, **options)
    past = [np.zeros((1, 2, 0, case.size), case.dtype)] * 2
    caches = [to_device(np.full((1, 2, 120, case.size), np.nan, case.dtype)) for _ in past]
    for new in (40, 1, 70):
        total = past[0].shape[2] + new
        feed = case.feed(new, [total], 0) | {"old_key": past[0], "old_v": past[1]}
        y, *present = shared_run(session, feed, caches)
        expected, *past = session.reference.run(feed)
        assert_close([y, *(each[:, :, :total] for each in present)], [expected, *past])


@pytest.mark.parametrize(
    ("last", "total", "message"), [(69, 70, "cache is too short"), (60, 50, "seqlens_k")]
)
def test_bad_lengths_are_found_before_the_first_chunk_is_written(last, total, message):
    case = CASES["plain"]
    feed = case.feed(40, [50], 64) | {"last": np.array([last], I32), "total": np.array(total, I32)}
    caches = [to_device(feed["old_key"]), to_device(feed["old_v"])]
    with pytest.raises(ORT_ERRORS, match=message):
        shared_run(case.session(promptChunk=CHUNK), feed, caches)
    np.testing.assert_array_equal(caches[0].numpy(), feed["old_key"])


def test_outputs_that_lie_on_other_inputs():
    case = Case(heads=(2, 2))
    session, feed = case.session(promptChunk=CHUNK), case.feed(40, [50], 64)
    given = {name: to_device(feed[name]) for name in ("q", "old_key", "old_v")}
    outputs = {"y": given["q"], "all_keys": given["old_v"], "all_v": given["old_key"]}
    assert_close(
        run_bound(session, bind(session, feed | given, outputs)), session.reference.run(feed)
    )


def test_a_state_that_goes_through_all_the_rows_of_a_batch():
    graph = Graph(
        """joined = Reshape(x, one_row)
        a, first = com.microsoft.CausalConvWithState<channels_last = 1>(joined, w, "", early)
        shape = Shape(x)  b = Reshape(a, shape)
        y, second = com.microsoft.CausalConvWithState<channels_last = 1>(b, w, "", late)""",
        x=normal("batch", "new", 4),
        one_row=np.array([1, -1, 4]),
        w=weights(4, 1, 3, fan_in=3),
        early=normal(1, 2, 4),
        late=normal("batch", 2, 4),
    )
    session = Session(graph, reference=Reference(graph, numpy=False), promptChunk=CHUNK)
    assert check_in_pieces(session, graph.feed(batch=2, new=41)) == 1


def around_attention(text, **more):
    """`text` makes the output z of the attention's y, which is [batch, new, 32]."""
    graph = Graph(
        f"""y, all_keys, all_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
            (x, "", "", old_key, old_v, last, total)
        {text}""",
        x=normal("batch", "new", 64),
        old_key=normal("batch", 1, "capacity", 16),
        old_v=normal("batch", 1, "capacity", 16),
        last=integers(0, 1, "batch", dtype=I32),
        total=integers(0, 1, dtype=I32),
        **{name: np.array([n]) for n, name in enumerate(("zero", "one", "two"))},
        end=np.array([-1]),
        **more,
    )
    lengths = {"last": np.array([40, 40], I32), "total": np.array(41, I32)}
    session = Session(graph, reference=Reference(graph, numpy=False), promptChunk=CHUNK)
    return check_in_pieces(session, graph.feed(batch=2, new=41, capacity=0) | lengths)


HEADS = {"heads": np.array([0, -1, 16]), "rows": np.array([0, -1, 32])}
COUNT = "size = Shape<start = 1, end = 2>(y)"
LOCAL = {
    "a product": ("z = MatMul(y, w)", {"w": weights(32, 7, fan_in=32)}),
    "the last token": ("e = Gather<axis = 1>(y, end)  z = Softmax(e)", {}),
    "the last, sliced": ("z = Slice(y, end, far, one)", {"far": np.array([2**63 - 1])}),
    "heads": ("h = Reshape(y, heads)  s = Softmax(h)  z = Reshape(s, rows)", HEADS),
    "another input": ("z = Mul(y, gate)", {"gate": normal("batch", "new", 1)}),
    "transposed": ("z = Transpose<perm = [0, 2, 1]>(y)", {}),
    "filled": ("s = Shape(y)  f = ConstantOfShape(s)  z = Max(y, f)", {}),
}
GLOBAL = {
    "a mean": ("z = ReduceMean(y, one)", {}),
    "a softmax": ("z = Softmax<axis = 1>(y)", {}),
    "a running sum": ("z = CumSum(y, axis)", {"axis": np.array(1)}),
    "the first token": ("z = Gather<axis = 1>(y, zero)", {}),
    "the first tokens": ("z = Slice(y, zero, n, one)", {"n": np.array([30])}),
    "any token": ("z = Gather<axis = 1>(y, i)", {"i": integers(0, 41, 3)}),
    "reversed": ("z = Slice(y, end, far, one, end)", {"far": np.array([-(2**62)])}),
    "shifted": (
        "p = Pad(y, pads)  z = Slice(p, zero, end, one)",
        {"pads": np.eye(6, dtype=I64)[1]},
    ),
    "less the last": ("e = Gather<axis = 1>(y, end)  z = Sub(y, e)", {}),
    "the count": (f"{COUNT}  n = Cast<to = 1>(size)  z = Mul(y, n)", {}),
    "the position": (
        f"""{COUNT}  n = Squeeze(size)  r = Range(a, n, b)  f = Cast<to = 1>(r)
        c = Unsqueeze(f, one)  z = Add(y, c)""",
        {"a": np.array(0), "b": np.array(1)},
    ),
    "a branch on the count": (
        f"""{COUNT}  long = Greater(size, n)
        z = If(long) <then_branch = t () => (float[?, ?, 32] a) {{ a = Neg(y) }},
                      else_branch = e () => (float[?, ?, 32] b) {{ b = Abs(y) }}>""",
        {"n": np.array([30])},
    ),
    "a slice that ends at the count": (
        f"{COUNT}  s = Slice(table, zero, size)  t = ReduceSum(s, zero)  z = Add(y, t)",
        {"table": weights(20, 32, fan_in=1)},
    ),
    "a reshape to the count": (
        f"{COUNT}  to = Concat<axis = 0>(size, end)  r = Reshape(w, to)  z = Add(y, r)",
        {"w": weights(82, 16, fan_in=1)},
    ),
    "equal tokens, dealt out": (
        f"""{COUNT}  rows = Concat<axis = 0>(size, width)  e = Expand(b, rows)
        columns = Concat<axis = 0>(width, size)  r = Reshape(e, columns)
        t = Transpose(r)  z = Add(y, t)""",
        {"b": weights(32, fan_in=1), "width": np.array([32])},
    ),
    "random numbers": (
        "r = RandomUniform<shape = [32], low = -9.0, high = -8.0>()  z = Max(y, r)",
        {},
    ),
    "dealt out": ("z = Reshape(y, to)", {"to": np.array([0, 32, -1])}),
    "rows as tokens": ("z = Reshape(y, to)", {"to": np.array([-1, 2, 32])}),
    "each with each": ("t = Transpose<perm = [0, 2, 1]>(y)  z = MatMul(y, t)", {}),
    "the past": ("z = Add(old_key, old_v)", {}),
    "rows that share words": ("m = ReduceMax(y, two)  z = Cast<to = 10>(m)", {}),
}


@pytest.mark.parametrize("name", LOCAL)
def test_work_on_each_token_alone_is_cut(name):
    assert around_attention(LOCAL[name][0], **LOCAL[name][1]) == 3


@pytest.mark.parametrize("name", GLOBAL)
def test_other_work_runs_whole(name):
    assert around_attention(GLOBAL[name][0], **GLOBAL[name][1]) == 1
