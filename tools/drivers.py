"""What the tests run on beside lavapipe: PoCL, SwiftShader and Vulkan's validation layer."""

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import debian, venv
from .process import ROOT, Environment, Failure, prepend, run

VALIDATION_LAYER = ROOT / ".cache" / "validation"
VALIDATION_PACKAGE = "vulkan-validation-layers ==1.4.341.0"
NEWER_POCL = ROOT / ".cache" / "pocl"
NEWER_POCL_PACKAGE = "pocl ==7.1"


def pocl_variables(env: Environment = os.environ) -> dict[str, str]:
    """What gives `env` Debian's OpenCL loader, with PoCL as its one driver."""
    tree = debian.unpack("pocl-opencl-icd", "ocl-icd-libopencl1")
    driver = tree.path("etc/OpenCL/vendors/pocl.icd")
    libraries = tree.environment(env)["LD_LIBRARY_PATH"]
    return {"LD_LIBRARY_PATH": libraries, "OCL_ICD_VENDORS": str(driver)}


def newer_pocl_variables(env: Environment = os.environ) -> dict[str, str]:
    """The same for conda-forge's PoCL, which has f16 and an LLVM of its own."""
    run(venv.PYTHON, "-m", "tools.packages", "install", NEWER_POCL, NEWER_POCL_PACKAGE)
    return {
        "LD_LIBRARY_PATH": prepend(env, "LD_LIBRARY_PATH", NEWER_POCL / "lib")["LD_LIBRARY_PATH"],
        "OCL_ICD_VENDORS": str(NEWER_POCL / "etc/OpenCL/vendors"),
    }


def swiftshader_variables() -> dict[str, str]:
    """What makes Chromium's software driver the only one for Vulkan. Its subgroups have 4 lanes."""
    tree = debian.unpack("chromium-headless-shell")
    return {"VK_DRIVER_FILES": str(tree.path("usr/lib/chromium/vk_swiftshader_icd.json"))}


@contextmanager
def _layer_messages(env: Environment, messages: list[str]) -> Iterator[dict[str, str]]:
    """Yields an environment whose processes have the layer, and collects all that it says."""
    run(venv.PYTHON, "-m", "tools.packages", "install", VALIDATION_LAYER, VALIDATION_PACKAGE)
    with tempfile.TemporaryDirectory() as scratch:
        # Each process would empty a file when it opens it, and pytest hides their output.
        pipe = Path(scratch, "messages")
        os.mkfifo(pipe)

        def collect() -> None:
            with pipe.open(errors="replace") as lines:
                messages.extend(line for line in lines if line.strip())

        reader = threading.Thread(target=collect, daemon=True)
        reader.start()
        with pipe.open("w"):  # Keeps the pipe from ending between two processes.
            yield prepend(env, "LD_LIBRARY_PATH", VALIDATION_LAYER / "lib") | {
                "VK_ADD_LAYER_PATH": str(VALIDATION_LAYER / "share/vulkan/explicit_layer.d"),
                "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
                "VK_LAYER_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
                "VK_LAYER_LOG_FILENAME": str(pipe),
                "VK_LAYER_REPORT_FLAGS": "error,warn",
                "VK_LAYER_VALIDATE_SYNC": "1",
                # Without this it knows nothing of what a shader reads and writes.
                "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
            }
        reader.join()


@contextmanager
def validated(env: Environment) -> Iterator[dict[str, str]]:
    """Yields `env` with Khronos's validation layer, and fails if the layer says anything."""
    messages: list[str] = []
    with _layer_messages(env, messages) as checked:
        run(venv.PYTHON, "-c", f"import {__name__} as d; d.misuse_vulkan()", env=checked)
    if not any("VUID-" in line for line in messages):
        raise Failure("the validation layer did not report a wrong call, so it is not at work")
    messages.clear()
    try:
        with _layer_messages(env, messages) as checked:
            yield checked
    finally:
        print(*list(dict.fromkeys(messages))[:60], sep="", end="", file=sys.stderr)
    if messages:
        raise Failure(f"the validation layer wrote {len(messages)} lines")


def misuse_vulkan() -> None:
    """Makes an instance, and asks for its groups of devices in a structure of the wrong type."""
    vulkan = ctypes.CDLL("libvulkan.so.1")
    words = ctypes.c_uint64 * 64
    application = words(0, 0, 0, 0, 0, (1 << 22 | 1 << 12) << 32)  # Version 1.1
    instance = ctypes.c_void_p()
    vulkan.vkCreateInstance(
        words(1, 0, 0, ctypes.addressof(application)), None, ctypes.byref(instance)
    )
    vulkan.vkEnumeratePhysicalDeviceGroups(instance, ctypes.byref(ctypes.c_uint32(1)), words())
    vulkan.vkDestroyInstance(instance, None)
