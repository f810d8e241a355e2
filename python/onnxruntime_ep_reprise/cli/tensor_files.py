"""Reads and writes tensors as .npy, .npz and ONNX's .pb. Nothing is ever unpickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from . import impostors
from .output_files import replacing
from .report import UsageError
from .tensors import Tensor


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
        problem = f"{path} is not a .npy, .npz or .pb file"
    except Exception as error:  # A damaged file raises anything from zlib's errors to EOFError.
        problem = f"cannot read {path}: {error}"
        if "allow_pickle" in str(error):
            problem = f"{path} holds pickled objects, and those are never loaded"
    raise UsageError(impostors.recognise(path) or problem)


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
    return {proto.name: onnx.numpy_helper.to_array(proto, str(path.parent))}


def write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Writes a .npz file."""
    # Not np.savez, which takes a tensor called "file" for its own argument.
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, tensor in tensors.items():
            plain = tensor.astype(str) if tensor.dtype == object else tensor
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)
