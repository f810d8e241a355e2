"""Follows the device's error through a model, node by node.

A node's *own error* is that of its result on the device, against float64 on the same operands. Its
*cost* is the error of the outputs when everything else is computed in float64.
"""

import contextlib
import heapq
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .. import progress
from ..report import UsageError
from ..tensors import Tensor
from .errors import disturbance, epsilon, error, rounding, worst_error
from .float64 import Evaluator, Values

_MOST_LISTED = 5
_LEAST_GROWTH = 4
# Exporters mask with -10000 or less.
_MASKED = -1e4
# Independent errors add in squares, so this is a hundredth of the whole.
_LEAST_COST_SHARE = 0.1
_LEAST_REACH = 0.01
_MOST_TRIALS = 80
_MOST_SECONDS = 60
_DRAWS = 4
_PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "MultiHeadAttention")
_BF16X3_ROUNDING = 2.0**-18


@dataclass(frozen=True)
class Growth:
    node: int
    error_in: float
    error: float
    factor: float


@dataclass(frozen=True)
class Cost:
    node: int
    cost: float


class Analysis:
    def __init__(
        self, evaluator: Evaluator, exact: Values, device: Values, outputs: Sequence[str]
    ) -> None:
        """`device` has every value as the device computes it. Costs are measured on `outputs`."""
        self._evaluator, self._exact, self._device = evaluator, exact, device
        self._outputs = outputs
        needed, self._numbers = set(outputs), list[int]()
        for number in reversed(evaluator.numbers):
            if needed.intersection(evaluator.outputs(number)):
                needed.update(evaluator.reads[number])
                self._numbers.append(number)
        self._numbers.reverse()
        self._last_reader = {name: n for n in self._numbers for name in evaluator.reads[n]}

        self.own_errors: dict[int, float] = {}
        self._residuals: dict[int, dict[str, Tensor]] = {}
        for number in progress.over(self._numbers, "measuring each node's error", "node"):
            local = evaluator.run(number, evaluator.operands(number, device))
            self.own_errors[number] = worst_error(device, local, local)
            found = {name: _residual(device[name], tensor) for name, tensor in local.items()}
            if found := {name: each for name, each in found.items() if each.any()}:
                self._residuals[number] = found
        self.error = worst_error(device, exact, outputs)

    def growth(self) -> list[Growth]:
        """The nodes whose results have the most times the error of their operands."""
        carried: dict[str, float] = {}
        found = []
        for number in self._numbers:
            before = max((carried.get(n, 0.0) for n in self._evaluator.reads[number]), default=0.0)
            errors = {
                n: error(self._device[n], self._exact[n]) for n in self._evaluator.outputs(number)
            }
            for name, each in errors.items():
                # A mask dwarfs the error in a tensor's norm, and its Softmax would get the blame.
                exact = self._exact[name]
                masked = exact.dtype.kind == "f" and (exact <= _MASKED).any()
                carried[name] = max(each, before) if masked else each
            worst = max(errors, key=errors.__getitem__)
            factor = errors[worst] / max(before, epsilon(self._device[worst]))
            if factor >= _LEAST_GROWTH:
                found.append(Growth(number, before, errors[worst], factor))
        return sorted(found, key=lambda each: -each.factor)[:_MOST_LISTED]

    def costs(self) -> tuple[list[Cost], bool]:
        """The costliest nodes, and whether the search ended before its limits.

        It halves the costliest run of nodes again and again, at one evaluation for each half.
        """
        trials, deadline = 0, time.monotonic() + _MOST_SECONDS
        pending = [(-self.error, list(self._residuals))] if self._residuals and self.error else []
        least = 0.0 if math.isinf(self.error) else _LEAST_COST_SHARE * self.error
        found: list[Cost] = []
        with progress.waiting("finding what each node costs"):
            while pending and len(found) < _MOST_LISTED:
                negated, nodes = heapq.heappop(pending)
                if len(nodes) == 1:
                    found.append(Cost(nodes[0], -negated))
                    continue
                if trials >= _MOST_TRIALS or time.monotonic() > deadline:
                    return _with_singles(found, pending), False
                if math.isfinite(negated) and math.isinf(self.error) and found:
                    break  # Beside a NaN or an infinity, rounding is of no interest.
                for half in nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]:
                    trials += 1
                    cost = self._propagate({number: self._residuals[number] for number in half})
                    if cost > least:
                        heapq.heappush(pending, (-cost, half))
        return _with_singles(found, []), True

    def least_exact(self) -> Iterator[int]:
        """The nodes with the largest own errors, if those reach the outputs.

        A fault that many nodes share makes none of them costly.
        """
        for number in heapq.nlargest(_MOST_LISTED, self._residuals, self.own_errors.__getitem__):
            if self._propagate({number: self._residuals[number]}) >= _LEAST_REACH * self.error:
                yield number

    def rounding_error(self, reduced: bool) -> float:
        """The outputs' error if every node were off by as much as rounding allows."""
        random = np.random.default_rng(0)

        def noise(name: str) -> Tensor:
            size = rounding([self._device[name]], reduced)
            return disturbance(self._exact[name], size, random)

        def floats(number: int) -> Iterable[str]:
            return (n for n in self._evaluator.outputs(number) if self._exact[n].dtype.kind == "f")

        return self._propagate(
            {n: {name: noise(name) for name in floats(n)} for n in self._numbers}
        )

    def allowed_error(self, number: int, reduced: bool) -> tuple[float, float]:
        """A node's own error on the CPU provider, and that which rounding its operands explains."""
        evaluator, random = self._evaluator, np.random.default_rng(0)
        operands = evaluator.operands(number, self._device)
        local = evaluator.run(number, operands)
        on_cpu = worst_error(evaluator.run_as_written(number, operands), local, local)
        floats = {n: t for n, t in operands.items() if t.dtype.kind == "f"}
        size = rounding((*floats.values(), *(self._device[name] for name in local)), reduced)
        if evaluator.operator(number) in _PRODUCTS:
            size = max(size, _BF16X3_ROUNDING)
        moved = [size]
        for _ in range(_DRAWS):
            nearby = {name: t + disturbance(t, size, random) for name, t in floats.items()}
            with contextlib.suppress(
                UsageError
            ):  # A float may give a size, as Resize's scale does.
                moved.append(worst_error(evaluator.run(number, operands | nearby), local, local))
        moved = list(filter(math.isfinite, moved))
        if reduced:  # Rounded to float16, an operand may overflow or vanish.
            with np.errstate(over="ignore"), contextlib.suppress(UsageError):
                halves = {name: t.astype(np.float16) for name, t in floats.items()}
                moved.append(worst_error(evaluator.run(number, operands | halves), local, local))
        return on_cpu, max(moved)

    def _propagate(self, residuals: Mapping[int, Values]) -> float:
        """The outputs' error when these are added to results that are otherwise exact."""
        changed: dict[str, Tensor] = {}
        for number in self._numbers:
            reads = self._evaluator.reads[number]
            if any(name in changed for name in reads):
                operands = self._evaluator.operands(number, self._exact)
                operands |= {name: changed[name] for name in reads if name in changed}
                try:
                    changed |= self._evaluator.run(number, operands)
                except UsageError:  # An index or a size has become invalid.
                    return math.inf
            for name, residual in residuals.get(number, {}).items():
                changed[name] = _added(
                    changed.get(name, self._exact[name]), residual, self._device[name]
                )
            for name in reads:
                if self._last_reader[name] == number and name not in self._outputs:
                    changed.pop(name, None)
        return worst_error(changed, self._exact, changed.keys() & self._outputs)


def _residual(ours: Tensor, exact: Tensor) -> Tensor:
    """What `_added` needs to make the first of the second: a difference, or where they differ."""
    if ours.shape != exact.shape:
        return np.ones(ours.shape or 1, bool)
    if ours.dtype.kind != "f":
        return np.asarray(ours != exact)
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(exact), ours - exact, 0).astype(np.float32)


def _added(exact: Tensor, residual: Tensor, ours: Tensor) -> Tensor:
    if not exact.shape == residual.shape == ours.shape:
        return ours
    with np.errstate(all="ignore"):
        return np.asarray(
            np.where(residual, ours, exact) if residual.dtype == bool else exact + residual
        )


def _with_singles(found: Sequence[Cost], pending: Iterable[tuple[float, list[int]]]) -> list[Cost]:
    singles = (Cost(nodes[0], -negated) for negated, nodes in pending if len(nodes) == 1)
    return sorted((*found, *singles), key=lambda each: -each.cost)[:_MOST_LISTED]
