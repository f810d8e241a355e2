"""The stages of `./dev test`."""

import platform
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import adapter, drivers, lint, platforms, spirv, venv, web, wheels
from .build import ASAN, DEV, TSAN, Build
from .process import ROOT, Environment, Failure, cores, prepend, run

OLDEST_ORT = "1.27.0"

_SUPPRESSIONS = ROOT / "tools" / "sanitizers"
_SANITIZER_SETTINGS = {
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "LSAN_OPTIONS": f"suppressions='{_SUPPRESSIONS / 'leak.txt'}':print_suppressions=0",
    # With a shorter history, the stack that a suppression names is lost while a session loads.
    "TSAN_OPTIONS": f"suppressions='{_SUPPRESSIONS / 'thread.txt'}':history_size=7",
    # A suppression can only name a library that is still loaded.
    "VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING": "1",
}

# The tests of operators and kernels, which run on every backend and driver, and under each limit.
_KERNEL_TESTS = "tests/python/ops"
# Those of them that meet masks, infinities or NaN. PoCL compiles too slowly to run all again.
_SPECIAL_VALUE_TESTS = (
    "test_attention.py or padded_prompt or never_read or float_semantics or numeric_edges "
    "or nan or infinit"
)
# PoCL is the slowest to compile a kernel.
_QUICK_SHARES = {"auto": 24, "webgpu": 24, "vulkan": 24, "opencl": 96}
_QUICK_CONFORMANCE = 400
# The first is the one that lavapipe gets by default.
_BACKENDS = ("vulkan", "webgpu", "opencl")

# What the `backends` stage runs again on each backend.
_BACKEND_TESTS = """capture conformance/test_conformance.py models/test_real_models.py::test_minilm
ops/test_reported_faults.py provider/test_device_tensors.py
provider/test_host_process.py runtime/test_memory_return.py tracing/test_profile_events.py
tracing/test_verbose_log.py"""
_FULL_BACKEND_TESTS = "passes/test_concat_cache.py"
_VULKAN_TESTS = """device/test_automatic_precision.py device/test_matrix_units.py
device/test_pipeline_cache.py runtime/test_frame_capture.py"""
_WEBGPU_TESTS = "runtime/test_frame_capture.py runtime/test_replay.py runtime/test_threads.py"
_BACKEND_SUITES = """Budget CInterface Capture DeviceLoss DeviceTensors EngineAlone Neighbours
ParallelExecution Profile ReleaseRace Threads UnnamedGraphs"""
_CONFORMANCE_SAMPLE = 100

# Each worker may hold several large models.
_MOST_WORKERS = 4


@dataclass(frozen=True)
class Settings:
    full: bool = False
    runner_arguments: Sequence[str] = ()


class Variant(NamedTuple):
    """One way to run the kernel tests."""

    name: str
    env: Environment
    flags: Sequence[str] = ()


def _package_folder(name: str, env: Environment) -> Path:
    code = f"import importlib.util as u; print(u.find_spec({name!r}).origin)"
    return Path(run(venv.PYTHON, "-c", code, env=env, capture=True).strip()).parent


def with_ort_library(env: Environment) -> dict[str, str]:
    """Names the C library inside the onnxruntime wheel that Python would import under `env`."""
    folder = _package_folder("onnxruntime", env) / "capi"
    for pattern in ("libonnxruntime.so.*", "libonnxruntime.*dylib", "onnxruntime.dll"):
        for library in folder.glob(pattern):
            return {**env, "REPRISE_ORT_LIBRARY": str(library)}
    raise Failure(f"{folder} does not hold ORT's C library")


def _prepare(build: Build) -> dict[str, str]:
    venv.require("run")
    DEV.compile()
    if build != DEV:
        build.compile()
    # Python cannot load a sanitized library, so the plain one looks for the adapter.
    return adapter.environment(DEV) | {"REPRISE_LIBRARY": str(build.library)}


def _google_test(build: Build, env: Environment, arguments: Sequence[str]) -> None:
    launcher = []
    if build.sanitize:
        env = _SANITIZER_SETTINGS | dict(env)
        # GCC 12's sanitizers fail at start-up under the address randomisation of newer kernels.
        if shutil.which("setarch"):
            launcher = ["setarch", platform.machine(), "--addr-no-randomize"]
    # The reader's tests damage these.
    env = {
        **env,
        "REPRISE_ONNX_CASES": str(_package_folder("onnx", env) / "backend/test/data/node"),
    }
    with spirv.validated(with_ort_library(env)) as checked:
        for program in build.test_programs:
            run(*launcher, program, "--gtest_brief=1", *arguments, env=checked)


