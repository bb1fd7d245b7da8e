"""Finds small integers that meet given conditions, with z3 and by enumeration.

None of `decide`'s reasoning is used here, so this can check it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from symshape.algebra.nodes import Predicate, Symbol, symbols_in
from symshape.prover.solver.enumeration import (
    Outcome,
    Point,
    holds_at,
    merged,
    nearest_point,
    points_around,
)
from symshape.prover.solver.premises import linked

if TYPE_CHECKING:
    from symshape.prover.solver.smt import Smt

# The work to spend on trying points, before z3 is asked and after it has failed.
_QUICK_ENUMERATION = 300
_LONG_ENUMERATION = 30_000
_QUICK_PER_CONDITION = 2  # z3's own work grows with their number too
_MAX_FALSE_MODELS = 4


class Solver:
    """A source of points that meet conditions. It loads z3 only when trying points fails."""

    @cached_property
    def smt(self) -> Smt:
        from symshape.prover.solver.smt import Smt

        return Smt()

    def solve(self, conditions: Sequence[Predicate], origin: Point | None = None) -> Outcome:
        """The nearest point found where all the conditions are true, by Python's arithmetic.

        It has values for just their symbols. False if there is none; None if that stays open.
        Nearness is the sum of the distances from `origin`, or from 0.
        """
        symbols, origin = symbols_in(conditions), origin or {}
        work = _QUICK_ENUMERATION + _QUICK_PER_CONDITION * len(conditions)
        outcome = _enumerate(conditions, symbols, origin, work)
        if outcome is None and symbols:
            outcome = self._ask_z3(conditions, symbols, origin)
        if outcome is None:
            outcome = _enumerate(conditions, symbols, origin, _LONG_ENUMERATION)
        return outcome

    def solve_all(
        self,
        conditions: Sequence[Predicate],
        symbols: Sequence[Symbol],
        origin: Point | None = None,
    ) -> Outcome:
        """Like `solve`, with a value for each of `symbols`. Unrelated parts are solved apart."""
        groups = linked(condition.symbols for condition in conditions)
        parts = ([c for c in conditions if c.symbols & g or c.symbols == g] for g in groups)
        point = merged(self.solve(part, origin) for part in parts)
        return nearest_point(symbols, origin or {}) | point if isinstance(point, dict) else point

    def _ask_z3(
        self, conditions: Sequence[Predicate], symbols: list[Symbol], origin: Point
    ) -> Outcome:
        false_models: list[Point] = []
        while len(false_models) < _MAX_FALSE_MODELS:
            outcome = self.smt.solve(conditions, symbols, false_models)
            if not isinstance(outcome, dict):
                return outcome
            holds = holds_at(conditions, outcome)
            if holds:
                nearer = self.smt.shrink(conditions, symbols, outcome, origin)
                return next(point for point in reversed(nearer) if holds_at(conditions, point))
            if holds is None:
                break
            false_models.append(outcome)
        return None


def _enumerate(
    conditions: Sequence[Predicate], symbols: list[Symbol], origin: Point, work: int
) -> Outcome:
    points, all_false = points_around(symbols, origin), True
    # Each step to a neighbour takes time in the number of symbols, for each symbol.
    cost = 1 + len(symbols) + len(symbols) ** 2 // 16 + len(conditions) // 4
    for point in islice(points, 1 + work // cost):
        holds = holds_at(conditions, point)
        if holds:
            return point
        all_false = all_false and holds is False
    return False if all_false and work > cost and next(points, None) is None else None
