"""A model's inputs: read from the files that the user gave, and generated for the rest."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from . import arguments as types
from . import generated_inputs, model_files, tensor_files
from .report import Report, UsageError, shape_text, table
from .tensors import Declared, Tensor


def add_arguments(parser: argparse.ArgumentParser, ranges: bool = False) -> None:
    """With `ranges`, --dim and --shape hold lists of sizes, and `prepare` needs one of each."""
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
        type=types.named_sizes if ranges else types.named_size,
        metavar="NAME=SIZE",
        help="the size of a named dynamic dimension; may be repeated"
        + ". Several sizes: 1,8,32 or 1..64 (doubling) or 16..128:16" * ranges,
    )
    group.add_argument(
        "--shape",
        action="append",
        default=[],
        type=types.named_shapes if ranges else types.named_shape,
        metavar="NAME=1x3x224x224",
        help="the whole shape of a generated input; may be repeated"
        + ". An axis may be a range" * ranges,
    )
    group.add_argument(
        "--seed", type=types.whole_number, default=0, help="for generated values (default 0)"
    )


def sources(arguments: argparse.Namespace) -> list[Path]:
    """The model's files and the input files, which no output may overwrite."""
    given = (path for _, path in _files(arguments))
    return [arguments.model, *model_files.data_files(arguments.model), *given]


def _files(arguments: argparse.Namespace) -> list[tuple[str, Path]]:
    """Each --input as the name given with it, if any, and its path."""
    found = []
    for text in arguments.input:
        name, equals, path = text.partition("=")
        if not equals or Path(text).is_file():
            name, path = "", text
        found.append((name, types.path(path)))
    return found


def prepare(declared: Sequence[Declared], arguments: argparse.Namespace) -> dict[str, Tensor]:
    """A tensor for every input that the model needs, in the model's order."""
    by_name = {item.name: item for item in declared}
    tensors = _read_all(by_name, _files(arguments))

    shapes = dict(arguments.shape)
    for name in shapes:
        _require_known("input", name, by_name)
        if name in tensors:
            raise UsageError(f"input {name!r} has both a file and --shape")
    shapes |= {name: tensor.shape for name, tensor in tensors.items()}

    sizes, asked = generated_inputs.Sizes(declared), dict(arguments.dim)
    for name in asked:
        _require_known("dynamic dimension", name, sizes.names)
    sizes.known |= asked
    for name, shape in shapes.items():
        _check_shape(by_name[name], shape, asked)
        for dimension, size in zip(by_name[name].shape, shape, strict=False):
            if isinstance(dimension, str):
                sizes.known.setdefault(dimension, size)

    needed = [item for item in declared if item.name in tensors or not item.is_optional]
    shapes = {i.name: shapes[i.name] if i.name in shapes else sizes.shape(i) for i in needed}
    random = np.random.default_rng(arguments.seed)
    return {
        item.name: tensors[item.name]
        if item.name in tensors
        else generated_inputs.values(item, shapes, sizes.past, random)
        for item in needed
    }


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
    needed = [key for key, item in declared.items() if not item.has_default]
    if len(needed) == 1:
        return {needed[0]: held[""]}
    # ONNX's test data numbers its files.
    if numbered := {f"input_{n}": key for n, key in enumerate(needed)}.get(path.stem):
        return {numbered: held[""]}
    listed = ", ".join(map(repr, declared)) or "none"
    raise UsageError(f"say which input {path} is for, as NAME={path}; the model has {listed}")


def _convert(item: Declared, tensor: Tensor, path: Path) -> Tensor:
    """Floats may be rounded, since NumPy's default is float64. No other value may change."""
    wanted = item.dtype
    if tensor.dtype.kind in "UO" and wanted.kind == "U":
        return tensor.astype(tensor.dtype.newbyteorder("="), order="C")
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
