"""The value of a node at given values of its symbols."""

from collections.abc import Mapping
from typing import Any

from symshape.algebra.blocks import Block, WideTerms
from symshape.algebra.calls import FUNCTIONS, Number, compute, constant_value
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
        if type(node) is Relation:
            value = self._results[node.expr] if node.depth else self._polynomial(node.expr)
            return None if value is None else FUNCTIONS[node.operator](value, 0)
        if type(node) is Expr:
            return self._polynomial(node)
        if type(node) is Symbol:
            return self._values.get(node.name)
        if not node.children:
            return constant_value(node)
        operands = [self._results[child] for child in node.children]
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

    def _polynomial(self, expr: Expr) -> int | None:
        if type(expr.terms) is WideTerms:
            block = self._block(expr.algebra.symbols, expr.terms.block)
            return None if block is None else block * expr.terms.factor + expr.constant_term
        atoms: Mapping[int, Any] = expr.algebra.atoms
        total = 0
        for monomial, product in expr.terms:
            for serial in monomial:
                atom = atoms[serial]
                value = self._results[atom] if expr.depth else self._values.get(atom.name)
                if value is None:
                    return None
                product *= value
            total += product
        if expr.degree > 1 and total.bit_length() > MAX_VALUE_BITS:
            raise LimitError(f"a product may have a value of at most {MAX_VALUE_BITS} bits")
        return total


def _parts(node: Node) -> tuple[Node, ...]:
    """A polynomial in symbols alone is evaluated in one step, and so is a comparison of it."""
    return () if not node.depth and type(node) in (Expr, Relation) else node.children
