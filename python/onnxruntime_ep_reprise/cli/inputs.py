"""A model's inputs: read from the files that the user gave, and generated for the rest."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import arguments as types
from . import tensor_files
from .report import Report, UsageError, shape_text, table
from .tensor_files import Tensor

# Sizes for dynamic dimensions that the user left open, by a word in the dimension's name.
_SIZE_BY_WORD = {"batch": 1, "past": 0, "channel": 3, "height": 224, "width": 224}
_PICTURE = (1, 3, 224, 224)
_LENGTH = 128

# Below the size of any real vocabulary, which the model does not declare.
_TOKEN_LIMIT = 100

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

    @property
    def is_plain(self) -> bool:
        """Whether it is a tensor that NumPy can hold."""
        return self.type in _NUMPY_TYPES

    @property
    def dtype(self) -> np.dtype[Any]:
        if not self.is_plain:
            raise UsageError(f"input {self.name!r} is a {self.type}, which NumPy cannot hold")
        return np.dtype(_NUMPY_TYPES[self.type])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs (those that no file gives are generated)")
    group.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy, .npz or .pb file; may be repeated",
    )
    group.add_argument(
        "-d",
        "--dim",
        action="append",
        default=[],
        type=types.named_size,
        metavar="NAME=SIZE",
        help="the size of a named dynamic dimension; may be repeated",
    )
    group.add_argument(
        "--shape",
        action="append",
        default=[],
        type=types.named_shape,
        metavar="NAME=1x3x224x224",
        help="the whole shape of a generated input; may be repeated",
    )
    group.add_argument(
        "--seed", type=types.whole_number, default=0, help="for generated values (default 0)"
    )


def files(arguments: argparse.Namespace) -> list[tuple[str, Path]]:
    """Each --input as the name given with it, if any, and its path."""
    found = []
    for text in arguments.input:
        name, equals, path = text.partition("=")
        if not equals or Path(text).is_file():
            name, path = "", text
        found.append((name, Path(path).expanduser()))
    return found


def prepare(declared: Sequence[Declared], arguments: argparse.Namespace) -> dict[str, Tensor]:
    """A tensor for every input that the model needs, in the model's order."""
    by_name = {item.name: item for item in declared}
    tensors = _read_all(by_name, files(arguments))

    shapes = dict(arguments.shape)
    for name in shapes:
        _require_known("input", name, by_name)
        if name in tensors:
            raise UsageError(f"input {name!r} has both a file and --shape")
    shapes |= {name: tensor.shape for name, tensor in tensors.items()}

    sizes = dict(arguments.dim)
    dimensions = [d for item in declared for d in item.shape if isinstance(d, str)]
    dimensions += [term.strip() for d in dimensions for term in d.split("+")]
    for name in sizes:
        _require_known("dynamic dimension", name, dimensions)
    asked = dict(sizes)
    for name, shape in shapes.items():
        _check_shape(by_name[name], shape, asked)
        for dimension, size in zip(by_name[name].shape, shape, strict=False):
            if isinstance(dimension, str):
                sizes.setdefault(dimension, size)

    random = np.random.default_rng(arguments.seed)
    for item in declared:
        if item.name not in tensors and not item.type.startswith("optional"):
            shape = shapes[item.name] if item.name in shapes else _choose_shape(item, sizes)
            tensors[item.name] = _generate(item, shape, random)
    return {name: tensors[name] for name in by_name if name in tensors}


def describe(tensors: Mapping[str, Tensor]) -> Report:
    rows = [(name, t.dtype.name, list(t.shape)) for name, t in tensors.items()]
    return Report(
        {"inputs": [{"name": name, "type": type, "shape": shape} for name, type, shape in rows]},
        table(("input", "type", "shape"), rows),
    )


def _require_known(kind: str, name: str, known: Iterable[str]) -> None:
    names = list(dict.fromkeys(known))
    if name not in names:
        listed = ", ".join(map(repr, names)) or "none"
        raise UsageError(f"the model has no {kind} called {name!r}; it has {listed}")


