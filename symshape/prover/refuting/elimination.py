"""Solves linear constraints in integers, by Pugh's Omega test.

Columns go one at a time. An equality is solved for a column, after Euclid's algorithm has given it
a coefficient of 1. Otherwise each lower bound of a column is paired with each upper bound
(Fourier-Motzkin), which is exact in integers if all the bounds on one side have a coefficient of 1.
If they do not, the few places where an integer could hide are tried one by one.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from symshape.algebra.nodes import Monomial
from symshape.prover.knowledge.budget import Budget
from symshape.prover.refuting.rows import (
    Form,
    Infeasible,
    Model,
    Row,
    System,
    combined,
    restrict,
    sides,
    value_at,
)

_MAX_NESTED_CASES = 24


class _Definition(NamedTuple):
    """A column was replaced by `value`, in which it may stand for a new unknown."""

    column: Monomial
    value: Row

    def restore(self, model: Model) -> bool:
        model[self.column] = value_at(self.value.items(), model)
        return True


class _Bounds(NamedTuple):
    """The non-negative rows that held a column, with a positive or a negative coefficient."""

    column: Monomial
    lower: list[Row]
    upper: list[Row]

    def restore(self, model: Model) -> bool:
        """Give the column the value nearest to 0 that its bounds allow, if there is one."""
        column = self.column
        model[column] = 0
        low = max([-(value_at(r.items(), model) // r[column]) for r in self.lower], default=-inf)
        high = min([value_at(r.items(), model) // -r[column] for r in self.upper], default=inf)
        model[column] = int(low if low > 0 else high if high < 0 else 0)
        return low <= high


def solve(system: System, budget: Budget, depth: int = 0) -> Model | None:
    """Small integers that satisfy `system`, or None if there are none. `system` is not changed."""
    if depth > _MAX_NESTED_CASES:
        budget.spend(budget.steps + 1)
    trail: list[_Definition | _Bounds] = []
    model: Model | None = {(): 1}
    try:
        while system:
            budget.spend(len(system))
            equalities = [form for form, (low, high) in system.items() if low == high]
            if equalities:
                definition = _solved(min(equalities, key=_smallest_coefficient), system)
                system = _substituted(system, definition)
                trail.append(definition)
                continue
            column, exact = _cheapest_column(system)
            bounds, rest = _separated(system, column)
            if not exact:
                model = _solve_inexact(system, bounds, rest, budget, depth + 1)
                break
            system = _shadow(bounds, rest, budget, dark=False)
            trail.append(bounds)
    except Infeasible:
        return None
    if model is not None:
        for step in reversed(trail):
            step.restore(model)
    return model


def _smallest_coefficient(form: Form) -> int:
    return min([abs(coefficient) for _, coefficient in form])


def _solved(form: Form, system: System) -> _Definition:
    column, pivot = min(reversed(form), key=lambda term: abs(term[1]))
    if pivot in (1, -1):
        value = {other: -pivot * c for other, c in form if other != column}
        if constant := pivot * int(system[form][0]):
            value[()] = constant
        return _Definition(column, value)
    # This change of unknowns leaves the remainders by `pivot` as the other coefficients.
    value = {other: -(c // pivot) for other, c in form if c // pivot}
    return _Definition(column, value | {column: 1})


def _substituted(system: System, definition: _Definition) -> System:
    result: System = {}
    changed = []
    for form, ends in system.items():
        row = dict(form)
        if coefficient := row.pop(definition.column, 0):
            changed.append((combined(row, 1, definition.value, coefficient), ends))
        else:
            result[form] = ends
    for row, ends in changed:
        restrict(result, row, *ends)
    return result


def _cheapest_column(system: System) -> tuple[Monomial, bool]:
    """The column whose elimination adds the fewest rows, and whether that is exact."""
    # For each column, its coefficients in the rows that bound it from below, and from above.
    coefficients: dict[Monomial, tuple[list[int], list[int]]] = {}
    for form, (low, high) in system.items():
        has_low, has_high = type(low) is int, type(high) is int
        for column, coefficient in form:
            lower, upper = coefficients.get(column) or coefficients.setdefault(column, ([], []))
            if coefficient < 0:
                lower, upper, coefficient = upper, lower, -coefficient
            if has_low:
                lower.append(coefficient)
            if has_high:
                upper.append(coefficient)
    slack, _, column = min(
        [
            (
                min(max(lower), max(upper)) if lower and upper else 1,
                len(lower) * len(upper) - len(lower) - len(upper),
                column,
            )
            for column, (lower, upper) in coefficients.items()
        ]
    )
    return column, slack == 1


def _separated(system: System, column: Monomial) -> tuple[_Bounds, System]:
    bounds = _Bounds(column, [], [])
    rest: System = {}
    for form, ends in system.items():
        for other, _ in form:
            if other == column:
                for row in sides(form, *ends):
                    (bounds.lower if row[column] > 0 else bounds.upper).append(row)
                break
        else:
            rest[form] = ends
    return bounds, rest


def _shadow(bounds: _Bounds, rest: System, budget: Budget, *, dark: bool) -> System:
    """Where the column has room for a real number; or, if `dark`, surely for an integer."""
    budget.spend(3 * len(bounds.lower) * len(bounds.upper))
    shadow = dict(rest)
    for lower in bounds.lower:
        for upper in bounds.upper:
            a, b = lower[bounds.column], -upper[bounds.column]
            restrict(shadow, combined(lower, b, upper, a), (a - 1) * (b - 1) if dark else 0)
    return shadow


def _solve_inexact(
    system: System, bounds: _Bounds, rest: System, budget: Budget, depth: int
) -> Model | None:
    model = solve(_shadow(bounds, rest, budget, dark=False), budget, depth)
    if model is None or bounds.restore(model):
        return model
    try:
        model = solve(_shadow(bounds, rest, budget, dark=True), budget, depth)
    except Infeasible:
        model = None
    if model is not None:
        bounds.restore(model)
        return model
    for row, value in _hiding_places(system, bounds):
        budget.spend(len(system))
        case = dict(system)
        try:
            restrict(case, dict(row), value, value)
        except Infeasible:
            continue
        if (model := solve(case, budget, depth)) is not None:
            return model
    return None


def _hiding_places(system: System, bounds: _Bounds) -> Iterator[tuple[Row, int]]:
    """Equalities of which every solution outside the dark shadow meets one."""
    column = bounds.column
    covers: list[list[tuple[Row, int, int]]] = []
    for near, far in ((bounds.lower, bounds.upper), (bounds.upper, bounds.lower)):
        # Such a solution is close to one of the bounds on either side.
        largest = max([abs(row[column]) for row in far])
        reach = [(abs(row[column]) * (largest - 1) - largest) // largest for row in near]
        covers.append([(row, 0, last) for row, last in zip(near, reach, strict=True)])
    for form, (low, high) in system.items():
        if type(low) is int and type(high) is int:
            covers.append([(dict(form), low, high)])
    cover = min(covers, key=lambda parts: sum([last - first + 1 for _, first, last in parts]))
    return ((row, value) for row, first, last in cover for value in range(first, last + 1))
