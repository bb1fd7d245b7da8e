"""Passes bounds between the columns of a system, through its sums and through its products."""

from collections import Counter
from math import inf

from symshape.algebra.nodes import Monomial
from symshape.prover.knowledge.budget import Budget
from symshape.prover.knowledge.interval import EVERYTHING, ZERO, End, Interval
from symshape.prover.knowledge.ranges import product_range
from symshape.prover.refuting.rows import UNBOUNDED, System, restrict

_ROUNDS = 3


def column_range(system: System, column: Monomial) -> Interval:
    return Interval(*system.get(((column, 1),), UNBOUNDED))


def propagate(system: System, products: list[Monomial], budget: Budget) -> None:
    """Narrow the ranges of single columns. Raises `Infeasible` if one becomes empty."""
    sums = [(form, Interval(*ends)) for form, ends in system.items() if len(form) > 1]
    for _ in range(_ROUNDS):
        before = dict(system)
        for form, allowed in sums:
            budget.spend(len(form) ** 2)
            parts = [column_range(system, column).affine(-c) for column, c in form]
            for position, (column, coefficient) in enumerate(form):
                room = allowed
                for other, part in enumerate(parts):
                    room = room if other == position else room.plus(part)
                _narrow(system, column, room.preimage(coefficient))
        for product in products:
            budget.spend(4 * len(product))
            _propagate_product(system, product)
        if system == before:
            return


def _narrow(system: System, column: Monomial, interval: Interval) -> None:
    if interval != EVERYTHING:
        restrict(system, {column: 1}, *interval.widened())


def _propagate_product(system: System, product: Monomial) -> None:
    def factor_range(serial: int) -> Interval:
        return column_range(system, (serial,))

    _narrow(system, product, product_range(product, factor_range))
    whole = column_range(system, product)
    for serial, degree in Counter(product).items():
        others = product_range(tuple([s for s in product if s != serial]), factor_range)
        if whole.meet(others).meet(ZERO).empty:
            # The other factors are not 0, so this is an exact quotient: floor and ceiling agree.
            power = whole.floordiv(others).meet(whole.affine(-1).floordiv(others).affine(-1))
            _narrow(system, (serial,), _roots(power, degree, factor_range(serial)))


def _roots(power: Interval, degree: int, known: Interval) -> Interval:
    """A range of the members of `known` whose power of this degree is in `power`."""
    if degree % 2:
        return Interval(-_floor_root(-power.low, degree), _floor_root(power.high, degree))
    outer = _floor_root(power.high, degree)
    inner = -_floor_root(-max(power.low, 0), degree)
    if known.low > -inner:
        return Interval(inner, outer)
    return Interval(-outer, -inner if known.high < inner else outer)


def _floor_root(value: End, degree: int) -> End:
    """The real root, rounded down. The root of a negative value is minus that of its magnitude."""
    if degree == 1 or isinstance(value, float):
        return value if degree == 1 else inf if value > 0 else -inf
    if value < 0:
        return -_floor_root(-value - 1, degree) - 1
    root = 1 << -(-value.bit_length() // degree)
    while root**degree > value:  # Newton's method, from above
        root = ((degree - 1) * root + value // root ** (degree - 1)) // degree
    return root
