"""Makes up the shapes and the values of inputs, by the names that exporters give them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .report import UsageError, shape_text
from .tensors import Declared, Tensor

# Sizes for dynamic dimensions that the user left open, by a word in the dimension's name.
_SIZE_BY_WORD = {"batch": 1, "past": 0, "channel": 3, "height": 224, "width": 224}
_PICTURE = (1, 3, 224, 224)
_LENGTH = 128

# What exporters call the length of a decoder's mask, which covers the past and the new tokens.
_TOTAL = re.compile(r"total\w*|past\w* *\+ *1")

# Below the size of any real vocabulary, which the model does not declare.
_TOKEN_LIMIT = 100


class Sizes:
    """The sizes of dynamic dimensions. One name has one size in every input."""

    def __init__(self, declared: Sequence[Declared]) -> None:
        whole = [d for item in declared for d in item.shape if isinstance(d, str)]
        self.names = whole + [term.strip() for d in whole for term in d.split("+")]
        self.known: dict[str, int] = {}
        plain = [name for name in self.names if "+" not in name and not _TOTAL.fullmatch(name)]
        self._past = next((name for name in plain if "past" in name.lower()), None)
        self._new = next((n for n in plain if "seq" in n.lower() and "past" not in n.lower()), None)

    @property
    def past(self) -> int:
        """The tokens that a decoder has in its cache."""
        return self._size(self._past, 0) if self._past else 0

    def shape(self, item: Declared) -> tuple[int, ...]:
        rank = len(item.shape)
        fallbacks = _PICTURE if rank == len(_PICTURE) else (1, *[_LENGTH] * rank)
        return tuple(
            fallback if d is None else self._size(d, fallback) if isinstance(d, str) else d
            for d, fallback in zip(item.shape, fallbacks, strict=False)
        )

    def _size(self, name: str, fallback: int) -> int:
        if name in self.known:
            return self.known[name]
        if name.isdecimal():
            return int(name)
        if self._new and _TOTAL.fullmatch(name):
            return self.past + self._size(self._new, _LENGTH)
        if "+" in name:
            return sum(self._size(term.strip(), fallback) for term in name.split("+"))
        by_word = (size for word, size in _SIZE_BY_WORD.items() if word in name.lower())
        return self.known.setdefault(name, next(by_word, fallback))


def values(
    item: Declared, shapes: Mapping[str, Sequence[int]], past: int, random: np.random.Generator
) -> Tensor:
    """`shapes` has those of all the inputs."""
    dtype, name, shape = item.dtype, item.name.lower(), tuple(shapes[item.name])
    if dtype.kind == "U":
        raise UsageError(f"input {item.name!r} holds text, which is not generated: give a file")
    try:
        made: Any
        if "mask" in name:
            made = np.ones(shape, dtype)
        elif dtype.kind == "f":
            made = random.standard_normal(shape, np.float32)
        elif "type" in name or "segment" in name:
            made = np.zeros(shape, dtype)
        elif "position" in name and shape:
            made = np.broadcast_to(past + np.arange(shape[-1]), shape)
        elif "use_cache" in name:
            made = np.full(shape, past > 0)
        elif "lengths" in name:
            made = np.full(shape, next((s[-1] for s in shapes.values() if len(s) > 1), 1))
        elif "ids" in name or "token" in name or dtype == np.uint8:
            made = random.integers(0, _TOKEN_LIMIT, shape)
        else:
            made = random.integers(0, 2, shape)  # In range for nearly anything that it indexes.
        return np.array(made, dtype, order="C")
    except (MemoryError, ValueError, OverflowError) as error:
        raise UsageError(f"input {item.name!r} is too large at {shape_text(shape)}") from error
