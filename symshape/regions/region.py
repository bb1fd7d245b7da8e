"""The points that meet some conditions, in an algebra apart from the environment's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import shift
from symshape.algebra.division import mod
from symshape.algebra.nodes import Algebra, IntCall, Node, Predicate, Relation, Symbol, fold
from symshape.algebra.substitution import Copier
from symshape.ledger.entries import Entry
from symshape.ledger.ledger import Ledger
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.lemmas import within
from symshape.prover.learning import learn
from symshape.prover.prover import Prover
from symshape.prover.solver.enumeration import Outcome, Point, holds_at, merged, nearest_point
from symshape.prover.solver.premises import linked
from symshape.regions.effort import RationedSolver
from symshape.regions.integer_sets import IntegerSet, Stretch, union
from symshape.regions.lines import Line, LineSolver
from symshape.regions.patterns import tidy
from symshape.regions.points import PointTest

# The most work for the values of one symbol, and what it may take even when the budget is spent.
STEPS_PER_SYMBOL, _FREE_STEPS = 300_000, 5_000
_MAX_ROUNDINGS = 8


class Estimate(NamedTuple):
    """A set that contains `sure` and lies within `possible`."""

    sure: IntegerSet
    possible: IntegerSet

    @property
    def exact(self) -> bool:
        return self.sure is self.possible


class Snapshot:
    """An environment's declarations and entries as they stand, copied for us to work on.

    Explaining makes many nodes. In the environment's own algebra they would pile up, and race with
    the other threads that call a trace. With `scoped`, the suppositions in force count as entries.
    """

    def __init__(self, ledger: Ledger, *, scoped: bool = False) -> None:
        self.algebra = Algebra()
        self.hints = dict(ledger.hints)
        self.symbols = {
            name: Symbol(self.algebra, name, s.low, s.high, backed=name in self.hints)
            for name, s in ledger.symbols.items()
        }
        self.entries: list[Entry] = [*ledger.entries, *(ledger.suppositions if scoped else ())]
        self.solver = RationedSolver()
        self.copy = Copier(self.algebra, {name: s.expr for name, s in self.symbols.items()})
        self.conditions = [self.copy(entry.predicate) for entry in self.entries]

    @cached_property
    def region(self) -> Region:
        """What `accepts` accepts. A float that is read from data could be anything that passes."""
        on_floats: dict[Node, bool] = {}

        def visit(node: Node) -> bool:
            unknown = node.function == "unknown_float"
            return unknown or any(on_floats[child] for child in node.children)

        return self.where([c for c in self.conditions if not fold(c, visit, on_floats)])

    def where(self, conditions: Iterable[Predicate]) -> Region:
        return Region(list(self.symbols.values()), conditions, self.hints, self.solver)


class Region:
    """The points within the declared bounds of `symbols` at which all `conditions` hold."""

    def __init__(
        self,
        symbols: Sequence[Symbol],
        conditions: Iterable[Predicate],
        hints: Point,
        solver: RationedSolver,
    ) -> None:
        self.symbols, self.hints, self.solver = symbols, hints, solver
        parts = (part for condition in conditions for part in logic.conjuncts(condition))
        self.conditions = [p for p in dict.fromkeys(parts) if p is not p.algebra.true]

    def also(self, *conditions: Predicate) -> Region:
        return Region(self.symbols, [*self.conditions, *conditions], self.hints, self.solver)

    @cached_property
    def parts(self) -> list[Region]:
        """Regions with no symbol in common, whose product this is."""
        groups = linked(item.symbols for item in (*self.symbols, *self.conditions))
        if len(groups) < 2:
            return [self]
        algebra = self.symbols[0].algebra
        members = {group: algebra.symbols_in(group) for group in groups}
        owners = {symbol.symbols: group for group in groups for symbol in members[group]}
        conditions: dict[int, list[Predicate]] = {group: [] for group in groups}
        for condition in self.conditions:
            conditions[owners.get(condition.symbols & -condition.symbols, 0)].append(condition)
        return [Region(members[g], conditions[g], self.hints, self.solver) for g in groups]

    def part_with(self, symbol: Symbol) -> Region:
        return next(part for part in self.parts if symbol in part.symbols)

    @property
    def relations(self) -> list[Predicate]:
        """The conditions on more than one symbol."""
        return [c for c in self.conditions if c.symbols & (c.symbols - 1)]

    def own_values(self, symbol: Symbol) -> Estimate:
        """What the bounds and the conditions on `symbol` alone allow."""
        own = [c for c in self.conditions if c.symbols == symbol.symbols]
        memo, key = symbol.algebra.memo, (_values_where, symbol, *own)
        if key not in memo:
            allowed = max(_FREE_STEPS, min(STEPS_PER_SYMBOL, self.solver.steps))
            memo[key] = _values_where(symbol, own, budget := Budget(allowed))
            self.solver.steps -= allowed - max(budget.steps, 0)
        estimate: Estimate = memo[key]
        return estimate

    def along(self, line: Line, symbol: Symbol, budget: Budget) -> tuple[list[Stretch], bool]:
        """Values that `symbol` has where a line crosses the region, and whether that is all."""
        sure, unsettled = self._line_solver.solve(line, budget)
        return [piece.image(*line[symbol]) for piece in sure], not unsettled

    @cached_property
    def _line_solver(self) -> LineSolver:
        return LineSolver(self._with_bounds, self.symbols)

    @cached_property
    def holds(self) -> PointTest:
        return PointTest(self._with_bounds, self.symbols)

    @cached_property
    def _with_bounds(self) -> list[Predicate]:
        return [*[bound for s in self.symbols for bound in bounds_of(s)], *self.conditions]

    def find(self, origin: Point) -> Outcome:
        """A point of the region near `origin`; False if it is empty; None if that stays open."""
        return merged(part._find_in_part(origin) for part in self.parts)

    def _find_in_part(self, origin: Point) -> Outcome:
        start = nearest_point(self.symbols, origin)
        if holds_at(self.conditions, start):
            return start
        if not self.symbols:
            return False
        if len(self.symbols) == 1:
            (symbol,) = self.symbols
            values = self.own_values(symbol)
            if values.sure:
                return {symbol.name: next(values.sure.around(start[symbol.name]))}
            if not values.possible:
                return False
        return self.solver.solve_all(self.conditions, self.symbols, origin)

    @cached_property
    def example(self) -> Outcome:
        return self.find(self.hints)


def _values_where(symbol: Symbol, conditions: list[Predicate], budget: Budget) -> Estimate:
    limits = _range_under_roundings(symbol, conditions)
    solver = LineSolver([*conditions_for(symbol, limits), *conditions], [symbol])
    solutions = solver.solve({symbol: (0, 1)}, budget)
    sure, unsettled = ([piece.image(0, 1) for piece in pieces] for pieces in solutions)
    low, high = limits[:2]
    unsettled = [s.between(max(s.low, low), min(s.high, high)) for s in unsettled]
    unsettled = [stretch for stretch in unsettled if stretch.size]
    try:
        found = tidy(union(sure))
        return Estimate(found, tidy(union(sure + unsettled)) if unsettled else found)
    except OutOfBudget:
        return Estimate(IntegerSet(), IntegerSet([declared_range(symbol)]))


def _range_under_roundings(symbol: Symbol, conditions: list[Predicate]) -> Stretch:
    """A float is tried value by value, so it pays to have the prover narrow the range first."""
    rounded = [
        condition
        for condition in conditions
        if isinstance(condition, Relation) and IntCall in map(type, condition.expr.children)
    ]
    prover = Prover.without_facts(symbol.algebra)
    with suppress(Contradiction):
        for condition in rounded[:_MAX_ROUNDINGS]:
            prover = learn(prover, condition)
    interval = prover.bounds(symbol.expr)
    return declared_range(symbol) if interval.empty else Stretch(*interval)


def declared_range(symbol: Symbol) -> Stretch:
    return Stretch(*Interval.between(symbol.low, symbol.high))


def bounds_of(symbol: Symbol) -> list[Predicate]:
    return conditions_for(symbol, declared_range(symbol))


def conditions_for(symbol: Symbol, stretch: Stretch) -> list[Predicate]:
    """Conditions that together say that `symbol` is in `stretch`."""
    low, high, period, residues = stretch
    algebra, size = symbol.algebra, symbol.expr
    conditions = []
    if period > 1 and low != high:
        remainder = mod(size, algebra.integer(period))
        if 2 * len(residues) > period:
            missing = sorted(set(range(period)) - set(residues))
            conditions += [logic.relation("!=", shift(remainder, -r)) for r in missing]
        else:
            options = [logic.zero(shift(remainder, -residue)) for residue in residues]
            conditions.append(logic.any_of(*options))
    return conditions + within(size, Interval(low, high))


def membership(symbol: Symbol, values: IntegerSet) -> Predicate:
    algebra = symbol.algebra
    options = [logic.junction(algebra, True, conditions_for(symbol, s)) for s in values.stretches]
    return logic.junction(algebra, False, options)
