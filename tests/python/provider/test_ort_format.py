"""Models in ONNX Runtime's own .ort format, to which it adds no copies between devices."""

import numpy as np
import onnxruntime as ort
import pytest

from graphs import Graph, constant, mlp, normal
from harness import Reference, assert_close, counting, loadable, open_session

pytestmark = pytest.mark.oldest_ort


@pytest.fixture(params=["path", "bytes"])
def converted(request, tmp_path):
    def convert(graph):
        settings, path = ort.SessionOptions(), tmp_path / "model.ort"
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        settings.optimized_model_filepath = str(path)
        ort.InferenceSession(loadable(graph), settings, ["CPUExecutionProvider"])
        return path if request.param == "path" else path.read_bytes()

    return convert


def check(graph, model, **options):
    """Returns how many kernels ran on the device."""
    feed = graph.feed(rows=3)
    with counting() as growth:
        outputs = open_session(model, **options).run(None, feed)
    assert_close(outputs, Reference(graph).run(feed))
    return growth["dispatches"]


def test_a_whole_model_runs_on_the_device(converted):
    assert check(mlp(), converted(mlp())) > 0


@pytest.mark.parametrize("node", ["first", "relu", "second"])
def test_a_model_that_would_be_split_runs_on_the_cpu_with_a_warning(converted, node, capfd):
    assert check(mlp(), converted(mlp()), allow_cpu=True, forceCpuNodeNames=node) == 0
    assert f"cannot be split, and node '{node}'" in capfd.readouterr().err


def test_a_model_that_ends_in_strings(converted):
    graph = Graph(
        "s = MatMul(x, w) best = ArgMax<axis = 1, keepdims = 0>(s) y = Gather(labels, best)",
        x=normal("rows", 8),
        w=constant(normal(8, 2)),
        labels=np.array(["no", "yes"], object),
    )
    assert check(graph, converted(graph), allow_cpu=True) == 0
