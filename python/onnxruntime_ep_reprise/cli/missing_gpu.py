"""Works out why no GPU was found, and what to do about it."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT")
_LOADER = "libvulkan.so.1"


def advice(devices: Path = Path("/dev")) -> list[str]:
    """Sentences for a machine that offers no adapter, or only a software one."""
    if sys.platform == "darwin":
        return ["Metal offers no GPU: run on the Mac itself, outside a virtual machine or sandbox."]
    if sys.platform != "linux":
        return ["No driver offers a GPU: install or update the driver from the GPU's maker."]
    return [*_on_the_loader(), _on_the_hardware(devices)]


def _on_the_loader() -> Iterator[str]:
    try:
        ctypes.CDLL(_LOADER)
    except OSError:
        yield f"The Vulkan loader, {_LOADER}, is missing: install libvulkan1 or vulkan-loader."
    for name in filter(os.environ.get, _DRIVER_VARIABLES):
        yield f"{name} hides every Vulkan driver but {os.environ[name]}: unset it."


def _on_the_hardware(devices: Path) -> str:
    nodes = sorted([*devices.glob("nvidia[0-9]*"), *devices.glob("dri/renderD*")])
    if (devices / "dxg").exists():
        return "This is WSL, whose GPU needs Mesa's Vulkan driver dzn: install it, or use Windows."
    if not nodes:
        return (
            f"The kernel shows no GPU in {devices}: install the GPU's driver. Start a container "
            "with `--gpus all` for NVIDIA, or `--device /dev/dri` for others."
        )
    if not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return f"This user may not open {nodes[0]}: join its group, usually render or video."
    if any(node.name.startswith("nvidia") for node in nodes):
        return (
            "An NVIDIA GPU is present, but its Vulkan driver did not answer: install the driver's "
            "graphics libraries. Start a container with NVIDIA_DRIVER_CAPABILITIES=all."
        )
    return f"{nodes[0]} is present, but no Vulkan driver took it: install mesa-vulkan-drivers."
