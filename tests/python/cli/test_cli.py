"""The `reprise` command."""

import argparse
import json
import os
import pickle
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, normal
from harness import BACKEND
from onnxruntime_ep_reprise import cli
from onnxruntime_ep_reprise.cli import comparison, inputs, model, tensor_files
from onnxruntime_ep_reprise.cli.commands import explain
from onnxruntime_ep_reprise.cli.report import UsageError

WEIGHT = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)
X = np.random.default_rng(1).standard_normal((3, 8)).astype(np.float32)

MODELS = {
    "dense": """(float[batch, 8] x) => (float[batch, 4] y) {
        [product] p = MatMul(x, weight)
        [rectify] y = Relu(p)
    }""",
    # No device kernel will ever make strings.
    "mixed": """(float[batch, 8] x) => (float[batch, 4] y, string[batch, 4] text) {
        [product] y = MatMul(x, weight)
        [spell] text = Cast<to = 8>(y)
    }""",
    "lookup": "(int64[n] index) => (float[n, 4] y) { [pick] y = Gather(weight, index) }",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test runs in a folder that holds MODELS and x.npy."""
    for name, text in MODELS.items():
        proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {name} {text}')
        proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "weight"))
        onnx.save(proto, tmp_path / f"{name}.onnx")
    np.save(tmp_path / "x.npy", X)
    monkeypatch.chdir(tmp_path)


class Command:
    def __init__(self, capfd):
        self.capfd = capfd

    def text(self, line, status=0):
        found = cli.main(shlex.split(line))
        out, err = self.capfd.readouterr()
        assert found == status, err
        return out

    def json(self, line, status=0):
        return json.loads(self.text(f"{line} --json", status), parse_constant=pytest.fail)

    def error(self, line):
        status = cli.main(shlex.split(line))
        out, err = self.capfd.readouterr()
        assert (status, out) == (2, "")
        (message,) = err.splitlines()
        assert message.startswith("reprise: ")
        return message


@pytest.fixture
def command(capfd):
    reprise.devices()  # A driver may write to standard error when it is first loaded.
    capfd.readouterr()
    return Command(capfd)


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main([name, "--help"])
    assert stop.value.code == 0
    example = shlex.split(capsys.readouterr().out.split("example:")[1])
    assert cli._build_parser().parse_args(example[1:]).command == name


def test_devices(command):
    assert command.json("devices")["devices"] == reprise.devices()
    assert reprise.devices()[0]["name"] in command.text("devices")


@pytest.mark.skipif(sys.platform != "linux", reason="hides the adapters through Vulkan's loader")
def test_without_an_adapter_nothing_runs_on_the_cpu_instead():
    def start(*words):
        missing = str(Path("none.json").absolute())
        env = os.environ | {"VK_DRIVER_FILES": missing, "OCL_ICD_VENDORS": missing}
        line = [sys.executable, "-m", "onnxruntime_ep_reprise", *words]
        return subprocess.run(line, env=env, capture_output=True, text=True)

    listed = start("devices", "--json")
    assert listed.returncode == 1
    problem = json.loads(listed.stdout)["problem"]
    ran = start("run", "dense.onnx")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert ran.stderr.split() == ["reprise:", *problem.split()]


@pytest.mark.oldest_ort
def test_run_saves_what_the_device_computed(command):
    before = reprise.stats()["dispatches"]
    report = command.json("run dense.onnx -i x.npy --save out.npz --compare --device-only")
    assert reprise.stats()["dispatches"] > before
    expected = np.maximum(X.astype(np.float64) @ WEIGHT, 0)
    np.testing.assert_allclose(np.load("out.npz")["y"], expected, rtol=1e-3, atol=1e-4)
    assert report["matches"]
    assert report["cpu_nodes"] == {}
    assert report["outputs"][0]["shape"] == [3, 4]
    assert report["outputs"][0]["max"] == pytest.approx(expected.max(), rel=1e-3)


def test_a_failed_comparison_exits_with_1(command, monkeypatch):
    def other_model(arguments):
        return original(argparse.Namespace(**vars(arguments) | {"model": Path("other.onnx")}))

    proto = onnx.load("dense.onnx")
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHT * 2, "weight"))
    onnx.save(proto, "other.onnx")
    original = model.open_reference
    monkeypatch.setattr(model, "open_reference", other_model)
    (found,) = command.json("run dense.onnx -i x.npy --compare", status=1)["comparison"]
    assert found["relative_error"] == pytest.approx(0.5)
    assert "DIFFERS" in command.text("bench dense.onnx -i x.npy --runs 1 --compare", status=1)
    assert "matches" in command.text("run dense.onnx -i x.npy --tolerance 0.6")


@pytest.mark.oldest_ort
def test_nodes_on_the_cpu_are_reported_or_refused(command):
    assert "1 on the CPU (1 Cast)" in command.text("run mixed.onnx --save out.npz")
    assert np.load("out.npz")["text"].shape == (1, 4)
    assert "reprise explain" in command.error("run mixed.onnx --device-only")


def test_outputs_that_are_not_finite_leave_the_json_valid(command):
    np.save("nan.npy", np.full((2, 8), np.nan, np.float32))
    output = command.json("run mixed.onnx -i nan.npy")["outputs"][0]
    assert (output["min"], output["max"], output["not_finite"]) == (None, None, 8)


def test_bench_counts_a_replay(command):
    report = command.json("bench dense.onnx --dim batch=5 --runs 4 --compare")
    assert report["inputs"] == [{"name": "x", "type": "float32", "shape": [5, 8]}]
    assert report["per_run"] == {
        "dispatches": 1,
        "submits": 1,
        "waits": 1,
        "shader_compilations": 0,
        "buffers_created": 0,
    }
    for provider in ("reprise", "cpu"):
        times = report["times"][provider]
        assert times["runs"] == 4
        assert 0 < times["min_ms"] <= times["median_ms"] <= times["p90_ms"]


def test_explain_says_why_a_pattern_was_not_taken(command):
    graph = Graph(
        """a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, half) [last] y = Mul(d, c)""",
        x=normal(8),
        root=np.float32(1.42),
        one=np.float32(1),
        half=np.float32(0.5),
    )
    onnx.save(graph.proto(), "gelu.onnx")
    said = "'last' (Mul) is not taken for Gelu, because it has 1.42 in place of 1.4142135"
    assert said in command.text("explain gelu.onnx --why")
    assert said not in command.text("explain gelu.onnx")


def test_explain_shows_what_was_fused(command):
    (program,) = command.json("explain dense.onnx")["programs"]
    (dispatch,) = program["dispatches"]
    assert sorted(dispatch["nodes"]) == ["product", "rectify"]
    assert "shader" not in dispatch
    entry = {"webgpu": "@compute", "vulkan": "void main(", "opencl": "void run("}[BACKEND]
    assert entry not in command.text("explain dense.onnx")
    text = command.text("explain dense.onnx --shader 0 --nodes --ir")
    assert entry in text
    assert "rectify" in text
    assert "Graph of program 1" in text


@pytest.mark.parametrize(
    ("line", "node"),
    [("mixed.onnx", "spell"), ("dense.onnx -o forceCpuNodeNames=rectify", "rectify")],
)
def test_explain_says_why_a_node_is_on_the_cpu(command, line, node):
    (declined,) = [n for n in command.json(f"explain {line}")["nodes"] if not n["device"]]
    assert declined["name"] == node
    assert declined["reason"] in command.text(f"explain {line}")


def test_a_node_name_stays_text(command):
    name = 'a "b"\n\x1b[2J\\ é'
    proto = onnx.load("dense.onnx")
    proto.graph.node[1].name = name
    onnx.save(proto, "odd.onnx")
    assert name in command.json("explain odd.onnx")["programs"][0]["dispatches"][0]["nodes"]
    text = command.text("explain odd.onnx --nodes --shaders --ir")
    assert r'a "b"\n\x1b[2J\ é' in text
    assert "\x1b" not in text


def test_a_declined_node_that_ort_replaced_is_not_said_to_be_on_the_cpu():
    def offer(*nodes):
        keys = ("name", "op", "device")
        return {"kind": "placement", "nodes": [dict(zip(keys, n, strict=True)) for n in nodes]}

    records = [
        offer(("f", "Mish", False), ("a", "Add", False), ("Det_y", "Det", False)),
        offer(("f/tanh", "Tanh", True), ("a", "Add", True)),
    ]
    nodes = explain.final_placement(records, [("", "Det")])
    assert {n["name"]: n["device"] for n in nodes} == {"a": True, "Det_y": False, "f/tanh": True}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("walk", "invalid choice"),
        ("run", "model"),
        ("run missing.onnx", "missing.onnx is not a file"),
        ("run x.npy", "x.npy is not an ONNX model"),
        ("run dense.onnx --option deviceId", "NAME=VALUE"),
        ("run dense.onnx -o powerPreferenze=low-power", "powerPreference"),
        ("run dense.onnx --device 99", "99"),
        ("run dense.onnx --device 0 -o deviceId=0", "already set"),
        ("run dense.onnx -i missing.npy", "missing.npy is not a file"),
        ("run dense.onnx -i z=x.npy", "no input called 'z'; it has 'x'"),
        ("run dense.onnx -i x.npy -i x.npy", "given twice"),
        ("run dense.onnx -i x.npy --shape x=3x8", "both a file and --shape"),
        ("run dense.onnx -i x.npy --dim batch=2", "shape [2, 8], not [3, 8]"),
        ("run dense.onnx --shape x=3x9", "shape [batch, 8], not [3, 9]"),
        ("run dense.onnx --dim size=2", "it has 'batch'"),
        ("run dense.onnx --dim batch=-1", "whole number"),
        (f"run dense.onnx --dim batch={10**30}", "too large"),
        ("run dense.onnx --tolerance nan", "finite"),
        ("run dense.onnx --save x.npy", ".npz"),
        ("run dense.onnx --save nowhere/out.npz", "does not exist"),
        ("bench dense.onnx --runs 0", "1 or more"),
        (f"bench dense.onnx --runs {10**30}", "too large"),
        (f"bench dense.onnx --warmup {10**30}", "too large"),
        ("run ''", "name is empty"),
        ("run ~nobody-here.onnx", "is not a file"),
        ("run dense.onnx -i ~nobody-here/x.npy", "is not a file"),
        ("run dense.onnx -o device_id=99", "99 names no adapter"),
        ("explain dense.onnx --shader 1", "no dispatch 1"),
    ],
)
def test_bad_usage_gives_one_line(command, line, cause):
    assert cause in command.error(line)


def test_a_failed_run_names_the_node_and_keeps_older_outputs(command):
    np.save("index.npy", np.array([1, 800]))
    Path("out.npz").write_bytes(b"older")
    message = command.error("run lookup.onnx -i index.npy --save out.npz")
    assert message.startswith("reprise: cannot run lookup.onnx: node 'pick'")
    assert Path("out.npz").read_bytes() == b"older"


def test_device_id_may_stand_beside_the_device(command):
    assert command.json("run dense.onnx --device 0 -o device_id=0")["device"]["id"] == 0


def test_numbered_files_and_an_input_with_a_default(command):
    text = "g (float[2] a, float[2] b, float[2] k) => (float[2] y) <float[2] k = {10, 20}>"
    body = "{ d = Sub(a, b) y = Mul(d, k) }"
    head = '<ir_version: 9, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(f"{head} {text} {body}"), "m.onnx")
    for name, values in ("input_0", [5, 7]), ("input_1", [1, 2]), ("k", [2, 3]):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(values)), f"{name}.pb")
    given = "m.onnx -i input_1.pb -i input_0.pb"
    for more, expected in ("", [40, 100]), ("-i k.pb", [8, 15]):
        command.text(f"run {given} {more} --device-only --save y.npz")
        assert np.load("y.npz")["y"].tolist() == expected
        assert command.json(f"check {given} {more}")["matches"]


def test_an_input_is_never_overwritten(command):
    np.savez("data.npz", x=X)
    assert "overwrite an input" in command.error("run dense.onnx -i data.npz --save ./data.npz")
    np.testing.assert_array_equal(np.load("data.npz")["x"], X)


def prepare(line, **declared):
    parser = argparse.ArgumentParser()
    inputs.add_arguments(parser)
    items = [inputs.Declared(n, f"tensor({t})", shape) for n, (t, shape) in declared.items()]
    return inputs.prepare(items, parser.parse_args(shlex.split(line)))


def save_proto(path, array, name):
    onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)


def save_proto_apart(path, array):
    proto = onnx.numpy_helper.from_array(array)
    Path("values.bin").write_bytes(proto.raw_data)
    onnx.external_data_helper.set_external_data(proto, "values.bin")
    proto.ClearField("raw_data")
    onnx.save_tensor(proto, path)


@pytest.mark.parametrize(
    ("argument", "save"),
    [
        ("a.npy", lambda: np.save("a.npy", X.astype(np.float64))),
        ("a.npy", lambda: np.save("a.npy", np.asfortranarray(X.astype(">f4")))),
        ("lr=1.npy", lambda: np.save("lr=1.npy", X)),
        ("A.NPY", lambda: Path("x.npy").rename("A.NPY")),
        ("a.npz", lambda: np.savez("a.npz", X)),
        ("a.npz", lambda: np.savez_compressed("a.npz", x=X)),
        ("x=a.npz", lambda: np.savez("a.npz", x=X, label=np.ones(3))),
        ("a.npz", lambda: np.savez("a.npz", x=np.asfortranarray(X.astype(">f8")))),
        ("a.pb", lambda: save_proto_apart("a.pb", X)),
        ("a.pb", lambda: save_proto("a.pb", X, "x")),
        ("a.pb", lambda: save_proto("a.pb", X, None)),
        ("x=a.pb", lambda: save_proto("a.pb", X, "other")),
    ],
)
def test_input_files(argument, save):
    save()
    x = prepare(f"-i {argument}", x=("float", ["batch", 8]))["x"]
    np.testing.assert_array_equal(x, X, strict=True)
    assert x.flags.c_contiguous


@pytest.mark.parametrize(
    ("values", "type"),
    [([1.5], "int64"), ([2**40], "int32"), ([-1], "uint8"), ([1e6], "float16"), (["1"], "float")],
)
def test_a_conversion_that_changes_values_is_refused(values, type):
    np.save("a.npy", values)
    with pytest.raises(UsageError, match="cannot hold"):
        prepare("-i a.npy", a=(type, [1]))


def test_big_endian_text(command):
    text = (
        '<ir_version: 9, opset_import: ["": 17]> g (string[2] s) => (string[2] t) {t = Identity(s)}'
    )
    onnx.save(onnx.parser.parse_model(text), "text.onnx")
    np.save("s.npy", np.array(["né", "語"], ">U2"))
    command.text("run text.onnx -i s.npy --save out.npz")
    assert np.load("out.npz")["t"].tolist() == ["né", "語"]


def test_a_file_without_a_name_is_not_guessed_at():
    with pytest.raises(UsageError, match="say which input"):
        prepare("-i x.npy", a=("float", [3, 8]), b=("float", [3, 8]))


class TouchesAFile:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_and_damaged_files_are_refused():
    objects = np.array([TouchesAFile()], dtype=object)
    np.save("objects.npy", objects)
    np.savez("objects.npz", x=objects)
    Path("pickle.npy").write_bytes(pickle.dumps(TouchesAFile()))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("empty.pb").touch()
    Path("noise.pb").write_bytes(b"\xff" * 16)
    with zipfile.ZipFile("checkpoint.npz", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(TouchesAFile()))
    refused = ["objects.npy", "objects.npz", "pickle.npy", "checkpoint.npz"]
    for name in [*refused, "short.npy", "empty.pb", "noise.pb"]:
        with pytest.raises(UsageError, match=name):
            tensor_files.read(Path(name))
    assert not Path("unpickled").exists()


def test_any_output_name_can_be_saved():
    tensors = {"file": X, "/encoder/out:0": WEIGHT, "scalar": np.array(3)}
    tensor_files.write(Path("out.npz"), tensors)
    np.testing.assert_equal(dict(np.load("out.npz")), tensors)


def test_generated_inputs_suit_a_text_model():
    names = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    declared = dict.fromkeys(names, ("int64", ["batch_size", "length"]))
    ids, mask, kinds, positions = prepare("--dim length=20", **declared).values()
    assert ids.shape == mask.shape == kinds.shape == (1, 20)
    assert 0 <= ids.min() < ids.max() < 100
    assert mask.all()
    assert not kinds.any()
    assert positions.tolist() == [list(range(20))]
    assert np.array_equal(ids, prepare("--dim length=20", **declared)["input_ids"])
    assert not np.array_equal(ids, prepare("--dim length=20 --seed 1", **declared)["input_ids"])


@pytest.mark.parametrize("total", ["total_sequence_length", "past_sequence_length + 1"])
@pytest.mark.parametrize("past", [0, 5])
def test_generated_inputs_suit_a_decoder(total, past):
    found = prepare(
        f"--dim sequence_length=3 --dim past_sequence_length={past}",
        attention_mask=("int64", ["batch_size", total]),
        position_ids=("int64", ["batch_size", "sequence_length"]),
        key=("float", ["batch_size", 2, "past_sequence_length", 4]),
        use_cache_branch=("bool", [1]),
    )
    assert found["attention_mask"].shape == (1, past + 3)
    assert found["position_ids"].tolist() == [[past, past + 1, past + 2]]
    assert found["use_cache_branch"].tolist() == [past > 0]


def test_generated_lengths_are_those_of_the_sequences():
    found = prepare("--dim n=9", input_lengths=("int64", ["b"]), input=("int64", ["b", "n"]))
    assert found["input_lengths"].tolist() == [9]


def test_generated_sizes_follow_files_and_names():
    found = prepare(
        "-i x.npy --dim past=5 --shape any=2,7",
        mask=("bool", ["rows", "past + width"]),
        x=("float", ["rows", "width"]),
        picture=("float16", [None, None, "h", "w"]),
        scalar=("float", []),
        any=("float", []),
    )
    assert {name: tensor.shape for name, tensor in found.items()} == {
        "mask": (3, 13),
        "x": (3, 8),
        "picture": (1, 3, 224, 224),
        "scalar": (),
        "any": (2, 7),
    }


@pytest.mark.parametrize(
    ("ours", "reference", "dtype", "matches"),
    [
        ([1, 2.0001], [1, 2], "float32", True),
        ([1, 2.001], [1, 2], "float32", False),
        ([1, 2.01], [1, 2], "float16", True),
        ([1, np.nan], [1, 2], "float32", False),
        ([1, np.nan, -np.inf], [1, np.nan, -np.inf], "float32", True),
        ([np.inf], [-np.inf], "float32", False),
        ([2e200], [1e200], "float64", False),
        ([1e-9], [0], "float32", False),
        ([], [], "float32", True),
        ([[1]], [1], "float32", False),
        ([2**60 + 1], [2**60], "int64", False),
    ],
)
def test_what_counts_as_a_match(ours, reference, dtype, matches):
    found = comparison.difference(np.array(ours, dtype), np.array(reference, dtype), None)
    assert (found.problem is None) == matches
