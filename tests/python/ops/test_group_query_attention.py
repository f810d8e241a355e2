"""GroupQueryAttention against the CPU provider, and its cache on the device."""

import functools

import numpy as np
import pytest

from graphs import F16, F32, I32, I64, Graph, constant, integers, normal
from harness import (
    ORT_ERRORS,
    Reference,
    Session,
    assert_close,
    bind,
    counting,
    open_session,
    run_bound,
    to_device,
)

OPTIONAL = ("cosines", "sines", "positions", "bias", "sink")


class Case:
    def __init__(self, attributes="", heads=(4, 2), size=16, packed=False, dtype=F32, **more):
        self.heads, self.size, self.dtype = heads, size, dtype
        widths = {"q": heads[0], "key": heads[1], "v": heads[1]}
        widths = {"q": sum(widths.values())} if packed else widths
        tensors = {
            name: normal("batch", "new", n * size, dtype=dtype) for name, n in widths.items()
        }
        for name in ("old_key", "old_v"):
            tensors[name] = normal("batch", heads[1], "capacity", size, dtype=dtype)
        optional = "".join(f", {name}" if name in more else ', ""' for name in OPTIONAL)
        self.graph = Graph(
            f"""y, all_keys, all_v = com.microsoft.GroupQueryAttention
                <num_heads = {heads[0]}, kv_num_heads = {heads[1]}{attributes and ", "}{attributes}>
                (q, {'"", ""' if packed else "key, v"}, old_key, old_v, last, total{optional})""",
            last=integers(0, 1, "batch", dtype=I32),
            total=integers(0, 1, dtype=I32),
            **tensors,
            **more,
        )

    def session(self, **options):
        return Session(self.graph, reference=Reference(self.graph, numpy=False), **options)

    def feed(self, new, lengths, capacity):
        """`lengths` count the new tokens too."""
        total = max(lengths)
        feed = self.graph.feed(batch=len(lengths), new=new, capacity=capacity, keys=total)
        return feed | {"last": np.array(lengths, I32) - 1, "total": np.array(total, I32)}


def tables(pairs, dtype=F32):
    angles = np.outer(np.arange(700), 0.9 ** np.arange(pairs))
    return {"cosines": np.cos(angles).astype(dtype), "sines": np.sin(angles).astype(dtype)}


ROTARY = "do_rotary = 1"
CASES = {
    "plain": Case(),
    "packed rotary": Case(ROTARY, packed=True, **tables(8)),
    "partly, interleaved": Case(f"{ROTARY}, rotary_interleaved = 1", (3, 1), 32, **tables(8)),
    "positions": Case(ROTARY, positions=integers(0, 99, "batch", "new", dtype=I64), **tables(8)),
    "window and cap": Case("local_window_size = 5, softcap = 1.5, scale = 0.4", (14, 2), 24),
    "a window of no keys": Case("local_window_size = 0"),
    "bias": Case(heads=(2, 2), bias=normal(1, 2, "new", "keys")),
    "sink": Case("local_window_size = 9", sink=constant(normal(4))),
    "smooth": Case("smooth_softmax = 1", (12, 1), 8),
    "not causal": Case("causal = 0"),
    "f16": Case(ROTARY, size=64, packed=True, dtype=F16, **tables(32, F16)),
}
# New tokens, each row's length with them, and the past's capacity.
STEPS = [
    (37, [37], 0),
    (1, [38], 37),
    (1, [301], 400),
    (1, [1], 400),
    (1, [9, 70, 33], 69),
    (35, [90], 100),
]


@pytest.mark.parametrize("name", CASES)
def test_against_the_cpu(name):
    session = CASES[name].session()
    for step in STEPS:
        session.check(CASES[name].feed(*step))
    assert "softmax" not in session.kernels


@pytest.mark.parametrize("options", [{"limits": "baseline"}, {"tuning": "gpu"}, {"fusion": 0}])
def test_on_other_devices(options):
    session = CASES["f16"].session(**options)
    for step in STEPS[2], STEPS[5]:
        session.check(CASES["f16"].feed(*step))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("size", "options"),
    [
        (512, {"limits": "baseline"}),
        (512, {"tuning": "gpu", "maxStorageBufferBindingSize": 1 << 20}),
        (576, {"limits": "device"}),
    ],
)
def test_a_token_stores_no_scores_with_wide_heads(size, options):
    case = Case(heads=(8, 1), size=size)
    session = case.session(**options)
    for step in STEPS[2], STEPS[4]:
        session.check(case.feed(*step))
    assert "softmax" not in session.kernels
    session.check(case.feed(*STEPS[5]))


