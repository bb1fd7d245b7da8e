"""The value of a node at given values of its symbols."""

from collections.abc import Mapping
from typing import Any

from symshape.algebra.calls import Number, compute, constant_value
from symshape.algebra.nodes import Expr, Junction, Node, RealTest, Relation, Symbol, fold
from symshape.errors import LimitError

# Each squaring doubles the length of a value, so a short program could fill the memory.
MAX_VALUE_BITS = 1 << 16


class Evaluator:
    """Evaluates nodes at one point, sharing work between them. None stands for "undefined"."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values
        self._results: dict[Node, Any] = {}

    def __call__(self, node: Node) -> Number | None:
        result: Number | None = fold(node, self._visit, self._results)
        return result

    def start_again(self, given: Mapping[Node, Any]) -> None:
        """For when the values have changed. The nodes in `given` count as evaluated."""
        self._results = dict(given)

    def within_limits(self, node: Node) -> Number | None:
        """The value, with None also for one that is too large to work out."""
        try:
            result: Number | None = fold(node, self._visit, self._results)
        except LimitError:
            return None
        return result

    def _visit(self, node: Node) -> Any:
        if isinstance(node, Symbol):
            return self._values.get(node.name)
        if not node.children:
            return constant_value(node)
        operands = [self._results[child] for child in node.children]
        if isinstance(node, Expr):
            return None if None in operands else self._polynomial(node)
        if isinstance(node, Relation):
            return compute(node.operator, (operands[0], 0))
        if isinstance(node, Junction):
            if (not node.conjunctive) in operands:
                return not node.conjunctive
            return None if None in operands else node.conjunctive
        value = operands[0] if node.function == "group" else compute(node.function, operands)
        return value == node.expected if isinstance(node, RealTest) and value is not None else value

    def _polynomial(self, expr: Expr) -> int:
        atoms, total = expr.algebra.atoms, 0
        for monomial, product in expr.terms:
            for serial in monomial:
                product *= self._results[atoms[serial]]
            total += product
        if expr.degree > 1 and total.bit_length() > MAX_VALUE_BITS:
            raise LimitError(f"a product may have a value of at most {MAX_VALUE_BITS} bits")
        return total
