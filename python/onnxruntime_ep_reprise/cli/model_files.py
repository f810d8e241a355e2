"""Finds the file that the user means by MODEL, and says what is wrong with one that cannot load."""

import mmap
import re
from pathlib import Path

from . import arguments as types
from . import impostors, model_choice
from .report import UsageError

_HUB = "hf://"
_REPOSITORY = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)
_HUB_PAGE = re.compile(
    r"https://(?:huggingface|hf)\.co/([^/?]+/[^/?]+)(?:/(?:blob|resolve|tree)/([^/?]+)([^?]*))?/?(?:\?.*)?"
)
# How a tensor with external data, and a compiled model's node, spell the key of their file.
_FILE_KEYS = (b"\x0a\x08location", b"\x0a\x10ep_cache_context")


def locate(text: str) -> Path:
    """A file, a folder that holds a model, or a Hugging Face repository."""
    if not text:
        raise UsageError("the model's name is empty")
    if page := _HUB_PAGE.fullmatch(text):
        text = _HUB + page[1] + (f"@{page[2]}{page[3]}" if page[2] else "")
    path = types.path(text)
    if path.is_dir():
        names = (file.relative_to(path).as_posix() for file in path.rglob("*.onnx"))
        path /= model_choice.choose(names, text)
    if path.is_file():
        return _loadable(path)
    if text.startswith(_HUB) or _is_repository(text):
        from . import hub

        return hub.download(text.removeprefix(_HUB))
    raise UsageError(f"{path} is not a file")


def _loadable(path: Path) -> Path:
    """Refuses what ONNX Runtime cannot open, and what it would take for weights."""
    if re.search("[\ud800-\udfff]", str(path)):
        raise UsageError(f"the name {path} is not UTF-8, which ONNX Runtime needs: rename it")
    for data in data_files(path):
        if data.is_file() and impostors.is_lfs_pointer(data):
            raise UsageError(impostors.recognise(data))
    return path


def data_files(path: Path) -> list[Path]:
    """The model's external data. A model that cannot be read has none."""
    if path.stat().st_size == 0:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if all(content.find(key) < 0 for key in _FILE_KEYS):
            return []
    from . import onnx_files

    try:
        return [path.parent / name for name in onnx_files.external_data(onnx_files.read(path))]
    except UsageError:
        return []


def _is_repository(text: str) -> bool:
    """A mistyped path should not be sent to the hub."""
    match = _REPOSITORY.fullmatch(text)
    is_file_name = Path(text).suffix.lower() in (".onnx", ".ort")
    return bool(match and not Path(match[1]).exists() and not is_file_name)


def fault(path: Path) -> str | None:
    """What is wrong with the model's files, if that is why ONNX Runtime could not load it."""
    from . import onnx_files

    if found := impostors.recognise(path):
        return found
    if path.suffix == ".ort":  # ONNX Runtime's own format.
        return None
    try:
        proto = onnx_files.read(path)
    except UsageError as error:
        return str(error)
    for name, needed in onnx_files.external_data(proto).items():
        data = path.parent / name
        if not data.is_file():
            return f"{path} keeps its weights in {data}, which is missing"
        if (size := data.stat().st_size) < needed:
            cut = f"{data} is cut off: it has {size} bytes, and {path} needs {needed}"
            return impostors.recognise(data) or cut
    return None
