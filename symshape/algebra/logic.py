"""Predicates: comparisons of polynomials, `and`, `or`, `not` and if-then-else."""

from collections.abc import Iterable

from symshape.algebra.arithmetic import (
    affine,
    complement,
    content,
    primitive_form,
    scale,
    shift,
    subtract,
)
from symshape.algebra.division import as_quotient
from symshape.algebra.nodes import (
    Algebra,
    Choice,
    Expr,
    Extremum,
    Junction,
    Node,
    Predicate,
    Quotient,
    RealTest,
    Relation,
    Truth,
    by_serial,
)


def nonnegative(expr: Expr) -> Predicate:
    """`expr >= 0`."""
    algebra, key = expr.algebra, expr  # the commonest entry of the memo has the simplest key
    result: Predicate | None = algebra.memo.get(key)
    while result is None:
        if expr.value is not None:
            result = algebra.truth(expr.value >= 0)
        elif expr.terms[0][1] not in (1, -1) and (common := content(expr)) > 1:
            # g*x + c >= 0  iff  x + c // g >= 0
            form, factor, offset = primitive_form(expr)
            expr = affine(form, factor // common, offset // common)
        elif quotient := expr.depth and as_quotient(expr):
            expr = quotient[0]  # x // d >= 0  iff  x >= 0, for positive d
        else:
            result = algebra.intern(Relation, (expr,), ">=")
    algebra.memo[key] = result
    return result


def zero(expr: Expr) -> Predicate:
    """`expr == 0`."""
    algebra = expr.algebra
    if expr.value is not None:
        return algebra.truth(expr.value == 0)
    form, factor, offset = primitive_form(expr)
    if offset % factor:
        return algebra.false
    for atom in expr.children if expr.depth else ():
        if isinstance(atom, Extremum) and len(atom.children) == 2:
            for winner, other in (atom.children, atom.children[::-1]):
                if len(winner.terms) + 1 != len(expr.terms):
                    continue
                # max(a, b) == a  iff  a >= b
                if expr in (subtract(atom.expr, winner), subtract(winner, atom.expr)):
                    return nonnegative(scale(subtract(winner, other), atom.sign))
    return algebra.intern(Relation, (shift(form, offset // factor),), "==")


def relation(operator: str, expr: Expr) -> Predicate:
    """`expr <operator> 0` for any of Python's six comparisons."""
    if operator in ("==", "!="):
        return zero(expr) if operator == "==" else negate(zero(expr))
    if operator == "<":
        return nonnegative(complement(expr))
    if operator == "<=":
        return nonnegative(scale(expr, -1))
    return nonnegative(expr if operator == ">=" else shift(expr, -1))


def negate(predicate: Predicate) -> Predicate:
    opposites = predicate.algebra.opposites
    result = opposites.get(predicate)
    if result is None:
        result = opposites[predicate] = _negation(predicate)
        opposites.setdefault(result, predicate)
    return result


def _negation(predicate: Predicate) -> Predicate:
    algebra = predicate.algebra
    if type(predicate) is Truth:
        return algebra.truth(not predicate.value)
    if type(predicate) is Relation:
        if predicate.operator == ">=":
            # The complement has the same common factor and the same quotients: nothing to reduce.
            return algebra.intern(Relation, (complement(predicate.expr),), ">=")
        return algebra.intern(
            Relation, predicate.children, "!=" if predicate.operator == "==" else "=="
        )
    if isinstance(predicate, Junction):
        return junction(algebra, not predicate.conjunctive, map(negate, predicate.children))
    assert isinstance(predicate, RealTest)
    return algebra.intern(RealTest, predicate.children, predicate.function, not predicate.expected)


def junction(algebra: Algebra, conjunctive: bool, operands: Iterable[Predicate]) -> Predicate:
    neutral, absorbing = algebra.truth(conjunctive), algebra.truth(not conjunctive)
    parts: dict[Predicate, None] = {}
    for operand in operands:
        if isinstance(operand, Junction) and operand.conjunctive == conjunctive:
            parts.update(dict.fromkeys(operand.children))
        elif operand is not neutral:
            parts[operand] = None
    if len(parts) < 2:
        return next(iter(parts), neutral)
    # Negating every part here also means that negating the whole never recurses deeply.
    if absorbing in parts or any(negate(part) in parts for part in parts):
        return absorbing
    return algebra.intern(Junction, by_serial(parts), conjunctive)


def all_of(first: Predicate, *others: Predicate) -> Predicate:
    return junction(first.algebra, True, (first, *others))


def any_of(first: Predicate, *others: Predicate) -> Predicate:
    return junction(first.algebra, False, (first, *others))


def conjuncts(predicate: Predicate) -> tuple[Predicate, ...]:
    if isinstance(predicate, Junction) and predicate.conjunctive:
        return predicate.children
    return (predicate,)


def choose(condition: Predicate, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Truth):
        return then if condition.value else otherwise
    if then is otherwise:
        return then
    return then.algebra.intern(Choice, (condition, then, otherwise)).expr


def is_nonlinear(predicate: Predicate) -> bool:
    """Whether it multiplies or divides by anything but constants."""
    seen: set[Node] = set()
    pending: list[Node] = [predicate]
    for node in pending:
        if type(node) is Expr and node.degree > 1:
            return True
        if type(node) is Quotient and node.children[1].value is None:
            return True
        if node not in seen and (node.depth or type(node) is not Expr):
            seen.add(node)
            pending += node.children
    return False
