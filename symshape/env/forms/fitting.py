"""Guesses a polynomial from its values, as a weighted sum of simpler ones.

Gaussian elimination takes the simplest columns first, so the first sum that fits is a small one.
It works modulo a prime, where a weight that is no integer shows as a huge number.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import combinations, permutations, product

from symshape.algebra.arithmetic import extremum, linear_combination, multiply
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import Expr, Extremum, Quotient
from symshape.env.forms.parts import arithmetic_parts, small_factors
from symshape.env.forms.samples import Samples

_PRIME = 2**127 - 1
_LARGEST_WEIGHT = 2**64
_MAX_SYMBOLS = 8
_MAX_PAIRED_SYMBOLS = 5
_MAX_CONSTANTS = 8
_MAX_PARTS = 12

# An operator on integers, and the same on polynomials.
_Operator = tuple[Callable[[int, int], int], Callable[[Expr, Expr], Expr]]
_QUOTIENT: _Operator = (operator.floordiv, floordiv)
_COMMUTATIVE: tuple[_Operator, ...] = (
    (operator.mul, multiply),
    (min, lambda *pair: extremum(-1, pair)),
    (max, lambda *pair: extremum(1, pair)),
)


class _Span:
    """The weighted sums of some polynomials, known by their values."""

    def __init__(self) -> None:
        self._members: list[Expr] = []
        # Each row has its pivot, and the multiples of the earlier rows that were taken from it.
        self._rows: list[tuple[list[int], int, int, list[int]]] = []

    def reduced(self, values: list[int]) -> tuple[list[int], list[int]]:
        """What no sum of the members accounts for, and the multiple of each row that was taken."""
        multiples = []
        for row, pivot, inverse, _ in self._rows:
            multiples.append(times := values[pivot] * inverse % _PRIME)
            if times:
                values = [(a - times * b) % _PRIME for a, b in zip(values, row, strict=True)]
        return values, multiples

    def add(self, member: Expr, values: list[int]) -> None:
        row, multiples = self.reduced([value % _PRIME for value in values])
        if (pivot := next((i for i, value in enumerate(row) if value), None)) is not None:
            self._members.append(member)
            self._rows.append((row, pivot, pow(row[pivot], -1, _PRIME), multiples))

    def sum_for(self, values: list[int]) -> Expr | None:
        rest, weights = self.reduced(values)
        if any(rest):
            return None
        for index in reversed(range(len(weights))):
            for earlier, times in enumerate(self._rows[index][3]):
                weights[earlier] -= weights[index] * times % _PRIME
        weights = [(weight + _PRIME // 2) % _PRIME - _PRIME // 2 for weight in weights]
        if max(map(abs, weights)) > _LARGEST_WEIGHT:
            return None
        pairs = zip(self._members, weights, strict=True)
        return linear_combination(self._members[0].algebra, pairs)

    def copy(self) -> "_Span":
        span = _Span()
        span._members, span._rows = list(self._members), list(self._rows)
        return span


def fits(expr: Expr, samples: Samples, symbols: list[Expr]) -> Iterator[Expr]:
    """Sums with the values of `expr`: of `symbols`, and perhaps one operation or its own parts."""
    if (target := samples.column(expr)) is None:
        return
    linear = _Span()
    for member in [expr.algebra.integer(1), *symbols[:_MAX_SYMBOLS]]:
        if values := samples.column(member):
            linear.add(member, values)
    if found := linear.sum_for(target):
        yield found
        return
    parts = [part for part in arithmetic_parts(expr) if isinstance(part, (Quotient, Extremum))]
    wanted = linear.reduced(target)[0]
    for (compute, build), a, b in _operations(symbols[:_MAX_PAIRED_SYMBOLS], parts):
        left, right = samples.column(a), samples.column(b)
        if left and right and (build is not floordiv or all(right)):
            values = list(map(compute, left, right))
            if _are_parallel(linear.reduced(values)[0], wanted):
                (span := linear.copy()).add(build(a, b), values)
                if found := span.sum_for(target):
                    yield found
    terms = [expr.algebra.ordered(((monomial, 1),)) for monomial, _ in expr.terms]
    members = dict.fromkeys([part.expr for part in parts] + terms)
    for member in sorted(members, key=lambda member: member.depth + member.degree)[:_MAX_PARTS]:
        if values := samples.column(member):
            linear.add(member, values)
    if found := linear.sum_for(target):
        yield found


def _are_parallel(first: list[int], second: list[int]) -> bool:
    a, b = next(((x, y) for x, y in zip(first, second, strict=True) if x), (0, 0))
    return b != 0 and all((x * b - y * a) % _PRIME == 0 for x, y in zip(first, second, strict=True))


def _operations(
    symbols: list[Expr], parts: list[Quotient | Extremum]
) -> Iterator[tuple[_Operator, Expr, Expr]]:
    """One operator on two symbols, or on a symbol and a constant that the parts suggest."""
    divisors: dict[Expr, None] = {}
    limits: dict[Expr, None] = {}
    for part in parts:
        if isinstance(part, Extremum):
            limits.update({operand: None for operand in part.children if not operand.symbols})
        elif d := part.children[1].value:
            divisors.update({part.algebra.integer(k): None for k in (d, *small_factors(d))})
    for a, b in [*permutations(symbols, 2), *product(symbols, list(divisors)[:_MAX_CONSTANTS])]:
        yield _QUOTIENT, a, b
    for a, b in [*combinations(symbols, 2), *product(symbols, list(limits)[:_MAX_CONSTANTS])]:
        yield from ((function, a, b) for function in _COMMUTATIVE)
