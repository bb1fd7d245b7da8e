"""Nodes as sympy expressions with the same value at every point.

A remainder is written `a - b*floor(a/b)`, never with `Mod`, whose automatic simplification changes
values: sympy 1.14 makes `Mod(128*Mod(x, 3), 356)` 156 at `x = 2`, where it is 256.
"""

from collections.abc import Mapping
from typing import Any

from symshape.algebra.calls import constant_value
from symshape.algebra.nodes import Expr, Node, Real, RealTest, Relation, Symbol, fold
from symshape.algebra.printing import show
from symshape.errors import LimitError, UnsupportedError

_MAX_SORTED_NODES = 200_000


def to_sympy(root: Node) -> Any:
    """Each symbol becomes `sympy.Symbol(name, integer=True)`."""
    images: dict[Node, Any] = {}
    sizes: dict[Node, int] = {}

    def written_out(node: Node) -> int:
        size = 1 + sum([sizes[child] for child in node.children])
        if size > _MAX_SORTED_NODES and node.function in ("max", "min", "select", "and", "or"):
            raise LimitError(
                f"the expression is too large for sympy, which walks a shared part of a "
                f"{node.function} once for each use"
            )
        return size

    fold(root, written_out, sizes)
    try:
        return fold(root, lambda node: _translate(node, images), images)
    except (RecursionError, ArithmeticError):  # or sympy runs out of digits in a comparison
        raise LimitError("the expression is nested too deeply for sympy") from None


def _translate(node: Node, images: Mapping[Node, Any]) -> Any:
    import sympy

    parts = [images[child] for child in node.children]
    match node:
        case Symbol():
            return sympy.Symbol(node.name, integer=True)
        case Expr():
            atoms = node.algebra.atoms
            products = [
                sympy.Mul(coefficient, *[images[atoms[serial]] for serial in monomial])
                for monomial, coefficient in node.terms
            ]
            return sympy.Add(*products)
        case Relation():
            offset = node.expr.constant_term
            return sympy.Rel(parts[0] - offset, -offset, node.operator, evaluate=False)
        case _ if not parts:
            return sympy.sympify(constant_value(node))
        case Real() | RealTest():
            raise UnsupportedError(
                f"cannot convert {show(node)} to sympy, whose arithmetic does not round as floats "
                "do. Use //, or bound the sizes and call env.simplify to turn a rounded quotient "
                "into integer division"
            )
    match node.function:
        case "//":
            # sympy's look for a simpler form takes time that is cubic in the depth.
            return sympy.floor(parts[0] / parts[1], evaluate=node.depth <= 4)
        case "max" | "min":
            return (sympy.Max if node.function == "max" else sympy.Min)(*parts, evaluate=False)
        case "and" | "or":
            return (sympy.And if node.function == "and" else sympy.Or)(*parts)
        case "select":
            return sympy.Piecewise((parts[1], parts[0]), (parts[2], True), evaluate=False)
        case "group":
            return parts[0]
        case "natural_power":
            return sympy.Pow(*parts)
    raise UnsupportedError(f"cannot convert {show(node)} to sympy, which has no such operation")
