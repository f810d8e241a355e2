"""A loss that the driver reports. Each test has a process on lavapipe, behind vulkan_driver.c.

test_opencl.py does the same for OpenCL.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphs import mlp
from harness import ORT_ERRORS, Session, in_subprocess
from tools import adapter, packages, process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs conda-forge's lavapipe")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The variables under which it is the only one."""
    folder = tmp_path_factory.mktemp("driver")
    library, source = folder / "driver.so", Path(__file__).with_name("vulkan_driver.c")
    headers = packages.vulkan_package("vulkan-headers") / "include"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", headers, source, "-o", library], check=True)
    lavapipe = adapter.lavapipe_manifest()
    manifest = json.loads(lavapipe.read_text())
    real = lavapipe.parent / manifest["ICD"]["library_path"]
    manifest["ICD"]["library_path"] = str(library)
    (folder / "driver.json").write_text(json.dumps(manifest))
    paths = process.prepend(os.environ, "LD_LIBRARY_PATH", adapter.SOFTWARE_DRIVER / "lib")
    return {
        "LD_LIBRARY_PATH": paths["LD_LIBRARY_PATH"],
        "VK_DRIVER_FILES": str(folder / "driver.json"),
        "VK_INSTANCE_LAYERS": "",
        "REAL_DRIVER": str(real),
        "FAILING_DRIVER": str(library),
    }


def loses_the_device(where):
    session = Session(mlp())
    session.check(rows=4)
    switch = ctypes.c_int.in_dll(ctypes.CDLL(os.environ["FAILING_DRIVER"]), where)
    switch.value = 1
    with pytest.raises(ORT_ERRORS, match="device was lost"):
        session.check(rows=4)
    switch.value = 0
    with pytest.raises(ORT_ERRORS, match="device was lost"):
        session.check(rows=4)
    del session
    gc.collect()
    Session(mlp()).check(rows=4)


@pytest.mark.parametrize("where", ["at_submit", "at_wait"])
def test_on_vulkan_it_is_an_error_and_a_new_session_recovers(driver, where):
    in_subprocess(loses_the_device, where, **driver | {"REPRISE_BACKEND": "vulkan"})


@pytest.mark.parametrize("where", ["at_submit", "at_wait"])
def test_on_webgpu_it_ends_the_process_as_the_manual_says(driver, where):
    """When this fails, wgpu-native has gained a way out, and docs/limits.md is out of date."""
    with pytest.raises(
        AssertionError, match=r"(?s)panicked.*Error in wgpu(QueueSubmit|DevicePoll)"
    ):
        in_subprocess(loses_the_device, where, **driver | {"REPRISE_BACKEND": "webgpu"})
