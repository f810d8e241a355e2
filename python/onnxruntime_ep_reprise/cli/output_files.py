"""Writes a command's files so that neither an input nor an older result is lost."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._interrupt import scratch_folder
from .report import UsageError


def check_destination(path: Path, suffix: str, sources: Iterable[Path]) -> None:
    """Finds what would stop the writing, or lose an input, before any time is spent."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise UsageError(f"this is saved as one {suffix} file, and {path} is not one")
    if not path.parent.is_dir():
        raise UsageError(f"the folder {path.parent} does not exist")
    try:
        scratch_folder(path.parent).cleanup()
    except OSError as error:
        raise UsageError(f"cannot write in the folder {path.parent}: {error.strerror}") from error
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise UsageError(f"saving to {path} would overwrite an input")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which replaces an older `path` only once it is whole."""
    with scratch_folder(path.parent) as folder:
        partial = Path(folder, path.name)
        yield partial
        partial.replace(path)
