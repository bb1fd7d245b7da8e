"""Shows without a solver that conditions matter: by points at which just one of them fails.

A comparison is likely to fail where its two sides meet. So each is followed from a few starting
points along a few axes, as if it were linear, and all the conditions are tested there. Those
that repeat, as remainders do, tend to fail at small sizes, which are tried next.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, product

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, Relation, Symbol, symbols_in
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.prover.solver.enumeration import Point, holds_at, nearest_point, points_around
from symshape.regions.points import PointTest
from symshape.regions.region import bounds_of

_MAX_AXES, _SMALL_SIZES = 3, (1, 0, 2)
# A slope is taken over each of these. Only a long one shows that of a quotient.
_STRIDES = (1, 5040)
_POINTS_PER_CONDITION, _STEPS_FOR_POINTS = 1000, 50_000


def failing_alone(
    conditions: Sequence[Predicate], premises: Sequence[Predicate], example: Point
) -> set[int]:
    """The indices of some conditions that fail where the others, and the premises, all hold."""
    symbols = symbols_in([*conditions, *premises])
    every = [*conditions, *premises, *(bound for s in symbols for bound in bounds_of(s))]
    forwards, backwards = PointTest(every, symbols), PointTest(every[::-1], symbols)
    origins = [example, *({symbol.name: size for symbol in symbols} for size in _SMALL_SIZES)]
    starts = [_Start(nearest_point(symbols, origin)) for origin in origins]

    def lone_failure(point: Point) -> int | None:
        values = list(point.values())
        with suppress(OutOfBudget):
            if (index := forwards.first_failure(values)) is not None:
                is_last = backwards.first_failure(values) == len(every) - 1 - index
                return index if is_last and holds_at([every[index]], point) is False else None
        return None

    def fails_alone(index: int, point: Point) -> bool:
        return holds_at([every[index]], point) is False and lone_failure(point) == index

    shown = {
        index
        for index, condition in enumerate(conditions)
        if isinstance(condition, Relation)
        and any(fails_alone(index, point) for start in starts for point in start.edges(condition))
    }
    others = {index for index, c in enumerate(conditions) if c.depth and index not in shown}
    if len(others) > 1 and len(symbols) <= _MAX_AXES:
        count = min(_POINTS_PER_CONDITION * len(others), _STEPS_FOR_POINTS / (1 + forwards.cost))
        small = islice(points_around(symbols, {}), int(count))
        shown |= others.intersection(map(lone_failure, small))
    return shown


class _Start:
    """A point from which comparisons are followed."""

    def __init__(self, point: Point) -> None:
        self._point, self._here = point, Evaluator(point)
        self._beside = cache(lambda name, step: Evaluator(point | {name: point[name] + step}))

    def edges(self, relation: Relation) -> Iterator[Point]:
        """For each axis, the points around the one at which the two sides would meet."""
        axes: list[Symbol] = relation.algebra.symbols_in(relation.symbols)[:_MAX_AXES]
        strides = _STRIDES if relation.depth else _STRIDES[:1]
        for stride, name in product(strides, [axis.name for axis in axes]):
            here = self._here.within_limits(relation.expr)
            beside = self._beside(name, stride).within_limits(relation.expr)
            if isinstance(here, int) and isinstance(beside, int) and here != beside:
                root = self._point[name] + here * stride // (here - beside)
                yield from (self._point | {name: value} for value in (root, root + 1, root - 1))
