"""The Python package and the shape of the library that it carries."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise

ROOT = Path(__file__).parents[3]
NEGATE = """
<ir_version: 9, opset_import: ["": 17]>
negate (float[n] x) => (float[n] y) { y = Neg(x) }
"""

elf_only = pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file")


def python(*arguments, **env):
    """A new process, because registration and drivers are set up once in each."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def script(code, **env):
    imports = "import onnxruntime as ort, onnxruntime_ep_reprise as reprise\n"
    done = python("-c", imports + textwrap.dedent(code), **env)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


COUNT = "print(sum(d.ep_name == reprise.get_ep_name() for d in ort.get_ep_devices()))\n"


def test_names():
    assert reprise.get_ep_name() == "RepriseExecutionProvider"
    assert reprise.get_ep_names() == ["RepriseExecutionProvider"]


@pytest.mark.oldest_ort
def test_register_can_be_repeated_from_threads_and_after_unregistering():
    before, once, again, removed, restored = script(
        COUNT
        + "from concurrent.futures import ThreadPoolExecutor\n"
        + "list(ThreadPoolExecutor(4).map(lambda _: reprise.register(), range(8)))\n"
        + COUNT
        + "reprise.register()\n"
        + COUNT
        + "ort.unregister_execution_provider_library(reprise.get_ep_name())\n"
        + COUNT
        + "reprise.register()\n"
        + COUNT
    )
    assert before == removed == "0"
    assert once == again == restored != "0"


@pytest.mark.oldest_ort
def test_register_leaves_a_registration_made_by_hand_alone():
    by_hand, after = script(
        "ort.register_execution_provider_library('mine', reprise.get_library_path())\n"
        + COUNT
        + "reprise.register()\n"
        + COUNT
    )
    assert by_hand == after != "0"


def test_a_wrong_library_path_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("REPRISE_LIBRARY", str(tmp_path / "missing.so"))
    with pytest.raises(FileNotFoundError, match=r"REPRISE_LIBRARY names .*missing\.so"):
        reprise.get_library_path()


def test_stats_start_at_zero():
    assert script("print(*reprise.stats().values())") == [*"0" * 15, "[]"]


@pytest.mark.oldest_ort
def test_stats_count_what_a_session_does():
    reprise.register()
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    model = onnx.parser.parse_model(NEGATE).SerializeToString()
    session = ort.InferenceSession(
        model, options, providers=[reprise.get_ep_name()], enable_fallback=False
    )
    x = np.arange(5, dtype=np.float32)
    for _ in range(3):
        session.run(None, {"x": x})
    before = reprise.stats()
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)
    after = reprise.stats()

    expected = dict.fromkeys(("shader_compilations", "captures", "buffers_created"), 0)
    expected |= dict.fromkeys(("replays", "dispatches", "submits", "waits"), 1)
    expected |= dict.fromkeys(("programs_compiled", "programs_loaded"), 0)
    expected |= dict.fromkeys(("bytes_uploaded", "bytes_downloaded"), x.nbytes)
    assert {name: after[name] - before[name] for name in expected} == expected
    assert after.keys() == {*expected, "bytes_staged", "device_bytes", "graphs"} | {
        "background_compilations",
        "pending_compilations",
    }
    assert after["device_bytes"] > 0
    assert all(graph.keys() == reprise.Graph.__annotations__.keys() for graph in after["graphs"])


def test_the_counters_are_read_in_the_order_of_the_c_header():
    header = (ROOT / "include/reprise/reprise.h").read_text()
    struct = re.search(r"struct RepriseStats \{(.*?)\}", header, re.DOTALL)[1]
    assert [*re.findall(r"uint64_t (\w+);", struct), "graphs"] == list(reprise.stats())


def test_devices_have_the_declared_fields():
    devices = reprise.devices()
    assert len({device["id"] for device in devices}) == len(devices) > 0
    for device in devices:
        assert device.keys() == reprise.Device.__annotations__.keys()
        for key, declared in reprise.Device.__annotations__.items():
            assert isinstance(
                device[key], {"tiles": list, "matrix": list | None}.get(key, declared)
            )
        assert isinstance(device["tiles"][0], str)


def test_operators_are_listed():
    assert {"Gemm", "MatMul", "Conv"} <= {operator["name"] for operator in reprise.operators()}


def binutils(*command):
    command = [*command, reprise.get_library_path()]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@elf_only
def test_only_the_entry_points_are_exported():
    declared = re.findall(r" (Reprise\w+)\(", (ROOT / "include/reprise/reprise.h").read_text())
    exported = [line.split()[-1] for line in binutils("nm", "-D", "--defined-only").splitlines()]
    assert set(exported) == {"CreateEpFactories", "ReleaseEpFactory", *declared}


@elf_only
def test_the_library_links_neither_ort_nor_wgpu_and_is_never_unloaded():
    dynamic = binutils("readelf", "--dynamic")
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert needed
    assert not [name for name in needed if "onnxruntime" in name or "wgpu" in name]
    assert "NODELETE" in dynamic


def test_a_library_parted_from_wgpu_native_says_so(tmp_path):
    alone = shutil.copy(reprise.get_library_path(), tmp_path)
    done = python(
        "-m", "onnxruntime_ep_reprise", "devices", REPRISE_LIBRARY=alone, REPRISE_BACKEND="webgpu"
    )
    assert done.returncode == 1
    assert "wgpu_native" in done.stdout


def test_the_demo_builds_its_own_model_when_the_hub_is_out_of_reach(tmp_path):
    sentences = ["The ferry leaves at noon.", "Cats chase mice.", "Bread needs an oven."]
    demo = (ROOT / "examples/demo.py", "--query", "Does a cat chase mice?", *sentences)
    done = python(*demo, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert "Could not fetch" in done.stdout
    assert reprise.devices()[0]["name"] in done.stdout
    assert min(sentences, key=done.stdout.index) == "Cats chase mice."
    assert float(re.search(r"CPU provider: (\S+)", done.stdout)[1]) < 1e-4
