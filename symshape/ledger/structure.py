"""A node as an operator and its operands, in the terms that its text has."""

from typing import Any

from symshape.algebra import logic
from symshape.algebra.arithmetic import multiply, subtract
from symshape.algebra.calls import constant_value
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import Atom, Expr, Node, RealTest, Relation, Remainder, Symbol
from symshape.algebra.remainders import with_remainders


def structure(node: Node) -> tuple[str, list[Any]]:
    """Each operand is a node or a plain number. A symbol's is its name."""
    if (value := constant_value(node)) is not None:
        return "constant", [value]
    if isinstance(node, Symbol):
        return "symbol", [node.name]
    if isinstance(node, Relation):
        return node.operator, [node.expr, 0]
    if isinstance(node, RealTest) and not node.expected:
        return "not", [logic.negate(node)]
    if not isinstance(node, Expr):
        return ("+" if node.function == "group" else node.function), list(node.children)
    terms = with_remainders(node).terms
    if len(terms) > 1:
        return "+", [_term(node, *term) for term in terms]
    ((monomial, coefficient),) = terms
    atoms = [node.algebra.atoms[serial] for serial in monomial]
    if coefficient == 1 and len(atoms) == 1:
        return structure(atoms[0])
    return "*", [*([coefficient] if coefficient != 1 else []), *map(_value, atoms)]


def _value(atom: Atom) -> Expr:
    """A remainder is only a second view, and no operand for further arithmetic."""
    if not isinstance(atom, Remainder):
        return atom.expr
    numerator, divisor = atom.children
    return subtract(numerator, multiply(divisor, floordiv(numerator, divisor)))


def _term(expr: Expr, monomial: tuple[int, ...], coefficient: int) -> Expr:
    product = expr.algebra.integer(coefficient)
    for serial in monomial:
        product = multiply(product, _value(expr.algebra.atoms[serial]))
    return product