def _pytest(env: Environment, marks: str, arguments: Sequence[str]) -> None:
    venv.require("test", "bench")  # Some tests run beside Microsoft's provider.
    # By file, so that a file's fixtures are built once.
    workers = ("--numprocesses", str(min(cores(), _MOST_WORKERS)), "--dist", "loadfile")
    with spirv.validated(with_ort_library(env)) as checked:
        run(venv.PYTHON, "-m", "pytest", *workers, "-m", marks, *arguments, env=checked)


def _cpp(build: Build) -> Callable[[Settings], None]:
    return lambda settings: _google_test(build, _prepare(build), settings.runner_arguments)


def _python(settings: Settings) -> None:
    # A test that is asked for by name runs, whether or not the sample has it.
    whole = settings.full or settings.runner_arguments
    sample = [f"--conformance={_QUICK_CONFORMANCE}", "--some-cases"]
    arguments = settings.runner_arguments if whole else sample
    _pytest(_prepare(DEV), "" if settings.full else "not full", arguments)


def _kernel_tests(variants: Sequence[Variant], settings: Settings) -> None:
    """Goes on after a failure, since which variants fail says much about its cause."""
    failed = []
    for name, env, flags in variants:
        print(f"-- {name}")
        try:
            _pytest(env, "not full", [_KERNEL_TESTS, *flags, *settings.runner_arguments])
        except Failure:
            failed.append(name)
    if failed:
        raise Failure(f"the kernel tests failed on {'; '.join(failed)}")


def _share_of(variant: Variant, number: int) -> Variant:
    shares = _QUICK_SHARES[variant.env["REPRISE_BACKEND"]]
    return variant._replace(flags=(*variant.flags, f"--share={number}/{shares}"))


def _chosen_backends(env: Environment) -> Sequence[str]:
    chosen = env.get("REPRISE_BACKEND") or "auto"
    return _BACKENDS if chosen == "auto" and sys.platform == "linux" else [chosen]


def _kernels(settings: Settings) -> None:
    """Every backend, with ORT's optimiser and without. Each has its own share, unless `full`."""
    env = _prepare(DEV)
    backends = _chosen_backends(env)
    variants = []
    for backend in backends:
        on_pocl = backend == "opencl" and sys.platform == "linux"
        own = env | {"REPRISE_BACKEND": backend} | (drivers.pocl_variables(env) if on_pocl else {})
        # The stage `python` has run the first backend with the optimiser.
        if backend != backends[0]:
            variants.append(Variant(backend, own))
        variants.append(Variant(f"{backend}, unoptimised", own, ("--unoptimised",)))
    if not settings.full:
        variants = [_share_of(each, number) for number, each in enumerate(variants, 1)]
    _kernel_tests(variants, settings)


def _baseline(settings: Settings) -> None:
    env = _prepare(DEV)
    # The first is what every browser has, and the second what every Vulkan device has.
    variants = [
        Variant("baseline", {"REPRISE_BACKEND": "webgpu", **env}, ("--limits=baseline",)),
        Variant("minimum", env, ("--limits=minimum",)),
    ]
    _kernel_tests(variants, settings)


def _drivers(settings: Settings) -> None:
    if sys.platform != "linux":
        print("Not run: this stage needs Debian's Chromium and conda-forge's PoCL")
        return
    env = _prepare(DEV)
    swiftshader = env | drivers.swiftshader_variables() | {"REPRISE_BACKEND": "webgpu"}
    # It compiles as Metal does: with no infinity or NaN, and floats taken for real numbers.
    relaxed = {"REPRISE_BACKEND": "opencl", "POCL_EXTRA_BUILD_FLAGS": "-cl-fast-relaxed-math"}
    pocl = env | drivers.newer_pocl_variables(env)
    variants = [
        Variant("SwiftShader", swiftshader),
        Variant("PoCL with fast-math", pocl | relaxed, ("-k", _SPECIAL_VALUE_TESTS)),
    ]
    _kernel_tests(variants, settings)


def _on_backend(env: Environment, more_tests: str, settings: Settings) -> None:
    print(f"-- {env['REPRISE_BACKEND']}")
    suites = ":".join(f"*{name}.*" for name in _BACKEND_SUITES.split())
    _google_test(DEV, env, [f"--gtest_filter={suites}"])
    names = f"{_BACKEND_TESTS} {more_tests} {_FULL_BACKEND_TESTS if settings.full else ''}"
    tests = [f"tests/python/{name}" for name in names.split()]
    sample = [f"--conformance={_CONFORMANCE_SAMPLE}"]
    if not settings.full and not settings.runner_arguments:
        share = _BACKENDS.index(env["REPRISE_BACKEND"]) + 1
        sample += ["--some-cases", f"--share={share}/{len(_BACKENDS)}"]
    _pytest(env, "not full", [*tests, *sample, *settings.runner_arguments])


