"""Points within the declared bounds, nearest first, and whether conditions hold at them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain, count, islice, takewhile
from typing import Literal

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, Symbol
from symshape.prover.knowledge.interval import Interval

Point = dict[str, int]
# A solution, False for "there is none", or None for "unknown".
Outcome = Point | Literal[False] | None


def distance(point: Point, origin: Point) -> int:
    return sum([abs(value - origin.get(name, 0)) for name, value in point.items()])


def merged(outcomes: Iterable[Outcome]) -> Outcome:
    """One point from those of unrelated parts. It stops at the first part that has no solution."""
    point: Point = {}
    still_open = False
    for outcome in outcomes:
        if outcome is False:
            return False
        still_open |= outcome is None
        point |= outcome or {}
    return None if still_open else point


def nearest_point(symbols: Sequence[Symbol], origin: Point) -> Point:
    """A symbol that `origin` lacks counts as 0 in it, here and wherever an origin is taken."""
    return {s.name: Interval.between(s.low, s.high).nearest(origin.get(s.name, 0)) for s in symbols}


def nearest_first(axes: Sequence[Iterator[int]], origin: Sequence[int]) -> Iterator[list[int]]:
    """The product of `axes`, each of which runs nearest first, by the sum of the distances.

    Of two points that are equally near, the first keeps early axes nearer.
    """
    choices = [list(islice(axis, 1)) for axis in axes]
    heap = [(0, (0,) * len(origin), 0)] if all(choices) else []
    while heap:
        farther, ranks, first_movable = heappop(heap)
        yield [options[rank] for options, rank in zip(choices, ranks, strict=True)]
        # Moving along the axes in order reaches every point just once.
        for at in range(first_movable, len(ranks)):
            options, rank = choices[at], ranks[at] + 1
            if rank == len(options):
                options.extend(islice(axes[at], 1))
            if rank < len(options):
                extra = abs(options[rank] - origin[at]) - abs(options[rank - 1] - origin[at])
                heappush(heap, (farther + extra, (*ranks[:at], rank, *ranks[at + 1 :]), at))


def points_around(symbols: Sequence[Symbol], origin: Point) -> Iterator[Point]:
    """The points within the declared bounds, nearest first."""

    def axis(symbol: Symbol, middle: int) -> Iterator[int]:
        yield middle
        steps = (list(filter(symbol.admits, (middle + n, middle - n))) for n in count(1))
        yield from chain.from_iterable(takewhile(bool, steps))

    start = nearest_point(symbols, origin)
    for values in nearest_first([axis(s, start[s.name]) for s in symbols], list(start.values())):
        yield dict(zip(start, values, strict=True))


def ever_nearer(
    point: Point,
    origin: Point,
    within: Callable[[int], Outcome],
    rounds: int,
    likely_best: bool = False,
) -> tuple[list[Point], bool]:
    """`point`, then solutions nearer to `origin`, and whether the last is the nearest.

    It bisects on the distance. `within` looks for a solution that is at most so far away.
    """
    found, too_near = [point], -1
    for attempt in range(rounds):
        reached = distance(found[-1], origin)
        if reached == too_near + 1:
            return found, True
        limit = min((too_near + reached) // 2, 16 * too_near + 256)
        limit = reached - 1 if likely_best and not attempt else limit
        outcome = within(limit)
        if outcome is None:
            break
        if outcome is False:
            too_near = limit
        else:
            found.append({name: outcome[name] for name in point})
    return found, False


def holds_at(conditions: Iterable[Predicate], point: Point) -> bool | None:
    """None if no condition is false, but one has no value: it is undefined or too large."""
    evaluate, outcome = Evaluator(point), True
    for condition in conditions:
        value = evaluate.within_limits(condition)
        if value is False:
            return False
        outcome = outcome and value is not None
    return outcome or None
