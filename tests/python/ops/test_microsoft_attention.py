"""MultiHeadAttention and Attention of com.microsoft, with caches of a fixed capacity and beams."""

import numpy as np
import onnxruntime as ort
import pytest

from graphs import F16, F32, I32, Graph, integers, normal, weights
from harness import ORT_ERRORS, Reference, Session, assert_close, bind, run_bound, to_device

BEAMS, CAPACITY = 3, 12


class WithScores(Graph):
    def proto(self, *arguments):
        """ONNX Runtime cannot infer the type of the scores."""
        model = super().proto(*arguments)
        graph = model.graph
        graph.output[-1].type.tensor_type.elem_type = graph.input[0].type.tensor_type.elem_type
        return model


def searching(size=8, dtype=F32):
    return WithScores(
        """y, all_keys, all_v, scores = com.microsoft.MultiHeadAttention<num_heads = 2>
            (q, key, v, "", "", "", old_key, old_v, past, beams)""",
        **{name: normal(6, "new", 2 * size, dtype=dtype) for name in ("q", "key", "v")},
        **{name: normal(6, 2, CAPACITY, size, dtype=dtype) for name in ("old_key", "old_v")},
        past=integers(0, 1, 1, dtype=I32),
        beams=integers(0, BEAMS, 2, BEAMS, CAPACITY, dtype=I32),
    )


def in_place(session, feed, to_value=to_device):
    caches = {name: to_value(feed[name].copy()) for name in ("old_key", "old_v")}
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, caches.get(name, ort.OrtValue.ortvalue_from_numpy(array)))
    binding.bind_output("y")
    binding.bind_ortvalue_output("all_keys", caches["old_key"])
    binding.bind_ortvalue_output("all_v", caches["old_v"])
    binding.bind_output("scores")
    try:
        session.run_with_iobinding(binding)
    except ORT_ERRORS:
        for name, cache in caches.items():
            np.testing.assert_array_equal(cache.numpy(), feed[name])
        raise
    return binding.copy_outputs_to_cpu()


def test_beams_share_a_cache():
    graph = searching()
    session = Session(graph)
    for new, past in (4, 0), (1, 4), (1, 11):
        feed = graph.feed(new=new) | {"past": np.int32([past])}
        expected = in_place(session.reference.engine, feed, ort.OrtValue.ortvalue_from_numpy)
        assert_close(in_place(session.ort, feed), expected)
        assert_close(session.run(feed), expected)


@pytest.mark.parametrize(("size", "dtype"), [(8, F32), (3, F16)])
@pytest.mark.parametrize(
    ("past", "beam", "message"),
    [(12, 0, "cache is too short"), (-1, 0, "length is -1"), (5, BEAMS, "cache_indirection")],
)
def test_a_bad_length_or_beam_leaves_the_cache_as_it_was(size, dtype, past, beam, message):
    graph = searching(size, dtype)
    feed = graph.feed(new=1) | {"past": np.int32([past])}
    feed["beams"][1, 1, 2] = beam
    with pytest.raises(ORT_ERRORS, match=message):
        in_place(Session(graph, reference=object()).ort, feed)


def projecting(attributes, more="", size=8, **tensors):
    return Graph(
        f"""y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1{attributes}>
            (x, w, bias, "", old{more})""",
        x=normal(2, "new", 10),
        w=weights(10, 6 * size, fan_in=10),
        bias=np.linspace(-1, 1, 6 * size, dtype=F32),
        old=normal(2, 2, 2, "capacity", size),
        **tensors,
    )


def test_attention_appends_to_a_shared_buffer():
    """The CPU provider has only the growing cache."""
    growing = projecting("")
    shared = projecting(
        ", past_present_share_buffer = 1", ', "", past', past=integers(0, 1, 1, dtype=I32)
    )
    shared.constants["w"] = growing.constants["w"]
    session = Session(shared, reference=Reference(growing))
    for new, past in (4, 0), (1, 4), (3, 9):
        feed = growing.feed(new=new, capacity=CAPACITY)
        y, present = session.reference.run(feed | {"old": feed["old"][:, :, :, :past].copy()})
        cache = to_device(feed["old"])
        inputs = {"x": feed["x"], "old": cache, "past": np.int32([past])}
        outputs = run_bound(session, bind(session, inputs, {"y": "cpu", "present": cache}))
        untouched = feed["old"][:, :, :, past + new :]
        assert_close(outputs, [y, np.concatenate([present, untouched], 3)])


@pytest.mark.parametrize("width", [32, 64])
def test_attention_rotates_queries_and_keys(width):
    """The CPU provider does that only in operators of their own."""
    graph = projecting(f", do_rotary = 1, rotary_embedding_dim = {width}", size=64)
    angles = np.outer(np.arange(60), 1e4 ** -(np.arange(0, width, 2) / width))
    rotary = f"com.microsoft.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = {width}>"
    apart = Graph(
        f"""product = MatMul(x, w) all = Add(product, bias)
        q, key, v = Split<axis = 2, num_outputs = 3>(all)
        q2 = {rotary}(q, first, cosines, sines) key2 = {rotary}(key, first, cosines, sines)
        y, all_keys, all_v = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>
            (q2, key2, v, "", "", "", old_key, old_v)""",
        x=normal(2, "new", 10),
        first=integers(0, 1, 1, dtype=np.int64),
        **{name: normal(2, 2, "capacity", 64) for name in ("old_key", "old_v")},
        cosines=np.cos(angles).astype(F32),
        sines=np.sin(angles).astype(F32),
        **graph.constants,
    )
    session = Session(graph, reference=Reference(apart))
    for new, past in (5, 0), (1, 50):
        feed = graph.feed(new=new, capacity=past)
        olds = dict(zip(("old_key", "old_v"), feed["old"], strict=True))
        y, *present = session.reference.run({"x": feed["x"], "first": np.array([past]), **olds})
        assert_close(session.run(feed), [y, np.stack(present)])
