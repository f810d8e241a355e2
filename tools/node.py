"""Node.js from conda-forge, and the npm packages that a folder's lock file pins."""

import hashlib
import os
import shutil
from functools import cache
from pathlib import Path

from . import venv
from .process import ROOT, Environment, prepend, run

PACKAGE = "nodejs ==24.16.0"
PREFIX = ROOT / ".cache" / "node"


@cache
def _install() -> None:
    venv.require("build")
    run(venv.PYTHON, "-m", "tools.packages", "install", PREFIX, PACKAGE)


def environment(env: Environment = os.environ) -> dict[str, str]:
    _install()
    return prepend(env, "PATH", PREFIX / "bin", PREFIX)


def program(name: str) -> str:
    return shutil.which(name, path=environment()["PATH"]) or name


def npm(folder: Path, *words: str | Path) -> None:
    run(program("npm"), *words, env=environment(), cwd=folder, to_stderr=True)


def require(folder: Path) -> Path:
    """Returns the folder's node_modules, which is installed unless it has been since a change."""
    modules = folder / "node_modules"
    stamp = modules / ".installed"
    digest = hashlib.sha256((folder / "package-lock.json").read_bytes()).hexdigest()
    if not stamp.is_file() or stamp.read_text() != digest:
        npm(folder, "ci", "--ignore-scripts", "--no-audit", "--no-fund")
        stamp.write_text(digest)
    return modules
