"""A node that has more than its lowering knows is left to the CPU provider."""

import json

import onnx
import pytest

from graphs import U8, Graph, constant, integers, normal, uniform
from harness import ORT_ERRORS, Session, open_session


@pytest.mark.parametrize(
    "text",
    [
        'y = Gelu<approximate = "Tanh">(x)',
        "y = Mod<fmod = -1>(x, x)",
        "y, z = Split<num_outputs = 3>(x)",
    ],
)
def test_a_value_that_the_cpu_provider_refuses_is_refused(text):
    graph = Graph(text, x=normal("n"))
    with pytest.raises(ORT_ERRORS):
        open_session(graph, allow_cpu=True).run(None, graph.feed(n=6))


def test_a_flag_that_is_neither_0_nor_1_is_declined():
    graph = Graph("[odd] y = ReduceSum<keepdims = 2>(x)", x=normal(3, 4))
    session = Session(graph, allow_cpu=True)
    session.check()
    assert session.cpu_nodes == {"odd"}
    assert "keepdims" in session.placement["odd"]["reason"]


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ('y = Conv<auto_pad = "NEW">(x, w)', {"x": normal(1, 2, 5), "w": normal(2, 2, 3)}),
        (
            'y = RNN<direction = "new", hidden_size = 2>(x, w, r)',
            {"x": normal(3, 1, 2), "w": normal(1, 2, 2), "r": normal(1, 2, 2)},
        ),
        (
            'y = RoiAlign<mode = "new">(x, boxes, batch)',
            {"x": normal(1, 1, 4, 4), "boxes": normal(1, 4), "batch": integers(0, 1, 1)},
        ),
    ],
    ids=["auto_pad", "direction", "mode"],
)
def test_an_unknown_value_is_left_to_the_cpu_provider(text, inputs, tmp_path):
    # Which refuses it too, until a release knows it.
    explained = tmp_path / "explain.jsonl"
    with pytest.raises(ORT_ERRORS):
        open_session(Graph(text, **inputs), allow_cpu=True, explainFile=explained)
    (node,) = json.loads(explained.read_text().splitlines()[0])["nodes"]
    assert not node["device"]
    assert "know" in node["reason"]


def test_an_unknown_attribute_is_declined_by_name():
    # ORT lets this operator have attributes that its schema lacks.
    graph = Graph(
        "[new] y = SimplifiedLayerNormalization<from_next_release = 1>(x, scale)",
        x=normal(3, 8),
        scale=constant(normal(8)),
    )
    session = Session(graph, allow_cpu=True)
    session.check()
    assert session.cpu_nodes == {"new"}
    assert "from_next_release" in session.placement["new"]["reason"]


def test_a_tools_own_note_is_no_attribute():
    graph = Graph("y = Relu(x)", x=normal(3))
    graph.nodes[0].attribute.append(onnx.helper.make_attribute("__origin", "layer 3"))
    Session(graph).check()


def test_a_harmless_attribute_stays_on_the_device():
    graph = Graph(
        """y = com.microsoft.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32,
                                         accuracy_level = 1>(x, w, scales)""",
        x=normal(3, 32),
        w=constant(integers(0, 256, 8, 1, 16, dtype=U8)),
        scales=constant(uniform(0.01, 0.1, 8)),
    )
    Session(graph).check()
