"""Builds the npm package in web/: the engine as WebAssembly, and the TypeScript around it."""

import shutil
from pathlib import Path

from . import node, venv
from .process import ROOT, cores, prepend, run

EMSCRIPTEN = "emscripten ==4.0.9"
PACKAGE = ROOT / "web"
ENGINE = PACKAGE / "dist" / "reprise.wasm"

_PREFIX = ROOT / ".cache" / "emscripten"
_FOLDER = ROOT / "build" / "web"


def _compile_engine() -> Path:
    venv.require("build")
    run(venv.PYTHON, "-m", "tools.packages", "install", _PREFIX, EMSCRIPTEN)
    # Its own Python and Node.js come first.
    env = prepend(venv.environment(), "PATH", _PREFIX / "bin") | {"EMCC_CORES": str(cores())}
    settings = ("-DCMAKE_BUILD_TYPE=MinSizeRel", f"-DPython_EXECUTABLE={venv.PYTHON}")
    cmake = (_PREFIX / "bin" / "emcmake", venv.program("cmake"))
    if not (_FOLDER / "build.ninja").is_file():
        run(*cmake, "-S", ROOT, "-B", _FOLDER, "-G", "Ninja", *settings, env=env, capture=True)
    run(venv.program("ninja"), f"-j{cores()}", cwd=_FOLDER, env=env, to_stderr=True)
    return _FOLDER / "reprise.min.wasm"


def build() -> None:
    engine = _compile_engine()
    node.require(PACKAGE)
    shutil.rmtree(ENGINE.parent, ignore_errors=True)
    node.npm(PACKAGE, "run", "--silent", "build")
    shutil.copy(engine, ENGINE)
    shutil.copytree(_FOLDER / "licenses", ENGINE.with_name("licenses"))


def pack(folder: Path) -> Path:
    """Returns the tarball of what was last built."""
    folder.mkdir(exist_ok=True)
    command = (node.program("npm"), "pack", "--silent", "--pack-destination", folder)
    return folder / run(*command, env=node.environment(), cwd=PACKAGE, capture=True).strip()
