"""Ring operations on polynomials, and the ways to take one apart."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from math import gcd
from typing import Any

from symshape.algebra import blocks
from symshape.algebra.blocks import WideTerms
from symshape.algebra.nodes import (
    Algebra,
    Atom,
    Expr,
    Extremum,
    Group,
    Monomial,
    Symbol,
    Term,
    by_serial,
    term_order,
)
from symshape.errors import LimitError

MAX_DEGREE = 4096
MAX_POWER_BITS = 1 << 13
# A product of two sums with more terms than this stays factored.
MAX_EXPANDED_TERMS = 128
_FAR_LONGER = 8


def linear_combination(algebra: Algebra, parts: Iterable[tuple[Expr, int]]) -> Expr:
    coefficients: dict[Monomial, int] = {}
    wide = None
    for expr, factor in parts:
        if type(expr.terms) is WideTerms:
            wide = add(wide or algebra.zero, expr, factor)
            continue
        for monomial, coefficient in expr.terms:
            coefficients[monomial] = coefficients.get(monomial, 0) + coefficient * factor
    narrow = algebra.polynomial(coefficients)
    return narrow if wide is None else add(wide, narrow)


def add(a: Expr, b: Expr, factor: int = 1) -> Expr:
    """`a + factor*b`."""
    if b.value is not None:
        return shift(a, factor * b.value)
    if a.value is not None:
        return affine(b, factor, a.value)
    memo, key = a.algebra.memo, (add, a, b, factor)
    result: Expr | None = memo.get(key)
    if result is not None:
        return result
    if type(a.terms) is WideTerms or type(b.terms) is WideTerms:
        result = _wide_sum(a, b, factor)
    if result is None and len(a.terms) > _FAR_LONGER * len(b.terms):
        result = _with_terms_inserted(a, b, factor)
    elif result is None:
        coefficients = dict(a.terms)
        for monomial, coefficient in b.terms:
            coefficients[monomial] = coefficients.get(monomial, 0) + coefficient * factor
        result = a.algebra.polynomial(coefficients)
    memo[key] = result
    return result


def _wide_sum(a: Expr, b: Expr, factor: int) -> Expr | None:
    algebra = a.algebra
    ours, theirs = algebra.block_of(a.terms), algebra.block_of(b.terms)
    if not (ours and theirs and factor):
        return None
    multiple = blocks.plus(algebra.blocks, ours, (theirs[0], theirs[1] * factor))
    # Most often, none of the shared symbols cancels, or all do.
    length, symbols = multiple[0].length if multiple else 0, a.symbols | b.symbols
    symbols = symbols if symbols.bit_count() == length else a.symbols ^ b.symbols
    constant = a.constant_term + factor * b.constant_term
    return algebra.sum_of(multiple, constant, symbols if symbols.bit_count() == length else 0)


def _with_factor(wide: Expr, factor: int, constant: int) -> Expr:
    assert type(wide.terms) is WideTerms
    return wide.algebra.sum_of((wide.terms.block, factor), constant, wide.symbols)


def _with_terms_inserted(a: Expr, b: Expr, factor: int) -> Expr:
    """`add` for a long `a`. The result shares its terms, so a running sum allocates little."""
    terms = list(a.terms)
    for monomial, coefficient in b.terms:
        position = bisect_left(terms, term_order((monomial, 0)), key=term_order)
        found = position < len(terms) and terms[position][0] == monomial
        total = coefficient * factor + (terms[position][1] if found else 0)
        terms[position : position + found] = [(monomial, total)] if total else []
    return a.algebra.ordered(tuple(terms))


def subtract(a: Expr, b: Expr) -> Expr:
    return add(a, b, -1)


def variable_terms(a: Expr) -> Sequence[Term]:
    if type(a.terms) is WideTerms:
        return shift(a, -a.constant_term).terms
    return a.terms[:-1] if a.constant_term else a.terms


def coefficient_of(a: Expr, monomial: Monomial) -> int:
    if type(a.terms) is WideTerms and len(monomial) == 1:
        atom = a.algebra.atoms[monomial[0]]
        own = blocks.coefficient(a.terms.block, atom.position) if type(atom) is Symbol else 0
        return own * a.terms.factor
    position = bisect_left(a.terms, term_order((monomial, 0)), key=term_order)
    found = position < len(a.terms) and a.terms[position][0] == monomial
    return a.terms[position][1] if found else 0


def shift(a: Expr, amount: int) -> Expr:
    if not amount:
        return a
    constant = a.constant_term + amount
    if type(a.terms) is WideTerms:
        return _with_factor(a, a.terms.factor, constant)
    terms: Any = a.terms[:-1] if a.constant_term else a.terms
    return a.algebra.ordered((*terms, ((), constant)) if constant else terms, a)


def scale(a: Expr, factor: int) -> Expr:
    if factor in (0, 1):
        return a if factor else a.algebra.zero
    if a.value is not None:
        return a.algebra.integer(a.value * factor)
    memo, key = a.algebra.memo, (scale, a, factor)
    result: Expr | None = memo.get(key)
    if result is None:
        result = memo[key] = affine(a, factor, 0)
    return result


def affine(a: Expr, factor: int, offset: int) -> Expr:
    """`factor*a + offset`, with no node for the product."""
    constant = a.constant_term * factor + offset
    if not factor:
        return a.algebra.integer(offset)
    if type(a.terms) is WideTerms:
        return _with_factor(a, a.terms.factor * factor, constant)
    terms = [(m, c * factor) for m, c in a.terms if m]
    if constant:
        terms.append(((), constant))
    return a.algebra.ordered(tuple(terms), a)


def complement(a: Expr) -> Expr:
    """`-a - 1`, which is non-negative just when `a` is not."""
    return affine(a, -1, -1)


def multiply(a: Expr, b: Expr) -> Expr:
    if a.value is not None:
        return scale(b, a.value)
    if b.value is not None:
        return scale(a, b.value)
    memo, key = a.algebra.memo, (multiply, a, b)
    result: Expr | None = memo.get(key)
    if result is None:
        result = memo[key] = _expand(a, b)
    return result


def _expand(a: Expr, b: Expr) -> Expr:
    widths = len(a.terms), len(b.terms)
    too_wide = min(widths) > 1 and widths[0] * widths[1] > MAX_EXPANDED_TERMS
    if too_wide or is_factored(a) or is_factored(b):
        a, b = factored(a), factored(b)
    if a.degree + b.degree > MAX_DEGREE:
        raise LimitError(f"a product may have at most {MAX_DEGREE} symbolic factors")
    if len(a.terms) == len(b.terms) == 1:
        return a.algebra.product_of_terms(a, b)
    coefficients: dict[Monomial, int] = {}
    for left, left_coefficient in a.terms:
        for right, right_coefficient in b.terms:
            monomial = tuple(sorted(left + right))
            product = left_coefficient * right_coefficient
            coefficients[monomial] = coefficients.get(monomial, 0) + product
    result = a.algebra.polynomial(coefficients)
    if len(result.terms) > 1:
        a.algebra.factors.setdefault(result, (a, b))
    return result


def group(a: Expr) -> Expr:
    """`a` as one term: a constant times a sum in brackets that has no constant factor."""
    if len(a.terms) < 2:
        return a
    common = gcd(*[coefficient for _, coefficient in a.terms]) * (1 if a.terms[0][1] > 0 else -1)
    primitive = a.algebra.ordered(tuple([(m, c // common) for m, c in a.terms]), a)
    return scale(a.algebra.intern(Group, (primitive,)).expr, common)


def is_factored(a: Expr) -> bool:
    return len(a.terms) == 1 and a.depth > 0 and any(type(atom) is Group for atom in a.children)


def factored(a: Expr) -> Expr:
    """`a` as one term, with a `Group` for each of the sums that were multiplied to make it."""
    if len(a.terms) < 2:
        return a
    coefficient, serials, pending = 1, list[int](), [a]
    while pending:
        part = pending.pop()
        if part in a.algebra.factors:
            pending.extend(a.algebra.factors[part])
        else:
            ((monomial, factor),) = group(part).terms
            coefficient *= factor
            serials.extend(monomial)
    return a.algebra.polynomial({tuple(sorted(serials)): coefficient})


def bounded_power(base: int, exponent: int) -> int:
    """`base ** exponent` for a natural exponent, refused where it would fill the memory."""
    if (abs(base).bit_length() - 1) * exponent > MAX_POWER_BITS and base:
        raise LimitError(f"a power may have at most {MAX_POWER_BITS} bits")
    return int(base**exponent)


def power(a: Expr, exponent: int) -> Expr:
    """`a ** exponent` for a natural exponent, by squaring."""
    if a.value is not None:
        return a.algebra.integer(bounded_power(a.value, exponent))
    if a.degree * exponent > MAX_DEGREE:
        raise LimitError(f"a power may have at most {MAX_DEGREE} symbolic factors")
    bounded_power(max(abs(coefficient) for _, coefficient in a.terms), exponent)
    result = a.algebra.integer(1)
    for bit in bin(exponent)[2:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, a)
    return result


def extremum(sign: int, operands: Iterable[Expr]) -> Expr:
    """`max` (sign 1) or `min` (sign -1) of one or more polynomials."""
    flat: list[Expr] = []
    for operand in operands:
        inner = operand.atom if operand.depth else None
        flat += inner.children if isinstance(inner, Extremum) and inner.sign == sign else (operand,)
    survivors = _contenders(sign, flat)
    if len(survivors) == 2:
        # max(max(n - 1, 0) - 1, 0) == max(n - 2, 0), so that repeated clamping does not nest.
        opened = _contenders(sign, [part for x in survivors for part in _opened(sign, x)])
        survivors = opened if len(opened) <= 2 else survivors
    if len(survivors) == 1:
        return survivors[0]
    return survivors[0].algebra.intern(Extremum, survivors, sign).expr


def _contenders(sign: int, operands: list[Expr]) -> tuple[Expr, ...]:
    """Of operands that differ by a constant, only one can win."""
    best: dict[Sequence[Term], Expr] = {}
    for operand in operands:
        variable_part = variable_terms(operand)
        rival = best.setdefault(variable_part, operand)
        if sign * (operand.constant_term - rival.constant_term) > 0:
            best[variable_part] = operand
    return by_serial(best.values())


def _opened(sign: int, operand: Expr) -> list[Expr]:
    """`max(a, b) + c` as `a + c` and `b + c` for a constant `c`; anything else as it is."""
    if operand.depth and len(operand.terms) == 2 and operand.constant_term:
        inner = shift(operand, -operand.constant_term).atom
        if isinstance(inner, Extremum) and inner.sign == sign and len(inner.children) == 2:
            return [shift(part, operand.constant_term) for part in inner.children]
    return [operand]


def content(a: Expr) -> int:
    """The gcd of the coefficients of the non-constant terms; 0 for a constant."""
    if type(a.terms) is WideTerms:
        return abs(a.terms.factor)
    common = 0
    for monomial, coefficient in a.terms:
        if monomial and (common := gcd(common, coefficient)) == 1:
            break
    return common


def primitive_form(a: Expr) -> tuple[Expr, int, int]:
    """Write a non-constant `a` as `factor*form + offset`, with one form for all such multiples."""
    if a.primitive is not None:
        return a.primitive
    terms: Any = a.terms
    offset = a.constant_term
    if type(terms) is WideTerms:
        return _with_factor(a, 1, 0), terms.factor, offset
    factor = terms[0][1]
    if factor not in (1, -1):
        factor = content(a) if factor > 0 else -content(a)
    if factor != 1:
        terms = tuple([(m, c // factor) for m, c in terms if m])
    elif not offset:
        return a, 1, 0
    else:
        terms = terms[:-1]
    a.primitive = a.algebra.ordered(terms, a), factor, offset
    return a.primitive


def split_linear(a: Expr, atom: Atom) -> tuple[Expr, Expr] | None:
    """Write `a` as `factor*atom + rest`, or give None if it has a higher power of the atom."""
    factor: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in a.terms:
        degree = monomial.count(atom.serial)
        if degree > 1:
            return None
        if degree:
            factor[tuple([serial for serial in monomial if serial != atom.serial])] = coefficient
        else:
            rest[monomial] = coefficient
    return a.algebra.polynomial(factor), a.algebra.polynomial(rest)
