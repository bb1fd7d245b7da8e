"""Linear constraints over integer unknowns. Each monomial is an unknown of its own: a column."""

from collections.abc import Iterable, Iterator, Mapping
from math import gcd, inf

from symshape.algebra.nodes import Monomial, Term
from symshape.prover.knowledge.interval import End

# Coefficients by column, none of them zero. The column () holds the constant.
Row = dict[Monomial, int]
# Sorted terms with no constant and no common factor. The first coefficient is positive.
Form = tuple[Term, ...]
# The least and the greatest value of each form.
System = dict[Form, tuple[End, End]]
# A value for each column, and 1 for ().
Model = dict[Monomial, int]

UNBOUNDED: tuple[End, End] = (-inf, inf)


class Infeasible(Exception):
    """The constraints have no solution in integers."""


def restrict(system: System, row: Row, low: End = 0, high: End = inf) -> None:
    """Add `low <= row <= high`, rounded inwards to integers. This consumes `row`."""
    constant = row.pop((), 0)
    if not row:
        if not low <= constant <= high:
            raise Infeasible
        return
    form = tuple(sorted(row.items()))
    factor = gcd(*row.values())
    if form[0][1] < 0:
        low, high, constant = -high, -low, -constant
        form = tuple([(column, -c // factor) for column, c in form])
    elif factor > 1:
        form = tuple([(column, c // factor) for column, c in form])
    least, greatest = system.get(form, UNBOUNDED)
    if type(low) is int and (low := -((constant - low) // factor)) > least:
        least = low
    if type(high) is int and (high := (high - constant) // factor) < greatest:
        greatest = high
    if least > greatest:
        raise Infeasible
    system[form] = least, greatest


def sides(form: Form, low: End, high: End) -> Iterator[Row]:
    """Rows that are all non-negative just when `form` is from `low` to `high`."""
    if type(low) is int:
        yield dict((*form, ((), -low)) if low else form)
    if type(high) is int:
        row = {column: -coefficient for column, coefficient in form}
        if high:
            row[()] = high
        yield row


def combined(first: Row, first_factor: int, second: Row, second_factor: int) -> Row:
    row = {column: coefficient * first_factor for column, coefficient in first.items()}
    for column, coefficient in second.items():
        if total := row.get(column, 0) + coefficient * second_factor:
            row[column] = total
        else:
            row.pop(column, None)
    return row


def value_at(terms: Iterable[Term], model: Mapping[Monomial, int]) -> int:
    """A column that the model lacks is unconstrained, and counts as 0."""
    total = 0
    for column, coefficient in terms:
        total += coefficient * model.get(column, 0)
    return total
