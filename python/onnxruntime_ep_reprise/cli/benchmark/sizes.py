"""Turns the ranges of --dim and --shape into one set of arguments for each combination."""

import argparse
import itertools
import math
from dataclasses import dataclass

from ..arguments import MOST_SIZES, changed
from ..report import UsageError


@dataclass(frozen=True)
class Case:
    label: str
    """The sizes that differ between cases, as on the command line."""
    arguments: argparse.Namespace


def cases(arguments: argparse.Namespace) -> list[Case]:
    dims, shapes = dict(arguments.dim), dict(arguments.shape)
    axes = [*dims.values(), *(axis for shape in shapes.values() for axis in shape)]
    if (count := math.prod(map(len, axes))) > MOST_SIZES:
        raise UsageError(f"the sizes have {count} combinations, and at most {MOST_SIZES} are timed")
    found = []
    for sizes in map(iter, itertools.product(*axes)):
        dim = [(name, next(sizes)) for name in dims]
        shape = [(name, tuple(itertools.islice(sizes, len(each)))) for name, each in shapes.items()]
        words = [f"{name}={size}" for name, size in dim if len(dims[name]) > 1]
        words += [
            f"{name}={'x'.join(map(str, each))}"
            for name, each in shape
            if any(len(axis) > 1 for axis in shapes[name])
        ]
        found.append(Case(" ".join(words), changed(arguments, dim=dim, shape=shape)))
    return found
