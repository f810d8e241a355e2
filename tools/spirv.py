"""Puts every SPIR-V module that a test compiles through Khronos's validator."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from . import venv
from .process import Environment, Failure, cores, run


def complaints(modules: list[Path]) -> list[str]:
    tools = Path(run(venv.PYTHON, "-m", "tools.packages", "spirv-tools", capture=True).strip())

    def complaint(module: Path) -> str:
        command = [str(tools / "bin/spirv-val"), "--target-env", "vulkan1.3", str(module)]
        done = subprocess.run(command, capture_output=True, text=True)
        return f"{module.name}: {done.stderr}" if done.returncode else ""

    with ThreadPoolExecutor(cores()) as pool:
        return list(filter(None, pool.map(complaint, modules)))


@contextmanager
def validated(env: Environment) -> Iterator[dict[str, str]]:
    """Yields `env` with a folder for shaders, and fails if one that lands there is not valid."""
    if sys.platform != "linux":
        yield dict(env)
        return
    with tempfile.TemporaryDirectory() as folder:
        yield {**env, "REPRISE_SHADER_DIR": folder}
        if modules := sorted(Path(folder).glob("*.spv")):
            found = complaints(modules)
            print(*found[:10], f"spirv-val: {len(modules)} modules, {len(found)} invalid", sep="\n")
            if found:
                raise Failure(f"spirv-val rejects {len(found)} modules")
