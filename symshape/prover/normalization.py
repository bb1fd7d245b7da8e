"""Rewrites a node under the facts: equalities are substituted and settled parts folded away."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping
from math import gcd
from typing import Any, TypeVar

from symshape.algebra import logic
from symshape.algebra.arithmetic import add, coefficient_of, extremum, multiply, shift, subtract
from symshape.algebra.division import floordiv, long_division
from symshape.algebra.nodes import (
    Choice,
    Expr,
    Extremum,
    IntCall,
    Node,
    Predicate,
    Quotient,
    RealTest,
    Relation,
    Symbol,
    fold,
)
from symshape.algebra.substitution import rebuild
from symshape.prover.knowledge.facts import Facts
from symshape.prover.knowledge.floats import integer_rounding, integer_test
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.knowledge.tables import forked

N = TypeVar("N", bound=Node)

_MAX_COMPARED_OPERANDS = 8
# Atoms that nest deeper are resolved by their ranges alone, and only once.
_MAX_PROVED_DEPTH = 12


class Normalizer:
    """A simplifier under one set of facts.

    `inspect` answers at once. `proves` may work for its answer, and is used inside atoms.
    """

    def __init__(
        self,
        facts: Facts,
        ranges: Ranges,
        inspect: Callable[[Predicate], bool | None],
        proves: Callable[[Predicate], bool] | None = None,
    ) -> None:
        self._facts, self._ranges, self._inspect, self._proves = facts, ranges, inspect, proves
        self._results: dict[Node, Any] = {}
        self._deep_results: MutableMapping[Node, Any] = {}

    def inherit(self, earlier: Normalizer) -> None:
        """Keep the deep results, so that a long program is not redone from its start each time."""
        if earlier._deep_results and earlier._facts.replaced == self._facts.replaced:
            self._deep_results = forked(earlier._deep_results)

    def __call__(self, node: N) -> N:
        normal: N | None = self._results.get(node)
        if normal is not None:
            return normal
        if isinstance(node, Relation) and self._is_plain(node.expr):
            answer = self._inspect(node)
            return node if answer is None else node.algebra.truth(answer)  # type: ignore[return-value]
        return fold(node, self._visit, self._results, self._parts)  # type: ignore[no-any-return]

    def _is_plain(self, node: Node) -> bool:
        """Whether it is a polynomial in symbols that all stay as they are."""
        if node.depth or type(node) is not Expr:
            return False
        return not node.symbols & (self._facts.replaced | node.algebra.fixed)

    def _parts(self, node: Node) -> Iterable[Node]:
        if node.depth:
            is_done = node.depth > _MAX_PROVED_DEPTH and node in self._deep_results
            return () if is_done else node.children
        if type(node) is Symbol:
            return (self._facts.replacements[node],) if node.symbols & self._facts.replaced else ()
        return () if self._is_plain(node) else node.children

    def _visit(self, node: Node) -> Node:
        if not node.symbols and type(node) is Expr and not node.depth:
            return node
        if node.depth > _MAX_PROVED_DEPTH and (earlier := self._deep_results.get(node)):
            return earlier  # type: ignore[no-any-return]
        if type(node) is Symbol:
            value = self._facts.replacements.get(node)
            result: Node = node.expr if value is None else self._results[value]
        elif not node.depth and self._is_plain(node):
            result = node
        else:
            result = rebuild(node, self._results, node.algebra)
        if isinstance(result, RealTest):
            result = integer_test(result, self._ranges) or result
        if isinstance(result, Expr) and result.value is None:
            if isinstance(node, (Extremum, Choice, IntCall, Quotient)):
                result = self._resolved(result)
            if (point := self._ranges.of(result).point) is not None:
                result = node.algebra.integer(point)
        elif isinstance(result, Predicate) and (answer := self._inspect(result)) is not None:
            result = node.algebra.truth(answer)
        if node.depth > _MAX_PROVED_DEPTH:
            self._deep_results[node] = result
        return result

    def _holds(self, claim: Predicate) -> bool:
        answer = self._inspect(claim)
        if answer is None and self._proves is not None and claim.depth <= _MAX_PROVED_DEPTH:
            return self._proves(claim)
        return bool(answer)

    def _resolved(self, expr: Expr) -> Expr:
        """`expr` with its newest atom replaced by something simpler, if the facts allow that."""
        atom = expr.children[-1]
        coefficient = coefficient_of(expr, (atom.serial,))
        simpler = None
        if isinstance(atom, Extremum) and len(atom.children) <= _MAX_COMPARED_OPERANDS:
            simpler = self._contenders(atom)
        elif isinstance(atom, Choice):
            condition, then, otherwise = atom.children
            if self._holds(condition):
                simpler = then
            elif self._holds(logic.negate(condition)):
                simpler = otherwise
        elif isinstance(atom, IntCall):
            simpler = integer_rounding(atom, self._ranges)
        elif isinstance(atom, Quotient):
            simpler = self._quotient(atom)
        if simpler is None or simpler is atom.expr or not coefficient:
            return expr
        return add(add(expr, atom.expr, -coefficient), simpler, coefficient)

    def _contenders(self, atom: Extremum) -> Expr:
        contenders = list(atom.children)
        for operand in atom.children:
            for rival in contenders:
                lead = subtract(rival, operand) if atom.sign == 1 else subtract(operand, rival)
                if rival is not operand and self._holds(logic.nonnegative(lead)):
                    contenders.remove(operand)
                    break
        if len(contenders) == len(atom.children):
            return atom.expr
        return extremum(atom.sign, contenders)

    def _quotient(self, atom: Quotient) -> Expr | None:
        numerator, divisor = atom.children
        if self._ranges.of(divisor).low < 1:
            return None
        if (point := self._ranges.of_atom(atom.serial).point) is not None:
            return atom.algebra.integer(point)
        if self._proves is not None and self._is_related(atom):
            guess = self._ranges.of(atom.expr).nearest(0)
            if self._is_remainder(add(numerator, divisor, -guess), divisor):
                return atom.algebra.integer(guess)
        for factor in _shared_factors(numerator, divisor):
            whole, rest = long_division(numerator, factor)
            if whole.value != 0 and self._is_remainder(rest, factor):
                # (f*x + r) // (f*d) == x // d, for 0 <= r < f and positive d
                return floordiv(whole, long_division(divisor, factor)[0])
        inner = numerator.atom
        if isinstance(inner, Quotient):
            # (x // c) // d == x // (c*d), for positive d
            return floordiv(inner.children[0], multiply(inner.children[1], divisor))
        return None

    def _is_related(self, atom: Quotient) -> bool:
        """Whether more than ranges could pin its value."""
        if atom.children[1].value is None:
            return True
        return len(atom.children[0].children) > 1 and bool(atom.symbols & self._facts.related)

    def _is_remainder(self, rest: Expr, divisor: Expr) -> bool:
        below = logic.nonnegative(shift(subtract(divisor, rest), -1))
        if divisor.value is not None and len(rest.children) < 2:
            return bool(self._inspect(logic.nonnegative(rest)) and self._inspect(below))
        return self._holds(below) and self._holds(logic.nonnegative(rest))


def _shared_factors(numerator: Expr, divisor: Expr) -> list[Expr]:
    """The proper factors that a one-term divisor has in common with a term of the numerator."""
    if len(divisor.terms) > 1 or len(numerator.terms) < 2:
        return []
    ((monomial, coefficient),) = divisor.terms
    found: dict[Expr, None] = {}
    for other, other_coefficient in numerator.terms[:_MAX_COMPARED_OPERANDS]:
        shared = tuple(sorted(set(monomial) & set(other)))
        if other:
            found[divisor.algebra.polynomial({shared: gcd(coefficient, other_coefficient)})] = None
    return [factor for factor in found if factor.value != 1 and factor is not divisor]
