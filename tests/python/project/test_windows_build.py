"""The code that differs on Windows compiles and links with MinGW. It is not run."""

import subprocess
import sys
from pathlib import Path

import pytest

from tools import debian, packages

SOURCES = Path(__file__).parents[3] / "src"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's cross compiler")
def test_the_device_layer_links_for_windows(tmp_path):
    tree = debian.unpack("g++-mingw-w64-x86-64-posix")
    differing = {file for file in SOURCES.rglob("*.cpp") if "_WIN32" in file.read_text()}
    assert {"hidden_window.cpp", "presenter.cpp", "renderdoc.cpp"} <= {f.name for f in differing}
    # One unit, which compiles several times faster than its parts.
    needed = ("base/copy.cpp", "base/parallel.cpp", "base/text.cpp", "base/json.cpp")
    needed += ("base/subprocess.cpp", "runtime/frame_capture.cpp")
    # The Vulkan backend is built only on Linux.
    devices = {*SOURCES.glob("device/**/*.cpp")} - {*SOURCES.glob("device/vulkan/*.cpp")}
    parts = sorted({*differing, *devices, *map(SOURCES.joinpath, needed)})
    unit = tmp_path / "all.cpp"
    unit.write_text(
        "".join(f'#include "{part}"\n' for part in parts)
        + "".join(
            f"namespace reprise::shader {{ Source print_{name}(const Module&) {{ throw 0; }} }}\n"
            for name in ("wgsl", "glsl", "opencl")
        )
    )
    command = ["x86_64-w64-mingw32-g++-posix", "-std=c++20", "-DNOMINMAX", "-shared", unit]
    command += ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"]
    command += ["-I", SOURCES, "-isystem", packages.wgpu(), "-o", tmp_path / "device.dll"]
    command += ["-isystem", packages.opencl_headers()]
    command += ["-isystem", packages.json_package() / "include"]
    subprocess.run(command, env=tree.environment(), check=True)
    listing = ["x86_64-w64-mingw32-objdump", "-p", tmp_path / "device.dll"]
    assert "CreateWindowExW" in subprocess.check_output(listing, env=tree.environment(), text=True)
