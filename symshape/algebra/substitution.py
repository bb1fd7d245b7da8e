"""Rebuilds nodes over new children, through the constructors that keep the canonical form."""

from collections.abc import Callable, Mapping
from typing import Any

from symshape.algebra import arithmetic, logic
from symshape.algebra.calls import call, constant
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import (
    Algebra,
    Atom,
    Expr,
    Node,
    Predicate,
    RealCall,
    RealConstant,
    RealTest,
    Relation,
    Symbol,
    Truth,
    fold,
)

# For integers and conditions. On floats, the same names are calls.
_CONSTRUCTORS: dict[str, Callable[..., Node]] = {
    "//": floordiv,
    "max": lambda *parts: arithmetic.extremum(1, parts),
    "min": lambda *parts: arithmetic.extremum(-1, parts),
    "select": logic.choose,
    "group": arithmetic.group,
    "and": logic.all_of,
    "or": logic.any_of,
}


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
    if isinstance(node, (RealConstant, Truth)):
        return constant(algebra, node.value)
    if node.function in _CONSTRUCTORS and not isinstance(node, RealCall):
        return _CONSTRUCTORS[node.function](*parts)
    result: Any = call(node.function, *parts)
    return logic.negate(result) if isinstance(node, RealTest) and not node.expected else result


def _rebuild_polynomial(expr: Expr, images: Mapping[Node, Any], algebra: Algebra) -> Expr:
    products = []
    for monomial, coefficient in expr.terms:
        product = algebra.integer(1)
        for serial in monomial:
            product = arithmetic.multiply(product, images[expr.algebra.atoms[serial]])
        products.append((product, coefficient))
    return arithmetic.linear_combination(algebra, products)


class Copier:
    """Copies conditions into another algebra, so that work on them does not grow their own.

    `images` gives the symbols their values there, by name. Any other symbol is declared as
    data-dependent, and with its bounds unless `bounded` is false.
    """

    def __init__(self, algebra: Algebra, images: Mapping[str, Expr], bounded: bool = True) -> None:
        self._algebra, self._images, self._bounded = algebra, images, bounded
        self._copies: dict[Node, Node] = {}

    def __call__(self, condition: Predicate) -> Predicate:
        copy = fold(condition, self._visit, self._copies)
        assert isinstance(copy, Predicate)
        return copy

    def _visit(self, node: Node) -> Node:
        if not isinstance(node, Symbol):
            return rebuild(node, self._copies, self._algebra)
        if node.name in self._images:
            return self._images[node.name]
        low, high = (node.low, node.high) if self._bounded else (None, None)
        return Symbol(self._algebra, node.name, low, high, backed=False).expr
