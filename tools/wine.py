"""A Windows Python under Wine, with ONNX Runtime's Windows wheel and Reprise's."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import adapter, debian, display, drivers, foreign, venv, wheels
from .process import ROOT, run

_PYTHON = ROOT / ".cache" / "windows-python"
_PACKAGES = ("python ==3.11.16", "pip")
_PREFIX = ROOT / ".cache" / "wine-prefix"


def _adapt(root: Path) -> None:
    """Makes Wine run from `root`, on the newer C library that is there."""
    venv.require("install")
    libraries, programs = root / "usr/lib/x86_64-linux-gnu", root / "usr/lib/wine"
    # Unlike LD_LIBRARY_PATH, this path does not reach the programs that a driver starts.
    changes = ("--set-interpreter", libraries / "ld-linux-x86-64.so.2")
    paths = ("--force-rpath", "--set-rpath", f"{adapter.SOFTWARE_DRIVER / 'lib'}:{libraries}")
    for source, name in ("wine64", "wine64"), ("wineserver64", "wineserver"):
        patchelf = venv.program("patchelf")
        run(patchelf, *changes, *paths, "--output", programs / name, programs / source)
    if not (root / "usr/share/wine/wine").exists():  # The server looks there for its code pages.
        (root / "usr/share/wine/wine").symlink_to(".")
    # Debian's installer would have added this.
    system = _PREFIX / "drive_c/windows/system32"
    system.mkdir(parents=True, exist_ok=True)
    shutil.copy(root / "usr/x86_64-w64-mingw32/lib/zlib1.dll", system)


def windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


@contextmanager
def python(wheel: Path) -> Iterator[foreign.Python]:
    root = debian.unpack_system("wine", "trixie", "amd64", "wine64", "libvulkan1")
    programs = root / "usr/lib/wine"
    env = foreign.environment() | {
        "VK_DRIVER_FILES": str(adapter.lavapipe_manifest()),
        "WINEPREFIX": str(_PREFIX),
        "WINELOADER": str(programs / "wine64"),
        "WINESERVER": str(programs / "wineserver"),
        "WINEDEBUG": "-all",
        # Wine's own C runtime lacks what NumPy needs. No installer or debugger may open a window.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
        "WINE_D3D_CONFIG": "renderer=vulkan",
        "LC_ALL": "C.UTF-8",
    }
    env |= drivers.pocl_variables(env)
    _adapt(root)
    run(venv.PYTHON, "-m", "tools.packages", "install", "--platform=win-64", _PYTHON, *_PACKAGES)
    packages = windows_path(foreign.packages(wheels.WINDOWS, "3.11"))
    (_PYTHON / "Lib/site-packages/tests.pth").write_text(packages)
    with display.xvfb() as (_, screen):
        found = foreign.Python([programs / "wine64", _PYTHON / "python.exe"], env | screen)
        try:
            flags = ("--quiet", "--no-index", "--no-deps", "--no-warn-script-location")
            found.run("-m", "pip", "install", *flags, "--force-reinstall", windows_path(wheel))
            yield found
        finally:
            subprocess.run([programs / "wineserver", "--kill"], env=env)
