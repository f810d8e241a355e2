"""Each way that ONNX Runtime has to replace a weight gives the caller's values."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from compiled import compile_model
from graphs import BOOL, F32, Graph, constant, exactly, normal
from harness import ORT_ERRORS, assert_close, counting, open_session

pytestmark = pytest.mark.oldest_ort

RNG = np.random.default_rng(7)
X, OTHER = RNG.standard_normal((3, 16), F32), RNG.standard_normal((16, 16), F32)
EXPECTED = [np.tanh(X @ OTHER)]


def dense():
    return Graph("p = MatMul(x, w) y = Tanh(p)", x=normal("n", 16), w=constant(normal(16, 16)))


@pytest.fixture
def other():
    return ort.OrtValue.ortvalue_from_numpy(OTHER)


def sharing(value):
    settings = ort.SessionOptions()
    settings.add_initializer("w", value)
    return settings


def test_add_initializer_moves_only_its_readers_to_the_cpu(other, capfd):
    session = open_session(dense(), allow_cpu=True, settings=sharing(other))
    assert "add_initializer" in capfd.readouterr().err
    with counting() as growth:
        assert_close(session.run(None, {"x": X}), EXPECTED)
    assert growth["dispatches"] == 1


def test_add_initializer_is_refused_without_the_cpu(other):
    with pytest.raises(ORT_ERRORS, match="fallback to CPU"):
        open_session(dense(), settings=sharing(other))


def test_add_initializer_is_refused_for_a_compiled_weight(other, tmp_path):
    model = compile_model(dense(), tmp_path / "m.onnx")
    with pytest.raises(ORT_ERRORS, match="cannot replace its weight 'w'"):
        open_session(model, allow_cpu=True, settings=sharing(other))


def test_add_initializer_reaches_into_a_branch(other):
    graph = Graph(
        """p = If<then_branch = a () => (t) { t = MatMul(x, w) },
                  else_branch = b () => (e) { e = Neg(x) }>(c)
           y = Tanh(p)""",
        x=normal("n", 16),
        c=exactly(True, BOOL),
        w=constant(normal(16, 16)),
    )
    session = open_session(graph, allow_cpu=True, settings=sharing(other))
    assert_close(session.run(None, {"x": X, "c": np.array(True)}), EXPECTED)


@pytest.fixture
def with_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense().proto(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_initializers_stay_on_the_device(with_external_data, other):
    settings = ort.SessionOptions()
    settings.add_external_initializers(["w"], [other])
    assert_close(open_session(with_external_data, settings=settings).run(None, {"x": X}), EXPECTED)


def test_external_files_in_memory_stay_on_the_device(with_external_data):
    settings, content = ort.SessionOptions(), OTHER.tobytes()
    settings.add_external_initializers_from_files_in_memory(["w.bin"], [content], [len(content)])
    assert_close(open_session(with_external_data, settings=settings).run(None, {"x": X}), EXPECTED)


def test_a_weight_that_is_an_input_too_can_be_fed():
    graph = dense()
    model = graph.proto()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, (16, 16)))
    session = open_session(model, log_severity=3)
    for _ in range(2):
        assert_close(session.run(None, {"x": X}), [np.tanh(X @ graph.constants["w"])])
        assert_close(session.run(None, {"x": X, "w": OTHER}), EXPECTED)
