"""`reprise` across backends and adapters."""

# ruff: noqa: F811
from pathlib import Path

import onnx
import pytest

import onnxruntime_ep_reprise as reprise
from onnxruntime_ep_reprise import _library
from onnxruntime_ep_reprise.cli import model
from test_cli import command, folder  # noqa: F401
from test_tuning import DENSE


def adapters():
    return [device for backend in reprise.backends() for device in backend["devices"]]


def pretend(monkeypatch, *more):
    """Adds backends to those that the library lists."""
    listed = reprise.backends()
    monkeypatch.setattr(_library, "backends", lambda: [*listed, *more])


def test_devices_lists_every_backend_and_adapter(command, monkeypatch):
    pretend(monkeypatch, {"name": "absent", "devices": [], "problem": "install it"})
    data = command.json("devices")
    assert (data["devices"], data["backends"][:-1]) == (reprise.devices(), reprise.backends())
    lines = command.text("devices").splitlines()
    rows = [line.split()[:2] for line in lines[1 : 1 + len(adapters())]]
    assert rows[0] == [reprise.devices()[0]["backend"], "0"]
    assert sorted(rows) == sorted([d["backend"], str(d["id"])] for d in adapters())
    assert "absent: install it" in lines
    monkeypatch.setattr(_library, "device_report", lambda _: data["backends"][-1])
    assert "install it" in command.error("run dense.onnx -o backend=absent")


def test_devices_points_to_the_backend_that_has_the_gpu(command, monkeypatch):
    gpu = reprise.devices()[0] | {"backend": "other", "kind": "integrated"}
    monkeypatch.setattr(_library, "backends", lambda: [{"devices": [gpu], "problem": None}])
    monkeypatch.setattr(_library, "device_report", lambda: {"devices": [], "problem": "no driver"})
    text = command.text("devices", status=1)
    assert "no driver" in text
    assert "set REPRISE_BACKEND=other" in text


def test_bench_compares_the_adapters_of_the_backends_named(command):
    names = ",".join(backend["name"] for backend in reprise.backends() if backend["devices"])
    data = command.json(f"bench dense.onnx -i x.npy --runs 2 --device-only --backends {names}")
    rows = data["backends"]
    assert sorted(map(str, (row["device"] for row in rows))) == sorted(map(str, adapters()))
    assert (rows[0]["device"], rows[0]["times"]) == (data["device"], data["times"]["reprise"])
    assert data["device"] == reprise.devices()[0] | {"reason": ""}
    assert all(row["matches"] and row["times"]["runs"] == 2 for row in rows)


def test_an_adapter_that_fails_or_differs_leaves_the_others_figures(command, monkeypatch):
    first = reprise.devices()[0]
    devices = [first, first | {"id": 99}, first | {"name": "wrong"}]
    monkeypatch.setattr(
        _library, "backends", lambda: [{"name": first["backend"], "devices": devices}]
    )
    honest, sessions = model.DeviceSession.timed_run, []

    def spoilt(self, feeds):
        sessions.append(self)
        outputs, time = honest(self, feeds)
        return {"y": outputs["y"] + (self is not sessions[0])}, time

    monkeypatch.setattr(model.DeviceSession, "timed_run", spoilt)
    text = command.text("bench dense.onnx --runs 1 --backends all", status=1)
    good, failed, wrong = text.splitlines()[-3:]
    assert good.split()[-2:] == ["1.00x", "matches"]
    assert "deviceId 99" in failed
    assert wrong.endswith("DIFFERS")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--backends metal", "no backend 'metal': the allowed values are webgpu"),
        ("-o backend=metal", "no backend 'metal': the allowed values are webgpu"),
        ("--backends ,", "no adapter"),
        ("--backends all --device 0", "chooses the adapters itself"),
    ],
)
def test_bad_choices(command, flags, cause):
    assert cause in command.error(f"bench dense.onnx {flags}")


def test_tune_keeps_each_backends_winners_apart(command, monkeypatch, tmp_path):
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(model, "_WAKING_SECONDS", 0.01)
    onnx.save(DENSE.proto(), "dense.onnx")
    for name in (backend["name"] for backend in reprise.backends() if backend["devices"]):
        flags = f"-d n=48 --runs 1 --tiles 16x16x8/4x4/1/1 -o backend={name}"
        data = command.json(f"tune dense.onnx {flags}")
        assert data["device"]["backend"] == name
        assert f' "{name}; ' in Path(data["file"]).read_text("utf-8")


def test_f16_precision_brings_its_own_tolerance(command):
    assert command.json("check dense.onnx")["tolerance"] == 1e-4
    assert command.json("check dense.onnx -o precision=f16")["tolerance"] == 1e-2
