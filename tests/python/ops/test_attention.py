"""Attention's windows, lengths and scores, and rotary embeddings."""

import numpy as np
import pytest

from graphs import BOOL, F16, F32, Graph, bools, constant, integers, normal
from harness import (
    DEFAULT_OPTIONS,
    ORT_ERRORS,
    Reference,
    Session,
    along,
    assert_close,
    check_dynamic,
    open_session,
)


class WindowedAttention:
    """The specification in float64, for two query heads to each key head."""

    def __init__(self, left, right):
        self.left, self.right = (np.inf if size < 0 else size for size in (left, right))

    def run(self, feed):
        q = feed["q"].astype(float)
        k, v = (np.repeat(feed[name], 2, axis=1).astype(float) for name in ("key", "v"))
        lengths = feed["lengths"][:, None, None, None]
        position = np.arange(q.shape[2])[:, None] + lengths - q.shape[2]
        keys = np.arange(k.shape[2])
        seen = (keys >= position - self.left) & (keys <= position + self.right)
        seen &= (keys < lengths) & feed["mask"]
        weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])) * seen
        return [(weights / np.maximum(weights.sum(-1, keepdims=True), 1e-99) @ v).astype(F32)]


@pytest.mark.parametrize(
    ("left", "right", "causal"), [(2, 1, 0), (0, -1, 0), (-1, 3, 0), (5, -1, 1)]
)
def test_windows_stay_in_the_fused_kernel(left, right, causal):
    attributes = f"left_window_size = {left}, right_window_size = {right}, is_causal = {causal}"
    graph = Graph(
        f'y = Attention<{attributes}>(q, key, v, mask, "", "", lengths)',
        opset=25,
        q=normal(3, 4, "queries", 8),
        key=normal(3, 2, 37, 8),
        v=normal(3, 2, 37, 8),
        mask=integers(0, 4, "queries", 37, dtype=BOOL),
        lengths=integers(0, 38, 3),
    )
    reference = WindowedAttention(left, 0 if causal else right)
    session = check_dynamic(graph, along("queries", 20, 1, 41), reference=reference)
    assert session.kernels.count("attention") == len(session.programs)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("fusion", [0, 1])
def test_a_row_that_sees_no_key_is_zero_and_a_nan_stays(queries, fusion):
    graph = Graph(
        "y = Attention(q, key, v, mask)",
        opset=23,
        q=normal(2, 2, queries, 8),
        key=normal(2, 2, 70, 8),
        v=normal(2, 2, 70, 8),
        mask=integers(0, 4, 2, 1, queries, 70, dtype=BOOL),
    )
    feed = graph.feed()
    feed["mask"][0, 0, 0] = False
    feed["q"][1, 1, 0, 3] = np.nan
    session = Session(graph, fusion=fusion)
    (y,) = session.check(feed)
    assert not y[0, :, 0].any()
    assert np.isnan(y).sum() == np.isnan(y[1, 1, 0]).sum() == 8
    assert ("matmul" in session.kernels or "matvec" in session.kernels) == (not fusion)


@pytest.mark.parametrize("mode", range(4))
def test_scores_as_an_output(mode):
    graph = Graph(
        f"""y, all_keys, all_v, scores =
            Attention<qk_matmul_output_mode = {mode}, softcap = 2.0>
                (q, key, v, mask, old_key, old_v)""",
        opset=23,
        **{name: normal(2, 2, 3, 8) for name in ("q", "key", "v")},
        **{name: normal(2, 2, "past", 8) for name in ("old_key", "old_v")},
        mask=normal(3, "total"),
    )
    check_dynamic(graph, [{"past": past, "total": past + 3} for past in (9, 1)])


def test_multi_head_attention_ignores_a_past_that_has_no_present():
    """The CPU provider gives arbitrary numbers here, so the reference is a node without a past."""
    text = "y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, key, v{})"
    qkv = {name: normal(2, 7, 16) for name in ("q", "key", "v")}
    past = constant(normal(2, 2, 5, 8))
    graph = Graph(text.format(', "", "", "", past, past'), past=past, **qkv)
    Session(graph, reference=Reference(Graph(text.format(""), **qkv))).check()


def test_multi_head_attention_with_ends_and_offsets_as_its_mask():
    graph = Graph(
        'y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, key, v, "", mask)',
        mask=np.int32([7, 4, 0, 7, 11, 0, 7, 11]),
        **{name: normal(2, 7, 16) for name in ("q", "key", "v")},
    )
    Session(graph).check()


def rotary(attributes, x, pairs):
    return Graph(
        f"y = RotaryEmbedding<{attributes}>(x, cos, sin, at)",
        opset=23,
        x=x,
        cos=constant(normal(50, pairs, dtype=x.dtype)),
        sin=constant(normal(50, pairs, dtype=x.dtype)),
        at=integers(0, 50, 2, "length"),
    )


