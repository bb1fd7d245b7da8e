"""Rewrites a set with few, long stretches: 8, 16, 24, 32 becomes one stretch of period 8."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from math import inf

from symshape.prover.knowledge.interval import End
from symshape.regions.integer_sets import IntegerSet, Stretch, shortest_period

# Patterns are guessed that have up to this many runs of consecutive members, or members, a period.
_MAX_GUESSED_RUNS = 6
_MAX_GUESSED_RESIDUES = 1024
# A set that needs more stretches than this has no pattern worth looking for.
_MAX_TIDIED_STRETCHES = 1200


def tidy(values: IntegerSet) -> IntegerSet:
    """The same set. From each member on, it takes the pattern that holds for longest."""
    if not values:
        return values
    found: list[Stretch] = []
    start: End | None = values.low
    while start is not None:
        if len(found) == _MAX_TIDIED_STRETCHES:
            rest = values.stretches[values.position(start) :]
            return IntegerSet([*found, rest[0].between(start, rest[0].high), *rest[1:]])
        reaches = [_reach(values, pattern, start) for pattern in _candidates(values, start)]
        found.append(max(filter(_repeats, reaches), key=lambda stretch: stretch.high))
        end = found[-1].high
        start = values.next_member(end + 1) if isinstance(end, int) else None
    return IntegerSet(found)


def _repeats(stretch: Stretch) -> bool:
    """Any two holes in a run are some period apart, so it takes more to make a pattern."""
    count = len(stretch.residues)
    return stretch.period == 1 or stretch.size >= (3 if count == 1 else 4 * count)


def _candidates(values: IntegerSet, start: End) -> Iterator[Stretch]:
    at = values.position(start)
    if not isinstance(start, int):
        yield values.stretches[at]
        return
    yield Stretch(-inf, inf)
    for stretch in values.stretches[at : at + 3]:
        if stretch.period > 1 and start + 2 * stretch.period <= values.high:
            yield stretch
    # The first run may be cut short by a bound, so periods are measured from the second.
    starts = list(islice(_run_starts(values, start), 1, 2 * _MAX_GUESSED_RUNS + 2))
    for runs in range(1, len(starts) // 2 + 1):
        period = starts[runs] - starts[0]
        if all(b - a == period for a, b in zip(starts[: runs + 1], starts[runs:], strict=False)):
            window = _members(values, starts[0], starts[runs] - 1)
            members = list(islice(window, _MAX_GUESSED_RESIDUES))
            residues = tuple(sorted(member % period for member in members))
            yield shortest_period(Stretch(-inf, inf, period, residues))


def _members(values: IntegerSet, start: int, stop: int) -> Iterator[int]:
    member = values.next_member(start)
    while member is not None and member <= stop:
        yield member
        member = values.next_member(member + 1)


def _run_starts(values: IntegerSet, start: int) -> Iterator[int]:
    member: int | None = start
    while member is not None:
        yield member
        end = _reach(values, Stretch(-inf, inf), member).high
        member = values.next_member(end + 1) if isinstance(end, int) else None


def _reach(values: IntegerSet, pattern: Stretch, start: End) -> Stretch:
    """`pattern` from `start` for as long as it gives just the members of `values`."""
    pattern = pattern._replace(low=start, high=inf)
    agreed: End = start - 1
    for index in range(values.position(start), len(values.stretches)):
        stretch = values.stretches[index]
        if isinstance(agreed, int):
            first = next(stretch.members(agreed + 1))
            # Two periodic patterns that agree over the sum of their periods agree for ever.
            stop = min(stretch.high, first + stretch.period + pattern.period)
            pairs = zip_longest(pattern.members(agreed + 1, stop), stretch.members(first, stop))
            for expected, actual in pairs:
                if expected != actual:
                    differs = min(value for value in (expected, actual) if value is not None)
                    return pattern.between(start, differs - 1)
        agreed = stretch.high
    return pattern.between(start, agreed)
