"""Models that are shared with the CPU provider."""

import numpy as np
import pytest

from graphs import Graph, mlp, normal, weights
from harness import (
    ORT_ERRORS,
    Session,
    along,
    assert_close,
    bind,
    check_dynamic,
    run_bound,
    to_device,
)

pytestmark = pytest.mark.oldest_ort

# ORT plans its memory from the second run of a shape on, so shapes repeat.
ROWS = (30, 30, 30, 2, 0, 7, 7, 30)


UNSUPPORTED = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"


def with_unsupported():
    text = f"[before] m = Tanh(x) [scaler] s = {UNSUPPORTED}(m) [after] y = Mul(m, s)"
    return Graph(text, x=normal("rows", 3))


@pytest.mark.parametrize(
    "forced",
    [["first"], ["relu"], ["second"], ["first", "second"], ["first", "relu", "second"]],
    ids="+".join,
)
def test_nodes_forced_to_the_cpu(forced):
    options = {"allow_cpu": True, "forceCpuNodeNames": "\n".join(forced)}
    session = check_dynamic(mlp(), along("rows", *ROWS), **options)
    assert session.cpu_nodes == set(forced)
    assert all("forceCpuNodeNames" in session.placement[name]["reason"] for name in forced)
    dispatched = {name for dispatch in session.dispatches for name in dispatch["nodes"]}
    assert dispatched == {"first", "relu", "second"} - set(forced)


def test_a_path_around_an_unsupported_operator_makes_no_cycle():
    session = check_dynamic(with_unsupported(), along("rows", *ROWS), allow_cpu=True)
    assert session.cpu_nodes == {"scaler"}
    assert session.placement["scaler"]["reason"]
    assert session.placement["before"]["reason"] is None


def test_an_unsupported_operator_fails_at_load_without_fallback():
    with pytest.raises(ORT_ERRORS, match="fallback"):
        Session(with_unsupported())


def test_partitions_are_as_large_as_they_can_be():
    # Everything but the last node can run before Scaler, though the file lists it early.
    graph = Graph(
        f"""m = Tanh(x) [scaler] d = {UNSUPPORTED}(m) a = MatMul(m, w) b = Relu(a)
            c = MatMul(b, w) y = Mul(c, d)""",
        x=normal(4, 4),
        w=weights(4, 4, fan_in=4),
    )
    session = Session(graph, allow_cpu=True)
    session.check()
    assert session.cpu_nodes == {"scaler"}
    assert len(session.programs) == 2


def test_weights_shapes_and_outputs_cross_the_boundary():
    graph = Graph(
        """a = MatMul(x, w) [host_product] b = MatMul(a, w) [host_shape] s = Shape(b)
           flat = Flatten<axis = 0>(b) n = Neg(flat) y = Reshape(n, s)""",
        outputs="a b s y",
        x=normal("rows", 6),
        w=weights(6, 6, fan_in=6),
    )
    options = {"allow_cpu": True, "forceCpuNodeNames": "host_product\nhost_shape"}
    check_dynamic(graph, along("rows", 9, 9, 2, 9), **options)


@pytest.mark.parametrize("forced", ["first", "relu", "second"])
def test_device_tensors_with_a_cpu_node(forced):
    session = Session(mlp(), allow_cpu=True, forceCpuNodeNames=forced)
    for _ in range(3):
        feed = session.model.feed(rows=5)
        binding = bind(session, {"x": to_device(feed["x"])}, {"y": "webgpu"})
        assert_close(run_bound(session, binding), session.reference.run(feed))


@pytest.mark.parametrize("seed", range(8))
def test_random_graph_with_random_cpu_nodes(seed):
    rng = np.random.default_rng(seed)
    lines = []
    for index in range(1, 15):
        a, b = rng.integers(0, index, 2)
        call = rng.choice([f"Add(v{a}, v{b})", f"Max(v{a}, v{b})", f"Sin(v{a})", f"Neg(v{a})"])
        lines.append(f"[n{index}] v{index} = {call}")
    forced = {f"n{index}" for index in rng.choice(range(1, 15), 4, replace=False)}
    graph = Graph("\n".join(lines), v0=normal(3, 5))
    session = check_dynamic(graph, [{}] * 3, allow_cpu=True, forceCpuNodeNames="\n".join(forced))
    assert session.cpu_nodes <= forced
