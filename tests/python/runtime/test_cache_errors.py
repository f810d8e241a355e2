"""A length or a position that another node refuses keeps the caches from being written."""

import numpy as np
import pytest

from graphs import I32, I64, Graph, constant, exactly, ints, normal
from harness import ORT_ERRORS, Reference, Session, assert_close, bind, run_bound, to_device

CACHES = {"old_key": normal(1, 2, 80, 16), "old_v": normal(1, 2, 80, 16)}
TABLES = {name: constant(normal(70, 8)) for name in ("cos", "sin")}


def fails_and_goes_on(graph, bad, message):
    """Return the session, once the failed run has changed nothing and the next is right."""
    session, feed = Session(graph), graph.feed()
    caches = {name: to_device(feed[name]) for name in CACHES}
    outputs = {"y": "cpu", "keys": caches["old_key"], "values": caches["old_v"]}
    with pytest.raises(ORT_ERRORS, match=message):
        run_bound(session, bind(session, feed | bad | caches, outputs))
    for name, cache in caches.items():
        np.testing.assert_array_equal(cache.numpy(), feed[name], err_msg=name)
    y, *_ = run_bound(session, bind(session, feed | caches, outputs))
    assert_close([y], session.reference.run(feed)[:1])
    return session


def scattered_cache():
    return Graph(
        """turned = RotaryEmbedding(key, cos, sin, positions)
           keys = TensorScatter(old_key, turned, at)
           values = TensorScatter(old_v, v, at)
           y = Attention(q, keys, values, "", "", "", count)""",
        opset=24,
        outputs="y keys values",
        q=normal(1, 4, 1, 16),
        key=normal(1, 2, 1, 16),
        v=normal(1, 2, 1, 16),
        positions=exactly([[66]], I64),
        at=exactly([66], I64),
        count=exactly([67], I64),
        **CACHES | TABLES,
    )


@pytest.mark.parametrize("count", [81, -3, 2**32 + 4])
def test_a_count_of_keys_outside_the_cache(count):
    fails_and_goes_on(scattered_cache(), {"count": ints(count)}, "nonpad_kv_seqlen")


@pytest.mark.parametrize("position", [70, -1])
def test_a_position_outside_the_tables_before_tensor_scatter(position):
    bad = {"positions": np.array([[position]])}
    fails_and_goes_on(scattered_cache(), bad, f"RotaryEmbedding.*{position} is out of range")


@pytest.mark.parametrize("new", [1, 3])
@pytest.mark.parametrize("position", [70, -1])
def test_a_position_outside_the_tables_before_group_query_attention(new, position):
    graph = Graph(
        """turned = com.microsoft.RotaryEmbedding(key, positions, cos, sin)
           y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>
               (q, turned, v, old_key, old_v, last, total)""",
        q=normal(1, new, 64),
        key=normal(1, new, 32),
        v=normal(1, new, 32),
        positions=exactly([list(range(67 - new, 67))], I64),
        last=exactly([66], I32),
        total=exactly(67, I32),
        **CACHES | TABLES,
    )
    positions = graph.feed()["positions"].copy()
    positions[0, -1] = position
    message = f"RotaryEmbedding.*{position} is out of range"
    session = fails_and_goes_on(graph, {"positions": positions}, message)
    # The check does not cost a token's appends their place in the attention's kernel.
    assert ("update" in session.kernels) == (new > 1)


def test_a_cache_without_a_check_of_its_own_is_kept_too():
    graph = Graph(
        """keys = TensorScatter(old_key, new) computed = Abs(at)
           values = TensorScatter(old_v, new, computed) y = Neg(new)""",
        opset=24,
        outputs="y keys values",
        new=normal(1, 2, 1, 16),
        at=exactly([66], I64),
        **CACHES,
    )
    session, feed = Session(graph, reference=Reference(graph, numpy=True)), graph.feed()
    keys, values = (to_device(feed[name]) for name in CACHES)
    inputs = feed | {"at": ints(99), "old_key": keys, "old_v": values}
    with pytest.raises(ORT_ERRORS, match="write indices"):
        run_bound(session, bind(session, inputs, {"y": "cpu", "keys": keys, "values": values}))
    np.testing.assert_array_equal(keys.numpy(), feed["old_key"])
