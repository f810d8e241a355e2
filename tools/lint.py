"""The formatters and linters."""

from collections.abc import Callable
from pathlib import Path

from . import layers, node, tidy, venv, web
from .process import ROOT, Failure, run

ACTIONLINT = "actionlint ==1.7.12"


def _cpp_files() -> list[Path]:
    return layers.sources(ROOT / "src", ROOT / "include", ROOT / "tests", ROOT / "examples")


def _clang_format() -> None:
    files = _cpp_files()
    run(venv.program("clang-format"), "--dry-run", "--Werror", *files)
    print(f"clang-format: {len(files)} files")


def _layers() -> None:
    found = layers.violations(ROOT / "src")
    print(*found, f"layers: {len(layers.sources(ROOT / 'src'))} files", sep="\n")
    if found:
        raise Failure(f"{len(found)} includes break the layering")


def _ruff() -> None:
    run(venv.program("ruff"), "check")
    run(venv.program("ruff"), "format", "--check")


def _mypy() -> None:
    venv.require("build", "run", "test")  # For the types of what the sources import.
    run(venv.program("mypy"))


def _actionlint() -> None:
    prefix = ROOT / ".cache" / "actionlint"
    venv.require("build")
    run(venv.PYTHON, "-m", "tools.packages", "install", prefix, ACTIONLINT)
    workflows = sorted((ROOT / ".github" / "workflows").iterdir())
    run(next(prefix.glob("**/bin/actionlint*")), *workflows)
    print(f"actionlint: {len(workflows)} files")


def _eslint() -> None:
    setup = ROOT / "tools" / "eslint"
    program = node.require(setup) / "eslint" / "bin" / "eslint.js"
    node.require(web.PACKAGE)  # For the types of what the sources import.
    folders = ("python", "tests", "web/src", "web/demo", "web/bench")
    found = (path for folder in folders for path in sorted((ROOT / folder).rglob("*.*[jt]s")))
    scripts = [path for path in found if "node_modules" not in path.parts]
    flags = ("--config", setup / "eslint.config.mjs", "--max-warnings", "0")
    run(node.program("node"), program, *flags, *scripts)
    print(f"eslint: {len(scripts)} files")


def _tsc() -> None:
    program = node.require(web.PACKAGE) / "typescript" / "bin" / "tsc"
    run(node.program("node"), program, "--project", web.PACKAGE / "tsconfig.tools.json")
    print("tsc: no errors")


CHECKS: dict[str, Callable[[], None]] = {
    "clang-format": _clang_format,
    "layers": _layers,
    "ruff": _ruff,
    "mypy": _mypy,
    "actionlint": _actionlint,
    "eslint": _eslint,
    "tsc": _tsc,
    "clang-tidy": tidy.check,
}


def check(*names: str) -> None:
    """Runs the named checks, or all, and goes on after a failure so that one pass shows all."""
    venv.require("lint")
    failures = []
    for name in names or CHECKS:
        try:
            CHECKS[name]()
        except Failure as failure:
            failures.append(str(failure))
    if failures:
        raise Failure("; ".join(failures))


def format_all() -> None:
    venv.require("lint")
    run(venv.program("clang-format"), "-i", *_cpp_files())
    run(venv.program("ruff"), "check", "--fix-only", "--select", "I")
    run(venv.program("ruff"), "format")
