"""Fetches a model from a Hugging Face repository, through the hub's own client and cache."""

import functools
import logging
import posixpath
import re
from pathlib import Path

import huggingface_hub

from . import model_choice, onnx_files
from .report import UsageError

_ADDRESS = re.compile(r"([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.+))?")


def download(address: str) -> Path:
    """`address` is OWNER/NAME[@REVISION][/FILE]."""
    match = _ADDRESS.fullmatch(address.rstrip("/"))
    if not match:
        raise UsageError(f"hf://{address} is not hf://OWNER/NAME[@REVISION][/FILE]")
    repository, revision, name = match.groups()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It logs each retry.
    try:
        name = name or _choose(repository, revision, f"hf://{match[0]}")
        return _download(repository, revision, name)
    except UsageError:
        raise
    except Exception as error:  # The client also lets its HTTP library's errors through.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise UsageError(f"cannot get {address} from the Hugging Face hub: {reason}") from error


def _choose(repository: str, revision: str | None, place: str) -> str:
    try:
        names = huggingface_hub.list_repo_files(repository, revision=revision)
    except Exception:  # Out of reach of the hub, an earlier download serves.
        cached = functools.partial(huggingface_hub.try_to_load_from_cache, revision=revision)
        names = [n for n in model_choice.USUAL_NAMES if isinstance(cached(repository, n), str)]
        if not names:
            raise
    return model_choice.choose(names, place)


def _download(repository: str, revision: str | None, name: str) -> Path:
    fetch = functools.partial(huggingface_hub.hf_hub_download, repository, revision=revision)
    path = Path(fetch(name))
    data = onnx_files.external_data(onnx_files.read(path))
    if not data:
        return path
    # The hub's cache is made of links, and ONNX Runtime may refuse external data behind one.
    folder = huggingface_hub.cached_assets_path("reprise", repository, revision or "main")
    for location in data:
        if ".." in Path(location).parts or Path(location).anchor:
            raise UsageError(f"{name} keeps its weights in {location!r}, outside its own folder")
        fetch(posixpath.normpath(posixpath.join(name, "..", location)), local_dir=folder)
    return Path(fetch(name, local_dir=folder))
