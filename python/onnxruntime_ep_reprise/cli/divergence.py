"""Finds the node at which the device parts from the CPU provider, and where float16 overflows."""

import argparse
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from . import model, pieces, progress
from .arguments import changed
from .comparison import Difference, difference
from .pieces import Piece, Whole
from .report import UsageError
from .tensors import Tensor

# How many nodes are tried, each time with more ancestors, to make a difference show again.
_PIECE_SIZES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Mismatch:
    value: str
    ours: Tensor
    reference: Tensor
    difference: Difference


@dataclass(frozen=True)
class Overflow:
    node: int
    value: str
    count: int
    largest: float


class Search:
    def __init__(
        self,
        arguments: argparse.Namespace,
        whole: Whole,
        feeds: Mapping[str, Tensor],
        tolerance: float,
    ) -> None:
        # A piece's external data is looked for beside the model that the arguments name.
        self._arguments = changed(arguments, model=whole.folder / arguments.model.name)
        self._whole = whole
        self._feeds, self.tolerance = feeds, tolerance
        self._numbers = range(len(whole.nodes))
        self._shapes = whole.input_shapes()

    def _on_cpu(self, piece: Piece) -> dict[str, Tensor]:
        session = model.open_literal(self._arguments, piece.proto.SerializeToString())
        return session.run_plain(piece.feeds)

    def _on_device(self, piece: Piece) -> dict[str, Tensor]:
        session = model.DeviceSession(self._arguments, content=piece.proto.SerializeToString())
        return session.run_plain(piece.feeds)

    def _mismatches(self, piece: Piece) -> list[Mismatch]:
        return self._compare(self._on_device(piece), self._on_cpu(piece))

    def _compare(
        self, device: Mapping[str, Tensor], reference: Mapping[str, Tensor]
    ) -> list[Mismatch]:
        found = (
            Mismatch(name, ours, reference[name], difference(ours, reference[name], self.tolerance))
            for name, ours in device.items()
        )
        return [each for each in found if each.difference.problem]

    def _start(self, count: int, outputs: Iterable[str]) -> Piece:
        """The model's first nodes."""
        return self._whole.cut(range(count), outputs, self._feeds, self._shapes)

    @cached_property
    def _exposed(self) -> Piece:
        return self._start(len(self._numbers), self._whole.made_by(self._numbers))

    @cached_property
    def trace(self) -> dict[str, Tensor]:
        """The inputs, and every value that NumPy can hold as the CPU computes it."""
        session = model.open_literal(self._arguments, self._exposed.proto.SerializeToString())
        self._shapes |= {each.name: list(each.shape) for each in session.outputs}
        return {**self._feeds, **session.run_plain(self._exposed.feeds)}

    @cached_property
    def device_trace(self) -> dict[str, Tensor]:
        """The same values as the device computes them, which it then cannot fuse away."""
        return self._on_device(self._exposed)

    def first_stored(self) -> tuple[int, Mismatch] | None:
        """The first node that differs when every value is an output."""
        found = {each.value: each for each in self._compare(self.device_trace, self.trace)}
        for number in self._numbers:
            for name in filter(found.__contains__, self._whole.made_by([number])):
                return number, found[name]
        return None

    def first_fused(self) -> tuple[int, Mismatch] | None:
        """A node with which the model differs, and without which it does not.

        An output cannot be fused away, so each trial gives only what later nodes would read.
        """
        found: dict[int, list[Mismatch]] = {}

        def differs(last: int) -> bool:
            later = {name for node in self._whole.nodes[last + 1 :] for name in pieces.reads(node)}
            later.update(self._whole.outputs)
            outputs = [name for name in self._whole.made_by(range(last + 1)) if name in later]
            found[last] = []
            if any(name in self.trace for name in outputs):
                piece = self._start(last + 1, outputs)
                found[last] = self._mismatches(piece)
            return bool(found[last])

        with progress.waiting("bisecting the model"):
            number = bisect_left(self._numbers, True, key=differs)
        return (number, found[number][-1]) if found.get(number) else None

    def isolate(self, number: int) -> tuple[Piece, bool]:
        """The least piece that ends in the node and differs on the CPU's values, and True.

        If there is none, the node alone and False.
        """
        tried: list[Piece] = []
        outputs = [name for name in self._whole.made_by([number]) if name in self.trace]
        for size in progress.over(_PIECE_SIZES, "isolating the node", "piece"):
            numbers = self._whole.lineage(number, size, self.trace)
            if tried and len(numbers) == len(tried[-1].proto.graph.node):
                continue
            tried.append(piece := self._whole.cut(numbers, outputs, self.trace, self._shapes))
            if outputs and self._mismatches(piece):
                return piece, True
        return tried[0], False

    def overflows(self) -> list[Overflow]:
        """The results that are finite in float32 and not in float16, on the same operands."""
        found = []
        for number in self._numbers:
            made = [name for name in self._whole.made_by([number]) if name in self.trace]
            halves = [name for name in made if self.trace[name].dtype == np.float16]
            suspects = [name for name in halves if np.isinf(self.trace[name]).any()]
            wide = self._in_float32(number) if suspects else {}
            for name in filter(wide.__contains__, suspects):
                lost = wide[name][np.isfinite(wide[name]) & np.isinf(self.trace[name])]
                if lost.size:
                    found.append(Overflow(number, name, lost.size, float(np.abs(lost).max())))
        return found

    def _in_float32(self, number: int) -> dict[str, Tensor]:
        operands = {}
        for name in pieces.reads(self._whole.nodes[number]):
            operand = self.trace[name] if name in self.trace else self._whole.weight(name)
            if operand is None:
                return {}
            operands[name] = operand
        try:
            return self._on_cpu(self._whole.in_float32(number, operands))
        except UsageError:  # The node fixes float16 in a body or an attribute.
            return {}