@pytest.mark.parametrize("kind", [1, 2])
def test_the_scores_as_an_output(kind):
    case = Case(
        f"qk_output = {kind}, local_window_size = 9, softcap = 2.0", sink=constant(normal(4))
    )
    case.graph.nodes[0].output.append("scores")
    case.graph.outputs.append("scores")
    session = case.session()
    for step in STEPS[4:]:
        assert len(session.check(case.feed(*step))) == 4


def test_partial_results_that_would_pass_a_binding():
    case = Case(heads=(64, 8), size=8)
    session = case.session(maxStorageBufferBindingSize=4096)
    session.check(case.feed(1, [9], 12))
    assert "attention_join" not in [dispatch["kernel"] for dispatch in session.dispatches]


def test_norms_of_queries_and_keys():
    """The CPU provider lacks them, so it gets inputs that are normalised already."""
    gains = {
        name: np.linspace(0.5, 2, 16, dtype=F32) ** n for n, name in enumerate(("q", "key"), 1)
    }
    plain = Case(ROTARY, **tables(8))
    case = Case(ROTARY, **tables(8), q_gain=gains["q"], key_gain=gains["key"])
    case.graph.nodes[0].input.extend(["", "", "q_gain", "key_gain"])
    feed = plain.feed(3, [8], 5)
    outputs = open_session(case.graph).run(None, feed)
    for name, gain in gains.items():
        x = feed[name].reshape(1, 3, -1, 16)
        feed[name] = (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain).reshape(1, 3, -1)
    assert_close(outputs, Reference(plain.graph).run(feed))


def test_a_padded_prompt():
    case = CASES["packed rotary"]
    session, feed = case.session(), case.feed(20, [20, 3, 11], 0)
    for ours, theirs in zip(session.run(feed), session.reference.run(feed), strict=True):
        assert np.isfinite(ours).all()
        for row, length in enumerate([20, 3, 11]):
            assert_close([ours[row, ..., :length, :]], [theirs[row, ..., :length, :]])


def shared_run(session, feed, caches):
    outputs = {"y": "cpu", "all_keys": caches[0], "all_v": caches[1]}
    inputs = feed | {"old_key": caches[0], "old_v": caches[1]}
    return run_bound(session, bind(session, inputs, outputs))


@pytest.mark.parametrize(
    ("name", "options"), [("packed rotary", {}), ("sink", {}), ("f16", {"limits": "baseline"})]
)
def test_a_shared_cache_is_appended_to_and_its_rest_is_never_read(name, options):
    case = CASES[name]
    session = case.session(**options)
    past = [np.zeros((1, 2, 0, case.size), case.dtype)] * 2
    caches = [to_device(np.full((1, 2, 80, case.size), np.nan, case.dtype)) for _ in past]
    for new in (5, 1, 1, 60, 1):
        total = past[0].shape[2] + new
        feed = case.feed(new, [total], 0) | {"old_key": past[0], "old_v": past[1]}
        y, *present = shared_run(session, feed, caches)
        expected, *past = session.reference.run(feed)
        assert_close([y, *(each[:, :, :total] for each in present)], [expected, *past])
        assert all(np.isnan(each[:, :, total:]).all() for each in present)


def test_a_past_that_is_not_shared_is_left_alone():
    case = CASES["plain"]
    session, feed = case.session(), case.feed(1, [7], 20)
    caches = [to_device(feed["old_key"]), to_device(feed["old_v"])]
    shared_run(session, feed, [to_device(feed["old_key"]), to_device(feed["old_v"])])
    inputs = feed | {"old_key": caches[0], "old_v": caches[1]}
    binding = bind(session, inputs, dict.fromkeys(("y", "all_keys", "all_v"), "webgpu"))
    assert_close(run_bound(session, binding), session.reference.run(feed))
    np.testing.assert_array_equal(caches[0].numpy(), feed["old_key"])
    # Each present in the other's past.
    binding = bind(session, inputs, {"y": "cpu", "all_keys": caches[1], "all_v": caches[0]})
    assert_close(run_bound(session, binding), session.reference.run(feed))


@pytest.mark.parametrize(
    ("new", "last", "total", "message"),
    [
        (1, [8, 8], 9, "cache is too short"),
        (1, [11, 11], 12, "cache is too short"),
        (3, [9, 9], 10, "cache is too short"),
        (1, [2, 6], 6, "seqlens_k"),
        (1, [-1, 3], 4, "seqlens_k"),
        (3, [5, 1], 6, "seqlens_k"),
        (3, [1, 1], 2, "total_sequence_length is 2"),
    ],
)
def test_bad_lengths_leave_the_cache_as_it_was(new, last, total, message):
    case = CASES["plain"]
    session, feed = case.session(), case.feed(new, [5, 5], 8)
    caches = [to_device(feed["old_key"]), to_device(feed["old_v"])]
    bad = feed | {"last": np.array(last, I32), "total": np.array(total, I32)}
    with pytest.raises(ORT_ERRORS, match=message):
        shared_run(session, bad, caches)
    np.testing.assert_array_equal(caches[0].numpy(), feed["old_key"])
    np.testing.assert_array_equal(caches[1].numpy(), feed["old_v"])
    if new == 1:  # The CPU provider continues a prompt only in a batch of one.
        assert_close(shared_run(session, feed, caches)[:1], session.reference.run(feed)[:1])


