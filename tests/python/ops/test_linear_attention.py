"""The operators of hybrid models against the CPU provider, and their states on the device."""

import copy

import numpy as np
import onnx
import pytest

from graphs import F16, F32, Graph, constant, integers, normal, uniform
from harness import (
    ORT_ERRORS,
    Reference,
    Session,
    assert_close,
    assert_model_close,
    bind,
    check_dynamic,
    counting,
    run_bound,
    to_device,
)

LENGTHS = [{"batch": 2, "tokens": 7}, {"batch": 1, "tokens": 1}]


def attention(rule="gated_delta", heads=(2, 2, 2), sizes=(16, 8), by_key=False, **more):
    """`heads` are those of the queries, the keys and the values."""
    dtype, rates = more.get("dtype", F32), more.get("rates", heads[2])
    past = more.get("past", True)

    def tokens(width, **distribution):
        return normal("batch", "tokens", width, dtype=dtype, **distribution)

    tensors = {
        "q": tokens(heads[0] * sizes[0]),
        "k": tokens(heads[1] * sizes[0], std=0.8 * sizes[0] ** -0.5),
        "v": tokens(heads[2] * sizes[1]),
    }
    if past:
        tensors["past"] = normal("batch", heads[2], *sizes, dtype=dtype)
    if "gated" in rule:
        width = heads[2] * (sizes[0] if by_key else 1)
        tensors["decay"] = uniform(-0.5, 0, "batch", "tokens", width, dtype=dtype)
    if "delta" in rule:
        tensors["beta"] = uniform(0, 1, "batch", "tokens", rates, dtype=dtype)
    inputs = ", ".join(name if name in tensors else '""' for name in ("past", "decay", "beta"))
    return Graph(
        f"""y, present = com.microsoft.LinearAttention<q_num_heads = {heads[0]},
            kv_num_heads = {heads[2]}, update_rule = "{rule}", scale = {more.get("scale", 0.0)}>
            (q, k, v, {inputs})""",
        **tensors,
    )


