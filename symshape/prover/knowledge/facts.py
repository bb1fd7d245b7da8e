"""What is known, as plain data. Facts never change: learning makes new ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from symshape.algebra.blocks import MAX_NARROW
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node, Predicate, Symbol, by_serial
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.tables import forked, with_entry

# A primitive form that has a range, or a clause.
Fact = Expr | Predicate


class Contradiction(Exception):
    """The facts cannot all hold. The environment turns this into an error for the user."""


class FactList(NamedTuple):
    """The facts about one symbol, newest first. A linked list, so that versions share it."""

    fact: Fact
    earlier: FactList | None
    length: int


class Facts(NamedTuple):
    """All that is known at one moment."""

    # Inequalities and equalities, as the range of a primitive form.
    ranges: Mapping[Expr, Interval] = {}
    # Everything else: disequalities, disjunctions and tests on floats. An ordered set.
    clauses: Mapping[Predicate, bool] = {}
    # Every fact but the ranges of lone symbols, under each of its symbols, or in one list if wide.
    mentions: Mapping[Symbol, FactList] = {}
    wide: FactList | None = None
    # Bit sets of the symbols that those facts mention: all of them, the wide ones, and the clauses.
    related: int = 0
    in_wide: int = 0
    in_clauses: int = 0
    # Solved equalities. A value may mention symbols that were replaced after it.
    replacements: Mapping[Symbol, Expr] = {}
    # The bit set of replaced symbols. Facts about them have been learned again in solved form.
    replaced: int = 0
    # Symbols of our own making, oldest first: q with (a, b) stands for the exact quotient a / b.
    # `n % 8 == 0` is kept by replacing n with 8*q, so congruences need no rules of their own.
    quotients: Mapping[Symbol, tuple[Expr, Expr]] = {}

    def with_range(self, form: Expr, interval: Interval) -> Facts:
        listed = form in self.ranges or type(form.atom) is Symbol
        ranges = with_entry(self.ranges, form, interval)
        return self._replace(ranges=ranges, **({} if listed else self._index_with(form)))

    def with_clause(self, clause: Predicate) -> Facts:
        clauses, bits = with_entry(self.clauses, clause, True), self.in_clauses | clause.symbols
        return self._replace(clauses=clauses, in_clauses=bits, **self._index_with(clause))

    def about(self, symbol: Symbol) -> Iterator[Fact]:
        """The facts in force that mention `symbol`: the narrow and then the wide, newest first."""
        narrow = self.in_force(self.mentions.get(symbol))
        if not symbol.symbols & self.in_wide:
            return narrow
        return chain(narrow, (x for x in self.in_force(self.wide) if x.symbols & symbol.symbols))

    def in_force(self, link: FactList | None) -> Iterator[Fact]:
        while link is not None:
            fact, link, _ = link
            if not fact.symbols & self.replaced and (type(fact) is Expr or fact in self.clauses):
                yield fact

    def clauses_about(self, node: Node) -> list[Predicate]:
        """Those that share a symbol with `node`, oldest first."""
        if not (shared := node.symbols & self.in_clauses):
            return []
        if len(self.clauses) <= MAX_NARROW:
            return [clause for clause in self.clauses if clause.symbols & shared]
        facts = {fact for symbol in node.algebra.symbols_in(shared) for fact in self.about(symbol)}
        return list(by_serial(fact for fact in facts if isinstance(fact, Predicate)))

    def holds_at(self, fact: Fact, point: Evaluator) -> bool:
        value = point.within_limits(fact)
        if isinstance(fact, Expr) and value is not None:
            low, high = self.ranges[fact]
            return low <= value <= high
        return bool(value)

    def _index_with(self, fact: Fact) -> dict[str, Any]:
        related = self.related | fact.symbols
        if fact.symbols.bit_count() > MAX_NARROW:
            wide, in_wide = self._before(fact, self.wide), self.in_wide | fact.symbols
            return {"wide": wide, "in_wide": in_wide, "related": related}
        index = forked(self.mentions)
        for symbol in symbols_of(fact):
            index[symbol] = self._before(fact, index.get(symbol))
        return {"mentions": index, "related": related}

    def _before(self, fact: Fact, earlier: FactList | None) -> FactList:
        while earlier is not None and earlier.fact.symbols & self.replaced:
            earlier = earlier.earlier
        return FactList(fact, earlier, earlier.length + 1 if earlier else 1)


def symbols_of(node: Node) -> tuple[Symbol, ...]:
    if type(node) is Expr and not node.depth:
        return node.children  # type: ignore[return-value]
    return tuple(node.algebra.symbols_in(node.symbols))
