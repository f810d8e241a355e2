"""Measures a tensor against a more exact one."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ..tensors import Tensor


def error(ours: Tensor, exact: Tensor) -> float:
    """The relative error, or the share of the elements that differ if they are not floats.

    A NaN or an infinity makes it infinite, unless `exact` rounds to the same.
    """
    if ours.shape != exact.shape:
        return math.inf
    if ours.dtype.kind != "f":
        return float(np.count_nonzero(ours != exact) / max(ours.size, 1))
    with np.errstate(all="ignore"):
        finite = np.isfinite(ours) & np.isfinite(exact)
        if not finite.all():
            rounded = exact[~finite].astype(ours.dtype)
            if not np.array_equal(ours[~finite], rounded, equal_nan=True):
                return math.inf
            ours, exact = ours[finite], exact[finite]
        scale = np.float64(np.abs(exact).max(initial=0))
        if not scale:
            return math.inf if ours.any() else 0.0
        gap = (ours.astype(np.float64) - exact) / scale
        return float(np.linalg.norm(gap) / np.linalg.norm(exact.astype(np.float64) / scale))


def worst_error(
    ours: Mapping[str, Tensor], exact: Mapping[str, Tensor], names: Iterable[str]
) -> float:
    return max((error(ours[name], exact[name]) for name in names), default=0.0)


def epsilon(tensor: Tensor) -> float:
    """The gap between 1 and the next number of its type, or of float32 if it has no such."""
    return float(np.finfo(tensor.dtype if tensor.dtype.kind == "f" else np.float32).eps)


def rounding(tensors: Iterable[Tensor], reduced: bool) -> float:
    """The relative error of a correct step on such tensors, or with reduced precision.

    A GPU's functions may be off by a few units in float32's last place. A float16 result is
    computed in float32, and rounded once.
    """
    if reduced or any(tensor.dtype == np.float16 for tensor in tensors):
        return float(np.finfo(np.float16).eps) / 2
    return 4 * float(np.finfo(np.float32).eps)


def disturbance(tensor: Tensor, size: float, random: np.random.Generator) -> Tensor:
    """A random error of about that relative size. Whole numbers are exact, and get none."""
    draw = random.uniform(-0.5, 0.5, tensor.shape)
    inexact = np.isfinite(tensor) & (tensor != np.round(tensor))
    return np.asarray(np.where(inexact, tensor, 0) * (size * (draw + np.copysign(0.5, draw))))
