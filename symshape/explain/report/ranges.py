"""A range for each of several symbols, such that every combination of them passes.

A condition such as `h*w <= 2**20` leaves a choice, and the first symbol to grow could take it all.
So the ranges start at the example and grow together, each end by the same factor, until something
stops them. The ends that can still move then go on without the others.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice, product
from math import ceil, floor, gcd, inf

from symshape.algebra import logic
from symshape.algebra.nodes import Predicate, Symbol
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.learning import learn
from symshape.prover.prover import Prover
from symshape.prover.solver.enumeration import holds_at
from symshape.regions.implication import Judge
from symshape.regions.integer_sets import IntegerSet, Stretch, progression
from symshape.regions.points import PointTest
from symshape.regions.projection import project
from symshape.regions.region import Region, conditions_for

LEAST_EXAMPLE = 2  # torch takes a Dim for a constant if its value in the example is less
_MAX_STEP, _MAX_CORNERS = 64, 64
_MAX_DOUBLINGS, _BISECTIONS = 48, 32

Box = dict[Symbol, Stretch]
End = tuple[Symbol, bool]  # and whether it is the upper one


def within(box: Box) -> list[Predicate]:
    return [c for symbol, stretch in box.items() for c in conditions_for(symbol, stretch)]


def unsettled(
    declarations: Sequence[Predicate], conditions: Sequence[Predicate], judge: Judge
) -> Sequence[Predicate]:
    """Nothing if the declarations ensure the conditions, and else all that are in doubt.

    The prover goes first, since within ranges it sees through floats that are exact.
    """
    if not conditions:
        return ()
    algebra = conditions[0].algebra
    try:
        prover = reduce(learn, declarations, Prover.without_facts(algebra))
    except Contradiction:
        return conditions
    doubtful = [c for c in conditions if prover.normalize(c) is not algebra.truth(True)]
    claim = logic.junction(algebra, True, doubtful)
    return () if prover.proves(claim) or judge.implies(claim, declarations) else doubtful


def balanced_ranges(part: Region, equations: Mapping[Symbol, Predicate], judge: Judge) -> Box:
    """For the symbols of a connected region, but for those that `equations` derive from them."""
    roots, hints = [symbol for symbol in part.symbols if symbol not in equations], part.hints
    # To project many symbols is slow, and the growth finds what their relations rule out.
    values = partial(project, part) if len(roots) == 1 else part.own_values
    widest = {root: _progression_through(values(root).sure, hints[root.name]) for root in roots}
    if len(roots) < 2:
        return widest
    growth = _Growth(part, list(equations.values()), judge, widest)
    box = widest if growth.fits(widest) else growth.evenly()
    return {
        root: stretch if _can_vary(stretch) else Stretch(hints[root.name], hints[root.name])
        for root, stretch in box.items()
    }


class _Growth:
    """The search for a box around the example that lies in a region, within `widest`."""

    def __init__(
        self, part: Region, equations: Sequence[Predicate], judge: Judge, widest: Box
    ) -> None:
        self._part, self._equations, self._judge, self._widest = part, equations, judge, widest
        self._on_roots = [
            c for c in part.conditions if not c.symbols & ~sum(root.symbols for root in widest)
        ]
        self._holds = PointTest(self._on_roots, list(widest))
        self._doubts: dict[tuple[Stretch, ...], Sequence[Predicate]] = {}

    def fits(self, box: Box) -> bool:
        key = tuple(box[root] for root in self._widest)
        if key not in self._doubts:
            if not self._may_fit(box):
                return False
            # What holds throughout a box holds in each one inside it.
            around = [c for outer, c in self._doubts.items() if all(map(_covers, outer, key))]
            doubts = min([self._part.conditions, *around], key=len)
            self._doubts[key] = unsettled([*within(box), *self._equations], doubts, self._judge)
        return not self._doubts[key]

    def _may_fit(self, box: Box) -> bool:
        """Most boxes that fail do so at a corner, which takes no solver."""
        stretches = [box[root] for root in self._widest]
        ends = [[int(end) for end in (s.high, s.low) if end != inf] for s in stretches]
        return not any(map(self._fails_at, islice(product(*ends), _MAX_CORNERS)))

    def _fails_at(self, corner: Sequence[int]) -> bool:
        with suppress(OutOfBudget):
            if (first := self._holds.first_failure(corner)) is not None:  # it may be undefined
                point = {root.name: value for root, value in zip(self._widest, corner, strict=True)}
                return holds_at(self._on_roots[first:], point) is False
        return False

    def evenly(self) -> Box:
        hints = self._part.hints
        box = {root: Stretch(hints[root.name], hints[root.name]) for root in self._widest}
        for root in self._widest:
            box = next(filter(self.fits, self._first_steps(box, root)), box)
        free = [(root, upper) for root in box for upper in (True, False) if box[root].size > 1]
        for _ in range(2 * len(free)):
            free = [end for end in free if self._can_move(box, end)]
            if not free:
                break
            grown = self._furthest(box, free)
            box = self._stepped(box, free[0]) if grown == box else grown
        return box

    def _first_steps(self, box: Box, root: Symbol) -> Iterator[Box]:
        """Boxes in which `root` has a second value, nearest first. That sets its pattern."""
        hint, widest = self._part.hints[root.name], self._widest[root]
        for step in range(widest.period, _MAX_STEP * widest.period + 1, widest.period):
            for low, high in ((hint - step, hint), (hint, hint + step)):
                if widest.low <= low and high <= widest.high:
                    yield box | {root: progression(low, high, step, hint)}

    def _can_move(self, box: Box, end: End) -> bool:
        return (stepped := self._stepped(box, end)) != box and self.fits(stepped)

    def _stepped(self, box: Box, end: End) -> Box:
        root, upper = end
        low, high, step, _ = box[root]
        return box | {root: self._moved(box, root, low - step * (not upper), high + step * upper)}

    def _furthest(self, box: Box, ends: list[End]) -> Box:
        if self.fits(whole := self._scaled(box, ends, inf)):
            return whole
        # The boxes are nested. So if the last fits, all that seemed to on the way did.
        likely = self._bisected(box, ends, self._may_fit)
        return likely if self.fits(likely) else self._bisected(box, ends, self.fits)

    def _bisected(self, box: Box, ends: list[End], test: Callable[[Box], bool]) -> Box:
        good, bad = 0.0, float(_MAX_DOUBLINGS)
        for _ in range(_BISECTIONS):
            middle = (good + bad) / 2
            fits = test(self._scaled(box, ends, 2**middle))
            good, bad = (middle, bad) if fits else (good, middle)
        return self._scaled(box, ends, 2**good)

    def _scaled(self, box: Box, ends: list[End], factor: float) -> Box:
        scaled = dict(box)
        for root, upper in ends:
            low, high = scaled[root][:2]
            if factor == inf:
                low, high = (low, inf) if upper else (0, high)
            elif upper:
                high = max(high, floor(high * factor))
            else:
                low = min(low, ceil(low / factor))
            scaled[root] = self._moved(box, root, low, high)
        return scaled

    def _moved(self, box: Box, root: Symbol, low: float, high: float) -> Stretch:
        widest = self._widest[root]
        return box[root].between(max(low, widest.low), min(high, widest.high))


def _covers(outer: Stretch, inner: Stretch) -> bool:
    """For two progressions, which have one residue each."""
    is_in_step = inner.period % outer.period == 0 and outer.has(int(inner.low))
    return is_in_step and inner.high <= outer.high


def _can_vary(stretch: Stretch) -> bool:
    """Whether torch could be given an example at which it does not fix this as a Dim."""
    return stretch.high >= LEAST_EXAMPLE * stretch.period + stretch.residues[0]


def _progression_through(values: IntegerSet, hint: int) -> Stretch:
    """A long progression of natural numbers within `values`; at worst the hint alone."""
    options = [Stretch(hint, hint)]
    if hint not in values:
        return options[0]
    own = values.stretches[values.position(hint)]
    neighbours = values.previous_member(hint - 1), values.next_member(hint + 1)
    steps = {abs(neighbour - hint) for neighbour in neighbours if neighbour is not None}
    steps |= {gcd(own.period, residue - hint) for residue in own.residues}
    for step in sorted(steps):
        with suppress(OutOfBudget):
            whole = progression(0, inf, step, hint)
            gaps = IntegerSet([whole]).without(values)
            below, above = gaps.previous_member(hint), gaps.next_member(hint)
            ends = 0 if below is None else below + 1, inf if above is None else above - 1
            options.append(whole.between(*ends))
    return max([options[0], *filter(_can_vary, options[1:])], key=lambda option: option.size)
