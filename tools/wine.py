"""A Windows Python under Wine, with ONNX Runtime's Windows wheel and Reprise's."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import adapter, debian, foreign, venv, wheels
from .process import ROOT, Environment, prepend, run

PYTHON = ROOT / ".cache" / "windows-python"
PYTHON_PACKAGE = "python 3.11.*"
_PREFIX = ROOT / ".cache" / "wine-prefix"
_LIBRARIES = "usr/lib/x86_64-linux-gnu"


def _wine() -> Path:
    """Wine 10, on the C library that it was built for."""
    root = debian.unpack_system("wine", "trixie", "amd64", "wine64", "libvulkan1")
    venv.require("install")
    loader = root / _LIBRARIES / "ld-linux-x86-64.so.2"
    for name in ("wine64", "wineserver64"):
        program, patchelf = root / "usr/lib/wine" / name, venv.program("patchelf")
        if run(patchelf, "--print-interpreter", program, capture=True).strip() != str(loader):
            run(patchelf, "--set-interpreter", loader, program)
    return root
