"""The wheels. Zig's Clang builds each of them on any system, so they need no SDK."""

import json
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from . import venv
from .process import ROOT, Failure, cores, run

DIST = ROOT / "dist"


@dataclass(frozen=True)
class Platform:
    name: str
    target: str  # Zig's. The versions are the oldest that ONNX Runtime's own wheels run on.
    tag: str

    @property
    def folder(self) -> Path:
        return ROOT / "build" / self.name

    def bundled_packages(self) -> Path:
        """A folder of that system's own wgpu-native and, for Windows, DXC."""
        wanted = ("wgpu", "onnxruntime-ep-webgpu") if self == WINDOWS else ("wgpu",)
        return venv.install_for(self.tag, *map(venv.build_pin, wanted))

    def settings(self) -> dict[str, str | Path]:
        venv.require("build", "wheel")
        code = "import ziglang; print(ziglang.__path__[0])"
        zig = Path(run(venv.PYTHON, "-c", code, capture=True).strip())
        return {
            "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake" / "Zig.cmake",
            "REPRISE_ZIG": (zig / ("zig.exe" if sys.platform == "win32" else "zig")).as_posix(),
            "REPRISE_ZIG_TARGET": self.target,
            "REPRISE_TARGET_PACKAGES": self.bundled_packages().as_posix(),
        }

    def compile(self) -> None:
        """Only sees that every file compiles, with no warning. Linking would take minutes more."""
        settings = self.settings() | {
            "CMAKE_COMPILE_WARNING_AS_ERROR": "ON",
            "Python_EXECUTABLE": venv.PYTHON,
        }
        folder, env = self.folder.with_suffix(".unlinked"), _environment()
        flags = [f"-D{name}={value}" for name, value in settings.items()]
        run(
            venv.program("cmake"),
            "-S",
            ROOT,
            "-B",
            folder,
            "-GNinja",
            *flags,
            env=env,
            capture=True,
        )
        units = json.loads((folder / "compile_commands.json").read_text())
        objects = [os.path.relpath(folder / unit["output"], folder) for unit in units]
        run(venv.program("ninja"), "--quiet", f"-j{cores()}", *objects, cwd=folder, env=env)
        print(f"{self.name}: {len(objects)} files compile")

    def build(self) -> Path:
        """Returns the wheel."""
        settings = {f"cmake.define.{name}": value for name, value in self.settings().items()} | {
            "build-dir": self.folder,
            "install.strip": "false",  # The linker has done it.
            "wheel.tags": f"py3-none-{self.tag}",
        }
        flags = ["--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
        flags += [f"--config-settings={name}={value}" for name, value in settings.items()]
        pattern = f"onnxruntime_ep_reprise-*-{self.tag}.whl"
        for earlier in DIST.glob(pattern):
            earlier.unlink()
        print(f"Building for {self.name}, which takes some minutes the first time", file=sys.stderr)
        run(venv.PYTHON, "-m", "pip", "wheel", "-q", *flags, "-w", DIST, ROOT, env=_environment())
        (wheel,) = DIST.glob(pattern)
        return wheel


LINUX = Platform("linux_x86_64", "x86_64-linux-gnu.2.28", "manylinux_2_28_x86_64")
ARM = Platform("linux_aarch64", "aarch64-linux-gnu.2.28", "manylinux_2_28_aarch64")
WINDOWS = Platform("win_amd64", "x86_64-windows-gnu", "win_amd64")
MACOS = Platform("macos_arm64", "aarch64-macos.14.0", "macosx_14_0_arm64")
PLATFORMS = {each.name: each for each in (LINUX, ARM, WINDOWS, MACOS)}


def native() -> Platform:
    system = {"win32": "win", "darwin": "macos"}.get(sys.platform, sys.platform)
    name = f"{system}_{platform.machine().lower()}"
    if name not in PLATFORMS:
        raise Failure(f"there is no wheel for {name}: `pip wheel .` uses the system's compiler")
    return PLATFORMS[name]


def _environment() -> dict[str, str]:
    cache = str(ROOT / ".cache" / "zig")
    return venv.environment() | {
        "CMAKE_GENERATOR": "Ninja",  # Visual Studio's would take its own compiler.
        "ZIG_GLOBAL_CACHE_DIR": cache,
        "ZIG_LOCAL_CACHE_DIR": cache,
        "CMAKE_BUILD_PARALLEL_LEVEL": str(cores()),
    }
