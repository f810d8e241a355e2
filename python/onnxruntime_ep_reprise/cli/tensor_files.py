"""Reads and writes tensors as .npy, .npz and ONNX's .pb. Nothing is ever unpickled."""

import contextlib
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .report import UsageError

Tensor = NDArray[Any]


def read(path: Path) -> dict[str, Tensor]:
    """The file's tensors by name. One that has no name is under the empty string."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    with path.open("rb") as file:
        magic = file.read(6)
    try:
        if magic == b"\x93NUMPY":
            return {"": np.load(path, allow_pickle=False)}
        if magic.startswith(b"PK"):
            return _read_archive(path)
        if path.suffix.lower() == ".pb":
            return _read_proto(path)
    except Exception as error:  # A damaged file raises anything from zlib's errors to EOFError.
        raise UsageError(f"cannot read {path}: {error}") from error
    raise UsageError(f"{path} is not a .npy, .npz or .pb file")


def _read_archive(path: Path) -> dict[str, Tensor]:
    with np.load(path, allow_pickle=False) as archive:
        tensors = dict(archive)
    if not tensors or not all(isinstance(tensor, np.ndarray) for tensor in tensors.values()):
        raise ValueError("it is not an archive of NumPy arrays")
    return {"": tensors["arr_0"]} if list(tensors) == ["arr_0"] else tensors


def _read_proto(path: Path) -> dict[str, Tensor]:
    import onnx

    proto = onnx.load_tensor_from_string(path.read_bytes())
    if proto.data_type == onnx.TensorProto.UNDEFINED:
        raise ValueError("it is not an ONNX tensor")
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it points to data in another file")
    return {proto.name: onnx.numpy_helper.to_array(proto)}


def check_destination(path: Path, sources: Iterable[Path], suffix: str = ".npz") -> None:
    """Finds what would stop `write`, or lose an input, before any time is spent."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise UsageError(f"this is saved as one {suffix} file, and {path} is not one")
    if not path.parent.is_dir():
        raise UsageError(f"the folder {path.parent} does not exist")
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise UsageError(f"saving to {path} would overwrite an input")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which replaces an older `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Writes a .npz file."""
    # Not np.savez, which takes a tensor called "file" for its own argument.
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, tensor in tensors.items():
            plain = tensor.astype(str) if tensor.dtype == object else tensor
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)
