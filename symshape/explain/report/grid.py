"""The cause at every size of a plot. None is skipped, since a sample can miss a whole pattern."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symshape.algebra.nodes import Symbol
from symshape.errors import LimitError
from symshape.explain.report.axes import length
from symshape.explain.report.partition import Cause, Partition
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.regions.points import PointTest
from symshape.regions.region import bounds_of

_MAX_CELLS, _MAX_TESTS, _MAX_STEPS = 1 << 25, 1 << 21, 1 << 22

Cells = NDArray[Any]


class Grid:
    """The causes that can be told from the `shown` symbols and the `held` values."""

    def __init__(
        self, partition: Partition, shown: Sequence[Symbol], held: Mapping[str, int]
    ) -> None:
        self._shown, self._held = shown, tuple(held.values())
        self._symbols = [*shown, *[partition.snapshot.symbols[name] for name in held]]
        known = sum(symbol.symbols for symbol in self._symbols)
        bounds = [Cause.declared(bound) for symbol in self._symbols for bound in bounds_of(symbol)]
        self.causes = [c for c in (*bounds, *partition.causes) if not c.unless.symbols & ~known]
        # Most conditions are on one of the axes, and need a test for each row or column only.
        self._across, self._up, self._both = groups = list[int](), list[int](), list[int]()
        for index, cause in enumerate(self.causes):
            uses = [bool(cause.unless.symbols & symbol.symbols) for symbol in shown]
            groups[sum(uses) if any(uses[1:]) else 0].append(index)
        self._tests = [
            PointTest([self.causes[index].unless for index in group], self._symbols)
            for group in groups
        ]

    def affords(self, axes: Sequence[range]) -> bool:
        width, height = [*map(length, axes), 1][:2]
        counts = width, height, width * height * bool(self._both)
        steps = sum(count * test.cost for count, test in zip(counts, self._tests, strict=True))
        cells = prod(map(length, axes))
        return cells <= _MAX_CELLS and max(counts) <= _MAX_TESTS and steps <= _MAX_STEPS

    def cells(self, axes: Sequence[range]) -> Cells:
        """Rows of indices into `causes`. One past the last stands for a good size."""
        if not self.affords(axes):
            raise LimitError(
                "this plot has too many sizes to test; narrow the ranges, or step them"
            )
        columns, rows = axes[0], [(y,) for y in axes[1]] if axes[1:] else [()]
        across = self._first(0, [(x, *rows[0]) for x in columns])
        up = self._first(1, [(columns[0], *row) for row in rows])
        cells: Cells = np.minimum.outer(up, across)
        if self._both:
            for line, row in zip(cells, rows, strict=True):
                np.minimum(line, self._first(2, [(x, *row) for x in columns]), out=line)
        return cells

    def _first(self, group: int, points: list[tuple[int, ...]]) -> Cells:
        indices = dict[int | None, int](enumerate((self._across, self._up, self._both)[group]))
        indices[None] = len(self.causes)
        test, held = self._tests[group].first_failure, self._held
        try:
            found = [indices[test(point + held)] for point in points]
        except OutOfBudget:
            raise LimitError("a condition has values that are too large to work out") from None
        return np.array(found, np.min_scalar_type(len(self.causes) + 1))


def in_blocks(cells: Cells, counts: Sequence[int], good: int) -> Cells:
    """`cells` as fewer rows and columns. A block has its first cause, or `good + 1` if mixed."""
    first = last = cells
    for axis, (size, count) in enumerate(zip(cells.shape, counts, strict=True)):
        # A size goes to the block in which its middle lies.
        starts = (2 * np.arange(count) * size + count - 1) // (2 * count)
        first = np.minimum.reduceat(first, starts, axis)
        last = np.maximum.reduceat(last, starts, axis)
    return np.where((first < good) & (last == good), good + 1, first)
