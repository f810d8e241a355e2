"""The commands of ./dev. Each sets up what it needs, under .venv, .cache and build."""

import argparse
import io
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from . import adapter, lint, testing, venv, web, wheels
from .build import DEV, RELEASE, Build
from .process import ROOT, Environment, Failure

PEER_BUILD = "onnxruntime-webgpu==1.27.0"
CUDA_BUILD = "onnxruntime-gpu==1.32.0"


def _launch(build: Build, groups: Sequence[str], command: Sequence[str | Path]) -> int:
    venv.require("run", *groups)
    build.compile()
    env = testing.with_ort_library(adapter.environment(build))
    try:
        return subprocess.run(command, env=env).returncode
    except OSError as error:
        raise Failure(f"cannot start {command[0]}: {error.strerror}") from error


def _on_the_web(module: str, words: Sequence[str], env: Environment) -> int:
    venv.require("run")
    web.build()
    rest = [word for word in words if word != "--web"]
    return subprocess.run([str(venv.PYTHON), "-m", module, *rest], env=env).returncode


def _demo(words: Sequence[str]) -> int:
    """rank sentences with MiniLM on the device, and compare with the CPU; --web in a browser"""
    if "--web" in words:
        return _on_the_web("tools.web_demo", words, venv.environment())
    return _launch(RELEASE, [], [venv.PYTHON, ROOT / "examples" / "demo.py", *words])


def _bench(words: Sequence[str]) -> int:
    """run the benchmark in bench/; --web for the npm package"""
    venv.require("run", "test", "bench")
    if "--web" in words:
        DEV.compile()
        return _on_the_web("bench.web", words, adapter.environment(DEV))
    RELEASE.compile()
    # Microsoft's plugin lists no device where ORT sees no GPU, as in many containers.
    probe = [str(venv.PYTHON), "-c", "from bench.contenders import start_peer; start_peer(None)"]
    if subprocess.run(probe, env=adapter.environment(RELEASE), capture_output=True).returncode:
        words = ["--peer-folder", str(venv.install_aside(PEER_BUILD)), *words]
    if shutil.which("nvidia-smi"):
        words = ["--cuda-folder", str(venv.install_aside(CUDA_BUILD)), *words]
    return _launch(RELEASE, [], [venv.PYTHON, "-m", "bench", *words])


def _reprise(words: Sequence[str]) -> int:
    """run the `reprise` command from this checkout"""
    return _launch(RELEASE, [], [venv.PYTHON, "-m", "onnxruntime_ep_reprise", *words])


def _exec(words: Sequence[str]) -> int:
    """run any command against the development build: ./dev exec python script.py"""
    if not words:
        raise Failure("exec needs a command")
    return _launch(DEV, [], words)


def _parser(name: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"./dev {name}", description=COMMANDS[name].__doc__)


def _add_names(parser: argparse.ArgumentParser, kind: str, known: Collection[str]) -> None:
    # Not `choices`, which Python 3.11 also applies to an empty list.
    def checked(name: str) -> str:
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return name

    parser.add_argument(
        "names", nargs="*", type=checked, metavar=kind, help=f"only these: {', '.join(known)}"
    )


def _test(words: Sequence[str]) -> int:
    """build, lint, and run the C++ and Python tests; --full adds the slow ones"""
    parser = _parser("test")
    parser.epilog = "After one stage, `-- ARGUMENTS` go to its runner: ./dev test python -- -k gemm"
    parser.add_argument(
        "--full",
        action="store_true",
        help="add slow tests, more limits and drivers, sanitizers, the oldest ORT and an install",
    )
    _add_names(parser, "STAGE", testing.STAGES)
    split = words.index("--") if "--" in words else len(words)
    arguments, rest = parser.parse_args(words[:split]), words[split + 1 :]
    if rest and len(arguments.names) != 1:
        parser.error("arguments after -- need exactly one stage")
    testing.run_stages(arguments.names, testing.Settings(arguments.full, rest))
    return 0


def _build(words: Sequence[str]) -> int:
    """build the library and the C++ tests in build/dev; --web the npm package"""
    parser = _parser("build")
    parser.add_argument("--release", action="store_true", help="optimised, in build/release")
    parser.add_argument("--web", action="store_true", help="the npm package, in dist/")
    arguments = parser.parse_args(words)
    if arguments.web:
        web.build()
        print(web.pack(ROOT / "dist"))
    else:
        (RELEASE if arguments.release else DEV).compile()
    return 0


def _wheel(words: Sequence[str]) -> int:
    """build a wheel for this system or another, into dist/"""
    parser = _parser("wheel")
    parser.add_argument("--platform", choices=wheels.PLATFORMS, help="by default, this machine's")
    name = parser.parse_args(words).platform
    print((wheels.PLATFORMS[name] if name else wheels.native()).build())
    return 0


def _lint(words: Sequence[str]) -> int:
    """check formatting, layering, types, workflows and clang-tidy's rules"""
    parser = _parser("lint")
    _add_names(parser, "CHECK", lint.CHECKS)
    lint.check(*parser.parse_args(words).names)
    return 0


def _format(words: Sequence[str]) -> int:
    """format the C++ and Python sources in place"""
    _parser("format").parse_args(words)
    lint.format_all()
    return 0


COMMANDS: dict[str, Callable[[Sequence[str]], int]] = {
    "demo": _demo,
    "test": _test,
    "build": _build,
    "wheel": _wheel,
    "lint": _lint,
    "format": _format,
    "bench": _bench,
    "reprise": _reprise,
    "exec": _exec,
}


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # In a log, keeps order with the programs run.
    listed = "\n".join(f"  {name:<8} {command.__doc__}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="./dev",
        usage="./dev COMMAND [ARGUMENTS]",
        description=f"{__doc__}\n\ncommands:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    try:
        return COMMANDS[name](sys.argv[2:])
    except Failure as failure:
        print(f"./dev {name}: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
