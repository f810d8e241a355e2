"""Makes sure that there is an adapter to run on: a GPU, or else a software Vulkan driver."""

import json
import subprocess
import sys
from pathlib import Path

from . import drivers, venv
from .build import Build
from .process import ROOT, Environment, Failure, prepend, run

SOFTWARE_DRIVER = ROOT / ".cache" / "lavapipe"
PACKAGES = ("mesa-lavapipe ==26.2.3", "libvulkan-loader ==1.4.357.0")


def _adapter_kinds(env: Environment) -> set[str]:
    """Asks the library itself, in a new process, since drivers read their variables once."""
    code = "import json, onnxruntime_ep_reprise as r; print(json.dumps(r.devices()))"
    command = [str(venv.PYTHON), "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if not done.stdout:
        raise Failure(f"cannot list the adapters (exit {done.returncode}): {done.stderr.strip()}")
    return {device["kind"] for device in json.loads(done.stdout)}


def lavapipe_manifest() -> Path:
    """Only this version is known to pass the tests, whatever software driver the system has."""
    run(venv.PYTHON, "-m", "tools.packages", "install", SOFTWARE_DRIVER, *PACKAGES)
    (manifest,) = (SOFTWARE_DRIVER / "share/vulkan/icd.d").glob("lvp_icd*.json")
    return manifest


def environment(build: Build) -> dict[str, str]:
    """The variables with which `build` runs models."""
    env = venv.environment() | {"REPRISE_LIBRARY": str(build.library)}
    kinds = _adapter_kinds(env)
    chosen_by_user = env.get("VK_DRIVER_FILES") or env.get("VK_ICD_FILENAMES")
    if kinds - {"software"} or (kinds and chosen_by_user) or sys.platform != "linux":
        return env

    if not kinds and env.get("REPRISE_BACKEND") == "opencl":
        env |= drivers.pocl_variables(env)
    manifest = lavapipe_manifest()
    # It needs a newer C++ library than the system's, which ORT would otherwise load first.
    env = prepend(env, "LD_LIBRARY_PATH", SOFTWARE_DRIVER / "lib")
    if not kinds and _adapter_kinds(env) - {"software"}:
        return env  # There is a GPU, and only the Vulkan loader was missing.
    print("No GPU was found: using lavapipe, a software Vulkan driver", file=sys.stderr)
    return env | {"VK_DRIVER_FILES": str(manifest)}
