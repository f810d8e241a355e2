"""Types for argparse, and copies of what it parsed."""

import math
import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path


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


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, value = named_text(text)
    sizes = value.strip("[]() ").lower().replace("x", ",").removesuffix(",")
    return name, tuple(map(whole_number, sizes.split(","))) if sizes else ()
