"""The value of a node at given values of its symbols."""

from collections.abc import Mapping
from typing import Any

from symshape.algebra.blocks import Block, WideTerms
from symshape.algebra.calls import Number, compute, constant_value
from symshape.algebra.nodes import Expr, Junction, Node, RealTest, Relation, Symbol, fold
from symshape.errors import LimitError

# Each squaring doubles the length of a value, so a short program could fill the memory.
MAX_VALUE_BITS = 1 << 16


class Evaluator:
    """Evaluates nodes at one point, sharing work between them. None stands for "undefined"."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values
        self._results: dict[Any, Any] = {}  # of nodes and blocks

    def __call__(self, node: Node) -> Number | None:
        result: Number | None = fold(node, self._visit, self._results, _parts)
        return result

    def start_again(self, given: Mapping[Node, Any]) -> None:
        """For when the values have changed. The nodes in `given` count as evaluated."""
        self._results = dict(given)

    def within_limits(self, node: Node) -> Number | None:
        """The value, with None also for one that is too large to work out."""
        try:
            result: Number | None = fold(node, self._visit, self._results, _parts)
        except LimitError:
            return None
        return result

    def _visit(self, node: Node) -> Any:
        if isinstance(node, Symbol):
            return self._values.get(node.name)
        if not node.children:
            return constant_value(node)
        if type(node) is Expr and type(node.terms) is WideTerms:
            total = self._block(node.algebra.symbols, node.terms.block)
            return None if total is None else total * node.terms.factor + node.constant_term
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

    def _block(self, symbols: list[Symbol], block: Block) -> int | None:
        if not block.level:
            return self._values.get(symbols[block.start].name)
        if block not in self._results:
            left, p, right, q = block.halves
            a, b = self._block(symbols, left), self._block(symbols, right)
            self._results[block] = None if a is None or b is None else a * p + b * q
        total: int | None = self._results[block]
        return total

    def _polynomial(self, expr: Expr) -> int:
        atoms, total = expr.algebra.atoms, 0
        for monomial, product in expr.terms:
            for serial in monomial:
                product *= self._results[atoms[serial]]
            total += product
        if expr.degree > 1 and total.bit_length() > MAX_VALUE_BITS:
            raise LimitError(f"a product may have a value of at most {MAX_VALUE_BITS} bits")
        return total


def _parts(node: Node) -> tuple[Node, ...]:
    """A wide sum is evaluated block by block."""
    return node.children if type(node.children) is tuple else ()
