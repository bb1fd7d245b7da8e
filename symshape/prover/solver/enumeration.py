"""Points within the declared bounds, nearest first, and whether conditions hold at them."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Literal

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, Symbol
from symshape.errors import LimitError
from symshape.prover.knowledge.interval import Interval

Point = dict[str, int]
# A solution, False for "there is none", or None for "unknown".
Outcome = Point | Literal[False] | None


def distance(point: Point, origin: Point) -> int:
    return sum([abs(value - origin.get(name, 0)) for name, value in point.items()])


def nearest_point(symbols: Sequence[Symbol], origin: Point) -> Point:
    """A symbol that `origin` lacks counts as 0 in it, here and wherever an origin is taken."""
    return {s.name: Interval.between(s.low, s.high).nearest(origin.get(s.name, 0)) for s in symbols}


def points_around(symbols: Sequence[Symbol], origin: Point) -> Iterator[Point]:
    """Nearest first. Of two equally near, the first keeps early symbols nearer, or goes upwards."""
    start = nearest_point(symbols, origin)
    ranges = [Interval.between(s.low, s.high).affine(1, -start[s.name]) for s in symbols]
    heap: list[tuple[int, list[int], tuple[int, ...], int]] = []

    def offer(steps: tuple[int, ...], first_movable: int) -> None:
        ranks = [2 * abs(step) + (step < 0) for step in steps]
        heappush(heap, (sum(map(abs, steps)), ranks, steps, first_movable))

    offer((0,) * len(symbols), 0)
    while heap:
        _, _, steps, first_movable = heappop(heap)
        yield {name: start[name] + step for name, step in zip(start, steps, strict=True)}
        # Moving the symbols in order, each away from the start, reaches every point just once.
        for position in range(first_movable, len(steps)):
            step, (low, high) = steps[position], ranges[position]
            for moved in (step + 1, step - 1):
                if abs(moved) > abs(step) and low <= moved <= high:
                    offer((*steps[:position], moved, *steps[position + 1 :]), position)


def holds_at(conditions: Iterable[Predicate], point: Point) -> bool | None:
    """None if no condition is false, but one has no value: it is undefined or too large."""
    evaluate, outcome = Evaluator(point), True
    for condition in conditions:
        try:
            value = evaluate(condition)
        except LimitError:
            value = None
        if value is False:
            return False
        outcome = outcome and value is not None
    return outcome or None
