"""Forms that may equal a part of an expression, and be smaller.

A guess need not be right. Each identity below has conditions, on signs and ranges or on what
surrounds the part, and none is tested here: the search keeps only what the prover confirms.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from math import gcd

from symshape.algebra.arithmetic import (
    add,
    complement,
    extremum,
    multiply,
    split_linear,
    subtract,
    variable_terms,
)
from symshape.algebra.division import as_quotient, floordiv, long_division, mod
from symshape.algebra.nodes import Choice, Expr, Extremum, Node, Quotient
from symshape.env.forms.parts import small_factors

_MAX_OPERANDS = 8


def guesses(part: Node) -> Iterator[Expr]:
    if isinstance(part, Expr) and len(part.terms) <= _MAX_OPERANDS:
        yield from _for_sum(part)
    elif isinstance(part, Quotient):
        yield from _for_quotient(*part.children)
    elif isinstance(part, Extremum):
        is_narrow = len(part.children) <= _MAX_OPERANDS
        yield from (_for_extremum if is_narrow else _joined)(part.sign, part.children)
    elif isinstance(part, Choice) and not any(branch.depth for branch in part.children[1:]):
        # (a if a < b else b) == min(a, b)
        yield from (extremum(sign, part.children[1:]) for sign in (1, -1))


def by_equations(expr: Expr, equations: Iterable[Expr]) -> Iterator[Expr]:
    """`expr` with one term of a polynomial that is zero replaced by the others."""
    for equation in equations:
        for term in variable_terms(equation)[:_MAX_OPERANDS]:
            times = long_division(expr, expr.algebra.ordered((term,)))[0]
            yield subtract(expr, multiply(times, equation))


def _for_sum(expr: Expr) -> Iterator[Expr]:
    for term in expr.terms if len(expr.terms) > 1 else ():
        # (4*a + b) // 8 == 4*a // 8, for 0 <= b < 4
        yield subtract(expr, expr.algebra.ordered((term,)))
    for atom in expr.children if expr.atom is None else ():
        if isinstance(atom, Extremum) and (parts := split_linear(expr, atom)):
            # f*min(a, b) + c == min(f*a + c, f*b + c), or the maximum for negative f
            factor, rest = parts
            for inside in dict.fromkeys([rest, expr.algebra.zero]):
                operands = [add(multiply(factor, operand), inside) for operand in atom.children]
                yield from (add(extremum(s, operands), subtract(rest, inside)) for s in (1, -1))
        elif isinstance(atom, Quotient) and (parts := split_linear(expr, atom)):
            yield from _with_shorter_dividends(*parts, *atom.children)


def _with_shorter_dividends(factor: Expr, rest: Expr, x: Expr, d: Expr) -> Iterator[Expr]:
    """`factor*(x // d) + rest` has `x % d` in it, which keeps its value if `x` loses a multiple."""
    times, left_over = long_division(factor, d)
    for term in x.terms if left_over.value == 0 and len(x.terms) <= _MAX_OPERANDS else ():
        shorter = subtract(x, x.algebra.ordered((term,)))
        yield add(rest, multiply(times, subtract(x, mod(shorter, d))))


def _for_quotient(x: Expr, d: Expr) -> Iterator[Expr]:
    algebra = x.algebra
    for atom in x.children:
        if isinstance(atom, Extremum) and (parts := split_linear(x, atom)):
            # min(a, b) // d == min(a // d, b // d), or the maximum for negative d
            operands = [floordiv(add(multiply(parts[0], a), parts[1]), d) for a in atom.children]
            yield from (extremum(sign, operands) for sign in (1, -1))
    if d.value is None:
        # x // d == -((-x - 1) // d) - 1, for positive d
        yield complement(floordiv(complement(x), d))
        for factor in _shared_factors([d]):
            # x // (c*f) == x // c // f, for positive f
            yield floordiv(floordiv(x, factor), long_division(d, factor)[0])
        return
    common = [gcd(c, d.value) for monomial, c in x.terms if monomial]
    for f in dict.fromkeys([*common, *small_factors(d.value)][:_MAX_OPERANDS]):
        # x // (f*e) == x // f // e, and over short ranges x // f is a sum with rounded weights
        for bias in (0, f // 2, f - 1) if f > 1 else ():
            rounded = algebra.polynomial({m: (c + bias * bool(m)) // f for m, c in x.terms})
            yield floordiv(rounded, algebra.integer(d.value // f))
    for monomial, c in x.terms:
        if monomial and abs(c) == d.value - 1 > 1:
            # ((d - 1)*a + b) // d == a + (b - a) // d
            whole = algebra.polynomial({monomial: c // abs(c)})
            yield add(floordiv(add(x, whole, -d.value), d), whole)


def _for_extremum(sign: int, operands: tuple[Expr, ...]) -> Iterator[Expr]:
    for dropped in operands:
        # min(max(min(a, b), c), b) == min(max(a, c), b)
        yield extremum(sign, [operand for operand in operands if operand is not dropped])
    pairs = combinations(operands, 2) if len(operands) > 2 else ()
    for chosen in [operands, *pairs]:
        others = [operand for operand in operands if operand not in chosen]
        yield from (extremum(sign, [joined, *others]) for joined in _joined(sign, chosen))


def _joined(sign: int, operands: tuple[Expr, ...]) -> Iterator[Expr]:
    """The extremum of the operands, with something that they share taken out."""
    algebra = operands[0].algebra
    shared = [term for term in operands[0].terms if all(term in x.terms for x in operands)]
    singles = [(term,) for operand in operands for term in operand.terms][:_MAX_OPERANDS]
    for terms in dict.fromkeys([tuple(shared), *singles]):
        # min(a + c, b + c) == min(a, b) + c
        if (common := algebra.ordered(terms)).terms:
            yield add(extremum(sign, [subtract(x, common) for x in operands]), common)
    for factor in [*_shared_factors(list(operands)), algebra.integer(-1)]:
        # min(f*a, f*b) == f*min(a, b), or f*max(a, b) for negative f
        cofactors = [long_division(x, factor)[0] for x in operands]
        yield from (multiply(factor, extremum(s, cofactors)) for s in (sign, -sign))
    divisions = [_as_division(x) for x in operands]
    for d in dict.fromkeys(divisor for _, divisor in divisions if divisor.value != 1):
        # min(a // d, b // d) == min(a, b) // d, where c // e == c*f // (e*f)
        multiples = [multiply(x, long_division(d, e)[0]) for x, e in divisions]
        yield from (floordiv(extremum(s, multiples), d) for s in (sign, -sign))
    # min(max(a, b), max(a, c)) == max(a, min(b, c))
    inner = [x.atom.children if isinstance(x.atom, Extremum) else (x,) for x in operands]
    both = [x for x in inner[0] if isinstance(x, Expr) and all(x in parts for parts in inner)]
    rests = [[x for x in parts if x not in both] for parts in inner]
    if both and all(rests):
        yield extremum(-sign, [*both, extremum(sign, [extremum(-sign, rest) for rest in rests])])


def _as_division(expr: Expr) -> tuple[Expr, Expr]:
    if found := as_quotient(expr):
        return found[0], expr.algebra.integer(found[1])
    return (
        expr.atom.children if isinstance(expr.atom, Quotient) else (expr, expr.algebra.integer(1))
    )


def _shared_factors(exprs: list[Expr]) -> list[Expr]:
    """The constant and the atoms that divide every term, and a sum that divides each of `exprs`."""
    algebra, terms = exprs[0].algebra, [term for expr in exprs for term in expr.terms]
    options = [algebra.integer(gcd(*[c for _, c in terms]))]
    for expr in exprs:
        options += [atom.expr for atom in expr.children] + list(algebra.factors.get(expr, ()))
    return [
        factor
        for factor in dict.fromkeys(options)
        if factor.value not in (0, 1) and all(not long_division(x, factor)[1].terms for x in exprs)
    ]
