"""What holds for an installed wheel, on any system. It runs in that system's Python."""

import importlib.metadata
from pathlib import Path

import onnxruntime_ep_reprise as reprise


def test_the_package_and_its_library_are_the_installed_ones():
    package = importlib.metadata.distribution("onnxruntime-ep-reprise")
    folder = Path(package.locate_file("onnxruntime_ep_reprise"))
    assert Path(reprise.__file__).parent == folder
    assert Path(reprise.get_library_path()).parent == folder / "lib"


def test_all_three_backends_find_an_adapter():
    problems = {backend["name"]: backend["problem"] for backend in reprise.backends()}
    assert problems == {"webgpu": None, "vulkan": None, "opencl": None}