def _read_all(
    declared: Mapping[str, Declared], sources: Iterable[tuple[str, Path]]
) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, path in sources:
        for key, tensor in _name_tensors(declared, name, path).items():
            _require_known("input", key, declared)
            if key in tensors:
                raise UsageError(f"input {key!r} is given twice")
            tensors[key] = _convert(declared[key], tensor, path)
    return tensors


def _name_tensors(declared: Mapping[str, Declared], name: str, path: Path) -> dict[str, Tensor]:
    held = tensor_files.read(path)
    if name in held and name:
        return {name: held[name]}
    if name and len(held) > 1:
        raise UsageError(f"{path} holds {', '.join(map(repr, held))}, but not {name!r}")
    if name:
        return {name: held.popitem()[1]}
    if "" not in held:
        return held
    if path.stem in declared:
        return {path.stem: held[""]}
    if len(declared) == 1:
        return dict.fromkeys(declared, held[""])
    listed = ", ".join(map(repr, declared)) or "none"
    raise UsageError(f"say which input {path} is for, as NAME={path}; the model has {listed}")


def _convert(item: Declared, tensor: Tensor, path: Path) -> Tensor:
    """Floats may be rounded, since NumPy's default is float64. No other value may change."""
    wanted = item.dtype
    if tensor.dtype.kind in "UO" and wanted.kind == "U":
        return tensor
    if tensor.dtype.kind in "biuf" and wanted.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = tensor.astype(wanted, order="C")
        if tensor.dtype.kind == wanted.kind == "f":
            kept = np.array_equal(np.isfinite(tensor), np.isfinite(converted))
        else:
            kept = np.array_equal(tensor, converted)
        if kept:
            return converted
    raise UsageError(
        f"input {item.name!r} is {wanted.name}, which cannot hold the {tensor.dtype.name} "
        f"values in {path}"
    )


def _check_shape(item: Declared, shape: Sequence[int], asked: Mapping[str, int]) -> None:
    expected = [asked.get(d, d) if isinstance(d, str) else d for d in item.shape]
    fits = len(shape) == len(expected) and all(
        size == d for size, d in zip(shape, expected, strict=True) if isinstance(d, int)
    )
    if expected and not fits:
        raise UsageError(
            f"input {item.name!r} must have the shape {shape_text(expected)}, "
            f"not {shape_text(shape)}"
        )


def _choose_shape(item: Declared, sizes: dict[str, int]) -> tuple[int, ...]:
    """Adds what it chooses to `sizes`, so that one name has one size in every input."""

    def size_of(name: str, fallback: int) -> int:
        if name in sizes:
            return sizes[name]
        if name.isdecimal():
            return int(name)
        if "+" in name:  # Exporters write a mask's length as "past_length + length".
            return sum(size_of(term.strip(), fallback) for term in name.split("+"))
        by_word = (size for word, size in _SIZE_BY_WORD.items() if word in name.lower())
        return sizes.setdefault(name, next(by_word, fallback))

    rank = len(item.shape)
    fallbacks = _PICTURE if rank == len(_PICTURE) else (1, *[_LENGTH] * rank)
    return tuple(
        fallback if d is None else size_of(d, fallback) if isinstance(d, str) else d
        for d, fallback in zip(item.shape, fallbacks, strict=False)
    )


def _generate(item: Declared, shape: tuple[int, ...], random: np.random.Generator) -> Tensor:
    dtype, name = item.dtype, item.name.lower()
    if dtype.kind == "U":
        raise UsageError(f"input {item.name!r} holds text, which is not generated: give a file")
    try:
        values: Any
        if "mask" in name:
            values = np.ones(shape, dtype)
        elif dtype.kind == "f":
            values = random.standard_normal(shape, np.float32)
        elif "type" in name or "segment" in name:
            values = np.zeros(shape, dtype)
        elif "position" in name and shape:
            values = np.broadcast_to(np.arange(shape[-1]), shape)
        elif "ids" in name or "token" in name or dtype == np.uint8:
            values = random.integers(0, _TOKEN_LIMIT, shape)
        else:
            values = random.integers(0, 2, shape)  # In range for nearly anything that it indexes.
        return np.array(values, dtype, order="C")
    except (MemoryError, ValueError) as error:
        raise UsageError(f"input {item.name!r} is too large at {shape_text(shape)}") from error
