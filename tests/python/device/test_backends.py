"""Several backends in one process, and backends that a machine lacks."""

import sys
from itertools import permutations
from pathlib import Path

import pytest

from graphs import mlp
from harness import (
    ORT_ERRORS,
    Session,
    assert_close,
    bind,
    counting,
    device_zeros,
    in_subprocess,
    open_session,
    to_device,
)
from test_adapters import two_adapters
from tools import drivers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's PoCL")

BACKENDS = ("webgpu", "vulkan", "opencl")
# WebGPU loads Vulkan's too.
LIBRARIES = {"webgpu": "libwgpu_native", "opencl": "libOpenCL"}


def hands_tensors_around():
    sessions = [Session(mlp(), backend=backend) for backend in BACKENDS]
    for first, second in permutations(sessions, 2):
        feed = first.model.feed(rows=6)
        (middle,) = first.reference.run(feed)
        expected = second.reference.run({"x": middle})
        for target in ("webgpu", device_zeros(6, 16)):
            binding = bind(first, {"x": to_device(feed["x"])}, {"y": target})
            first.ort.run_with_iobinding(binding)
            (tensor,) = binding.get_outputs()
            assert_close(second.run({"x": tensor}), expected)
            assert_close([tensor.numpy()], [middle])
            # The first session's recording names the tensor, wherever that is now.
            tensor.update_inplace(0 * middle)
            first.ort.run_with_iobinding(binding)
            assert_close(second.run({"x": binding.get_outputs()[0]}), expected)


def test_a_device_tensor_goes_from_any_backend_to_any_other():
    in_subprocess(hands_tensors_around, **drivers.pocl_variables())


def finds_the_card_in_another_backend():
    Session(mlp(), backend="vulkan", deviceId=1).check(rows=2)
    # Pipelines are shared within an adapter.
    for number, compiles in (1, False), (0, True):
        with counting() as growth:
            Session(mlp(), backend="vulkan", device_id=number).check(rows=2)
        assert (growth["shader_compilations"] > 0) == compiles
    with pytest.raises(ORT_ERRORS, match=r"backend=opencl has no adapter .*with deviceId"):
        open_session(mlp(), backend="opencl", device_id=1)


def test_a_device_that_ort_chose_is_found_in_another_backend_or_refused(tmp_path):
    environment = drivers.pocl_variables() | two_adapters(tmp_path, "webgpu")
    in_subprocess(finds_the_card_in_another_backend, **environment, REPRISE_BACKEND="webgpu")


def loads_only_what_is_chosen(order):
    def loaded():
        maps = Path("/proc/self/maps").read_text()
        return {backend for backend, library in LIBRARIES.items() if library in maps}

    for count, backend in enumerate(order, 1):
        Session(mlp(), backend=backend).check(rows=2)
        assert loaded() == set(order[:count]) - {"vulkan"}


@pytest.mark.parametrize("order", [BACKENDS, BACKENDS[::-1]], ids="-".join)
def test_a_library_is_loaded_only_when_its_backend_is_chosen(order):
    environment = drivers.pocl_variables() | {"REPRISE_BACKEND": order[0]}
    in_subprocess(loads_only_what_is_chosen, order, **environment)


def lacks(backend, advice, other):
    with pytest.raises(ORT_ERRORS, match=advice):
        open_session(mlp(), backend=backend)
    Session(mlp(), backend=other).check(rows=2)


@pytest.mark.parametrize(
    ("backend", "files", "advice", "other"),
    [
        ("opencl", ["libOpenCL.so.1", "libOpenCL.so"], "Install.*ocl-icd-libopencl1", "webgpu"),
        ("vulkan", ["libvulkan.so.1", "libvulkan.so"], "Install.*libvulkan1", "opencl"),
    ],
)
def test_a_missing_library_says_what_to_install(tmp_path, backend, files, advice, other):
    # The dynamic linker gives up at a file that is no library.
    for name in files:
        (tmp_path / name).touch()
    environment = drivers.pocl_variables() | {"REPRISE_BACKEND": backend}
    environment["LD_LIBRARY_PATH"] = f"{tmp_path}:{environment['LD_LIBRARY_PATH']}"
    in_subprocess(lacks, backend, advice, other, **environment)


@pytest.mark.parametrize(
    ("backend", "variable", "advice", "other"),
    [
        ("opencl", "OCL_ICD_VENDORS", "Install.*pocl-opencl-icd", "webgpu"),
        ("vulkan", "VK_DRIVER_FILES", "Install.*mesa-vulkan-drivers", "opencl"),
    ],
)
def test_a_missing_driver_says_what_to_install(tmp_path, backend, variable, advice, other):
    environment = drivers.pocl_variables() | {"REPRISE_BACKEND": backend, variable: str(tmp_path)}
    in_subprocess(lacks, backend, advice, other, **environment)
