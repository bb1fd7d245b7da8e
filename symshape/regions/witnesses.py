"""Shows without a solver that conditions matter: by points at which just one of them fails.

A comparison is likely to fail where its two sides meet. So each is followed from a few starting
points along a few axes, as if it were linear, and all the conditions are tested there.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, Relation, Symbol, symbols_in
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.prover.solver.enumeration import Point, holds_at, nearest_point
from symshape.regions.points import PointTest
from symshape.regions.region import bounds_of

_MAX_AXES, _SMALL_SIZES = 3, (1, 0, 2)


def failing_alone(
    conditions: Sequence[Predicate], premises: Sequence[Predicate], example: Point
) -> set[int]:
    """The indices of some conditions that fail where the others, and the premises, all hold."""
    symbols = symbols_in([*conditions, *premises])
    every = [*conditions, *premises, *(bound for s in symbols for bound in bounds_of(s))]
    forwards, backwards = PointTest(every, symbols), PointTest(every[::-1], symbols)
    origins = [example, *({symbol.name: size for symbol in symbols} for size in _SMALL_SIZES)]
    starts = [_Start(nearest_point(symbols, origin)) for origin in origins]

    def fails_alone(index: int, point: Point) -> bool:
        values = list(point.values())
        with suppress(OutOfBudget):
            return (
                holds_at([every[index]], point) is False
                and forwards.first_failure(values) == index
                and backwards.first_failure(values) == len(every) - 1 - index
            )
        return False

    return {
        index
        for index, condition in enumerate(conditions)
        if isinstance(condition, Relation)
        and any(fails_alone(index, point) for start in starts for point in start.edges(condition))
    }


class _Start:
    """A point from which comparisons are followed."""

    def __init__(self, point: Point) -> None:
        self._point, self._here = point, Evaluator(point)
        self._beside = cache(lambda name: Evaluator(point | {name: point[name] + 1}))

    def edges(self, relation: Relation) -> Iterator[Point]:
        """For each axis, the points around the one at which the two sides would meet."""
        axes: list[Symbol] = relation.algebra.symbols_in(relation.symbols)[:_MAX_AXES]
        for name in (axis.name for axis in axes):
            here = self._here.within_limits(relation.expr)
            beside = self._beside(name).within_limits(relation.expr)
            if isinstance(here, int) and isinstance(beside, int) and here != beside:
                root = self._point[name] + here // (here - beside)
                yield from (self._point | {name: value} for value in (root, root + 1, root - 1))
