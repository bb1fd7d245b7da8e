"""Fourier-Motzkin elimination over the integers, with monomials as the unknowns.

Adding positive multiples of two inequalities so that one unknown cancels gives a consequence of
both. After each step the coefficients are divided by their gcd and the constant is rounded down,
which is valid because every unknown is an integer. Reaching `-1 >= 0` refutes the system.
"""

from collections.abc import Iterable, Mapping
from math import gcd

from symshape.algebra.nodes import Monomial, Term

# Each entry says that `sum(coefficient * monomial) + constant >= 0`.
Rows = dict[tuple[Term, ...], int]


class Budget:
    """Counts work rather than time, so that the same question always gets the same answer."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> bool:
        self.steps -= steps
        return self.steps >= 0


def add_row(rows: Rows, coefficients: Mapping[Monomial, int]) -> None:
    """Add `polynomial >= 0`. A row without unknowns is kept only if it is false."""
    terms = sorted([term for term in coefficients.items() if term[0] and term[1]])
    constant = coefficients.get((), 0)
    common = gcd(*[coefficient for _, coefficient in terms])
    if common > 1:
        terms, constant = [(m, c // common) for m, c in terms], constant // common
    key = tuple(terms)
    if (terms or constant < 0) and constant < rows.get(key, constant + 1):
        rows[key] = constant


def refuted(rows: Rows) -> bool:
    return () in rows


def eliminate(rows: Rows, budget: Budget, keep: Monomial | None = None) -> Rows:
    """Consequences of `rows` that mention no unknown but `keep`, as far as the budget goes."""
    while not refuted(rows):
        column = _cheapest_column(rows, keep)
        if column is None or not budget.spend(len(rows)):
            break
        remaining: Rows = {}
        lower: list[dict[Monomial, int]] = []
        upper: list[dict[Monomial, int]] = []
        for terms, constant in rows.items():
            row = dict(terms)
            if column not in row:
                remaining[terms] = constant
                continue
            row[()] = constant
            (lower if row[column] > 0 else upper).append(row)
        if not budget.spend(len(lower) * len(upper)):
            break
        for below in lower:
            for above in upper:
                add_row(remaining, _combine(below, -above[column], above, below[column]))
        rows = remaining
    return rows


def _combine(
    a: dict[Monomial, int], a_factor: int, b: dict[Monomial, int], b_factor: int
) -> dict[Monomial, int]:
    result = {monomial: coefficient * a_factor for monomial, coefficient in a.items()}
    for monomial, coefficient in b.items():
        result[monomial] = result.get(monomial, 0) + coefficient * b_factor
    return result


def _cheapest_column(rows: Iterable[tuple[Term, ...]], keep: Monomial | None) -> Monomial | None:
    sides: dict[Monomial, tuple[list[int], list[int]]] = {}
    for terms in rows:
        for monomial, coefficient in terms:
            if monomial != keep:
                sides.setdefault(monomial, ([], []))[coefficient > 0].append(abs(coefficient))

    def cost(monomial: Monomial) -> tuple[bool, int]:
        upper, lower = sides[monomial]
        # Elimination loses no integer information when one side has only unit coefficients.
        lossy = max(upper, default=1) > 1 and max(lower, default=1) > 1
        return lossy, len(upper) * len(lower) - len(upper) - len(lower)

    return min(sides, key=cost, default=None)
