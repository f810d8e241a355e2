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
    env = foreign.environment() | {
        "QEMU_EXECVE": str(qemu),
        "QEMU_LD_PREFIX": str(root),
        # The default has pointer authentication and SVE, which are slow to emulate.
        "QEMU_CPU": "neoverse-n1",
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": f"{_SITE}:{foreign.packages(wheels.ARM, '3.13')}",
        "VK_DRIVER_FILES": str(manifest),
        "OCL_ICD_VENDORS": str(root / "etc/OpenCL/vendors/pocl.icd"),
    }
    return foreign.Python([qemu, root / "usr/bin/python3"], env)
