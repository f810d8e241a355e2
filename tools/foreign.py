"""What the stages share that run a wheel in another system's Python."""

from pathlib import Path

from . import venv
from .wheels import Platform

# What the package needs, and the tests of operators, node tests and MiniLM.
_PACKAGES = """flatbuffers huggingface-hub iniconfig ml-dtypes numpy onnx onnxruntime packaging
pluggy protobuf pygments pytest pytest-xdist execnet tokenizers tqdm typing-extensions anyio certifi
click filelock fsspec h11 httpcore httpx idna pyyaml"""
_ONLY_ON_WINDOWS = "colorama==0.4.6"


def packages(platform: Platform) -> Path:
    """A folder of that system's packages, in the versions that the tests use here."""
    files = (venv.REQUIREMENTS / f"{name}.txt" for name in ("run", "test", "constraints"))
    pins = {
        line.partition("==")[0]: line for file in files for line in file.read_text().split("\n")
    }
    more = [_ONLY_ON_WINDOWS] if platform.tag.startswith("win") else []
    return venv.install_for(platform.tag, *(pins[name] for name in _PACKAGES.split()), *more)