def convolution(attributes="", kept=3, channels=6, last=False):
    def shape(length):
        return ("batch", length, channels // 2, 2) if last else ("batch", channels, length)

    return Graph(
        f"""y, present = com.microsoft.CausalConvWithState<ndim = 1, channels_last = {int(last)}
            {attributes}>(x, w, b, past)""",
        x=normal(*shape("tokens")),
        w=constant(normal(channels, 1, 4)),
        b=constant(normal(channels)),
        past=normal(*shape(kept)),
    )


def multimodal_rotary(attributes, *shape):
    angles = np.outer(np.arange(50), 0.9 ** np.arange(8)).astype(F32)
    return Graph(
        f"y = com.microsoft.MRotaryEmbedding<{attributes}>(x, positions, cosines, sines)",
        x=normal(*shape),
        positions=integers(0, 50, 3, "batch", "tokens"),
        cosines=np.cos(angles),
        sines=np.sin(angles),
    )


def rows(*widths):
    return [normal("batch", "tokens", width) for width in widths]


GRAPHS = {
    "linear, from nothing": attention("linear", past=False, scale=0.5),
    "gated by key": attention("gated", sizes=(6, 5), by_key=True),
    "delta, one rate": attention("delta", (6, 2, 2), (40, 36), rates=1),
    "Qwen 3.5": attention(heads=(2, 2, 4), sizes=(128, 128), scale=1.0),
    "long keys": attention(heads=(1, 1, 1), sizes=(520, 4), by_key=True),
    "convolution": convolution(', activation = "silu"'),
    "dilated, channels last": convolution(", dilation = 2", kept=6, last=True),
    "gates": Graph(
        "decay, beta = com.microsoft.LinearAttentionGate(a, bias, scale, b)",
        **dict(zip("ab", rows(4, 4), strict=True)),
        bias=np.array([-30, 0, 1, 100], F32),
        scale=constant(uniform(-2, 0, 4)),
    ),
    "gated norms": Graph(
        """y = com.microsoft.GatedRMSNorm<epsilon = 0.1>(x, scale, g)
           z = com.microsoft.GatedRMSNorm<activation = "sigmoid">(x, scale, g)""",
        **dict(zip("xg", rows(24, 24), strict=True)),
        scale=constant(normal(8)),
    ),
    "gated sum": Graph(
        "z = com.microsoft.GatedAdd(x, y, g)", **dict(zip("xyg", rows(9, 9, 1), strict=True))
    ),
    "rotary in sections": multimodal_rotary(
        "mrope_section = [2, 3, 3], scale = 0.5", "batch", 2, "tokens", 16
    ),
    "rotary, dealt out": multimodal_rotary(
        """mrope_section = [5, 2, 1], mrope_layout = 1, interleaved = 1, num_heads = 2,
           rotary_embedding_dim = 16, is_packed_batching = 1""",
        *("batch", "tokens", 64),
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_against_the_cpu(name):
    check_dynamic(GRAPHS[name], LENGTHS)


def test_f16():
    graph = attention(dtype=F16)
    feed = graph.feed(batch=2, tokens=30)
    expected = Reference(attention()).run({name: each.astype(F32) for name, each in feed.items()})
    outputs = Session(graph, reference=Reference(attention())).run(feed)
    assert_model_close(outputs, [each.astype(float) for each in expected])


@pytest.mark.parametrize("name", ["Qwen 3.5", "convolution"])
def test_no_tokens_leave_the_state_as_it_is(name):
    feed = GRAPHS[name].feed(batch=2, tokens=0)
    y, present = Session(GRAPHS[name]).run(feed)
    assert y.size == 0
    np.testing.assert_array_equal(present, feed["past"])


@pytest.mark.parametrize(
    "name", ["Qwen 3.5", "gated by key", "convolution", "dilated, channels last"]
)
@pytest.mark.parametrize("window", [1, 6])
def test_a_window_holds_the_states_after_the_last_tokens(name, window):
    plain, graph = Reference(GRAPHS[name]), copy.deepcopy(GRAPHS[name])
    graph.nodes[0].attribute.append(onnx.helper.make_attribute("state_window", window))
    graph.inputs["past"] = normal(window, *graph.inputs["past"].shape)
    session, time = Session(graph, reference=plain), 2 if name == "convolution" else 1
    states = graph.feed(batch=2, tokens=1)["past"]
    shared = to_device(states)
    for tokens in 9, 1, 6, 3:
        feed, past = graph.feed(batch=2, tokens=tokens), states[-1].copy()
        given, states = feed | {"past": states}, np.zeros_like(states)
        for count in range(max(tokens - window, 0) + 1, tokens + 1):
            first = {key: x.take(range(count), time) for key, x in feed.items() if key != "past"}
            y, states[window - 1 - tokens + count] = plain.run(first | {"past": past})
        assert_close(session.run(given), [y, states])
        binding = bind(session, feed | {"past": shared}, {"y": "cpu", "present": shared})
        assert_close(run_bound(session, binding), [y, states])
    feed = graph.feed(batch=2, tokens=0)
    np.testing.assert_array_equal(session.run(feed)[1], feed["past"])


def test_more_tokens_than_lavapipe_lets_one_loop_take():
    Session(attention(heads=(2, 1, 1), sizes=(8, 4))).check(batch=1, tokens=70_000)


@pytest.mark.parametrize("name", ["Qwen 3.5", "convolution"])
def test_a_shared_state_is_updated_in_place(name):
    graph = GRAPHS[name]
    session, past = Session(graph), graph.feed(batch=2, tokens=1)["past"]
    state = to_device(past)
    for tokens in 5, 2, 4:
        feed = graph.feed(batch=2, tokens=tokens)
        binding = bind(session, feed | {"past": state}, {"y": "cpu", "present": state})
        with counting() as growth:
            outputs = run_bound(session, binding)
        y, past = session.reference.run(feed | {"past": past})
        assert_close(outputs, [y, past])
    # All but the copy of the past.
    assert growth["dispatches"] == len(session.dispatches) - 1


@pytest.mark.parametrize("name", ["Qwen 3.5", "convolution"])
def test_a_state_of_the_wrong_size_is_refused_and_left_alone(name):
    graph = GRAPHS[name]
    past = graph.feed(batch=3, tokens=1)["past"]
    session, state = Session(graph), to_device(past)
    inputs = graph.feed(batch=2, tokens=1) | {"past": state}
    with pytest.raises(ORT_ERRORS, match="past_state must have the shape"):
        run_bound(session, bind(session, inputs, {"y": "cpu", "present": state}))
    np.testing.assert_array_equal(state.numpy(), past)


def test_a_later_layer_that_fails_leaves_the_state_as_it_was():
    graph = convolution()
    later = Graph(
        "cache = TensorScatter(old, y, starts)",
        old=normal("batch", 20, "tokens"),
        starts=integers(0, 9, "batch"),
    )
    graph.nodes += later.nodes
    graph.inputs |= later.inputs
    graph.opset, graph.outputs = 24, ["present", "cache"]
    session, feed = Session(graph), graph.feed(batch=2, tokens=4)
    state = to_device(feed["past"])
    inputs = feed | {"past": state, "starts": to_device(np.array([1, 99]))}
    with pytest.raises(ORT_ERRORS, match="write indices"):
        run_bound(session, bind(session, inputs, {"present": state, "cache": "cpu"}))
    np.testing.assert_array_equal(state.numpy(), feed["past"])


def test_a_bad_rotary_position_leaves_a_later_state_as_it_was():
    graph = Graph(
        """q = com.microsoft.RotaryEmbedding(x, positions, cosines, cosines)
        y, present = com.microsoft.LinearAttention
            <q_num_heads = 1, kv_num_heads = 1, update_rule = "linear">(q, q, x, past)""",
        x=normal(1, 3, 16),
        positions=integers(0, 9, 1, 3),
        cosines=np.ones((9, 8), np.float32),
        past=normal(1, 1, 16, 16),
    )
    session, feed = Session(graph), graph.feed()
    state = to_device(feed["past"])
    inputs = feed | {"past": state, "positions": to_device(np.array([[0, 50, 2]]))}
    with pytest.raises(ORT_ERRORS, match="50"):
        run_bound(session, bind(session, inputs, {"y": "cpu", "present": state}))
    np.testing.assert_array_equal(state.numpy(), feed["past"])


def test_a_position_outside_the_rotary_tables_is_refused():
    graph = GRAPHS["rotary in sections"]
    feed = graph.feed(batch=1, tokens=3)
    feed["positions"][2, 0, 1] = 50
    with pytest.raises(ORT_ERRORS, match="50"):
        Session(graph).run(feed)
