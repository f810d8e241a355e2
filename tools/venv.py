"""The Python environment inside the checkout. Only the standard library is available here."""

import hashlib
import os
import sys
import tomllib
from pathlib import Path

from .folders import make_once
from .process import ROOT, Failure, prepend, run

VENV = ROOT / ".venv"
REQUIREMENTS = ROOT / "requirements"


def program(name: str, venv: Path = VENV) -> Path:
    return venv / "Scripts" / f"{name}.exe" if sys.platform == "win32" else venv / "bin" / name


PYTHON = program("python")


def environment() -> dict[str, str]:
    """The variables with which the checkout's own tools and Python sources are used."""
    env = prepend(os.environ, "PATH", PYTHON.parent)
    # Packages are installed uncompiled, and every process would otherwise parse PyTorch again.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return prepend(env, "PYTHONPATH", ROOT / "python", ROOT) | {"ORT_DISABLE_TELEMETRY": "1"}


def create(venv: Path) -> None:
    # pip arrives last, so an environment without it was interrupted.
    if not program("pip", venv).exists():
        try:
            run(sys.executable, "-m", "venv", venv)
        except Failure as failure:
            raise Failure(f"{failure}; Debian and Ubuntu need python3-venv") from failure


def pip_install(*arguments: str | Path, venv: Path = VENV) -> None:
    options = ("--quiet", "--no-compile", "--disable-pip-version-check")
    run(program("python", venv), "-m", "pip", "install", *options, *arguments)


def install_aside(requirement: str) -> Path:
    """Returns a folder that holds one package, which would clash with one of the environment's."""

    def make(scratch: Path) -> Path:
        pip_install("--no-deps", "--target", scratch / "package", requirement)
        return scratch / "package"

    return make_once(ROOT / ".cache" / requirement.replace("==", "-"), make)


def install_for(tag: str, *requirements: str, python: str = "3.11") -> Path:
    """Returns a folder of exactly these packages, as a Python on another system has them."""
    digest = hashlib.sha256(" ".join([python, *requirements]).encode()).hexdigest()
    # pip takes only the very tags that it is given.
    older = ("manylinux_2_27", "manylinux_2_26", "manylinux_2_24", "manylinux2014")
    tags = dict.fromkeys([tag, *(tag.replace("manylinux_2_28", each) for each in older)])

    def make(scratch: Path) -> Path:
        flags = ["--no-deps", "--only-binary=:all:", f"--python-version={python}"]
        flags += [f"--platform={each}" for each in tags]
        pip_install(*flags, "--target", scratch / "packages", *requirements)
        return scratch / "packages"

    return make_once(ROOT / ".cache" / f"{tag}-{digest[:8]}", make)


def require_aside(*groups: str) -> Path:
    """Returns a folder that holds exactly requirements/GROUP.txt, to go before the environment."""
    files = [REQUIREMENTS / f"{group}.txt" for group in groups]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    def make(scratch: Path) -> Path:
        listed = [f"--requirement={file}" for file in files]
        pip_install("--no-deps", "--target", scratch / "packages", *listed)
        return scratch / "packages"

    return make_once(ROOT / ".cache" / "-".join([*groups, digest[:8]]), make)


def build_requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    return list(project["build-system"]["requires"])


def build_pin(name: str) -> str:
    """NAME==VERSION from [build-system], whichever systems it is for."""
    pins = (each.partition(";")[0] for each in build_requirements())
    return next(pin for pin in pins if pin.startswith(f"{name}=="))


def require(*groups: str) -> None:
    """Installs requirements/GROUP.txt for each group, unless that was done since it changed.

    The group "build" is [build-system] of pyproject.toml.
    """
    create(VENV)
    constraints = REQUIREMENTS / "constraints.txt"
    for group in groups:
        path = REQUIREMENTS / f"{group}.txt"
        wanted = build_requirements() if group == "build" else [f"--requirement={path}"]
        listed = wanted if group == "build" else [path.read_text()]
        content = "\n".join([*listed, constraints.read_text()])
        digest = hashlib.sha256(content.encode()).hexdigest()
        stamp = VENV / f"installed-{group}"
        if not stamp.is_file() or stamp.read_text() != digest:
            print(f"Installing the packages for {group} into {VENV.name}", file=sys.stderr)
            pip_install("--constraint", constraints, *wanted)
            stamp.write_text(digest)
