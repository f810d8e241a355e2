"""Types for argparse, and copies of what it parsed."""

import math
import re
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

MOST_SIZES = 256


def changed(arguments: Namespace, **values: object) -> Namespace:
    return Namespace(**vars(arguments) | values)


def path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:  # A name like ~draft.onnx, which is no user's.
        return Path(text)


def whole_number(text: str) -> int:
    if not text.strip().isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def count(text: str) -> int:
    if whole_number(text) > sys.maxsize:
        raise ArgumentTypeError(f"{text!r} is too large")
    return int(text)


def positive_number(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return count(text)


def up_to(most: float, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= most:
        raise ArgumentTypeError(f"{text!r} is not a number from 0 to {most:g}")
    return value


def tolerance(text: str) -> float:
    value = float(text)
    if not 0 <= value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a finite number of 0 or more")
    return value


def named_text(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def named_size(text: str) -> tuple[str, int]:
    name, value = named_text(text)
    return name, whole_number(value)


def _axes(text: str) -> list[str]:
    sizes = text.strip("[]() ").lower().replace("x", ",").removesuffix(",")
    return sizes.split(",") if sizes else []


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, value = named_text(text)
    return name, tuple(map(whole_number, _axes(value)))


def size_range(text: str) -> Sequence[int]:
    """A size, FIRST..LAST by doubling, or FIRST..LAST:STEP. Both ends are always in it."""
    if ".." not in text:
        return [whole_number(text)]
    parts = re.fullmatch(r"(\d+)\.\.(\d+)(?::(\d+))?", text.strip())
    if not parts or int(parts[1]) > int(parts[2]):
        raise ArgumentTypeError(f"{text!r} is not a rising range such as 1..64 or 16..128:16")
    sizes, last = [count(parts[1])], count(parts[2])
    step = parts[3] and positive_number(parts[3])
    while sizes[-1] < last:
        if len(sizes) == MOST_SIZES:
            raise ArgumentTypeError(f"{text!r} has more than {MOST_SIZES} sizes")
        sizes.append(min(sizes[-1] + (step or sizes[-1] or 1), last))
    return sizes


def named_sizes(text: str) -> tuple[str, list[int]]:
    name, value = named_text(text)
    return name, list(dict.fromkeys(size for part in value.split(",") for size in size_range(part)))


def named_shapes(text: str) -> tuple[str, list[Sequence[int]]]:
    """The sizes of each axis."""
    name, value = named_text(text)
    return name, list(map(size_range, _axes(value)))
