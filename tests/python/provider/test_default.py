"""`register(default=True)`: which sessions move to Reprise, and what the user is told."""

import multiprocessing
import os
import sys
import warnings

import onnx
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession

import onnxruntime_ep_reprise as reprise
from graphs import mlp
from harness import ORT_ERRORS, PROVIDER, Reference, assert_close, counting, loadable
from onnxruntime_ep_reprise import cli
from onnxruntime_ep_reprise._default import notices

pytestmark = pytest.mark.oldest_ort

CPU, AZURE, CUDA = (f"{name}ExecutionProvider" for name in ("CPU", "Azure", "CUDA"))
Policy = ort.OrtExecutionProviderDevicePolicy
GRAPH = mlp()
MODEL, FEED = loadable(GRAPH), GRAPH.feed(rows=3)
EXPECTED = Reference(GRAPH).run(FEED)


class Subclass(InferenceSession):
    __hash__ = None

    def __init__(self):
        super().__init__(MODEL, providers=[CPU])


@pytest.fixture(autouse=True)
def default(monkeypatch):
    """Nothing public undoes the default, and other tests need the CPU as their reference."""
    create = InferenceSession._create_inference_session
    monkeypatch.setattr(InferenceSession, "_create_inference_session", create)
    monkeypatch.setattr(InferenceSession, "_sess", None, raising=False)
    monkeypatch.setattr(notices, "_said", {})
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
    monkeypatch.setenv("_REPRISE_ANNOUNCED", "0")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        reprise.register(default=True)
        reprise.register()
        yield


def uses_reprise(session):
    with counting() as growth:
        assert_close(session.run(None, FEED), EXPECTED)
    assert (session.get_providers()[0] == PROVIDER) == (growth["dispatches"] > 0)
    return growth["dispatches"] > 0


def said(capfd):
    out, err = capfd.readouterr()
    assert out == ""
    return [line for line in err.splitlines() if line.startswith("reprise: ")]


def ep_devices(name):
    return [each for each in ort.get_ep_devices() if each.ep_name == name][:1]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": []},
        {"providers": (CPU,), "enable_fallback": False},
        {"providers": [AZURE, CPU]},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [CPU], "provider_options": [{}]},
        {"providers": [(CUDA, {"device_id": 3}), CPU]},
    ],
    ids=str,
)
def test_a_session_without_an_accelerator_gets_reprise(arguments):
    before = repr(arguments)
    assert uses_reprise(InferenceSession(MODEL, **arguments))
    assert repr(arguments) == before


def test_the_available_providers_subclasses_and_set_providers():
    assert uses_reprise(InferenceSession(MODEL, providers=ort.get_available_providers()))
    session = Subclass()
    assert uses_reprise(session)
    session.set_providers([CPU])
    assert uses_reprise(session)


def test_options_for_reprise_are_kept(tmp_path):
    first, second = ({"explainFile": tmp_path / name} for name in "ab")
    assert uses_reprise(InferenceSession(MODEL, providers=[CPU, (PROVIDER, first)]))
    assert uses_reprise(InferenceSession(MODEL, None, [CPU, PROVIDER], [{}, second]))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "b"]


def test_session_options_with_providers_or_a_policy(tmp_path):
    by_policy, by_device, chosen = (ort.SessionOptions() for _ in range(3))
    by_policy.set_provider_selection_policy(Policy.PREFER_CPU)
    by_device.add_provider_for_devices(ep_devices(CPU), {})
    chosen.add_provider_for_devices(ep_devices(PROVIDER), {"explainFile": str(tmp_path / "a")})
    for settings in by_policy, by_device, chosen:
        assert uses_reprise(InferenceSession(MODEL, settings))
    assert (tmp_path / "a").exists()


def test_an_installed_accelerator_keeps_its_session(monkeypatch, capfd):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU, PROVIDER])
    with pytest.warns(UserWarning, match=CUDA):  # ORT was handed the name.
        assert not uses_reprise(InferenceSession(MODEL, providers=[CUDA, CPU]))
    assert said(capfd) == [f"reprise: sessions that name {CUDA} are left as they are"]


