"""Recognises the files that are often given in place of a model or a tensor."""

import re
from pathlib import Path

_LFS_POINTER = rb".{0,3}version https://git-lfs"
# By the file's first bytes.
_KINDS = {
    "is empty": rb"\Z",
    "is a Git LFS pointer: run `git lfs pull` to get the file": _LFS_POINTER,
    "is a web page: download the raw file instead": rb"(?i).{0,3}\s*<(!doctype|html)",
    "is a pickle, and those are never loaded": rb"\x80[\x02-\x05]",
    "is a PyTorch checkpoint, and those are never loaded": rb"(?s)PK\x03\x04.*?data\.pkl",
}


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def is_lfs_pointer(path: Path) -> bool:
    return bool(re.match(_LFS_POINTER, _head(path)))


def recognise(path: Path) -> str | None:
    """A sentence on what the file is instead. Ask only about a file that could not be read."""
    head = _head(path)
    return next((f"{path} {text}" for text, start in _KINDS.items() if re.match(start, head)), None)
