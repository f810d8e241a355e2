"""lavapipe behind vulkan_driver.c. The fixture `driver` has the variables that load it."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

from tools import adapter, packages, process


def variable(name):
    """One of the wrapper's, in a process that runs on it."""
    return ctypes.c_int.in_dll(ctypes.CDLL(os.environ["FAILING_DRIVER"]), name)


def build(folder):
    """Return the variables under which it is the only one."""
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
