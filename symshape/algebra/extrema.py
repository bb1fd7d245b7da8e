"""Writes a sum that has minima and maxima in it with fewer terms, where that can be done."""

from symshape.algebra.arithmetic import add, coefficient_of, extremum, subtract
from symshape.algebra.logic import nonnegative
from symshape.algebra.nodes import Expr, Extremum, Predicate, Relation

_MAX_TERMS = 16


def tidy_extrema(expr: Expr) -> Expr:
    if not expr.depth or expr.degree > 1 or not 1 < len(expr.terms) <= _MAX_TERMS:
        return expr
    return _absorbed(_paired(expr))


def _extrema_in(expr: Expr) -> list[tuple[Extremum, int]]:
    atoms = [atom for atom in expr.children if isinstance(atom, Extremum)]
    return [(atom, coefficient_of(expr, (atom.serial,))) for atom in atoms]


def _paired(expr: Expr) -> Expr:
    """Two extrema whose operands are equally far apart need only one: `max(a, b) + min(a, b)`."""
    excesses: dict[Expr, Expr] = {}  # max(gap, 0) by gap, in terms of the first atom to have it
    for atom, coefficient in _extrema_in(expr):
        if len(atom.children) == 2:
            a, b = atom.children
            if subtract(a, b).terms[0][1] < 0:
                a, b = b, a
            # max(a, b) == b + max(a - b, 0), and min(a, b) == a - max(a - b, 0)
            own = subtract(atom.expr, b) if atom.sign == 1 else subtract(a, atom.expr)
            first = excesses.setdefault(subtract(a, b), own)
            candidate = add(expr, subtract(first, own), atom.sign * coefficient)
            if first is not own and len(candidate.terms) <= len(expr.terms):
                expr = candidate
    return expr


def _absorbed(expr: Expr) -> Expr:
    """`c - max(a, b)` is `min(c - a, c - b)`, which is shorter for `n - max(n - 3, 0)`."""
    extrema = _extrema_in(expr)
    if len(extrema) != 1 or abs(extrema[0][1]) != 1 or len(extrema[0][0].children) > _MAX_TERMS:
        return expr
    ((atom, sign),) = extrema
    rest = add(expr, atom.expr, -sign)
    operands = [add(rest, operand, sign) for operand in atom.children]
    before, after = (sum(len(p.terms) for p in ps) for ps in ([rest, *atom.children], operands))
    return extremum(atom.sign * sign, operands) if after < before else expr


def bounds_on_operands(condition: Predicate) -> list[Predicate]:
    """`min(a, b) >= c` iff `a >= c` and `b >= c`. Nothing for a condition of another form."""
    if not (isinstance(condition, Relation) and condition.operator == ">="):
        return []
    expr = condition.expr
    if expr.degree != 1 or len(expr.children) != 1:
        return []
    return [
        nonnegative(add(expr, subtract(operand, atom.expr), factor))
        for atom, factor in _extrema_in(expr)
        if atom.sign * factor < 0
        for operand in atom.children
    ]