@pytest.mark.parametrize(
    "graph",
    [
        rotary("interleaved = 0", normal(2, 3, "length", 16), 8),
        rotary("interleaved = 1, rotary_embedding_dim = 6", normal(2, 3, "length", 9), 3),
        rotary("num_heads = 3, rotary_embedding_dim = 4", normal(2, "length", 24, dtype=F16), 2),
    ],
    ids=["halves", "interleaved-part", "flat-f16"],
)
def test_rotary_embedding(graph):
    reference = Reference(graph, numpy=F16 in graph.types())
    session = check_dynamic(graph, along("length", 33, 1, 7), reference=reference)
    assert session.kernels == ["map"] * len(session.programs)


@pytest.mark.parametrize("position", [50, -1])
def test_a_position_outside_the_cache_is_an_error(position):
    graph = rotary("interleaved = 0", normal(2, 3, "length", 16), 8)
    feed = graph.feed(length=4)
    feed["at"][1, 2] = position
    with pytest.raises(ORT_ERRORS, match=rf"{position}.*out of range"):
        Session(graph).run(feed)


def test_one_position_for_several_tokens_is_an_error():
    graph = rotary("interleaved = 0", normal(2, 3, "length", 16), 8)
    with pytest.raises(ORT_ERRORS, match="one position for each token"):
        Session(graph).run(graph.feed(length=4) | {"at": np.zeros((2, 1), np.int64)})


@pytest.mark.parametrize("packed", [2, 3])
def test_multi_head_attention_with_packed_inputs(packed):
    """The CPU provider takes only separate ones."""
    call = "y = com.microsoft.MultiHeadAttention<num_heads = 2>"
    apart = Graph(f"{call}(q, key, v)", **{name: normal(2, 5, 16) for name in ("q", "key", "v")})
    feed = apart.feed()
    together = np.stack([x.reshape(2, 5, 2, 8) for x in feed.values()][-packed:], 3)
    ours = ({"q": feed["q"]} if packed == 2 else {}) | {"rest": together}
    graph = Graph(f"{call}({', '.join(ours)})", **{n: normal(*x.shape) for n, x in ours.items()})
    assert_close(open_session(graph).run(None, ours), Reference(apart).run(feed))


def test_one_causal_query_sees_only_the_first_of_several_new_keys():
    """As ONNX specifies. The CPU provider drops the mask for one query with a past."""
    graph = Graph(
        'y, all_keys, all_v = Attention<is_causal = 1>(q, key, v, "", old_key, old_v)',
        opset=23,
        q=normal(1, 1, 1, 4),
        **{name: normal(1, 1, 2, 4) for name in ("key", "v")},
        **{name: normal(1, 1, 3, 4) for name in ("old_key", "old_v")},
    )
    Session(graph, reference=Reference(graph, numpy=True)).check()


@pytest.mark.parametrize(
    ("tuning", "head"), [("amd", 256), ("apple", 64), ("qualcomm", 200), ("arm", 132), ("arm", 20)]
)
def test_the_blockings_for_few_registers(tuning, head):
    graph = Graph(
        "y = Attention<is_causal = 1>(q, key, v)",
        opset=23,
        **{name: normal(1, 2, "length", head) for name in ("q", "key", "v")},
    )
    session = check_dynamic(graph, along("length", 37, 150), tuning=tuning)
    if not DEFAULT_OPTIONS:  # Under narrower limits, long heads do not fit the fused kernel.
        assert "item_" in session.dispatches[-1]["shader"]


@pytest.mark.parametrize("form", ["added", "chosen"])
def test_a_long_mask_that_is_data_bounds_the_keys(form):
    masking = "Add(s, mask)" if form == "added" else "Where(mask, s, lowest)"
    graph = Graph(
        f"s = MatMul(q, k)  m = {masking}  w = Softmax(m)  y = MatMul(w, v)",
        q=normal(2, 1024, 8),
        k=normal(2, 8, 1030),
        v=normal(2, 1030, 8),
        mask=normal(1024, 1030) if form == "added" else bools(1024, 1030),
        lowest=np.finfo(np.float32).min,
    )
    seen = np.tri(1024, 1030, dtype=bool) & ~np.tri(1024, 1030, -200, dtype=bool)
    seen[5], seen[700, 1029], seen[900, 0] = False, True, True
    feed = graph.feed()
    feed["mask"] = (
        np.where(seen, feed["mask"], graph.constants["lowest"]) if form == "added" else seen
    )
    session = Session(graph)
    session.check(feed)
    assert session.kernels == ["reduce", "reduce", "attention"]