def _backends(settings: Settings) -> None:
    """Every backend, or the one that REPRISE_BACKEND names."""
    if sys.platform != "linux":
        print("Not run: this stage needs Debian's PoCL and conda-forge's validation layer")
        return
    env = _prepare(DEV)
    backends = _chosen_backends(env)
    # The other stages write lavapipe's memory in place. These copy to it, as to a discrete GPU.
    env["REPRISE_UNIFIED_MEMORY"] = "0"
    if "vulkan" in backends:
        with drivers.validated(env | {"REPRISE_BACKEND": "vulkan"}) as validated:
            _on_backend(validated, _VULKAN_TESTS, settings)
    if "webgpu" in backends:
        _on_backend(env | {"REPRISE_BACKEND": "webgpu"}, _WEBGPU_TESTS, settings)
    if "opencl" in backends:
        _on_backend(env | drivers.pocl_variables(env) | {"REPRISE_BACKEND": "opencl"}, "", settings)


def _oldest_ort(settings: Settings) -> None:
    env = _prepare(DEV)
    side = venv.install_aside(f"onnxruntime=={OLDEST_ORT}")
    env = prepend(env, "PYTHONPATH", side)
    code = "import onnxruntime; print(onnxruntime.__version__)"
    version = run(venv.PYTHON, "-c", code, env=env, capture=True).strip()
    if version != OLDEST_ORT:
        raise Failure(f"Python imports onnxruntime {version}, not the {OLDEST_ORT} in {side}")
    # With freed memory spoilt, a use of it inside ORT shows too.
    spoilt = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    _google_test(DEV, env | spoilt, ())
    _pytest(env, "oldest_ort", settings.runner_arguments)


def _install(settings: Settings) -> None:
    env = _prepare(DEV)
    venv.require("install")
    _pytest(env, "", ["tests/python/install", *settings.runner_arguments])


def _web(settings: Settings) -> None:
    env = _prepare(DEV)
    web.build()
    whole = settings.full or settings.runner_arguments
    sample = [] if whole else [f"--conformance={_CONFORMANCE_SAMPLE}"]
    marks = "" if settings.full else "not full"
    _pytest(env, marks, ["tests/python/web", *sample, *settings.runner_arguments])


def _web_kernels(settings: Settings) -> None:
    """SwiftShader has subgroups and no f16. Dawn on lavapipe has both, and `baseline` neither."""
    env = _prepare(DEV) | {"REPRISE_BACKEND": "webgpu"}
    web.build()
    variants = [
        Variant("Chromium", env, ("--web=chromium",)),
        Variant("Node.js", env, ("--web=node",)),
        Variant("Chromium, baseline", env, ("--web=chromium", "--limits=baseline")),
    ]
    _kernel_tests(variants, settings)


def _on_linux(stage: Callable[[Settings], None]) -> Callable[[Settings], None]:
    def checked(settings: Settings) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            return print("Not run: this stage needs Debian's packages for x86-64")
        stage(settings)

    return checked


def _platform_tests(name: str) -> Callable[[Settings], None]:
    """A file of tests/python/platforms that runs in this machine's Python."""
    file = f"tests/python/platforms/test_{name}.py"

    def stage(settings: Settings) -> None:
        venv.require("install")
        _pytest(_prepare(DEV), "", [file, *settings.runner_arguments])

    return _on_linux(stage)


QUICK_STAGES: dict[str, Callable[[Settings], None]] = {
    "build": lambda _: DEV.compile(),
    "lint": lambda _: lint.check(),
    "cpp": _cpp(DEV),
    "python": _python,
    "backends": _backends,
    "kernels": _kernels,
    "web": _on_linux(_web),
}
STAGES = QUICK_STAGES | {
    "windows-build": lambda _: wheels.WINDOWS.compile(),
    "baseline": _baseline,
    "drivers": _drivers,
    "web-kernels": _on_linux(_web_kernels),
    "asan": _cpp(ASAN),
    "tsan": _cpp(TSAN),
    "oldest-ort": _oldest_ort,
    "install": _install,
    "wheels": _platform_tests("wheels"),
    "windows": _on_linux(lambda s: platforms.windows(_prepare(DEV), s.runner_arguments)),
    "arm": _on_linux(lambda s: platforms.arm(_prepare(DEV), s.runner_arguments)),
    "vendors": _platform_tests("vendors"),
}


def run_stages(names: Sequence[str], settings: Settings) -> None:
    """Goes on after a failure, unless it is the build's."""
    summary, failed = [], []
    for name in names or (STAGES if settings.full else QUICK_STAGES):
        print(f"\n== {name}")
        start, outcome = time.monotonic(), "passed"
        try:
            STAGES[name](settings)
        except Failure as failure:
            print(failure, file=sys.stderr)
            failed.append(name)
            outcome = f"FAILED: {failure}"
        summary.append(f"{name:<13} {time.monotonic() - start:5.0f} s  {outcome}")
        if "build" in failed:
            break
    print("\n== summary", *summary, sep="\n")
    if failed:
        raise Failure(f"failed: {', '.join(failed)}")
