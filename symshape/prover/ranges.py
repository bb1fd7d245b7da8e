"""Interval analysis: a range for every integer node, from the ranges of its parts."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from math import inf

from symshape.algebra.arithmetic import primitive_form
from symshape.algebra.nodes import (
    Algebra,
    Atom,
    Choice,
    Expr,
    Extremum,
    Group,
    IntCall,
    Monomial,
    Node,
    Quotient,
    Remainder,
    Symbol,
    fold,
)
from symshape.algebra.remainders import with_remainders
from symshape.prover.interval import EVERYTHING, NATURALS, ZERO, Interval


def _integer_children(node: Node) -> Iterable[Node]:
    if isinstance(node, Expr):
        return node.children + with_remainders(node).children
    return [child for child in node.children if isinstance(child, Expr)]


class Ranges:
    def __init__(self, known: Mapping[Expr, Interval]) -> None:
        self._known = known
        self._cache: dict[Node, Interval] = {}

    def of(self, node: Expr | Atom) -> Interval:
        return self._cache.get(node) or fold(node, self._visit, self._cache, _integer_children)

    def of_monomial(self, algebra: Algebra, monomial: Monomial) -> Interval:
        if len(monomial) == 1:
            return self.of(algebra.atoms[monomial[0]])
        result = Interval(1, 1)
        for serial, repeats in groupby(monomial):
            result = result.times(self.of(algebra.atoms[serial]).power(len(list(repeats))))
        return result

    def _visit(self, node: Node) -> Interval:
        if isinstance(node, Atom):
            return self._atom(node).meet(self._known.get(node.expr, EVERYTHING))
        assert isinstance(node, Expr)
        if node.value is not None:
            return Interval(node.value, node.value)
        result = self._sum(node)
        if (view := with_remainders(node)) is not node:
            result = result.meet(self._sum(view))
        form, factor, offset = primitive_form(node)
        known = self._known.get(form)
        return result if known is None else result.meet(known.affine(factor, offset))

    def _sum(self, expr: Expr) -> Interval:
        result = ZERO
        for monomial, coefficient in expr.terms:
            result = result.plus(self.of_monomial(expr.algebra, monomial).affine(coefficient))
        return result

    def _atom(self, atom: Atom) -> Interval:
        if isinstance(atom, Symbol):
            return Interval.between(atom.low, atom.high)
        parts = [self._cache[child] for child in _integer_children(atom)]
        if isinstance(atom, Quotient):
            return parts[0].floordiv(parts[1])
        if isinstance(atom, Remainder):
            return parts[0].mod(parts[1])
        if isinstance(atom, Extremum):
            pick = max if atom.sign == 1 else min
            return Interval(pick(part.low for part in parts), pick(part.high for part in parts))
        if isinstance(atom, Choice):
            return parts[0].join(parts[1])
        if isinstance(atom, Group):
            return parts[0]
        assert isinstance(atom, IntCall)
        if atom.function == "natural_power" and parts[0].low >= 0:
            return Interval(min(parts[0].low, 1), inf)
        if atom.function == "&" and (masks := [part.high for part in parts if part.low >= 0]):
            return Interval(0, min(masks))
        if atom.function in ("|", "^") and parts[0].low >= 0 and parts[1].low >= 0:
            return NATURALS
        return EVERYTHING
