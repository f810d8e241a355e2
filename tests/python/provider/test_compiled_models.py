"""EPContext models: written by ONNX Runtime's own means, and loaded here or anywhere else."""

import shutil
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise
from compiled import Parts, branches_and_steps, compile_model, layers, with_entries
from graphs import Graph, mlp, normal, weights
from harness import ORT_ERRORS, PROVIDER, Reference, assert_close, counting, native, open_session

RELEASED = Path(__file__).parents[1] / "project" / "released"
ANSWERS = native.OrtCompiledModelCompatibility


def check(graph, model, runs=({},), **options):
    """Loads with no program cache, and returns how many Programs were compiled."""
    with counting() as growth:
        session = open_session(model, programCache=0, **options)
        for sizes in runs:
            feed = graph.feed(**sizes)
            assert_close(session.run(None, feed), Reference(graph).run(feed))
    return growth["programs_compiled"]


def answer_for(path):
    (info,) = (p.value for p in onnx.load(path).metadata_props if p.key.endswith(PROVIDER))
    return answer_to(info)


def answer_to(info):
    reprise.register()
    device = next(each for each in ort.get_ep_devices() if each.ep_name == PROVIDER)
    return native.get_model_compatibility_for_ep_devices([device], info)


@pytest.mark.oldest_ort
@pytest.mark.parametrize("embed", [False, True])
def test_a_compiled_model_needs_neither_its_source_nor_a_compiler(tmp_path, embed):
    graph = layers(3)
    (tmp_path / "first").mkdir()
    compile_model(graph, tmp_path / "first" / "m.onnx", embed)
    folder = (tmp_path / "first").rename(tmp_path / "moved ü")
    assert len(list(folder.iterdir())) == (1 if embed else 2)
    assert [node.op_type for node in onnx.load(folder / "m.onnx").graph.node] == ["EPContext"]
    assert check(graph, folder / "m.onnx") == 0
    assert answer_for(folder / "m.onnx") == ANSWERS.EP_SUPPORTED_OPTIMAL


@pytest.mark.oldest_ort
@pytest.mark.parametrize("embed", [False, True])
def test_model_compiler_with_dynamic_shapes_and_external_data(tmp_path, embed):
    graph, source = layers(), tmp_path / "source" / "m.onnx"
    source.parent.mkdir()
    onnx.save(graph.proto(), source, save_as_external_data=True, size_threshold=100)
    reprise.register()
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(
        [d for d in ort.get_ep_devices() if d.ep_name == PROVIDER], {"programCache": "0"}
    )
    ort.ModelCompiler(settings, source, embed).compile_to_file(tmp_path / "m.onnx")
    shutil.rmtree(source.parent)
    assert check(graph, tmp_path / "m.onnx", [{"rows": 1}, {"rows": 5}, {"rows": 40}]) == 0


def test_without_a_path_it_is_written_beside_the_source(tmp_path):
    graph = layers(3)
    onnx.save(graph.proto(), tmp_path / "m.onnx")
    session = open_session(tmp_path / "m.onnx", settings=with_entries(enable=1))
    feed = graph.feed()
    assert_close(session.run(None, feed), Reference(graph).run(feed))
    assert sorted(p.name for p in tmp_path.iterdir()) == [
        "m.onnx",
        "m_ctx.onnx",
        "m_ctx_reprise.bin",
    ]
    assert check(graph, tmp_path / "m_ctx.onnx") == 0


def test_a_renamed_model_keeps_its_data(tmp_path):
    first, second = layers(3), layers(4)
    kept = compile_model(first, tmp_path / "m.onnx").rename(tmp_path / "kept.onnx")
    compile_model(second, tmp_path / "m.onnx")
    assert check(first, kept) == check(second, tmp_path / "m.onnx") == 0


def test_a_compiled_node_cannot_be_sent_to_the_cpu(tmp_path):
    graph = Graph("[act] y = Tanh(x)", x=normal(2, 8))
    model = compile_model(graph, tmp_path / "m.onnx")
    assert check(graph, model, forceCpuNodeNames="act", fusion=0) == 1


def test_bytes_need_to_be_told_their_folder(tmp_path):
    graph = layers(3)
    path = compile_model(graph, tmp_path / "m.onnx")
    with pytest.raises(ORT_ERRORS, match=r"ep\.context_file_path"):
        open_session(path.read_bytes())
    assert check(graph, path.read_bytes(), settings=with_entries(file_path=path)) == 0


