"""The pieces from which a guess may be put together."""

from collections.abc import Iterable

from symshape.algebra.nodes import Expr, Extremum, Node, Quotient, fold

_LARGEST_TRIED = 16


def arithmetic_parts(expr: Expr) -> Iterable[Node]:
    """`expr` and what is below it, but for the operands of calls and choices.

    A branch of a choice may be undefined where the choice is not, so it must stay inside.
    """

    def children(node: Node) -> Iterable[Node]:
        return node.children if isinstance(node, (Expr, Quotient, Extremum)) else ()

    found: dict[Node, None] = {}
    fold(expr, lambda node: None, found, children)
    return found


def small_factors(number: int) -> list[int]:
    """The proper factors that are small, or whose cofactors are."""
    small = [k for k in range(2, min(number, _LARGEST_TRIED + 1)) if number % k == 0]
    return sorted({*small, *[number // k for k in small]})
