"""Rebuilds nodes over new children, through the constructors that keep the canonical form."""

from collections.abc import Callable, Mapping
from typing import Any

from symshape.algebra import arithmetic, logic
from symshape.algebra.calls import call, constant
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import (
    Algebra,
    Atom,
    Choice,
    Expr,
    Extremum,
    Group,
    IntCall,
    Junction,
    Node,
    Predicate,
    Quotient,
    RealCall,
    RealConstant,
    RealTest,
    Relation,
    Symbol,
    Truth,
    fold,
)


def rebuild(node: Node, images: Mapping[Node, Any], algebra: Algebra) -> Node:
    """`node` with each child replaced by its image. The image of an atom is a polynomial."""
    parts = [images[child] for child in node.children]
    if algebra is node.algebra:
        own = [atom.expr for atom in node.children] if type(node) is Expr else list(node.children)
        if parts == own:
            return node.expr if isinstance(node, Atom) else node
    if isinstance(node, Expr):
        return _rebuild_polynomial(node, images, algebra)
    if isinstance(node, Relation):
        return logic.relation(node.operator, parts[0])
    if isinstance(node, Quotient):
        return floordiv(*parts)
    if isinstance(node, Extremum):
        return arithmetic.extremum(node.sign, parts)
    if isinstance(node, Junction):
        return logic.junction(algebra, node.conjunctive, parts)
    if isinstance(node, Choice):
        return logic.choose(*parts)
    if isinstance(node, Group):
        return arithmetic.group(parts[0])
    if isinstance(node, (IntCall, RealCall)):
        return call(node.function, *parts)
    if isinstance(node, RealTest):
        test = call(node.function, *parts)
        assert isinstance(test, Predicate)
        return test if node.expected else logic.negate(test)
    assert isinstance(node, (RealConstant, Truth))
    return constant(algebra, node.value)


def _rebuild_polynomial(expr: Expr, images: Mapping[Node, Any], algebra: Algebra) -> Expr:
    products = []
    for monomial, coefficient in expr.terms:
        product = algebra.integer(1)
        for serial in monomial:
            product = arithmetic.multiply(product, images[expr.algebra.atoms[serial]])
        products.append((product, coefficient))
    return arithmetic.linear_combination(algebra, products)


def substitute(root: Node, image: Callable[[Symbol], Expr], algebra: Algebra) -> Any:
    """`root` with every symbol replaced by its image, which is a polynomial in `algebra`."""
    images: dict[Node, Node] = {}

    def visit(node: Node) -> Node:
        return image(node) if isinstance(node, Symbol) else rebuild(node, images, algebra)

    return fold(root, visit, images)
