"""A compiled model that is damaged or hostile gets an error, and nothing else happens."""

import json

import onnx
import pytest

import fuzz.compiled_models
from compiled import Parts, compile_model, layers
from graphs import mlp
from harness import ORT_ERRORS, in_subprocess, open_session


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "model").mkdir()
    return Parts(compile_model(layers(3), tmp_path / "model" / "m.onnx"))


def refused(path, words):
    with pytest.raises(ORT_ERRORS, match=f"the compiled model cannot be loaded: .*{words}"):
        open_session(path)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9999])
def test_a_cut_off_file(parts, share):
    parts.data = parts.data[: int(len(parts.data) * share)]
    refused(parts.save(), "cut off or damaged")


@pytest.mark.parametrize("where", ["line", "weight", "graph", "programs"])
def test_a_changed_byte(parts, where):
    large = next(v["constant"] for v in parts.graph["values"] if v["name"] == "w")["data"]
    offset = {"line": [0], "weight": large}.get(where) or parts.index[where]
    data = bytearray(parts.data)
    data[offset[0] + 3] ^= 1
    parts.data = bytes(data)
    refused(parts.save(), "cut off or damaged")


def test_another_models_file(parts, tmp_path):
    parts.data = Parts(compile_model(mlp(), tmp_path / "other.onnx")).data
    refused(parts.save(), "belongs to another model")


def test_a_newer_version(parts):
    parts.index["version"] = 2
    refused(parts.save(), "version 2 .* Install a newer one")


def test_a_missing_file(parts):
    parts.file.unlink()
    refused(parts.path, r"m_reprise\.bin' is missing")


@pytest.mark.parametrize("name", ["../outside.bin", "a/../../outside.bin", "absolute", "link.bin"])
def test_no_path_leaves_the_folder(parts, tmp_path, name):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(parts.data)
    (parts.path.parent / "link.bin").symlink_to(outside)
    parts.attributes["ep_cache_context"].s = (str(outside) if name == "absolute" else name).encode()
    refused(parts.save(), "outside the model's folder")


def test_links_as_in_hugging_faces_cache_are_followed(parts, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate((parts.path, parts.file)):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(f"blob{number}")))
    open_session(tmp_path / "snapshot" / "m.onnx").run(None, layers(3).feed())


def test_a_weight_that_is_larger_than_its_bytes(parts):
    next(v for v in parts.graph["values"] if v["name"] == "w")["constant"]["shape"][0] += 1
    refused(parts.save_graph(), "a weight of shape")


def test_a_cycle(parts):
    parts.graph["nodes"].reverse()
    refused(parts.save_graph(), "read before it is defined")


def test_an_unknown_operator(parts):
    parts.graph["nodes"][0]["op"] = "Future"
    refused(parts.save_graph(), "no Future operator")


def test_text_that_nests_without_end(parts):
    parts.index["graph"] = parts.append(b"[" * 200_000 + b"]" * 200_000)
    refused(parts.save(), "damaged")
    node = json.dumps(parts.graph["nodes"][0] | {"bodies": {"body": "X"}}).encode()
    before, after = (b'{"inputs":[],"outputs":[],"nodes":[' + node + b"]}").split(b'"X"')
    text = before * 20_000 + b"{}" + after * 20_000
    values = json.dumps(parts.graph["values"]).encode()
    parts.index["graph"] = parts.append(b'{"values":' + values + b"," + text[1:])
    refused(parts.save(), "nest more than 64")


def test_an_output_that_is_declared_narrower_than_it_is(parts):
    parts.model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    del parts.model.graph.value_info[:]
    session = open_session(parts.save())
    with pytest.raises(ORT_ERRORS, match="declared as u8, but it is f32"):
        session.run(None, layers(3).feed())


@pytest.mark.parametrize("count", [12, pytest.param(400, marks=pytest.mark.full)])
def test_changed_graphs_never_end_the_process(count):
    in_subprocess(fuzz.compiled_models.try_models, count, 0)
