"""What is known, as plain data. Facts never change: learning makes new ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node, Predicate, Symbol
from symshape.prover.knowledge.interval import Interval

# A primitive form that has a range, or a clause.
Fact = Expr | Predicate


class Contradiction(Exception):
    """The facts cannot all hold. The environment turns this into an error for the user."""


class Mentions(NamedTuple):
    """The facts about one symbol, newest first. A linked list, so that versions share it."""

    fact: Fact
    earlier: Mentions | None
    length: int


class Facts(NamedTuple):
    """All that is known at one moment."""

    # Inequalities and equalities, as the range of a primitive form.
    ranges: Mapping[Expr, Interval] = {}
    # Everything else: disequalities, disjunctions and tests on floats. An ordered set.
    clauses: Mapping[Predicate, None] = {}
    # Every fact but the ranges of lone symbols, under each of its symbols.
    mentions: Mapping[Symbol, Mentions] = {}
    # Solved equalities. A value may mention symbols that were replaced after it.
    replacements: Mapping[Symbol, Expr] = {}
    # The bit set of replaced symbols. Facts about them have been learned again in solved form.
    replaced: int = 0
    # Symbols of our own making, oldest first: q with (a, b) stands for the exact quotient a / b.
    # `n % 8 == 0` is kept by replacing n with 8*q, so congruences need no rules of their own.
    quotients: Mapping[Symbol, tuple[Expr, Expr]] = {}

    def with_range(self, form: Expr, interval: Interval) -> Facts:
        listed = form in self.ranges or isinstance(form.atom, Symbol)
        index = self.mentions if listed else self._indexed(form)
        return self._replace(ranges={**self.ranges, form: interval}, mentions=index)

    def with_clause(self, clause: Predicate) -> Facts:
        return self._replace(clauses={**self.clauses, clause: None}, mentions=self._indexed(clause))

    def about(self, symbol: Symbol) -> Iterator[Fact]:
        """The facts in force that mention `symbol`, newest first."""
        link = self.mentions.get(symbol)
        while link is not None:
            fact, link, _ = link
            if not fact.symbols & self.replaced and (type(fact) is Expr or fact in self.clauses):
                yield fact

    def holds_at(self, fact: Fact, point: Evaluator) -> bool:
        value = point.within_limits(fact)
        if isinstance(fact, Expr) and value is not None:
            low, high = self.ranges[fact]
            return low <= value <= high
        return bool(value)

    def _indexed(self, fact: Fact) -> Mapping[Symbol, Mentions]:
        index = dict(self.mentions)
        for symbol in symbols_of(fact):
            earlier = index.get(symbol)
            index[symbol] = Mentions(fact, earlier, earlier.length + 1 if earlier else 1)
        return index


def symbols_of(node: Node) -> tuple[Symbol, ...]:
    if type(node) is Expr and not node.depth:
        return node.children  # type: ignore[return-value]
    return tuple(node.algebra.symbols_in(node.symbols))
