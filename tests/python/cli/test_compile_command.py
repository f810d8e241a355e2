"""`reprise compile`."""

import json

import numpy as np
import onnx
import pytest

from compiled import branches_and_steps, layers
from graphs import BOOL, Graph, constant, exactly, normal
from onnxruntime_ep_reprise import cli
from test_compiled_models import check


def compile_(capsys, *arguments):
    status = cli.main(["compile", *map(str, arguments), "--json"])
    out, error = capsys.readouterr()
    return json.loads(out) if status == 0 else error


@pytest.mark.parametrize(("flags", "files"), [((), 2), (("--embed",), 1)])
def test_it_writes_beside_the_model_and_again(tmp_path, capsys, flags, files):
    onnx.save(layers().proto(), tmp_path / "mödel.onnx")
    for _ in range(2):
        report = compile_(capsys, tmp_path / "mödel.onnx", "--dim", "rows=7", *flags)
    assert report["ready"] and len(report["files"]) == files == len(list(tmp_path.iterdir())) - 1
    assert check(layers(), tmp_path / "mödel_ctx.onnx", [{"rows": 7}]) == 0


def test_it_holds_the_stages_that_its_run_reached(tmp_path, capsys):
    onnx.save(branches_and_steps().proto(), tmp_path / "m.onnx")
    assert not compile_(capsys, tmp_path / "m.onnx", "-o", "programCache=0")["ready"]
    assert compile_(capsys, tmp_path / "m.onnx", "--output", tmp_path / "c.onnx")["ready"]


def test_the_weights_of_cpu_nodes_go_along(tmp_path, capsys):
    graph = Graph("[host] a = Add(x, k)  y = Tanh(a)", x=normal(600), k=constant(normal(600)))
    onnx.save(graph.proto(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    report = compile_(capsys, tmp_path / "m.onnx", "-o", "forceCpuNodeNames=host")
    (tmp_path / "m.data").unlink()
    assert check(graph, report["output"], allow_cpu=True, forceCpuNodeNames="host") == 0


def test_it_overwrites_no_input_and_says_what_is_wrong(tmp_path, capsys):
    path = tmp_path / "m.onnx"
    onnx.save(layers().proto(), path, save_as_external_data=True, location="c_reprise.bin")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert "overwrite an input" in compile_(capsys, path, "--output", path)
    assert "overwrite an input" in compile_(capsys, path, "--output", tmp_path / "c.onnx")
    assert "dynamic dimension" in compile_(capsys, path, "--dim", "batch=2")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_it_keeps_the_data_of_a_renamed_model_that_it_compiles_again(tmp_path, capsys):
    onnx.save(layers(3).proto(), tmp_path / "m.onnx")
    compile_(capsys, tmp_path / "m.onnx")
    kept = (tmp_path / "m_ctx.onnx").rename(tmp_path / "kept.onnx")
    assert "overwrite an input" in compile_(capsys, kept, "--output", tmp_path / "m_ctx.onnx")
    again = compile_(capsys, kept)
    assert len(again["files"]) == 2
    assert check(layers(3), kept) == check(layers(3), again["output"]) == 0


def test_other_commands_say_what_a_compiled_model_lacks(tmp_path, capsys):
    onnx.save(layers(3).proto(), tmp_path / "m.onnx")
    model = compile_(capsys, tmp_path / "m.onnx")["output"]
    assert cli.main(["check", model]) == 2
    assert "the original model" in capsys.readouterr().err
    (tmp_path / "m_ctx_reprise.bin").unlink()
    assert cli.main(["run", model]) == 2
    assert "m_ctx_reprise.bin, which is missing" in capsys.readouterr().err


def test_it_says_why_the_weight_of_a_body_cannot_be_saved(tmp_path, capsys):
    graph = Graph(
        """[host] p = If<then_branch = a () => (t) { t = Mul(x, k) },
                         else_branch = b () => (e) { e = Neg(x) }>(c)
           y = Tanh(p)""",
        x=normal(4),
        c=exactly(True, BOOL),
        k=constant(normal(4)),
    )
    onnx.save(graph.proto(), tmp_path / "m.onnx")
    error = compile_(capsys, tmp_path / "m.onnx", "-o", "forceCpuNodeNames=host")
    assert "reads a weight from outside its body" in error
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


def test_an_input_with_a_default_cannot_be_given(tmp_path, capsys):
    proto = Graph("y = Add(x, k)", x=normal(4), k=constant(normal(4))).proto()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("k", onnx.TensorProto.FLOAT, [4]))
    onnx.save(proto, tmp_path / "m.onnx")
    np.save(tmp_path / "k.npy", np.ones(4, np.float32))
    error = compile_(capsys, tmp_path / "m.onnx", "-i", f"k={tmp_path / 'k.npy'}")
    assert "keeps the default of k" in error
