"""RNN, GRU and LSTM."""

import numpy as np
import pytest

from graphs import F16, F32, I32, Graph, constant, integers, normal, weights
from harness import ORT_ERRORS, Reference, Session, check_dynamic, check_static

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, FEATURES = 6, 5
RUNS = [{"t": t, "n": n} for t, n in [(11, 3), (1, 1), (4, 9)]]


def layer(cell, attributes='direction = "forward"', optional="b h c p", dtype=F32):
    directions = 2 if "bidirectional" in attributes else 1
    width = GATES[cell] * HIDDEN
    batch_first = "layout = 1" in attributes
    state = ("n", directions, HIDDEN) if batch_first else (directions, "n", HIDDEN)
    tensors = {
        "x": normal(*("n", "t") if batch_first else ("t", "n"), FEATURES, dtype=dtype),
        "w": weights(directions, width, FEATURES, fan_in=FEATURES, dtype=dtype),
        "r": weights(directions, width, HIDDEN, fan_in=2 * HIDDEN, dtype=dtype),
        "b": constant(normal(directions, 2 * width, dtype=dtype, std=0.5)),
        "lengths": integers(0, 2, "n", dtype=I32),
        "h": normal(*state, dtype=dtype),
    }
    if cell == "LSTM":
        tensors["c"] = normal(*state, dtype=dtype)
        tensors["p"] = constant(normal(directions, 3 * HIDDEN, dtype=dtype))
    used = {name: tensors[name] for name in tensors if name in ["x", "w", "r", *optional.split()]}
    inputs = ", ".join(name if name in used else '""' for name in tensors)
    outputs = "y, last, cell" if cell == "LSTM" else "y, last"
    return Graph(f"{outputs} = {cell}<hidden_size = {HIDDEN}, {attributes}>({inputs})", **used)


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
def test_short_static_sequence_is_one_program(cell):
    session = check_static(layer(cell, 'direction = "bidirectional"'), {"t": 3, "n": 2})
    assert len(session.programs) == 1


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