def test_cpu_nodes_stay_between_the_partitions(tmp_path):
    graph = Graph(
        """a = MatMul(x, w)
           [host] b = Tanh(a)
           [constant] c = Cos(k)
           d = Add(a, b)
           y = Mul(d, c)""",
        x=normal(2, 8),
        w=weights(8, 4, fan_in=8),
        k=weights(4, fan_in=1),
    )
    settings = with_entries(enable=1, file_path=tmp_path / "m.onnx")
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    on_cpu = {"allow_cpu": True, "forceCpuNodeNames": "host\nconstant"}
    open_session(graph, settings=settings, **on_cpu)
    operators = sorted(node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node)
    assert operators == ["Cos", "EPContext", "EPContext", "Tanh"]
    # This time ONNX Runtime folds the Cos, and a partition's input becomes a constant.
    assert check(graph, tmp_path / "m.onnx", **on_cpu) == 0


def test_the_later_stages_come_from_earlier_runs(tmp_path):
    graph = branches_and_steps()
    assert check(graph, compile_model(graph, tmp_path / "unrun.onnx", programCache=0)) > 0
    assert answer_for(tmp_path / "unrun.onnx") == ANSWERS.EP_SUPPORTED_PREFER_RECOMPILATION
    open_session(graph).run(None, graph.feed())
    assert check(graph, compile_model(graph, tmp_path / "run.onnx")) == 0


@pytest.mark.parametrize(
    "options", [{"backend": "webgpu", "fusion": 0}, {"limits": "minimum"}, {"tuning": "arm"}]
)
def test_another_target_compiles_again(tmp_path, options):
    graph = layers(3)
    assert check(graph, compile_model(graph, tmp_path / "m.onnx"), **options) == 1


def test_a_strangers_programs_are_never_used(tmp_path, monkeypatch):
    graph = layers(3)
    path = compile_model(graph, tmp_path / "m.onnx")
    monkeypatch.setenv("REPRISE_MODEL_KEY", "another user's key, of some length")
    assert answer_for(path) == ANSWERS.EP_SUPPORTED_PREFER_RECOMPILATION
    assert check(graph, path) == 1
    # It can be compiled again, for this user.
    assert check(graph, compile_model(path, tmp_path / "own.onnx")) == 0


def test_a_seal_covers_the_programs_and_the_graph(tmp_path):
    graph = layers(3)
    parts = Parts(compile_model(graph, tmp_path / "a.onnx"))
    other = Parts(compile_model(mlp().proto({"rows": 2}), tmp_path / "b.onnx"))
    parts.index["programs"] = parts.append(other.part(other.index["programs"]))
    assert check(graph, parts.save()) == 1
    parts.index["seal"] = other.index["seal"]
    assert check(graph, parts.save()) == 1


def test_a_key_is_made_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("REPRISE_MODEL_KEY")
    for name in "XDG_CONFIG_HOME", "APPDATA", "HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    graph = layers(3)
    assert check(graph, compile_model(graph, tmp_path / "m.onnx")) == 0
    (key,) = (tmp_path / "home").rglob("model-key-1")
    assert key.parent.stat().st_mode & 0o077 == 0
    assert (
        key.read_bytes() not in Parts(tmp_path / "m.onnx").data + (tmp_path / "m.onnx").read_bytes()
    )
    monkeypatch.setenv("REPRISE_MODEL_KEY", "short")
    with pytest.raises(ORT_ERRORS, match="at least 32 characters"):
        open_session(tmp_path / "m.onnx")


def test_the_query_knows_what_it_cannot_load():
    assert answer_to("reprise-model 2 default a b") == ANSWERS.EP_UNSUPPORTED
    assert answer_to("another provider's text") == ANSWERS.EP_NOT_APPLICABLE
    assert answer_to("reprise-model 1 metal a b") == ANSWERS.EP_SUPPORTED_PREFER_RECOMPILATION


def test_a_loaded_model_no_longer_needs_its_files(tmp_path):
    graph = layers()
    onnx.save(graph.proto(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    compile_model(tmp_path / "m.onnx", tmp_path / "c.onnx")
    sessions = [
        open_session(tmp_path / name, programCache=0, fusion=0) for name in ("m.onnx", "c.onnx")
    ]
    for file in tmp_path / "m.data", tmp_path / "c_reprise.bin":
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    feed = graph.feed(rows=2)
    for session in sessions:
        assert_close(session.run(None, feed), Reference(graph).run(feed))


def test_a_folder_that_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(ORT_ERRORS, match="cannot write to"):
        compile_model(layers(3), tmp_path / "missing" / "m.onnx")


def test_version_1_opens():
    """It holds `branches_and_steps`, with no Program that this build could use."""
    path = RELEASED / "compiled_v1.onnx.txt"
    model = onnx.load(path, format="textproto")
    assert check(branches_and_steps(), model) > 0
