"""What the stages share that run a wheel in another system's Python."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import venv
from .process import ROOT, Environment, Failure
from .wheels import Platform

# What the package needs, and the tests of operators, node tests and MiniLM.
_PACKAGES = """flatbuffers huggingface-hub iniconfig ml-dtypes numpy onnx onnxruntime packaging
pluggy protobuf pygments pytest pytest-xdist execnet tokenizers tqdm typing-extensions anyio certifi
click filelock fsspec h11 httpcore httpx idna pyyaml xxhash"""
_ONLY_ON_WINDOWS = "colorama==0.4.6"


@dataclass(frozen=True)
class Python:
    command: Sequence[str | Path]
    env: Environment

    def run(self, *arguments: str | Path, **variables: str) -> None:
        """Its output comes through a pipe, since Python under Wine cannot write to a file."""
        with subprocess.Popen(
            [*self.command, *arguments],
            env={**self.env, **variables},
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                print(line, end="")
        if process.returncode != 0:
            raise Failure(
                f"python {' '.join(map(str, arguments[:2]))} exited with {process.returncode}"
            )


def environment() -> dict[str, str]:
    """With nothing that would find the checkout's package or library instead of the wheel's."""
    own = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "LD_LIBRARY_PATH", "REPRISE_LIBRARY")
    kept = {name: value for name, value in os.environ.items() if name not in own}
    return kept | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1"}


def packages(platform: Platform, python: str) -> Path:
    """A folder of that system's packages, in the versions that the tests use here."""
    files = (venv.REQUIREMENTS / f"{name}.txt" for name in ("run", "test", "constraints"))
    pins = {
        line.partition("==")[0]: line for file in files for line in file.read_text().split("\n")
    }
    more = [_ONLY_ON_WINDOWS] if platform.tag.startswith("win") else []
    return venv.install_for(
        platform.tag, *(pins[name] for name in _PACKAGES.split()), *more, python=python
    )
