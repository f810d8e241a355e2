"""The builds under build/, one folder for each configuration."""

import sys
from dataclasses import dataclass
from pathlib import Path

from . import venv
from .process import ROOT, cores, run


@dataclass(frozen=True)
class Build:
    name: str
    tests: bool = True
    sanitize: str = ""

    @property
    def folder(self) -> Path:
        return ROOT / "build" / self.name

    @property
    def library(self) -> Path:
        (path,) = (
            path
            for path in (self.folder / "lib").glob("*onnxruntime_ep_reprise.*")
            if path.suffix in (".so", ".dylib", ".dll")
        )
        return path

    @property
    def test_programs(self) -> list[Path]:
        suffix = ".exe" if sys.platform == "win32" else ""
        return [self.folder / "lib" / f"reprise_{n}{suffix}" for n in ("tests", "engine_tests")]

    def configure(self) -> None:
        venv.require("build")
        settings = [
            # "Dev" keeps assertions, and has no debug information, which is slow to compile.
            f"-DCMAKE_BUILD_TYPE={'Dev' if self.tests else 'Release'}",
            *(["-DCMAKE_CXX_FLAGS_DEV=-O1"] if self.tests else []),
            f"-DREPRISE_TESTS={'ON' if self.tests else 'OFF'}",
            f"-DREPRISE_SANITIZE={self.sanitize}",
            f"-DPython_EXECUTABLE={venv.PYTHON}",
        ]
        places = ("-S", ROOT, "-B", self.folder)
        cmake = venv.program("cmake")
        run(cmake, *places, "-G", "Ninja", *settings, env=venv.environment(), capture=True)

    def compile(self) -> None:
        self.configure()
        # Progress goes to standard error, to keep it out of `./dev reprise ... --json`.
        jobs = f"-j{cores()}"
        run(venv.program("ninja"), jobs, cwd=self.folder, env=venv.environment(), to_stderr=True)


DEV = Build("dev")
RELEASE = Build("release", tests=False)
ASAN = Build("asan", sanitize="address,undefined")
TSAN = Build("tsan", sanitize="thread")
