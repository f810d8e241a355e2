"""Tensors, and what a model declares of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .report import UsageError

Tensor = NDArray[Any]

_NUMPY_TYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(string)": "str",
} | {
    f"tensor({name})": name
    for name in ["float16", "bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
}


@dataclass(frozen=True)
class Declared:
    """An input or output as declared. ORT gives an unknown rank as an empty shape."""

    name: str
    type: str
    shape: Sequence[int | str | None]
    has_default: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it is a tensor that NumPy can hold."""
        return self.type in _NUMPY_TYPES

    @property
    def is_optional(self) -> bool:
        return self.has_default or self.type.startswith("optional")

    @property
    def dtype(self) -> np.dtype[Any]:
        if not self.is_plain:
            raise UsageError(f"input {self.name!r} is a {self.type}, which NumPy cannot hold")
        return np.dtype(_NUMPY_TYPES[self.type])