def test_it_says_once_what_it_did(capfd):
    assert said(capfd) == []
    for providers in [CPU], None, [CUDA], [CUDA]:
        InferenceSession(MODEL, providers=providers)
    announcement, *slow, stand_in = said(capfd)
    assert "run on Reprise first" in announcement
    assert f"{CUDA}, which is not installed" in stand_in
    no_gpu = reprise.devices()[0]["kind"] == "software"
    assert ["the CPU would be faster" in line for line in slow] == [True] * no_gpu


def test_a_session_can_opt_out(capfd):
    off, wrong = ort.SessionOptions(), ort.SessionOptions()
    off.add_session_config_entry("reprise.default", "0")
    wrong.add_session_config_entry("reprise.default", "no")
    assert not uses_reprise(InferenceSession(MODEL, off))
    assert said(capfd) == []
    assert uses_reprise(InferenceSession(MODEL, wrong))
    assert "is 0 or 1" in said(capfd)[0]


def test_an_optimised_model_is_saved_by_the_cpu(tmp_path, capfd):
    settings = ort.SessionOptions()
    settings.optimized_model_filepath = str(tmp_path / "saved.onnx")
    assert not uses_reprise(InferenceSession(MODEL, settings, ort.get_available_providers()))
    (warning,) = said(capfd)
    assert "left to the CPU: optimized_model_filepath" in warning
    assert uses_reprise(InferenceSession(tmp_path / "saved.onnx"))


def test_what_reprise_cannot_load_is_left_to_the_cpu(tmp_path, capfd):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    absent = (PROVIDER, {"deviceId": 99})
    with pytest.raises(ORT_ERRORS, match="deviceId"):  # There the program chose Reprise.
        InferenceSession(path, providers=[absent, CPU], enable_fallback=False)
    assert not uses_reprise(InferenceSession(path, providers=[CPU, absent], enable_fallback=False))
    (warning,) = said(capfd)
    assert f"warning: {path} is left to the CPU" in warning
    assert "deviceId" in warning


def test_orts_own_fallback_ends_on_the_cpu(capfd):
    assert not uses_reprise(InferenceSession(MODEL, providers=[(PROVIDER, {"nonsense": 1})]))
    assert "Falling back" in capfd.readouterr().out


def test_bad_input_gets_orts_own_error(capfd):
    unknown = GRAPH.proto()
    unknown.graph.node[0].op_type = "NoSuchOperator"
    off = ort.SessionOptions()
    off.add_session_config_entry("reprise.default", "0")
    for model, providers in (b"junk", None), (loadable(unknown), [CPU]), (MODEL, [[CPU]]):
        errors = []
        for settings in None, off:
            with pytest.raises(Exception) as caught:
                InferenceSession(model, settings, providers, enable_fallback=False)
            errors.append((caught.type, str(caught.value), caught.value.__context__))
        assert errors[0] == errors[1]
    assert said(capfd) == []


def test_the_commands_keep_the_cpu_as_their_reference(tmp_path, capfd):
    onnx.save(GRAPH.proto(), tmp_path / "model.onnx")
    dispatches = []
    for flags in [], ["--compare"]:
        with counting() as growth:
            assert cli.main(["run", str(tmp_path / "model.onnx"), *flags]) == 0
        dispatches.append(growth["dispatches"])
    assert dispatches[0] == dispatches[1] > 0
    assert uses_reprise(InferenceSession(MODEL))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_goes_on_with_the_cpu(capfd, tmp_path, monkeypatch):
    onnx.save(GRAPH.proto(), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    session, relative = Subclass(), InferenceSession("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert uses_reprise(session)
    said(capfd)

    def work():
        for each in session, relative, InferenceSession(MODEL):
            assert_close(each.run(None, FEED), EXPECTED)
            assert each.get_providers() == [CPU]

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        child.start()
    child.join(120)
    assert child.exitcode == 0
    assert ["forked" in line for line in said(capfd)] == [True] * 3
    assert uses_reprise(session)
