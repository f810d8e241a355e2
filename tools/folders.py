"""Folders that are fetched once and kept."""

import tempfile
from collections.abc import Callable
from pathlib import Path


def make_once(target: Path, make: Callable[[Path], Path]) -> Path:
    """`make` gets a scratch folder, and returns the folder inside it that becomes `target`."""
    if target.is_dir():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        made = make(Path(scratch))
        try:
            made.rename(target)  # All or nothing, so an interrupted fetch leaves no half.
        except OSError:
            if not target.is_dir():  # Otherwise another process got there first.
                raise
    return target
