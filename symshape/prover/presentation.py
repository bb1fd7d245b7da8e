"""Writes the prover's own quotient symbols in terms of the user's symbols again."""

from collections.abc import Callable, Mapping
from math import gcd, inf
from typing import Any, TypeVar

from symshape.algebra.arithmetic import add, multiply, scale
from symshape.algebra.division import floordiv, long_division
from symshape.algebra.nodes import Expr, Node, Symbol, fold
from symshape.algebra.substitution import rebuild

N = TypeVar("N", bound=Node)


class Presenter:
    """A rewriter of results into the user's own symbols.

    With `n == 8*q`, it shows `q` as `n // 8`, `2*q` as `n // 4` and `8*q` as `n`.

    That takes `normalize`. Without it, `8*q` is `8*(n // 8)`, which does not rely on the facts.
    """

    def __init__(
        self,
        quotients: Mapping[Symbol, tuple[Expr, Expr]],
        normalize: Callable[[Expr], Expr] | None = None,
    ) -> None:
        self._quotients, self._normalize = quotients, normalize
        self._results: dict[Node, Any] = {}

    def _definition(self, quotient: Symbol) -> tuple[Expr, Expr]:
        """One that the facts have since fixed is that number."""
        if self._normalize and (value := self._normalize(quotient.expr)).value is not None:
            return value, value.algebra.integer(1)
        return self._quotients[quotient]

    def __call__(self, node: N) -> N:
        result: N = fold(node, self._visit, self._results) if self._quotients else node
        return result

    def _visit(self, node: Node) -> Node:
        if isinstance(node, Symbol) and node in self._quotients:
            dividend, divisor = self._definition(node)
            return floordiv(self(dividend), self(divisor))
        if isinstance(node, Expr) and self._normalize:
            node = self._cancel_all(node)
            for atom in node.children:
                self(atom)
        return rebuild(node, self._results, node.algebra)

    def _cancel_all(self, expr: Expr) -> Expr:
        """Newest first, and never back: cancelling an older quotient can undo a newer one."""
        done_from = inf
        while pending := [
            atom
            for atom in expr.children
            if isinstance(atom, Symbol) and atom in self._quotients and atom.serial < done_from
        ]:
            newest, before = pending[-1], expr
            expr = self._cancel(expr, newest)
            done_from = newest.serial if expr is before else newest.serial + 1
        return expr

    def _cancel(self, expr: Expr, quotient: Symbol) -> Expr:
        dividend, divisor = self._definition(quotient)
        times, rest = long_division(expr, multiply(divisor, quotient.expr))
        if times.value != 0:
            return add(multiply(times, dividend), rest)
        coefficient = dict(expr.terms).get((quotient.serial,), 0)
        common = gcd(coefficient, divisor.value or 1)
        if coefficient == 0 or common == 1:
            return expr
        # c*(a / b) == (c*a) / b
        part = floordiv(scale(dividend, common), divisor)
        return add(add(expr, quotient.expr, -coefficient), part, coefficient // common)
