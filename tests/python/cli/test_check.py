"""`reprise check`. Faults are planted by giving the device another model than the CPU."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from onnxruntime_ep_reprise.cli import model
from test_cli import command, folder  # noqa: F401

# ruff: noqa: F811

RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.standard_normal((8, 8), np.float32) / 3 for name in ("w1", "w2")}
LAYERS = """(float[batch, 8] x) => (float[batch, 8] y) {
    [first] p = MatMul(x, w1)
    [flip] n = Neg(p)
    [squash] t = Tanh(n)
    [shift] s = Add(t, x)
    [second] y = MatMul(s, w2)
}"""


def write(text, path="m.onnx", weights=WEIGHTS, **saving):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {text}')
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items() if name in text
    )
    onnx.save(proto, path, **saving)
    return proto


@pytest.fixture
def plant(monkeypatch):
    """The device computes Atan for each Tanh for which `when(graph, node)` holds."""

    def planted(when=lambda graph, node: True):
        real = model.DeviceSession

        def faulty(arguments, content=None):
            proto = onnx.load_from_string(content or arguments.model.read_bytes())
            for node in proto.graph.node:
                if node.op_type == "Tanh" and when(proto.graph, node):
                    node.op_type = "Atan"
            return real(arguments, content=proto.SerializeToString())

        monkeypatch.setattr(model, "DeviceSession", faulty)

    return planted


def operators(path):
    onnx.checker.check_model(path, full_check=True)
    return [node.op_type for node in onnx.load(path).graph.node]


def test_a_model_that_matches_saves_nothing(command):
    write(LAYERS)
    report = command.json("check m.onnx --device-only --save fault.onnx")
    assert (report["matches"], report["divergence"], report["overflows"]) == (True, None, [])
    assert "nothing was saved" in command.text("check m.onnx --save fault.onnx")
    assert not list(Path().glob("fault*"))


def test_the_first_node_is_named_with_its_error_and_saved(command, plant):
    write(LAYERS)
    plant()
    report = command.json("check m.onnx -i x.npy --save fault.onnx", status=1)
    operand = -np.load("x.npy") @ WEIGHTS["w1"]
    gap = np.arctan(operand) - np.tanh(operand)
    found = report["divergence"]
    assert (found["node"], found["op"], found["value"]) == ("squash", "Tanh", "t")
    assert found["relative_error"] == pytest.approx(
        np.linalg.norm(gap) / np.linalg.norm(np.tanh(operand)), 1e-3
    )
    assert tuple(found["worst"]["index"]) == np.unravel_index(np.abs(gap).argmax(), gap.shape)
    assert found["nodes_to_reproduce"] == 1

    assert operators("fault.onnx") == ["Tanh"]
    assert onnx.load("fault.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    np.testing.assert_allclose(np.load("fault.npz")["n"], operand, atol=1e-5)
    again = shlex.join(shlex.split(report["saved"]["command"])[1:])
    assert "First to diverge: node 'squash' (Tanh)" in command.text(again, status=1)


def test_a_fault_that_needs_fusion_is_found_and_saved_with_its_neighbours(command, plant):
    write(LAYERS)
    plant(
        lambda graph, node: (
            any(each.op_type == "MatMul" for each in graph.node)
            and not {"p", "n"} & {output.name for output in graph.output}
        )
    )
    found = command.json("check m.onnx --save fault.onnx", status=1)["divergence"]
    assert (found["node"], found["nodes_to_reproduce"]) == ("squash", 3)
    assert operators("fault.onnx") == ["MatMul", "Neg", "Tanh"]
    command.text("check fault.onnx -i fault.npz", status=1)


def test_a_node_that_magnifies_an_error_is_saved_with_its_source(command, plant):
    # Near zero the two functions differ by far less than the tolerance.
    write("""(float[4] x, float[4] z) => (float[4] y) {
        [squash] t = Tanh(x) [cancel] y = Sub(t, z) }""")
    x = np.full(4, 0.1, np.float32)
    np.savez("near.npz", x=x, z=np.tanh(x) - np.float32(1e-5))
    plant()
    found = command.json("check m.onnx -i near.npz", status=1)["divergence"]
    assert (found["node"], found["nodes_to_reproduce"]) == ("cancel", 2)


def test_external_weights_go_into_the_saved_model(command, plant):
    Path("kept").mkdir()
    saving = {"save_as_external_data": True, "size_threshold": 0, "location": "data.npz"}
    write(LAYERS, "kept/m.onnx", **saving)
    plant(lambda graph, node: "p" in (each.output[0] for each in graph.node))
    assert "overwrite" in command.error("check kept/m.onnx --save kept/data.onnx")
    command.text("check kept/m.onnx --save fault.onnx", status=1)
    (weight,) = onnx.load("fault.onnx", load_external_data=False).graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), WEIGHTS["w1"])


def test_unsorted_and_unnamed_nodes_bodies_and_values_that_numpy_lacks(command, plant):
    write("""(float[3, 8] x, bool c) => (float[3, 8] y) {
        y = Tanh(chosen)
        chosen = If(c) <then_branch = a () => (float[3, 8] u) { u = Neg(wide) },
                        else_branch = b () => (float[3, 8] v) { v = Abs(wide) }>
        wide = Cast<to = 1>(short)
        short = Cast<to = 16>(x)
    }""")
    plant()
    assert command.json("check m.onnx", status=1)["divergence"]["node"] == "Tanh_y"


def test_an_overflow_is_named_where_it_starts(command):
    write("""(float16[4] x) => (float16[4] y, float16[4] z) {
        [square] big = Mul(x, x)
        [carry] y = Neg(big)
        [pole] z = Reciprocal(x)
    }""")
    np.save("large.npy", np.array([0, 2, 300, 400], np.float16))
    report = command.json("check m.onnx -i large.npy")
    assert report["overflows"] == [
        {"node": "square", "op": "Mul", "value": "big", "count": 2, "largest": 160000}
    ]
    assert "square  Mul  big    2         160000" in command.text("check m.onnx -i large.npy")


def test_an_overflow_that_only_the_device_suffers(command):
    """The CPU keeps float32 between the products, and the device stores float16."""
    weights = {"up": np.full((8, 8), 100, np.float16), "down": np.eye(8, dtype=np.float16) / 1000}
    text = """(float16[2, 8] x) => (float16[2, 8] y) {
        [grow] big = MatMul(x, up) [shrink] y = MatMul(big, down) }"""
    write(text, weights=weights)
    np.save("large.npy", np.full((2, 8), 100, np.float16))
    report = command.json("check m.onnx -i large.npy", status=1)
    assert [(each["node"], each["largest"]) for each in report["overflows"]] == [("grow", 80000)]
    assert report["divergence"]["node"] == "shrink"
    assert report["divergence"]["worst"]["device"] in ("nan", "inf")


def test_names_stay_text(command, plant):
    proto = write(LAYERS)
    proto.graph.node[2].name = 'a\n"\x1b[2J'
    onnx.save(proto, "m.onnx")
    plant()
    assert r"""node 'a\n"\x1b[2J' (Tanh)""" in command.text("check m.onnx", status=1)
    assert command.json("check m.onnx", status=1)["divergence"]["node"] == proto.graph.node[2].name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--save m.onnx", "would overwrite an input"),
        ("-i given.npz --save given.onnx", "would overwrite an input"),
        ("--save fault.txt", "one .onnx file"),
        ("--save nowhere/fault.onnx", "does not exist"),
        ("--tolerance -1", "0 or more"),
    ],
)
def test_bad_usage_loses_nothing(command, plant, flags, message):
    write(LAYERS)
    np.savez("given.npz", x=np.load("x.npy"))
    plant()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in command.error(f"check m.onnx {flags}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
