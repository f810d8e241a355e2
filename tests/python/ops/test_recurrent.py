"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from graphs import F16, F32, I8, I32, U8, Graph, constant, integers, normal, weights
from harness import (
    ORT_ERRORS,
    Reference,
    Session,
    check_dynamic,
    check_static,
    counting,
    open_session,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, FEATURES = 6, 5
RUNS = [{"t": t, "n": n} for t, n in [(11, 3), (1, 1), (4, 9)]]


def layer(cell, attributes='direction = "forward"', optional="b h c p", dtype=F32, hidden=HIDDEN):
    directions = 2 if "bidirectional" in attributes else 1
    width = GATES[cell] * hidden
    batch_first = "layout = 1" in attributes
    state = ("n", directions, hidden) if batch_first else (directions, "n", hidden)
    tensors = {
        "x": normal(*("n", "t") if batch_first else ("t", "n"), FEATURES, dtype=dtype),
        "w": weights(directions, width, FEATURES, fan_in=FEATURES, dtype=dtype),
        "r": weights(directions, width, hidden, fan_in=2 * hidden, dtype=dtype),
        "b": constant(normal(directions, 2 * width, dtype=dtype, std=0.5)),
        "lengths": integers(0, 2, "n", dtype=I32),
        "h": normal(*state, dtype=dtype),
    }
    if cell == "LSTM":
        tensors["c"] = normal(*state, dtype=dtype)
        tensors["p"] = constant(normal(directions, 3 * hidden, dtype=dtype))
    used = {name: tensors[name] for name in tensors if name in ["x", "w", "r", *optional.split()]}
    inputs = ", ".join(name if name in used else '""' for name in tensors)
    outputs = "y, last, cell" if cell == "LSTM" else "y, last"
    return Graph(f"{outputs} = {cell}<hidden_size = {hidden}, {attributes}>({inputs})", **used)


@pytest.mark.parametrize("cell", GATES)
def test_lengths_in_both_directions(cell):
    graph = layer(cell, 'direction = "bidirectional"', "b lengths h c p")
    session = Session(graph)
    for steps, lengths in [(7, [7, 0, 3, 1]), (4, [2, 3]), (30, [30])]:
        session.check({**graph.feed(t=steps, n=len(lengths)), "lengths": np.array(lengths, I32)})


@pytest.mark.parametrize(
    ("cell", "attributes", "optional"),
    [
        ("LSTM", 'direction = "reverse"', ""),
        ("LSTM", "clip = 0.7, input_forget = 1", "b h c p"),
        ("GRU", "linear_before_reset = 1, clip = 0.7", "b h"),
        ("RNN", 'activations = ["Relu"], clip = 0.7', "b"),
        (
            "LSTM",
            """direction = "bidirectional", activation_alpha = [0.3, 0.2, 0.9, 0.6],
               activation_beta = [0.4, 0.7],
               activations = ["HardSigmoid", "LeakyRelu", "Softsign",
                              "Sigmoid", "ScaledTanh", "Elu"]""",
            "b",
        ),
    ],
    ids=["reverse", "coupled", "reset-last", "relu", "activations"],
)
def test_attributes(cell, attributes, optional):
    check_dynamic(layer(cell, attributes, optional), RUNS)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("steps", [1, 3, 40])
def test_static_sequence_is_one_program(cell, steps):
    session = check_static(layer(cell, 'direction = "bidirectional"'), {"t": steps, "n": 2})
    assert len(session.programs) == 1


@pytest.mark.parametrize(
    ("cell", "attributes", "hidden"),
    [
        ("RNN", "", 128),
        ("RNN", "", 131),
        ("GRU", "", 96),
        ("GRU", ", linear_before_reset = 1", 75),
        ("LSTM", "", 64),
        ("LSTM", "", 136),
    ],
)
def test_wide_layers(cell, attributes, hidden):
    attributes = f'direction = "bidirectional"{attributes}'
    graph = layer(cell, attributes, "b lengths h c p", hidden=hidden)
    session = Session(graph)
    for steps, lengths in [(9, [9, 4]), (3, [3, 2, 0, 1, 3] * 55), (1, [1])]:
        session.check({**graph.feed(t=steps, n=len(lengths)), "lengths": np.array(lengths, I32)})


def test_a_large_batch_is_taken_in_tiles():
    session = check_static(layer("LSTM", hidden=400), {"t": 2, "n": 45})
    assert "tiles" in [each["variant"] for each in session.dispatches]


@pytest.mark.parametrize("cell", GATES)
def test_long_sequence_of_a_small_layer(cell):
    check_dynamic(layer(cell), [{"t": 1025, "n": 2}, {"t": 70_001, "n": 1}])


def test_weights_that_are_inputs():
    graph = Graph(
        f"y = LSTM<hidden_size = {HIDDEN}>(x, w, r)",
        x=normal("t", "n", FEATURES),
        w=normal(1, "gates", FEATURES, std=0.3),
        r=normal(1, "gates", "hidden", std=0.3),
    )
    check_dynamic(graph, [run | {"gates": 4 * HIDDEN, "hidden": HIDDEN} for run in RUNS])


def test_steps_are_recorded_once():
    graph = layer("LSTM", 'direction = "bidirectional"', hidden=72)
    session, feed = Session(graph), graph.feed(t=500, n=1)
    for _ in range(3):
        session.check(feed)
    with counting() as spent:
        session.check(feed)
    assert spent["captures"] == 0
    assert spent["submits"] <= 8
    assert 500 <= spent["dispatches"] <= 510


def test_sequence_past_the_limit():
    graph = Graph(
        "y = RNN(x, w, r)",
        x=normal("t", 1, 1),
        w=normal(1, "hidden", 1),
        r=normal(1, "hidden", "hidden"),
    )
    session = open_session(graph)
    with pytest.raises(ORT_ERRORS, match="RNN needs 2097153 dispatches"):
        session.run(None, graph.feed(t=2**21 + 1, hidden=2))
    feed = graph.feed(t=1, hidden=2)
    (y,) = session.run(None, feed)
    np.testing.assert_allclose(y.ravel(), np.tanh(feed["x"] * feed["w"]).ravel(), rtol=1e-3)


def test_only_the_last_state():
    graph = layer("GRU")
    graph.nodes[0].output[0] = ""
    graph.outputs = ["last"]
    check_dynamic(graph, RUNS)


@pytest.mark.parametrize("cell", GATES)
def test_batch_first(cell):
    """The CPU provider lacks this layout, so it gets the same data the other way round."""
    graph = layer(cell, 'direction = "bidirectional", layout = 1')
    reference = Reference(layer(cell, 'direction = "bidirectional"'))
    feed = graph.feed(t=4, n=3)
    y, *states = Session(graph, reference=reference).run(feed)
    expected = reference.run({name: array.swapaxes(0, 1) for name, array in feed.items()})
    outputs = [np.moveaxis(y, 0, 2), *(state.swapaxes(0, 1) for state in states)]
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-3, atol=1e-4)


