"""Compares outputs with those of ORT's CPU provider."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np

from . import arguments as types
from .report import Report, shape_text, table
from .tensors import Tensor

FLOAT_TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Difference:
    """`problem` is None where the output matches."""

    problem: str | None
    relative_error: float | None = None


def add_arguments(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--compare", action="store_true", help=help)
    add_tolerance(parser, "a float16 output; implies --compare")


def add_tolerance(parser: argparse.ArgumentParser, for_half: str = "a float16 output") -> None:
    parser.add_argument(
        "--tolerance",
        type=types.tolerance,
        help=f"the relative error from the CPU provider that passes: by default "
        f"{FLOAT_TOLERANCE:g}, or {HALF_TOLERANCE:g} for {for_half}",
    )


def wanted(arguments: argparse.Namespace) -> bool:
    return arguments.compare or arguments.tolerance is not None


def reduces_precision(arguments: argparse.Namespace) -> bool:
    return dict(arguments.option).get("precision") in ("auto", "f16")


def tolerance(arguments: argparse.Namespace) -> float | None:
    """None leaves it to the type of each output."""
    if arguments.tolerance is None and reduces_precision(arguments):
        return HALF_TOLERANCE
    return cast(float | None, arguments.tolerance)


def difference(ours: Tensor, reference: Tensor, tolerance: float | None) -> Difference:
    if (ours.dtype, ours.shape) != (reference.dtype, reference.shape):
        return Difference(f"the CPU gives {reference.dtype} {shape_text(reference.shape)}")
    if ours.dtype.kind != "f":
        wrong = np.count_nonzero(ours != reference)
        return Difference(f"{wrong} of {ours.size} values differ" if wrong else None)
    finite = np.isfinite(ours) & np.isfinite(reference)
    if not np.array_equal(ours[~finite], reference[~finite], equal_nan=True):
        return Difference("NaN or infinity in different places")
    a, b = ours[finite].astype(np.float64), reference[finite].astype(np.float64)
    if not b.any():
        return Difference("the CPU gives only zeros") if a.any() else Difference(None, 0.0)
    scale = np.abs(b).max()  # The squares of a float64 output could overflow.
    with np.errstate(over="ignore"):
        error = float(np.linalg.norm(a / scale - b / scale) / np.linalg.norm(b / scale))
    if tolerance is None:
        tolerance = HALF_TOLERANCE if ours.dtype == np.float16 else FLOAT_TOLERANCE
    problem = None if error <= tolerance else f"over {tolerance:g}"
    return Difference(problem, error if np.isfinite(error) else None)


def compare(
    ours: Mapping[str, Tensor], reference: Mapping[str, Tensor], tolerance: float | None
) -> Report:
    found = {
        name: difference(ours[name], reference[name], tolerance)
        if name in ours and name in reference
        else Difference("only one provider gives it")
        for name in {**ours, **reference}
    }
    passed = all(d.problem is None for d in found.values())
    rows = [
        (
            name,
            "-" if d.relative_error is None else f"{d.relative_error:.2e}",
            f"DIFFERS: {d.problem}" if d.problem else "matches",
        )
        for name, d in found.items()
    ]
    return Report(
        {"matches": passed, "comparison": [{"name": n, **asdict(d)} for n, d in found.items()]},
        table(("output", "relative error", "against the CPU"), rows),
        passed,
    )
