"""Runs a plan. Each value is a list of *pieces*: tensors that each serve some of the rows."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import torch

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Node

Pieces = list[Any]


class Coverage(Enum):
    """What one piece serves. A *group* is the rows that have the same sizes."""

    SHARED = "every row alike"
    SIZES = "each row of one group alike"
    ALL = "all rows, concatenated"
    GROUP = "the rows of one group, concatenated"
    ROW = "one row"


class Arrangement(NamedTuple):
    """How a value is divided into pieces, and along which `axis` their rows are concatenated."""

    scope: Coverage
    axis: int | None = None


class Division:
    """The rows of one run, in `groups`. `sizes` has the symbols' values for each group."""

    def __init__(self, groups: Sequence[Sequence[int]], sizes: Sequence[Mapping[str, int]]) -> None:
        self.groups, self._evaluators = groups, list(map(Evaluator, sizes))
        places = {row: (g, at) for g, rows in enumerate(groups) for at, row in enumerate(rows)}
        self._places = [places[row] for row in range(len(places))]
        self.counts = dict.fromkeys((Coverage.SIZES, Coverage.GROUP), len(groups))
        self.counts |= {Coverage.SHARED: 1, Coverage.ALL: 1, Coverage.ROW: len(places)}

    def evaluate(self, formula: Node) -> Pieces:
        return [evaluate(formula) for evaluate in self._evaluators]

    def rows_of(self, form: Arrangement, pieces: Pieces, lengths: Sequence[int] = ()) -> Pieces:
        """For `Coverage.ALL`, `lengths` has each row's size along the axis."""
        scope, axis = form
        if scope is Coverage.SHARED:
            return pieces * len(self._places)
        if scope is Coverage.SIZES:
            return [pieces[group] for group, _ in self._places]
        if scope is Coverage.ALL:
            return list(pieces[0].split_with_sizes(lengths, axis))
        parts = [
            piece.split_with_sizes([piece.shape[axis] // count] * count, axis)
            if (count := len(rows)) > 1
            else [piece]
            for piece, rows in zip(pieces, self.groups, strict=True)
        ]
        return [parts[group][at] for group, at in self._places]

    def from_rows(self, form: Arrangement, pieces: Pieces) -> Pieces:
        scope, axis = form
        if scope is Coverage.SIZES:
            return [pieces[rows[0]] for rows in self.groups]
        assert axis is not None
        if scope is Coverage.ALL:
            return [torch.cat(pieces, axis)]
        return [
            torch.cat([pieces[row] for row in rows], axis) if len(rows) > 1 else pieces[rows[0]]
            for rows in self.groups
        ]

    def apply(self, scope: Coverage, function: Callable[..., Any], *operands: Pieces) -> Pieces:
        """An operand of one piece serves each call."""
        count = self.counts[scope]
        if not operands:
            return [function() for _ in range(count)]
        return list(map(function, *[x if len(x) == count else x * count for x in operands]))


class Instruction(NamedTuple):
    """`method(division, *fixed, *pieces of what it reads)`, and the slots that are then spent."""

    method: Callable[..., Pieces]
    fixed: tuple[Any, ...]
    reads: tuple[int, ...]
    writes: int
    spent: Sequence[int] = ()


def run_steps(steps: Sequence[Instruction], slots: list[Any], division: Division) -> None:
    for method, fixed, reads, writes, spent in steps:
        slots[writes] = method(division, *fixed, *[slots[slot] for slot in reads])
        for slot in spent:
            slots[slot] = None
