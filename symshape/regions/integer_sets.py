"""Sets of integers that are periodic in stretches, as the solutions of size guards are."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import inf, lcm
from typing import NamedTuple

from symshape.prover.knowledge.budget import Budget
from symshape.prover.knowledge.interval import End

# A union or difference raises `OutOfBudget` rather than list more members than this.
_MAX_LISTED_MEMBERS = 400_000


class Stretch(NamedTuple):
    """The integers from `low` to `high` whose remainder by `period` is among `residues`."""

    low: End
    high: End
    period: int = 1
    residues: tuple[int, ...] = (0,)  # ascending, and not empty

    def has(self, value: int) -> bool:
        return self.low <= value <= self.high and self.round_up(value) == value

    def round_up(self, value: int) -> int:
        """The least number from `value` up that fits the pattern, whatever the ends are."""
        return self._at_rank(self._rank(value))

    def round_down(self, value: int) -> int:
        return self._at_rank(self._rank(value + 1) - 1)

    def between(self, low: End, high: End) -> Stretch:
        """This pattern with other ends, moved inwards onto members. They may cross."""
        return self._replace(
            low=self.round_up(low) if isinstance(low, int) else low,
            high=self.round_down(high) if isinstance(high, int) else high,
        )

    def members(self, start: int, stop: End = inf) -> Iterator[int]:
        """Those from `start` to `stop`, inclusive."""
        rank, stop = self._rank(int(max(start, self.low))), min(stop, self.high)
        while (value := self._at_rank(rank)) <= stop:
            yield value
            rank += 1

    @property
    def size(self) -> End:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return max(0, self._rank(self.high + 1) - self._rank(self.low))
        return inf

    def _rank(self, value: int) -> int:
        whole, rest = divmod(value, self.period)
        return whole * len(self.residues) + bisect_left(self.residues, rest)

    def _at_rank(self, rank: int) -> int:
        whole, position = divmod(rank, len(self.residues))
        return whole * self.period + self.residues[position]


def progression(low: End, high: End, step: int, through: int) -> Stretch:
    return Stretch(low, high, step, (through % step,)).between(low, high)


class IntegerSet:
    """Stretches in ascending order that do not overlap. Each finite end is a member."""

    def __init__(self, stretches: Iterable[Stretch] = ()) -> None:
        self.stretches = [stretch for stretch in stretches if stretch.low <= stretch.high]
        self._highs = [stretch.high for stretch in self.stretches]

    def __bool__(self) -> bool:
        return bool(self.stretches)

    def __contains__(self, value: int) -> bool:
        return self.next_member(value) == value

    def __iter__(self) -> Iterator[int]:
        """Only for a set that has a least member."""
        for stretch in self.stretches:
            yield from stretch.members(int(stretch.low))

    @property
    def low(self) -> End:
        return self.stretches[0].low

    @property
    def high(self) -> End:
        return self.stretches[-1].high

    @property
    def size(self) -> End:
        sizes = [stretch.size for stretch in self.stretches]
        return inf if inf in sizes else sum(sizes)

    def position(self, value: End) -> int:
        """The index of the first stretch that reaches `value`."""
        return bisect_left(self._highs, value)

    def next_member(self, value: int) -> int | None:
        """The least member from `value` up."""
        at = self.position(value)
        return next(self.stretches[at].members(value)) if at < len(self.stretches) else None

    def previous_member(self, value: int) -> int | None:
        """The greatest member from `value` down."""
        at = self.position(value)
        if at < len(self.stretches) and self.stretches[at].low <= value:
            return self.stretches[at].round_down(value)
        return int(self.stretches[at - 1].high) if at else None

    def around(self, value: int) -> Iterator[int]:
        """The members, nearest first. Of two equally near, the larger comes first."""
        above, below = self.next_member(value), self.previous_member(value - 1)
        while True:
            if above is not None and (below is None or above - value <= value - below):
                yield above
                above = self.next_member(above + 1)
            elif below is not None:
                yield below
                below = self.previous_member(below - 1)
            else:
                return

    def without(self, other: IntegerSet) -> IntegerSet:
        budget, parts = Budget(_MAX_LISTED_MEMBERS), []
        for low, high, active in _sweep([*self.stretches, *other.stretches]):
            kept = [part for index, part in active.items() if index < len(self.stretches)]
            taken = [part for index, part in active.items() if index >= len(self.stretches)]
            parts += _overlay(low, high, kept, taken, budget)
        return IntegerSet(parts)


def union(stretches: Iterable[Stretch], budget: Budget | None = None) -> IntegerSet:
    """The set of stretches that may overlap and come in any order."""
    budget, parts = budget or Budget(_MAX_LISTED_MEMBERS), []
    for low, high, active in _sweep([s for s in dict.fromkeys(stretches) if s.low <= s.high]):
        parts += _overlay(low, high, list(active.values()), [], budget)
    return IntegerSet(parts)


def _sweep(stretches: Sequence[Stretch]) -> Iterator[tuple[End, End, dict[int, Stretch]]]:
    """Intervals that cover the integers, each with the stretches that span it, by index."""
    cuts = _fewest_cuts(stretches)
    starting: dict[int, list[int]] = {}
    stopping: dict[int, list[int]] = {}
    for index, stretch in enumerate(stretches):
        starting.setdefault(bisect_right(cuts, stretch.low), []).append(index)
        stopping.setdefault(bisect_right(cuts, stretch.high), []).append(index)
    active: dict[int, Stretch] = {}
    for interval, (low, stop) in enumerate(pairwise([-inf, *cuts, inf])):
        active.update({index: stretches[index] for index in starting.get(interval, ())})
        yield low, stop - 1, active
        for index in stopping.get(interval, ()):
            del active[index]


def _fewest_cuts(stretches: Sequence[Stretch]) -> list[int]:
    """An end may lie anywhere in the gap beyond the last member, so one cut serves many ends."""
    gaps = []
    for stretch in stretches:
        if isinstance(stretch.low, int):
            gaps.append((stretch.low, stretch.round_down(stretch.low - 1)))
        if isinstance(stretch.high, int):
            gaps.append((stretch.round_up(stretch.high + 1), stretch.high))
    cuts: list[int] = []
    for latest, too_early in sorted(gaps):
        if not cuts or cuts[-1] <= too_early:
            cuts.append(latest)
    return cuts


def _overlay(
    low: End, high: End, kept: list[Stretch], taken: list[Stretch], budget: Budget
) -> list[Stretch]:
    """From `low` to `high`, what fits a pattern in `kept` and none in `taken`."""
    budget.spend(len(kept))
    kept = [part for part in kept if part.period == 1][:1] or kept
    if not kept or any(part.period == 1 for part in taken):
        return []
    if len(kept) == 1 and not taken:
        return [kept[0].between(low, high)]
    period, start = lcm(*[part.period for part in (*kept, *taken)]), 0
    if isinstance(low, int) and isinstance(high, int):
        period, start = min(period, high - low + 1), low
    residues = set()
    for part in kept:
        window = part.between(start, start + period - 1)
        budget.spend(int(window.size))
        for value in window.members(start):
            if all(other.round_up(value) != value for other in taken):
                residues.add(value % period)
    pattern = Stretch(low, high, period, tuple(sorted(residues)))
    return [shortest_period(pattern).between(low, high)] if residues else []


def shortest_period(stretch: Stretch) -> Stretch:
    residues, count = stretch.residues, len(stretch.residues)
    for length in range(1, count // 2 + 1):
        period, rest = divmod(stretch.period * length, count)
        if count % length or rest:
            continue
        if all(b - a == period for a, b in zip(residues, residues[length:], strict=False)):
            return stretch._replace(period=period, residues=residues[:length])
    return stretch
