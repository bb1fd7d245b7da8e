"""Lemmas about products, picked by a model that gets some product wrong.

Linear reasoning takes `h*w` for an unknown that has nothing to do with `h` and `w`. What ties them
together is that the product of two non-negative rows is not negative: `i < h` times `w >= 0` gives
`i*w + w <= h*w`. There are too many such products to add, so only those that the model breaks are.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from math import inf, prod
from typing import NamedTuple

from symshape.algebra.division import cofactor
from symshape.algebra.nodes import Monomial
from symshape.prover.knowledge.budget import Budget
from symshape.prover.knowledge.interval import End
from symshape.prover.knowledge.ranges import product_range
from symshape.prover.refuting.propagation import column_range
from symshape.prover.refuting.rows import Form, Model, Row, System, combined, sides

_MAX_FACTOR_TERMS = 8
_MAX_SPLIT_DEGREE = 6
_MAX_NEW_COLUMNS = 2
_LEMMAS_AT_ONCE = 4


class Lemma(NamedTuple):
    """A linear fact about products. `0 <= row <= high`."""

    row: Row
    high: End
    new_columns: int


def true_product(monomial: Monomial, model: Model) -> int:
    return prod([model.get((serial,), 0) for serial in monomial])


def times(first: Row, second: Row) -> Row:
    row: Row = {}
    for left, left_coefficient in first.items():
        for right, right_coefficient in second.items():
            column = tuple(sorted(left + right)) if left and right else left or right
            row[column] = row.get(column, 0) + left_coefficient * right_coefficient
    return {column: coefficient for column, coefficient in row.items() if coefficient}


def factorizations(monomial: Monomial) -> list[tuple[Monomial, Monomial]]:
    """The ways to write a monomial as a product of two, each way once."""
    largest = len(monomial) // 2 if len(monomial) <= _MAX_SPLIT_DEGREE else 1
    found: dict[tuple[Monomial, Monomial], None] = {}
    for size in range(1, largest + 1):
        for part in combinations(monomial, size):
            rest = cofactor(monomial, part)
            if rest is not None and (rest, part) not in found:
                found[part, rest] = None
    return list(found)


def broken_lemmas(
    system: System,
    columns: set[Monomial],
    wrong: list[Monomial],
    model: Model,
    degree: int,
    budget: Budget,
) -> list[Lemma]:
    """The simplest true statements about the `wrong` columns that `model` does not satisfy.

    They bring few new columns, and none of more than the given degree.
    """
    ranked = {}
    for row, high in _candidates(system, wrong, model, degree, budget):
        value = new = 0
        for column, coefficient in row.items():
            if column in columns:
                value += coefficient * model.get(column, 0)
            else:
                value += coefficient * true_product(column, model)
                new += 1 if len(column) <= degree else _MAX_NEW_COLUMNS + 1
        if new <= _MAX_NEW_COLUMNS and not 0 <= value <= high:
            ranked[new, high, len(row), tuple(sorted(row.items()))] = Lemma(row, high, new)
    best = [ranked[key] for key in sorted(ranked)[:_LEMMAS_AT_ONCE]]
    return [lemma for lemma in best if lemma.new_columns == best[0].new_columns]


def _candidates(
    system: System, wrong: list[Monomial], model: Model, degree: int, budget: Budget
) -> Iterator[tuple[Row, End]]:
    rows: defaultdict[Monomial, list[Row]] = defaultdict(list)
    zeros: defaultdict[Monomial, list[Row]] = defaultdict(list)
    for form, (low, high) in system.items():
        if len(form) <= _MAX_FACTOR_TERMS:
            found = list(sides(form, low, high))
            for column, _ in form:
                if low == high:
                    zeros[column].append(found[0])
                else:
                    rows[column].extend(found)
        yield from ((row, inf) for row in _squares(form, model))

    def rows_with(column: Monomial) -> list[Row]:
        if column not in rows and len(column) > 1:
            ends = product_range(column, lambda serial: column_range(system, (serial,)))
            rows[column].extend(sides(((column, 1),), *ends))
        return rows[column]

    seen = set()
    for column in wrong:
        for left, right in factorizations(column):
            for own, other in ((left, right), (right, left)):
                yield from ((times(row, {other: 1}), 0) for row in zeros[own])
            if left == right:
                yield _tangent({left: 1}, model), inf
            for first in rows_with(left):
                room = degree - max(map(len, first))
                for second in rows_with(right):
                    if max(map(len, second)) > room:
                        continue
                    if (pair := frozenset((id(first), id(second)))) not in seen:
                        seen.add(pair)
                        budget.spend(1 + len(first) * len(second) // 3)
                        yield times(first, second), inf


def _tangent(row: Row, model: Model) -> Row:
    """`(x - k)*(x - k - 1) >= 0` for all integers. It is tight where `x` has its value `k`."""
    value = sum([c * true_product(column, model) for column, c in row.items()])
    below, above = (combined(row, 1, {(): -k}, 1) for k in (value, value + 1))
    return times(below, above)


def _squares(form: Form, model: Model) -> Iterator[Row]:
    """Completes the square for a form with the terms `a*x**2 + b*x*y`."""
    for square, a in form:
        root = square[::2]
        if len(square) < 2 or root != square[1::2]:
            continue
        # 4*a*(a*x**2 + b*x*y) == (2*a*x + b*y)**2 - (b*y)**2
        row = {root: 2 * a}
        for column, b in form:
            if column != square and (other := cofactor(column, root)) and len(row) < 4:
                row[other] = b
        if len(row) > 1:
            yield _tangent(row, model)
            yield times(row, row)