def test_f16():
    check_dynamic(layer("GRU", dtype=F16), RUNS[:1])


@pytest.mark.parametrize("length", [-1, 5])
def test_length_outside_the_sequence(length):
    graph = layer("GRU", optional="lengths")
    with pytest.raises(ORT_ERRORS, match="out of range"):
        Session(graph).run({**graph.feed(t=4, n=1), "lengths": np.array([length], I32)})


@pytest.mark.parametrize(
    ("direction", "dtype", "per_gate"),
    [("forward", I8, False), ("reverse", U8, False), ("bidirectional", I8, True)],
)
def test_a_dynamically_quantized_lstm(direction, dtype, per_gate):
    """It rounds its input to bytes as the CPU provider does, and leaves its state in float32."""
    rng, directions = np.random.default_rng(0), 2 if direction == "bidirectional" else 1
    zero = 0 if dtype is I8 else 120
    shape = (directions, 4 * HIDDEN) if per_gate else (directions,)
    plain = layer("LSTM", f'direction = "{direction}"')
    stored, reals = {}, {}
    for name, depth in (("w", FEATURES), ("r", HIDDEN)):
        levels = rng.integers(-60, 60, (directions, depth, 4 * HIDDEN))
        scale = rng.uniform(0.005, 0.01, shape).astype(F32)
        stored[name] = (levels + zero).astype(dtype)
        stored |= {f"{name}_scale": scale, f"{name}_zero": np.full(shape, zero, dtype)}
        reals[name] = (levels * scale.reshape(directions, 1, -1)).astype(F32).transpose(0, 2, 1)
    attributes = f'<hidden_size = {HIDDEN}, direction = "{direction}">'
    graph = Graph(
        f"""y, last, cell = com.microsoft.DynamicQuantizeLSTM{attributes}
            (x, w, r, b, "", h, c, p, w_scale, w_zero, r_scale, r_zero)""",
        **plain.inputs | plain.constants | stored,
    )
    definition = Graph(
        f"""bytes, scale, zero = DynamicQuantizeLinear(x)
            rounded = DequantizeLinear(bytes, scale, zero)
            y, last, cell = LSTM{attributes}(rounded, w, r, b, "", h, c, p)""",
        **plain.inputs | plain.constants | reals,
    )
    session = check_dynamic(graph, RUNS, reference=Reference(definition))
    feed = graph.feed(t=9, n=2)
    # Half a step of a state between -3 and 3 is 0.012.
    for output, on_cpu in zip(session.run(feed), Reference(graph).run(feed), strict=True):
        np.testing.assert_allclose(output, on_cpu, atol=0.012)


def test_padding_does_not_reach_a_dynamically_quantized_lstm():
    graph = Graph(
        f"""y, last = com.microsoft.DynamicQuantizeLSTM<hidden_size = {HIDDEN}>
            (x, w, r, "", lengths, "", "", "", scale, zero, scale, zero)""",
        x=normal(6, 2, FEATURES),
        w=constant(integers(-60, 60, 1, FEATURES, 4 * HIDDEN, dtype=I8)),
        r=constant(integers(-60, 60, 1, HIDDEN, 4 * HIDDEN, dtype=I8)),
        lengths=I32([4, 2]),
        scale=F32([0.01]),
        zero=I8([0]),
    )
    session, x = Session(graph), graph.feed()["x"]
    x[4:], x[2:, 1] = 0, 0
    clean, on_cpu = session.run({"x": x}), session.reference.run({"x": x})
    x[4:], x[2:, 1] = np.nan, 1000
    for output, same, close in zip(session.run({"x": x}), clean, on_cpu, strict=True):
        np.testing.assert_array_equal(output, same)
        np.testing.assert_allclose(output, close, atol=0.004)
