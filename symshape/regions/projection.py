"""The values that one symbol has somewhere in a region of several.

Each line through the region gives values that are surely in its shadow. Where the other symbols
have few values, the lines parallel to our axis are all there is. Otherwise the solver is asked for
a point outside the shadow so far, and lines are drawn through that, until it proves there is none.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from math import gcd, inf, prod

from symshape.algebra import logic
from symshape.algebra.nodes import Symbol
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.prover.knowledge.interval import End
from symshape.prover.solver.enumeration import Point
from symshape.regions.integer_sets import IntegerSet, Stretch, union
from symshape.regions.patterns import tidy
from symshape.regions.region import STEPS_PER_SYMBOL, Estimate, Region, membership

# Up to the first number, parallel lines are quicker than the solver. The second is the last resort.
_FEW_LINES, _MANY_LINES = 1000, 20_000
_MAX_ROUNDS = 40
_REMEMBERED_POINTS = 6
_STEPS_PER_LINE = 40_000
# A shadow that takes more comparisons than this to state is not one that the solver can close.
_MAX_SHADOW_TERMS = 300


def project(region: Region, symbol: Symbol) -> Estimate:
    part, nothing = region.part_with(symbol), IntegerSet()
    elsewhere = [other.example for other in region.parts if other is not part]
    if False in elsewhere:
        return Estimate(nothing, nothing)
    estimate = part.own_values(symbol)
    if len(part.symbols) > 1 and estimate.possible:
        estimate = _Shadow(part, symbol).estimate()
    return Estimate(nothing, estimate.possible) if None in elsewhere else estimate


class _Shadow:
    """The values that one symbol of a region is known to have, and those that it may."""

    def __init__(self, region: Region, symbol: Symbol) -> None:
        self._region, self._symbol = region, symbol
        self._others = [other for other in region.symbols if other is not symbol]
        self._possible = region.own_values(symbol).possible
        self._sure = IntegerSet()

    def estimate(self) -> Estimate:
        lines = self._count_parallels()
        methods = [self._ask_solver]
        if lines <= _FEW_LINES:
            methods.insert(0, self._draw_parallels)
        elif lines <= _MANY_LINES:
            methods.append(self._draw_parallels)
        for method in methods:
            with suppress(OutOfBudget):
                if method():
                    return Estimate(self._sure, self._sure)
        return Estimate(self._sure, self._possible)

    def _count_parallels(self) -> End:
        sizes = [self._region.own_values(other).possible.size for other in self._others]
        return 0 if 0 in sizes else inf if inf in sizes else prod(sizes)

    def _add(self, stretches: list[Stretch]) -> None:
        self._sure = tidy(union([*self._sure.stretches, *stretches]))

    def _add_if_simple(self, stretches: list[Stretch], budget: Budget) -> bool:
        """A steep line adds few values, in a long pattern that would only burden the solver."""
        with suppress(OutOfBudget):
            joined = union([*self._sure.stretches, *stretches], budget)
            joined = tidy(joined) if _terms(joined) <= 10 * _MAX_SHADOW_TERMS else joined
            if _terms(joined) <= _MAX_SHADOW_TERMS:
                self._sure = joined
                return True
        return False

    def _draw_parallels(self) -> bool:
        """Whether the shadow is now complete. `_ask_solver` answers the same."""
        region, budget = self._region, Budget(5 * STEPS_PER_SYMBOL)
        choices = [region.own_values(other).possible for other in self._others]
        found, complete = [], True
        for values in product(*choices) if all(choices) else ():
            line = {other: (value, 0) for other, value in zip(self._others, values, strict=True)}
            stretches, complete = region.along(line | {self._symbol: (0, 1)}, self._symbol, budget)
            found += stretches
            if not complete:
                break
        self._add(found)
        return complete

    def _ask_solver(self) -> bool:
        region, symbol, symbols = self._region, self._symbol, self._region.symbols
        # Far corners first: a line there tends to cross the region where it is widest.
        highest = {other.name: other.high for other in self._others if other.high is not None}
        origins = [region.hints, {}, region.hints | highest]
        points: list[Point] = []
        endless: dict[tuple[int, ...], None] = {}  # directions in which the region has no end
        budget = Budget(2 * STEPS_PER_SYMBOL)
        for attempt in range(_MAX_ROUNDS):
            if self._is_everything():
                return True
            if (terms := _terms(self._sure)) > _MAX_SHADOW_TERMS:
                return False
            # The solver's work grows with the size of the question.
            budget.spend(100 * (terms + len(region.conditions) + len(region.symbols)))
            outside = logic.negate(membership(symbol, self._sure))
            origin = origins[attempt] if attempt < len(origins) else points[-1]
            point = region.solver.solve_all([*region.conditions, outside], symbols, origin)
            if not isinstance(point, dict):
                return point is False
            self._add([Stretch(point[symbol.name], point[symbol.name])])
            for direction in dict.fromkeys([*endless, *self._directions(point, points)]):
                allowance = Budget(_STEPS_PER_LINE)
                line = {s: (point[s.name], d) for s, d in zip(symbols, direction, strict=True)}
                stretches = region.along(line, symbol, allowance)[0]
                listing = Budget(_STEPS_PER_LINE)
                is_added = self._add_if_simple(stretches, listing)
                budget.steps -= 2 * _STEPS_PER_LINE - allowance.steps - max(listing.steps, 0)
                if is_added and any(s.size == inf for s in stretches):
                    endless[direction] = None
            points.append(point)
        return self._is_everything()

    def _is_everything(self) -> bool:
        with suppress(OutOfBudget):
            return not self._possible.without(self._sure)
        return False

    def _directions(self, point: Point, earlier: list[Point]) -> Iterator[tuple[int, ...]]:
        """Along our axis, and towards earlier points: an edge of the region may run that way."""
        symbols = self._region.symbols
        yield tuple(int(symbol is self._symbol) for symbol in symbols)
        for other in earlier[-_REMEMBERED_POINTS:]:
            steps = [point[symbol.name] - other[symbol.name] for symbol in symbols]
            unit = gcd(*steps) * (1 if steps[symbols.index(self._symbol)] > 0 else -1)
            yield tuple(step // unit for step in steps)


def _terms(values: IntegerSet) -> int:
    return sum(1 + len(stretch.residues) for stretch in values.stretches)
