"""Makes the formulas of one path safe to compute on the others, where their values go unused."""

from typing import Any, TypeVar

from symshape.algebra import logic
from symshape.algebra.calls import call, constant_value
from symshape.algebra.nodes import Expr, Node, Symbol, fold
from symshape.algebra.printing import show
from symshape.algebra.substitution import rebuild
from symshape.prover.prover import Prover
from symshape.tracer.merging.segments import Unmergeable

N = TypeVar("N", bound=Node)

_DIVISIONS = ("/", "//", "%")
_PARTIAL = ("sqrt", "log2", "**", "natural_power", "sinh", "cosh", "asin", "acos")


class Totals:
    """A map from a formula to one that equals it wherever it is defined, and that always is."""

    def __init__(self, facts: Prover) -> None:
        self._facts, self._images = facts, dict[Node, Any]()

    def __call__(self, formula: N) -> N:
        return fold(formula, self._visit, self._images)  # type: ignore[no-any-return]

    def _visit(self, node: Node) -> Node:
        if isinstance(node, Symbol):
            return node.expr
        images = {child: self._images[child] for child in node.children}
        if node.function in _DIVISIONS:
            images[node.children[1]] = self._not_zero(images[node.children[1]], node)
        elif node.function in _PARTIAL:
            self._require_positive(node)
        return rebuild(node, images, node.algebra)

    def _not_zero(self, divisor: Node, division: Node) -> Node:
        # 1 / sqrt(n) is as safe as its root, which has been seen to be of a positive size.
        if constant_value(divisor) or divisor.function in ("sqrt", "**"):
            return divisor
        whole = _whole_number(divisor, division)
        is_safe = logic.relation("!=", whole)
        if self._facts.proves(is_safe):
            return divisor
        safe = logic.choose(is_safe, whole, whole.algebra.integer(1))
        return safe if whole is divisor else call("float", safe)

    def _require_positive(self, node: Node) -> None:
        """Roots and logarithms of a size are common. They are safe if it is sure to be positive."""
        first = _whole_number(node.children[0], node)
        is_root = node.function in ("sqrt", "log2") or constant_value(node.children[-1]) in (
            0.5,
            -0.5,
        )
        if not (is_root and self._facts.proves(logic.relation(">", first))):
            raise _undefined(node)


def _whole_number(number: Node, user: Node) -> Expr:
    whole = number.children[0] if number.function == "float" else number
    if not isinstance(whole, Expr):
        raise _undefined(user)
    return whole


def _undefined(node: Node) -> Unmergeable:
    return Unmergeable(f"{show(getattr(node, 'expr', node))} may be undefined on the other side")
