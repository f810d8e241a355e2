from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    ops: list
    weight: float
    add: Callable


def recipe(ops, weight=1):
    """`ops` holds names with spaces between; `weight` is how often, against other recipes."""
    return lambda add: Recipe(ops.split(), weight, add)
