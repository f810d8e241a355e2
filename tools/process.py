"""Runs programs for ./dev."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Environment = Mapping[str, str]


class Failure(Exception):
    """A step failed. Its own output is already on the screen."""


def run(
    *command: str | Path,
    env: Environment | None = None,
    cwd: Path = ROOT,
    capture: bool = False,
    to_stderr: bool = False,
) -> str:
    """Returns the program's standard output if `capture` is set."""
    words = [str(word) for word in command]
    stdout = subprocess.PIPE if capture else sys.stderr.fileno() if to_stderr else None
    try:
        done = subprocess.run(words, env=env, cwd=cwd, text=True, stdout=stdout)
    except OSError as error:
        raise Failure(f"cannot start {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        shown = shlex.join([Path(words[0]).name, *words[1:6]]) + " ..." * (len(words) > 6)
        raise Failure(f"{shown} exited with {done.returncode}")
    return done.stdout or ""


def prepend(env: Environment, name: str, *folders: Path) -> dict[str, str]:
    """`env` with `folders` at the front of the search path `name`."""
    parts = [*map(str, folders), env.get(name, "")]
    return {**env, name: os.pathsep.join(filter(None, parts))}


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
