"""Chooses the model among the files of a folder or a repository."""

from collections.abc import Iterable

from .report import UsageError

USUAL_NAMES = ("model.onnx", "onnx/model.onnx")
_MOST_LISTED = 12


def choose(names: Iterable[str], place: str) -> str:
    """The only model among the files of a folder or a repository, or the one with a usual name."""
    models = sorted(name for name in names if name.endswith(".onnx"))
    if not models:
        raise UsageError(f"{place} holds no .onnx file")
    usual = models if len(models) == 1 else [name for name in USUAL_NAMES if name in models]
    if not usual:
        listed = ", ".join(models[:_MOST_LISTED]) + ", ..." * (len(models) > _MOST_LISTED)
        raise UsageError(f"{place} holds several models; name one, as {place}/FILE: {listed}")
    return usual[0]