@pytest.mark.parametrize("new", [1, 3])
def test_a_position_outside_the_tables_leaves_the_cache_as_it_was(new):
    case = CASES["positions"]
    feed = case.feed(new, [5], 8)
    feed["positions"][0, -1] = 5000
    caches = [to_device(feed["old_key"]), to_device(feed["old_v"])]
    with pytest.raises(ORT_ERRORS, match="5000"):
        shared_run(case.session(), feed, caches)
    np.testing.assert_array_equal(caches[0].numpy(), feed["old_key"])
    np.testing.assert_array_equal(caches[1].numpy(), feed["old_v"])


def check_joined_tables(run):
    """`run` gets a graph and a feed. Each table alone, on the CPU, gives what to expect."""
    short = {name: table[:16] for name, table in tables(8).items()}
    long = {name: table[100:140] for name, table in tables(8).items()}
    joined = {name: np.concatenate([short[name], long[name]]) for name in short}
    case = Case(ROTARY, packed=True, **joined)
    for new, total in (5, 5), (1, 16), (1, 17), (20, 20), (1, 40):
        feed = case.feed(new, [total], total - new)
        alone = Case(ROTARY, packed=True, **(short if total <= 16 else long))
        assert_close(run(case.graph, feed), Reference(alone.graph).run(feed))
    return case


def test_a_long_sequence_uses_the_second_rotary_table():
    session = functools.cache(lambda graph: Session(graph, multiRotaryCacheConcatOffset=16))
    case = check_joined_tables(lambda graph, feed: session(graph).run(feed))
    assert len(session(case.graph).programs) == 2
    with pytest.raises(ORT_ERRORS, match="cos_cache has only 40 positions"):
        session(case.graph).run(case.feed(1, [41], 40))


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter_in_place(mode):
    graph = Graph(
        f'present = TensorScatter<mode = "{mode}">(past, fresh, starts)',
        opset=24,
        past=normal(2, 3, 10, 4),
        fresh=normal(2, 3, 3, 4),
        starts=integers(0, 8 if mode == "linear" else 30, 2),
    )
    session, feed = Session(graph, reference=Reference(graph, numpy=True)), graph.feed()
    cache, expected = to_device(feed["past"]), feed["past"]

    def run(feed):
        return run_bound(session, bind(session, feed | {"past": cache}, {"present": cache}))

    for _ in range(4):
        feed = graph.feed() | {"past": expected}
        with counting() as growth:
            outputs = run(feed)
        (expected,) = session.reference.run(feed)
        assert_close(outputs, [expected])
    assert growth["dispatches"] == len(session.dispatches) - 1
    with pytest.raises(ORT_ERRORS, match="write indices"):
        run(graph.feed() | {"starts": to_device(np.array([1, -1]))})
    np.testing.assert_array_equal(cache.numpy(), expected)


@pytest.mark.parametrize("width", [4, 3], ids=["in place", "rows that share words"])
@pytest.mark.parametrize("failing", ["short", "other"])
def test_a_failed_tensor_scatter_leaves_every_cache_as_it_was(failing, width):
    capacities = {"long": 20, "short": 8, "other": 20, "front": 20}
    graph = Graph(
        """
        starts = Abs(given)
        new_long = TensorScatter(long, fresh, starts)
        new_short = TensorScatter(short, fresh, starts)
        new_other = TensorScatter<mode = "circular">(other, fresh, others)
        new_front = TensorScatter(front, fresh)
        """,
        opset=24,
        **{name: normal(2, size, width, dtype=F16) for name, size in capacities.items()},
        fresh=normal(2, 3, width, dtype=F16),
        given=integers(0, 6, 2),
        others=integers(0, 50, 2),
    )
    session, feed = Session(graph), graph.feed()
    caches = {name: to_device(feed[name]) for name in capacities}
    outputs = {f"new_{name}": cache for name, cache in caches.items()}

    # The host sees neither error: one index is computed, and the other is taken round the cache.
    bad = {"given": np.array([0, 12])} if failing == "short" else {"others": np.array([3, -1])}
    with pytest.raises(ORT_ERRORS, match="write indices"):
        run_bound(session, bind(session, feed | bad | caches, outputs))
    for name, cache in caches.items():
        np.testing.assert_array_equal(cache.numpy(), feed[name], err_msg=name)
    results = run_bound(session, bind(session, feed | caches, outputs))
    assert_close(results, session.reference.run(feed))
