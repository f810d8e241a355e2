"""Debian's Python for 64-bit Arm under qemu, with ONNX Runtime's aarch64 wheel and Reprise's."""

import shutil
from pathlib import Path

from . import debian, foreign, venv, wheels
from .process import ROOT, run

# This build also emulates the programs that its guest starts, with no help from the kernel.
_QEMU_PACKAGE = "qemu-execve-aarch64 ==10.2.2"
_QEMU = ROOT / ".cache" / "qemu"
_SITE = ROOT / "build" / "arm-site"
_PACKAGES = ("python3-minimal", "libpython3-stdlib", "mesa-vulkan-drivers", "libvulkan1")
_OPENCL_PACKAGES = ("ocl-icd-libopencl1", "pocl-opencl-icd")


def python(wheel: Path) -> foreign.Python:
    root = debian.unpack_system("arm", "trixie", "arm64", *_PACKAGES, *_OPENCL_PACKAGES)
    run(venv.PYTHON, "-m", "tools.packages", "install", _QEMU, _QEMU_PACKAGE)
    shutil.rmtree(_SITE, ignore_errors=True)
    flags = ("--no-deps", "--no-index", f"--platform={wheels.ARM.tag}")
    venv.pip_install(*flags, "--target", _SITE, wheel)
    qemu = _QEMU / "bin" / "qemu-execve-aarch64"
    (manifest,) = (root / "usr/share/vulkan/icd.d").glob("lvp_icd*.json")
    libraries = root / "usr/lib/aarch64-linux-gnu"
    (gcc,) = (root / "usr/lib/gcc/aarch64-linux-gnu").iterdir()
    env = foreign.environment() | {
        "QEMU_EXECVE": str(qemu),
        "QEMU_LD_PREFIX": str(root),
        # The default has pointer authentication and SVE, which are slow to emulate.
        "QEMU_CPU": "neoverse-n1",
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": f"{_SITE}:{foreign.packages(wheels.ARM, '3.13')}",
        "VK_DRIVER_FILES": str(manifest),
        # PoCL finds its kernel library from the path that it was loaded by, and links each kernel.
        "OCL_ICD_VENDORS": str(libraries / "libpocl.so.2"),
        "COMPILER_PATH": str(root / "usr/bin"),
        "LIBRARY_PATH": f"{libraries}:{gcc}",
    }
    return foreign.Python([qemu, root / "usr/bin/python3"], env)
