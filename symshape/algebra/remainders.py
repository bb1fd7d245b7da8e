"""Finds the `%` hidden in a polynomial: `n - 8*(n // 8)` prints and bounds better as `n % 8`."""

from math import gcd

from symshape.algebra.arithmetic import (
    add,
    linear_combination,
    multiply,
    split_linear,
    subtract,
    variable_terms,
)
from symshape.algebra.division import floordiv, long_division
from symshape.algebra.nodes import Expr, Quotient, Remainder, Term

_WIDE = 24


def with_remainders(expr: Expr) -> Expr:
    """An equal polynomial that uses `Remainder` atoms wherever they save a term or a product."""
    if not expr.depth or len(expr.terms) < 2:
        return expr
    memo, key = expr.algebra.memo, (with_remainders, expr)
    result: Expr | None = memo.get(key)
    if result is None and len(expr.terms) > _WIDE:
        result = memo[key] = _part_by_part(expr)
    elif result is None:
        result = expr
        for atom in reversed(expr.children):
            if isinstance(atom, Quotient) and len(result.terms) > 1:
                candidate = _replace_quotient(result, atom)
                if _weight(candidate) < _weight(result):
                    result = candidate
        memo[key] = result
    return result


def _part_by_part(expr: Expr) -> Expr:
    """In a wide sum, only terms over the same symbols are combined. That takes linear time."""
    algebra = expr.algebra
    groups: dict[int, list[Term]] = {}
    for term in variable_terms(expr):
        groups.setdefault(algebra.atoms[term[0][-1]].symbols, []).append(term)
    parts = [algebra.ordered(tuple(terms)) for terms in groups.values() if 1 < len(terms) <= _WIDE]
    changes = [(subtract(with_remainders(part), part), 1) for part in parts]
    return linear_combination(algebra, [(expr, 1), *changes]) if changes else expr


def lone_remainder(expr: Expr) -> tuple[Expr, Expr, int, int] | None:
    """`(a, b, sign, offset)` if `expr` is `sign*(a % b) + offset` with a sign of 1 or -1."""
    view = with_remainders(expr)
    if len(view.children) != 1 or not isinstance(atom := view.children[0], Remainder):
        return None
    monomial, sign = view.terms[0]
    if len(monomial) != 1 or abs(sign) != 1:
        return None
    return *atom.children, sign, view.constant_term


def _weight(expr: Expr) -> tuple[int, int]:
    return len(expr.terms) - bool(expr.constant_term), expr.degree


def _replace_quotient(expr: Expr, quotient: Quotient) -> Expr:
    numerator, divisor = quotient.children
    coefficients = [c for monomial, c in expr.terms if quotient.serial in monomial]
    modulus = divisor.value and gcd(divisor.value, *coefficients)
    if not coefficients or modulus == 1 or (parts := split_linear(expr, quotient)) is None:
        return expr
    factor, rest = parts
    if divisor.value and modulus:
        # x // (c*d) == (x // c) // d, so a multiple of d alone is enough to form a remainder.
        numerator = floordiv(numerator, expr.algebra.integer(divisor.value // modulus))
        divisor = expr.algebra.integer(modulus)
    times, left_over = long_division(factor, divisor)
    if left_over.value != 0:
        return expr
    # b*(a // b) == a - a % b
    remainder = expr.algebra.intern(Remainder, (numerator, divisor))
    return add(rest, multiply(times, subtract(numerator, remainder.expr)))
