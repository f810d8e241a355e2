"""GroupQueryAttention with window-sized and quantised caches, and with padded chunks."""

import numpy as np
import pytest

from graphs import F8, F32, I8, I32, U8, Graph, constant, integers, normal, uniform
from harness import ORT_ERRORS, Reference, Session, assert_close, to_device
from test_group_query_attention import shared_run, tables

SIZE, WINDOW = 16, 5
INPUTS = """q key v old_key old_v last total cosines sines positions bias sink key_scale v_scale
q_gain key_gain real"""
IN_WINDOW = f", sliding_window_cache = 1, local_window_size = {WINDOW}"


class Case:
    def __init__(self, attributes="", bits=None, by_channel=False, **more):
        self.windowed = "sliding_window_cache" in attributes
        tensors = {name: normal("batch", "new", 2 * SIZE) for name in ("key", "v")}
        tensors |= {"q": normal("batch", "new", 4 * SIZE), **tables(8), **more}
        tensors |= {"last": integers(0, 1, "batch", dtype=I32), "total": integers(0, 1, dtype=I32)}
        for name in "key", "v":
            tensors[f"old_{name}"] = normal("batch", 2, "capacity", SIZE)
            if bits:
                shape = ("batch", 2, "capacity", SIZE * bits // 8)
                tensors[f"old_{name}"] = integers(0, 100, *shape, dtype=I8 if bits == 8 else U8)
                shape = (1, 2, 1, SIZE) if by_channel else (1,)
                tensors[f"{name}_scale"] = constant(uniform(3 / 2**bits, 5 / 2**bits, *shape))
        if bits:
            kind = "PER_CHANNEL" if by_channel else "PER_TENSOR"
            attributes += f', k_quant_type = "{kind}", v_quant_type = "{kind}"'
            attributes += f", kv_cache_bit_width = {bits}"
        inputs = ", ".join(name if name in tensors else '""' for name in INPUTS.split())
        self.graph = Graph(
            f"""y, all_keys, all_v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1{attributes}>({inputs})""",
            **tensors,
        )

    def feed(self, new, lengths, capacity, total=None, real=None):
        total = total or max(lengths)
        feed = self.graph.feed(batch=len(lengths), new=new, capacity=capacity, keys=total)
        feed |= {"last": np.array(lengths, I32) - 1, "total": np.array(total, I32)}
        return feed | ({"real": np.array(real, I32)} if real else {})

    def resident(self, length, capacity):
        at_once = capacity - WINDOW + 1
        return length - max(-(-(length - capacity) // at_once), 0) * at_once * self.windowed

    def compare(self, outputs, expected, feed):
        """All that the operator specifies."""
        for row, length in enumerate(feed["last"] + 1):
            real = feed["real"][row] if "real" in feed else length
            assert_close([outputs[0][row, :real]], [expected[0][row, :real]])
            held = self.resident(length, feed["old_key"].shape[2]) if self.windowed else length
            assert_close(*([each[row, :, :held] for each in x[1:]] for x in (outputs, expected)))


REAL = {"real": integers(0, 1, "batch", dtype=I32)}
CASES = {
    "window": Case(IN_WINDOW),
    "window, sink and bias": Case(
        IN_WINDOW, sink=constant(normal(4)), bias=normal(1, 4, "new", "keys")
    ),
    "8 bits": Case(bits=8),
    "4 bits by channel": Case(bits=4, by_channel=True),
    "8 bits by channel, in a window": Case(IN_WINDOW, 8, True),
}
PADDED = {
    "whole": Case(**REAL),
    "window": Case(IN_WINDOW, **REAL),
    "positions": Case(positions=integers(0, 99, "batch", "new"), **REAL),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_a_conversation_in_a_shared_cache(name):
    case = CASES[name]
    session = Session(case.graph)
    for capacity in (WINDOW, WINDOW + 3) if case.windowed else (40,):
        past = {key: each for key, each in case.feed(1, [1], capacity).items() if "old" in key}
        caches, length = [to_device(each) for each in past.values()], 0
        for new in 3, *[1] * 8, 2, 13, 1, 1:
            length += new
            feed = case.feed(new, [length], capacity) | past
            expected = session.reference.run(feed)
            case.compare(shared_run(session, feed, caches), expected, feed)
            past = dict(zip(past, expected[1:], strict=True))


@pytest.mark.parametrize(("new", "lengths"), [(20, [20, 20]), (1, [2, 8, 9, 30])])
def test_rows_of_different_lengths_in_a_window(new, lengths):
    case = CASES["window"]
    session, feed = Session(case.graph), case.feed(new, lengths, 8)
    case.compare(session.run(feed), session.reference.run(feed), feed)


@pytest.mark.sampled
@pytest.mark.parametrize("name", PADDED)
@pytest.mark.parametrize(("new", "real"), [(6, [6, 2, 0, 4]), (1, [1, 0, 1, 1])])
def test_padded_chunks(name, new, real):
    case = PADDED[name]
    session = Session(case.graph)
    feed = case.feed(new, [6, 9, 12, 20], 8 if case.windowed else 30, total=30, real=real)
    case.compare(session.run(feed), session.reference.run(feed), feed)


@pytest.mark.parametrize(
    ("case", "feed", "message"),
    [
        (CASES["window"], (1, [9], WINDOW - 1), "cache is too short"),
        (CASES["window"], (1, [9, 12], 8, 10), "seqlens_k"),
        (CASES["8 bits"], (1, [9], 8), "cache is too short"),
        (PADDED["window"], (3, [9, 9], 8, 9, [2, 4]), "query_seqlens"),
        (PADDED["whole"], (3, [2, 9], 12, 12, [3, 3]), "query_seqlens"),
        (PADDED["whole"], (3, [9, 9], 12, 12, [-1, 3]), "query_seqlens"),
        (PADDED["whole"], (3, [9, 13], 12, 12, [3, 3]), "query_seqlens"),
    ],
)
def test_bad_lengths_leave_the_cache_as_it_was(case, feed, message):
    feed = case.feed(*feed)
    caches = [to_device(feed["old_key"]), to_device(feed["old_v"])]
    with pytest.raises(ORT_ERRORS, match=message):
        shared_run(Session(case.graph), feed, caches)
    np.testing.assert_array_equal(caches[0].numpy(), feed["old_key"])
    np.testing.assert_array_equal(caches[1].numpy(), feed["old_v"])


def test_too_few_scales_are_refused():
    case = Case(bits=8, by_channel=True)
    case.graph.constants["v_scale"] = np.ones(SIZE, F32)
    session = Session(case.graph, reference=Reference(CASES["8 bits"].graph))
    with pytest.raises(ORT_ERRORS, match="needs 32 scales, and has 16"):
        session.run(case.feed(1, [3], 8))


def in_fp8(step):
    """Without a rotary embedding, so that the keys can be rounded before they are given."""
    case = Case(bits=8)
    case.graph.constants |= dict.fromkeys(("key_scale", "v_scale"), np.array([step], F32))
    plain = Case()
    for graph in case.graph, plain.graph:
        next(each for each in graph.nodes[0].attribute if each.name == "do_rotary").i = 0
    case.graph.inputs |= dict.fromkeys(
        ("old_key", "old_v"), normal("batch", 2, "capacity", SIZE, dtype=F8)
    )
    return plain, Session(case.graph, reference=Reference(plain.graph), on_web=False)


def test_a_conversation_in_an_fp8_cache():
    step, length = 2**-8, 0
    plain, session = in_fp8(step)
    caches = [to_device(np.full((1, 2, 40, SIZE), np.nan, F8)) for _ in range(2)]
    past = [np.zeros((1, 2, 40, SIZE), F32)] * 2
    for new in 3, 1, 1, 20, 1:
        length += new
        feed = plain.feed(new, [length], 40)
        y, *codes = shared_run(session, feed, caches)
        for name, old in zip(("key", "v"), past, strict=True):
            feed[name] = np.clip(feed[name] / step, -448, 448).astype(F8).astype(F32) * step
            feed[f"old_{name}"] = old
        expected = session.reference.run(feed)
        plain.compare([y, *(each.view(F8).astype(F32) * step for each in codes)], expected, feed)
        past = expected[1:]


def test_fp8_rounds_to_the_nearest_even_and_saturates():
    every = np.arange(127, dtype=U8).view(F8).astype(F32)
    ties = (every[1:] + every[:-1]) / 2
    sizes = [every[1:], ties, np.nextafter(ties, 0), np.nextafter(ties, 999), [464, 1e9, np.inf]]
    values = np.resize(
        np.concatenate([*sizes, -np.concatenate(sizes), [0, np.nan]]), (32, 2 * SIZE)
    ).astype(F32)
    plain, session = in_fp8(1)
    caches = [to_device(np.zeros((1, 2, 32, SIZE), F8)) for _ in range(2)]
    codes = shared_run(session, plain.feed(32, [32], 32) | {"v": values[None]}, caches)[2]
    expected = np.clip(values, -448, 448).astype(F8).view(U8)
    np.testing.assert_array_equal(codes[0].swapaxes(0, 1).reshape(32, -1), expected)
