"""backend=auto: what it chooses, and what it falls back to. Each test has a process."""

import shutil
import sys

import pytest

import onnxruntime_ep_reprise as reprise
from graphs import F16, F32, Graph, mlp, normal, weights
from harness import Session, assert_close, counting, in_subprocess, to_device
from onnxruntime_ep_reprise._library import keep_tuning
from test_adapters import two_adapters
from tools import adapter, drivers
from wrapped_driver import variable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs conda-forge's lavapipe")

DEFAULT = {"REPRISE_BACKEND": ""}
LANGUAGES = {"webgpu": "@compute", "vulkan": "#version", "opencl": "kernel "}


def runs_on(backend, /, **options):
    for rows in 2, 3:
        session = Session(mlp(), **options)
        feed = session.model.feed(rows=rows)
        assert_close(session.run({"x": to_device(feed["x"])}), session.reference.run(feed))
        assert LANGUAGES[backend] in session.dispatches[0]["shader"]


def chooses(backend):
    runs_on(backend)
    device = reprise.devices()[0]
    assert (device["backend"], device["runs_on"]) == (backend, backend)


def fallbacks(process):
    return [line for line in process.stderr.splitlines() if "falls back" in line]


def chooses_by_option():
    chooses("vulkan")
    runs_on("vulkan", backend="auto")
    runs_on("webgpu", backend="webgpu")


def test_lavapipe_gets_vulkan_unless_another_backend_is_named(driver):
    assert not fallbacks(in_subprocess(chooses_by_option, **driver | DEFAULT))
    in_subprocess(chooses, "webgpu", **driver | {"REPRISE_BACKEND": "webgpu"})
    in_subprocess(chooses, "vulkan", **driver | {"REPRISE_BACKEND": "auto"})


def lists(backend, has_matrices, subgroup):
    (device,) = reprise.devices()
    assert (device["runs_on"], bool(device["matrix"])) == (backend, has_matrices)
    assert device["subgroup"] == subgroup or backend == "webgpu"
    assert device["reason"]


@pytest.mark.parametrize(
    ("driver_id", "subgroup", "mixed_dots", "backend", "has_matrices"),
    [
        pytest.param(4, 8, 0, "vulkan", True, id="NVIDIA"),
        pytest.param(1, 32, 1, "vulkan", True, id="AMD's own on RDNA 3"),
        pytest.param(1, 32, 0, "vulkan", False, id="AMD's own on RDNA 2"),
        pytest.param(5, 16, 0, "vulkan", True, id="Intel Xe2"),
        pytest.param(6, 8, 0, "vulkan", False, id="Intel Alchemist"),
        pytest.param(8, 8, 0, "webgpu", False, id="Qualcomm"),
        pytest.param(23, 8, 0, "webgpu", False, id="Dozen"),
        pytest.param(999, 8, 0, "webgpu", False, id="unknown"),
    ],
)
def test_the_table_of_drivers(driver, driver_id, subgroup, mixed_dots, backend, has_matrices):
    pose = {"POSE_DRIVER": driver_id, "POSE_SUBGROUP": subgroup, "POSE_MIXED_DOTS": mixed_dots}
    variables = {name: str(value) for name, value in pose.items()} | driver | DEFAULT
    in_subprocess(lists, backend, has_matrices, subgroup, **variables, LP_NATIVE_VECTOR_WIDTH="256")


def fails_to_open_once():
    variable("refusals").value = 1
    chooses("webgpu")


def test_a_backend_that_does_not_open_is_passed_over(driver):
    (line,) = fallbacks(in_subprocess(fails_to_open_once, **driver | DEFAULT))
    assert "falls back to webgpu" in line
    assert "vulkan did not open" in line


def test_an_old_driver_gets_webgpu(driver):
    old = {"POSE_VERSION": str(1 << 22 | 2 << 12)}
    (line,) = fallbacks(in_subprocess(chooses, "webgpu", **driver | DEFAULT | old))
    assert "Vulkan 1.3" in line


def test_without_wgpu_there_is_still_vulkan(driver, tmp_path):
    alone = {"REPRISE_LIBRARY": shutil.copy(reprise.get_library_path(), tmp_path)}
    (line,) = fallbacks(in_subprocess(chooses, "vulkan", **driver | DEFAULT | alone))
    assert "libwgpu_native.so" in line


@pytest.mark.full
def test_without_a_vulkan_driver_there_is_still_opencl(tmp_path):
    variables = drivers.pocl_variables() | DEFAULT | {"VK_DRIVER_FILES": str(tmp_path)}
    (line,) = fallbacks(in_subprocess(chooses, "opencl", **variables))
    assert "libvulkan1" in line


def keeps_the_ids():
    webgpu = reprise.backends()[0]["devices"]
    assert [each["name"] for each in reprise.devices()] == [each["name"] for each in webgpu]
    Session(mlp(), deviceId=1).check(rows=2)
    # Pipelines are shared within an adapter.
    for number, compiles in (1, False), (0, True):
        with counting() as growth:
            Session(mlp(), backend="vulkan", deviceId=number).check(rows=2)
        assert (growth["shader_compilations"] > 0) == compiles


def test_an_id_of_webgpus_list_picks_the_same_card(tmp_path):
    in_subprocess(keeps_the_ids, **two_adapters(tmp_path, "webgpu") | DEFAULT)


def skips_a_card_that_vulkan_lacks():
    listed = [(each["backend"], each["runs_on"]) for each in reprise.devices()]
    assert len(reprise.backends()[1]["devices"]) == 1
    assert listed == [("webgpu", "webgpu"), ("auto", "vulkan")], listed
    runs_on("webgpu", deviceId=0)
    runs_on("vulkan", deviceId=1)


def test_ids_hold_where_vulkan_numbers_the_cards_otherwise(driver):
    variables = {
        "VK_DRIVER_FILES": f"{adapter.lavapipe_manifest()}:{driver['VK_DRIVER_FILES']}",
        "VK_LOADER_DISABLE_SELECT": "1",
        "POSE_MODEL": "7",
        "POSE_VERSION": str(1 << 22 | 2 << 12),
    }
    in_subprocess(skips_a_card_that_vulkan_lacks, **driver | DEFAULT | variables)


def takes_webgpus_winners():
    def tile_of(dtype, **options):
        graph = Graph(
            "y = MatMul(x, w)",
            x=normal(48, 96, dtype=dtype),
            w=weights(96, 40, fan_in=96, dtype=dtype),
        )
        session = Session(graph, **options)
        session.check()
        return session.dispatches[0]["variant"]

    old, new = "16x32x16/4x4/1/1", "32x16x16/4x4/1/1"
    keep_tuning(0, [f"{name} 1x48x40x96 {old}" for name in ("f32", "f16")], "webgpu")
    assert tile_of(F32) == old
    assert tile_of(F32, backend="vulkan") != old
    # It was measured where there was no matrix unit to beat.
    assert "m" in tile_of(F16)
    keep_tuning(0, [f"f32 1x48x40x96 {new}"])
    assert (tile_of(F32), tile_of(F32, backend="webgpu")) == (new, old)


def test_a_tuning_file_of_webgpu_applies_on_vulkan(driver, tmp_path):
    in_subprocess(takes_webgpus_winners, **driver | DEFAULT, REPRISE_CACHE_DIR=str(tmp_path))
