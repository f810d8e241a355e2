"""SparseAttention against the CPU provider, which has it only with a shared cache."""

import numpy as np
import onnxruntime as ort
import pytest

from graphs import I32, Graph, integers, normal
from harness import ORT_ERRORS, Reference, Session, assert_close, bind, run_bound, to_device

HEADS, SHARED, SIZE, BLOCK, BLOCKS = 4, 2, 16, 16, 8


def layouts():
    """The last two blocks, and every third before them, in no order."""
    rng = np.random.default_rng(0)
    starts, columns = np.zeros((2, BLOCKS + 1), I32), np.full((2, 30), -1, I32)
    for layout in range(2):
        for row in range(BLOCKS):
            seen = [n for n in range(row + 1) if row - n < 2 or n % 3 == layout]
            first = starts[layout, row]
            starts[layout, row + 1] = first + len(seen)
            columns[layout, first : first + len(seen)] = rng.permutation(seen)
    return {"starts": starts, "columns": columns}


def attention(rotary):
    angles = np.outer(np.arange(BLOCK * BLOCKS), 0.9 ** np.arange(SIZE // 2)).astype(np.float32)
    tables = {"cosines": np.cos(angles), "sines": np.sin(angles)} if rotary else {}
    return Graph(
        f"""y, keys, values = com.microsoft.SparseAttention
            <num_heads = {HEADS}, kv_num_heads = {SHARED}, sparse_block_size = {BLOCK},
             do_rotary = {int(rotary)}>
            (q, k, v, old_keys, old_values, starts, columns, total, lengths
             {", cosines, sines" if rotary else ""})""",
        q=normal("batch", "new", HEADS * SIZE),
        k=normal("batch", "new", SHARED * SIZE),
        v=normal("batch", "new", SHARED * SIZE),
        old_keys=normal("batch", SHARED, "capacity", SIZE),
        old_values=normal("batch", SHARED, "capacity", SIZE),
        total=integers(0, 1, 1, dtype=I32),
        lengths=integers(0, 1, "batch", dtype=I32),
        **layouts(),
        **tables,
    )


def feed_of(graph, new, lengths, capacity=BLOCK * BLOCKS):
    feed = graph.feed(batch=len(lengths), new=new, capacity=capacity)
    return feed | {"total": np.array([max(lengths)], I32), "lengths": np.array(lengths, I32)}


def with_shared_cache(session, feed, place):
    caches = {name: place(feed[f"old_{name}"].copy()) for name in ("keys", "values")}
    olds = {f"old_{name}": cache for name, cache in caches.items()}
    return run_bound(session, bind(session, feed | olds, {"y": "cpu", **caches}))


# In a later prompt, the CPU provider starts the rotary positions again.
@pytest.mark.parametrize(
    ("rotary", "steps"),
    [
        (True, [(100, [100, 100]), (1, [101, 64]), (1, [113]), (1, [128, 17, 1])]),
        (False, [(20, [120, 95]), (2, [97])]),
    ],
)
def test_prompts_and_tokens(rotary, steps):
    graph = attention(rotary)
    session, cpu = Session(graph), Reference(graph)
    cpu.ort = cpu.engine
    for new, lengths in steps:
        feed = feed_of(graph, new, lengths)
        outputs = with_shared_cache(session, feed, to_device)
        # It gives garbage for a row that is shorter than the batch, so each goes alone.
        for row, length in enumerate(lengths):
            own = {name: x[row : row + 1] for name, x in feed.items()} | {"total": I32([length])}
            y, *caches = with_shared_cache(cpu, own, ort.OrtValue.ortvalue_from_numpy)
            assert_close([outputs[0][row]], [y[0]])
            held = [cache[row, :, :length] for cache in outputs[1:]]
            assert_close(held, [cache[0, :, :length] for cache in caches])


def test_a_sequence_beyond_the_layouts_is_an_error():
    graph = attention(False)
    with pytest.raises(ORT_ERRORS, match="the layouts cover only 128 positions"):
        Session(graph).run(feed_of(graph, 1, [129], 200))
