"""Floor division and remainder. `a % b` is stored as `a - b*(a // b)`."""

from collections import Counter
from heapq import heappop, heappush
from math import gcd

from symshape.algebra.arithmetic import (
    add,
    affine,
    content,
    factored,
    is_factored,
    multiply,
    scale,
    subtract,
    variable_terms,
)
from symshape.algebra.nodes import Algebra, Expr, Monomial, Quotient, Term, term_order

_MAX_DIVISION_STEPS = 512


def floordiv(a: Expr, b: Expr) -> Expr:
    """`a // b`. The caller sees to it that `b` is not zero wherever the value is used."""
    memo, key = a.algebra.memo, (floordiv, a, b)
    result: Expr | None = memo.get(key)
    if result is None:
        first_new = a.algebra.next_serial
        result = memo[key] = _by_polynomial(a, b) if b.value is None else _by_constant(a, b.value)
        if result.depth and result.children[-1].serial >= first_new:
            memo[as_written, result.children[-1]] = a, b
    return result


def as_written(atom: Quotient) -> tuple[Expr, Expr]:
    """The operands of the division that first made `atom`. It gave `±atom` plus a whole part."""
    operands: tuple[Expr, Expr] = atom.algebra.memo.get((as_written, atom), atom.children)
    return operands


def mod(a: Expr, b: Expr) -> Expr:
    if b.value is not None:
        return add(a, floordiv(a, b), -b.value)
    return subtract(a, multiply(factored(b) if is_factored(a) else b, floordiv(a, b)))


def as_quotient(a: Expr) -> tuple[Expr, int] | None:
    """Write `a` as one division `numerator // d`, if it has just one term `±(x // d)`."""
    if not a.depth:
        return None
    found = []
    for monomial, sign in a.terms:
        if len(monomial) == 1 and abs(sign) == 1:
            atom = a.algebra.atoms[monomial[0]]
            if isinstance(atom, Quotient) and (divisor := atom.children[1].value):
                found.append((atom, sign, divisor))
    if len(found) != 1:
        return None
    atom, sign, divisor = found[0]
    # -(x // d) == (d - 1 - x) // d
    numerator = atom.children[0] if sign == 1 else affine(atom.children[0], -1, divisor - 1)
    # x // d + rest == (x + d*rest) // d
    return add(numerator, add(a, atom.expr, -sign), divisor), divisor


def _by_constant(a: Expr, divisor: int) -> Expr:
    algebra = a.algebra
    if divisor == 0:
        return algebra.zero  # undefined, so any value will do
    if divisor == 1:
        return a
    if divisor < 0:
        a, divisor = scale(a, -1), -divisor  # a / -d and -a / d are the same rational
    whole, sign = algebra.zero, 1  # the result is always whole + sign*(a // divisor)
    while True:
        # (d*k + r) // d == k + r // d
        if parts := {m: k for m, c in a.terms if (k := _whole_part(m, c, divisor))}:
            multiples = algebra.polynomial(parts)
            whole = add(whole, multiples, sign)
            a = algebra.polynomial({m: c - divisor * parts.get(m, 0) for m, c in a.terms})
        if a.value is not None:
            return whole
        if (common := gcd(content(a), divisor)) > 1:
            # (g*x + c) // (g*d) == (x + c // g) // d
            a, divisor = algebra.polynomial({m: c // common for m, c in a.terms}), divisor // common
        elif a.terms[0][1] < 0:
            # x // d == -((d - 1 - x) // d)
            a, sign = affine(a, -1, divisor - 1), -sign
        elif inner := as_quotient(a):
            # (x // c) // d == x // (c*d) for positive c and d
            a, divisor = inner[0], inner[1] * divisor
        else:
            return add(whole, algebra.intern(Quotient, (a, algebra.integer(divisor))).expr, sign)


def _whole_part(monomial: Monomial, coefficient: int, divisor: int) -> int:
    # Variable terms keep their sign, so that (n - m) // 4 stays as a person wrote it.
    return -(-coefficient // divisor) if monomial and coefficient < 0 else coefficient // divisor


def _by_polynomial(a: Expr, b: Expr) -> Expr:
    if is_factored(a):
        b = factored(b)
    if b.terms[0][1] < 0:
        a, b = scale(a, -1), scale(b, -1)
    whole, rest = long_division(a, b)
    if rest.value == 0:
        return whole
    if len(variable_terms(rest)) >= len(variable_terms(a)):
        whole, rest = a.algebra.integer(0), a
    # (f*x) // (f*y) == x // y, and f is not zero because f*y is not
    factor = _common_factor(a.algebra, (*rest.terms, *b.terms))
    if factor.value != 1:
        return add(whole, floordiv(long_division(rest, factor)[0], long_division(b, factor)[0]))
    return add(whole, a.algebra.intern(Quotient, (rest, b)).expr)


def _common_factor(algebra: Algebra, terms: tuple[Term, ...]) -> Expr:
    shared = terms[-1][0]
    for monomial, _ in terms:
        if set(shared).isdisjoint(monomial):
            shared = ()
            break
        if len(shared) > 1:
            shared = tuple((Counter(shared) & Counter(monomial)).elements())
    return algebra.ordered(((shared, gcd(*[c for _, c in terms])),))


def long_division(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Polynomials `(q, r)` with `a == q*b + r`, for `b` other than 0."""
    leading, leading_coefficient = b.terms[0]
    if len(leading) > a.degree:
        return a.algebra.zero, a
    pending = dict(a.terms)
    quotient: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    queue = list(map(term_order, a.terms))  # in order, and so a heap
    for _ in range(len(a.terms) + _MAX_DIVISION_STEPS):
        if not queue:
            break
        coefficient = pending.pop(monomial := heappop(queue)[1])
        multiplier = cofactor(monomial, leading)
        if multiplier is None or coefficient % leading_coefficient or not coefficient:
            rest[monomial] = coefficient
            continue
        times = quotient[multiplier] = coefficient // leading_coefficient
        for lower, lower_coefficient in b.terms[1:]:
            product = tuple(sorted(multiplier + lower))
            if product not in pending:
                heappush(queue, term_order((product, 0)))
            pending[product] = pending.get(product, 0) - times * lower_coefficient
    return a.algebra.polynomial(quotient), a.algebra.polynomial(rest | pending)


def cofactor(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    """`monomial / divisor`, if that is a monomial."""
    remaining = list(monomial)
    for serial in divisor:
        if serial not in remaining:
            return None
        remaining.remove(serial)
    return tuple(remaining)


def split_shared_atoms(a: Expr) -> tuple[Expr, Expr] | None:
    """Write `a`, less its constant term, as `atoms*rest`, if its terms all share some atoms."""
    terms = variable_terms(a)
    if a.degree < 2 or len(terms) < 2:
        return None
    shared = tuple(sorted(set(terms[-1][0]).intersection(*[monomial for monomial, _ in terms])))
    if not shared:
        return None
    rest = {part: c for m, c in terms if (part := cofactor(m, shared)) is not None}
    return a.algebra.polynomial({shared: 1}), a.algebra.polynomial(rest)
