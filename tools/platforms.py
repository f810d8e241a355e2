"""The stages that test a wheel for another system, in that system's Python."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import foreign, qemu, rust, venv, wheels, wine
from .process import ROOT, Environment, Failure, cores, run

_OPERATORS = "tests/python/ops"
_NODE_TESTS = "tests/python/conformance/test_conformance.py"
_MINILM = "tests/python/models/test_real_models.py::test_minilm"
_RUNTIME = (
    "tests/python/runtime/test_threads.py",
    "tests/python/runtime/test_unified_memory.py",
    "tests/python/provider/test_device_tensors.py",
    "tests/python/platforms/test_installed_wheel.py",
)
# pyproject.toml's, without the checkout's own package.
_FOLDERS = ". " + " ".join(f"tests/python/{name}" for name in ("device", "ops", "provider"))

# The backend, and pytest's arguments.
Plan = Sequence[tuple[str, Sequence[str]]]


def _hub_cache(env: Environment) -> Path:
    """Downloads MiniLM here, since the other system has no certificates."""
    venv.require("test")
    code = "import samples as s; print(s.minilm_path()); s.tokenize(s.MINILM, s.SENTENCES)"
    path = run(venv.PYTHON, "-c", code, env=env, cwd=ROOT / "tests/python", capture=True)
    return Path(path.strip()).parents[4]


def _test(python: foreign.Python, plan: Plan, variables: Mapping[str, str]) -> None:
    failed = []
    for backend, arguments in plan:
        print(f"-- backend={backend}")
        flags = ("-n", str(cores()), "-o", f"pythonpath={_FOLDERS}", "-m", "not full")
        try:
            python.run(
                *("-m", "pytest", "-p", "no:cacheprovider", *flags, *arguments),
                REPRISE_BACKEND=backend,
                HF_HUB_OFFLINE="1",
                **variables,
            )
        except Failure:
            failed.append(backend)
    if failed:
        raise Failure(f"tests failed with backend={', '.join(failed)}")


def windows(env: Environment, arguments: Sequence[str]) -> None:
    """`env` is this machine's. `arguments` for pytest take the place of the usual tests."""
    own = "tests/python/platforms/test_under_windows.py"
    plan: Plan = [
        ("auto", [own, *_RUNTIME, _MINILM, _OPERATORS, _NODE_TESTS]),
        ("webgpu", [*_RUNTIME, _MINILM]),
        ("webgpu", [_OPERATORS, _NODE_TESTS, "--share=1/16"]),
        ("opencl", [_NODE_TESTS, "--conformance=30"]),
    ]
    with tempfile.TemporaryDirectory() as folder, wine.python(wheels.WINDOWS.build()) as python:
        for wgsl in rust.every_family(Path(folder), "amd", env):
            rust.translate(wgsl, ".hlsl", "--shader-model", "62")
        variables = {"HF_HUB_CACHE": _hub_cache(env), "HLSL_FOLDER": Path(folder)}
        paths = {name: wine.windows_path(path) for name, path in variables.items()}
        _test(python, [("auto", arguments)] if arguments else plan, paths)


def arm(env: Environment, arguments: Sequence[str]) -> None:
    """A sample, since a compiler under emulation is some twenty times slower."""
    plan: Plan = [
        ("auto", [*_RUNTIME, _MINILM]),
        ("auto", [_NODE_TESTS, "--conformance=60"]),
        ("webgpu", [_NODE_TESTS, "--conformance=20"]),
        ("opencl", [_NODE_TESTS, "--conformance=4"]),
    ]
    python = qemu.python(wheels.ARM.build())
    _test(
        python, [("auto", arguments)] if arguments else plan, {"HF_HUB_CACHE": str(_hub_cache(env))}
    )
