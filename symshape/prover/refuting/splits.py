"""Chooses the case split that may settle a wrong product, once lemmas have not."""

from collections.abc import Iterator
from itertools import combinations
from math import inf

from symshape.algebra.division import cofactor
from symshape.algebra.nodes import Monomial
from symshape.prover.knowledge.interval import End
from symshape.prover.refuting.products import true_product
from symshape.prover.refuting.propagation import column_range
from symshape.prover.refuting.rows import Infeasible, Model, Row, System, restrict

_SMALL_RANGE = 8


def pivot(system: System, products: list[Monomial], wrong: list[Monomial], model: Model) -> Row:
    """A row to compare with 0. Each of the three outcomes says something new about a factor."""

    def width(serial: int) -> End:
        low, high = column_range(system, (serial,))
        return high - low if isinstance(low, int) and isinstance(high, int) else inf

    serials = sorted({serial for product in wrong for serial in product}, reverse=True)
    narrowest = min([serial for serial in serials if width(serial)] or serials, key=width)
    if width(narrowest) > _SMALL_RANGE:
        for row in _cofactors(system, products, wrong):
            if _outcomes(system, row) > 1:
                return row
    value = true_product((narrowest,), model)
    return {(narrowest,): 1, (): -value} if value else {(narrowest,): 1}


def order_pivot(system: System, products: list[Monomial], model: Model) -> Row | None:
    """A comparison of two cofactors, if the model breaks the rule that a product keeps order."""
    return next((row for row in _misordered(products, model) if _outcomes(system, row) > 1), None)


def _misordered(products: list[Monomial], model: Model) -> Iterator[Row]:
    """`x - y` wherever the model orders `k*x` and `k*y` unlike the true products."""

    def value(monomial: Monomial) -> int:
        return model[monomial] if monomial in model else true_product(monomial, model)

    for first, second in combinations(reversed(products), 2):
        for serial in sorted(set(first) & set(second)):
            x, y = cofactor(first, (serial,)), cofactor(second, (serial,))
            if x and y:
                expected = value((serial,)) * (value(x) - value(y))
                if _sign(expected) != _sign(model.get(first, 0) - model.get(second, 0)):
                    yield {x: 1, y: -1}


def _sign(value: int) -> int:
    return (value > 0) - (value < 0)


def _cofactors(system: System, products: list[Monomial], wrong: list[Monomial]) -> Iterator[Row]:
    """What multiplies a factor `k`: `x + y` in `k*x + k*y`, or `x - y` for `k*x` and `k*y`."""
    serials = sorted({serial for product in wrong for serial in product})
    for form in system:
        for serial in serials:
            parts = [(cofactor(column, (serial,)), c) for column, c in form if serial in column]
            row = {part: c for part, c in parts if part is not None}
            if len(row) > 1:
                yield row
    for serial in serials:
        others = [cofactor(product, (serial,)) for product in products]
        for product in wrong:
            x = cofactor(product, (serial,))
            # Quotients and extrema are the newest atoms, and the ones that need comparing.
            yield from ({x: 1, y: -1} for y in reversed(others) if x and y and x != y)


def _outcomes(system: System, row: Row) -> int:
    """How many of "below", "at" and "above 0" the range of the row's own form allows."""
    count = 0
    for low, high in ((-inf, -1), (0, 0), (1, inf)):
        try:
            restrict(dict(system), dict(row), low, high)
        except Infeasible:
            continue
        count += 1
    return count
