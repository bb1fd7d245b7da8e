"""The value of a node at given values of its symbols."""

from collections.abc import Mapping
from typing import Any

from symshape.algebra.calls import Number, compute
from symshape.algebra.nodes import (
    Choice,
    Expr,
    Extremum,
    Group,
    IntCall,
    Junction,
    Node,
    Quotient,
    RealCall,
    RealConstant,
    RealTest,
    Relation,
    Symbol,
    Truth,
    fold,
)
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

    def _visit(self, node: Node) -> Any:
        if isinstance(node, Symbol):
            return self._values.get(node.name)
        if isinstance(node, (RealConstant, Truth)):
            return node.value
        operands = [self._results[child] for child in node.children]
        if isinstance(node, Junction):
            if (not node.conjunctive) in operands:
                return not node.conjunctive
            return None if None in operands else node.conjunctive
        if isinstance(node, Choice):
            return compute("select", operands)
        if isinstance(node, (IntCall, RealCall)):
            return compute(node.function, operands)
        if None in operands:
            return None
        if isinstance(node, Expr):
            return self._polynomial(node)
        if isinstance(node, Relation):
            return compute(node.operator, (operands[0], 0))
        if isinstance(node, Quotient):
            return compute("//", operands)
        if isinstance(node, Extremum):
            return max(operands) if node.sign == 1 else min(operands)
        if isinstance(node, RealTest):
            return compute(node.function, operands) == node.expected
        assert isinstance(node, Group)
        return operands[0]

    def _polynomial(self, expr: Expr) -> int:
        atoms, total = expr.algebra.atoms, 0
        for monomial, product in expr.terms:
            for serial in monomial:
                product *= self._results[atoms[serial]]
            total += product
        if expr.degree > 1 and total.bit_length() > MAX_VALUE_BITS:
            raise LimitError(f"a product may have a value of at most {MAX_VALUE_BITS} bits")
        return total
