"""A few fixed points, evaluated in one pass. Most false claims fail at one, with no search."""

from collections.abc import Iterable, Sequence, Set
from functools import lru_cache
from itertools import compress, repeat
from operator import add, mul
from typing import Any

from symshape.algebra.calls import FUNCTIONS
from symshape.algebra.nodes import Atom, Expr, Junction, Node, Predicate, Quotient, Relation, Symbol
from symshape.prover.knowledge.facts import Fact, Facts
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.ranges import Ranges

# From a symbol's value nearest to 0. The rows differ, so that symbols meet in every order.
_STEPS = (
    (0, 1, 2, 3, -4, 7, 0, 1000),
    (0, 0, 5, 1, 2, -7, 1001, 13),
    (0, 2, 0, -3, 11, 4, 1, 64),
    (0, 1, 9, 0, -1, 1002, 6, 2),
)
_MAX_DEGREE = 8  # with a bound on the depth, that keeps the numbers short
_MAX_DEPTH = 4
_MAX_TERMS = 32
_MAX_FACTS = 8  # a fixed point seldom meets more
_EXACT: dict[str, Any] = {"max": max, "min": min, "select": FUNCTIONS["select"], "group": int}


class _Unsuited(Exception):
    """The problem is large, or has floats, calls or a division by zero in it."""


class Trials:
    """The values of nodes at the points, under one set of facts."""

    def __init__(self, facts: Facts, ranges: Ranges) -> None:
        self._facts, self._ranges = facts, ranges
        self._columns: dict[Node, Sequence[Any]] = {}
        self._outcomes: dict[Predicate, Set[bool]] = {}

    def outcomes(self, predicate: Predicate) -> Set[bool]:
        """Its values at those of the points that meet all the facts that are connected to it."""
        found = self._outcomes.get(predicate)
        if found is None:
            try:
                found = self._evaluated(predicate)
            except _Unsuited:
                found = set()
            self._outcomes[predicate] = found
        return found

    def _evaluated(self, predicate: Predicate) -> Set[bool]:
        if predicate.symbols & self._facts.replaced:
            return set()
        met: Iterable[bool] = repeat(True)
        for fact in self._connected(predicate) if predicate.symbols & self._facts.related else ():
            values = self._column(fact)
            if type(fact) is Expr:
                low, high = self._facts.ranges[fact]
                values = [low <= value <= high for value in values]
            met = map(min, met, values)
        return set(compress(self._column(predicate), met))

    def _connected(self, node: Node) -> list[Fact]:
        found: list[Fact] = []
        pending, reached = node.symbols & self._facts.related, 0
        while pending:
            symbol = node.algebra.symbols[pending.bit_length() - 1]
            reached |= symbol.symbols
            for fact in self._facts.about(symbol):
                if fact not in found:
                    found.append(fact)
                    pending |= fact.symbols
                if len(found) > _MAX_FACTS or fact.symbols.bit_count() > _MAX_TERMS:
                    raise _Unsuited
            pending &= ~reached
        return found

    def _column(self, node: Node) -> Sequence[Any]:
        column = self._columns.get(node)
        if column is None:
            column = self._columns[node] = self._values(node)
        return column

    def _values(self, node: Node) -> Sequence[Any]:
        if type(node) is Expr:
            return self._polynomial(node)
        if type(node) is Symbol:
            return _spread(self._ranges.of_atom(node.serial), _STEPS[node.position % len(_STEPS)])
        if node.depth > _MAX_DEPTH:
            raise _Unsuited
        if type(node) is Relation:
            return list(map(FUNCTIONS[node.operator], self._column(node.expr), repeat(0)))
        parts = map(self._column, node.children)
        if type(node) is Quotient:
            dividends, divisors = parts
            if 0 in divisors:
                raise _Unsuited
            return list(map(FUNCTIONS["//"], dividends, divisors))
        if type(node) is Junction and not any(type(x) is Junction for x in node.children):
            return list(map(min if node.conjunctive else max, *parts))
        if node.function not in _EXACT or not isinstance(node, Atom):
            raise _Unsuited
        return list(map(_EXACT[node.function], *parts))

    def _polynomial(self, expr: Expr) -> Sequence[int]:
        if expr.degree > _MAX_DEGREE or len(expr.terms) > _MAX_TERMS:
            raise _Unsuited
        atoms = expr.algebra.atoms
        total: Any = repeat(expr.constant_term, len(_STEPS[0]))
        for monomial, coefficient in expr.terms:
            if monomial:
                product: Any = self._column(atoms[monomial[0]])
                for serial in monomial[1:]:
                    product = map(mul, product, self._column(atoms[serial]))
                if coefficient != 1:
                    product = map(mul, product, repeat(coefficient))
                total = map(add, total, product)
        return list(total)


@lru_cache(256)
def _spread(interval: Interval, steps: tuple[int, ...]) -> tuple[int, ...]:
    """A step that would leave the range at its near end is taken the other way."""
    middle, (low, high) = interval.nearest(0), interval
    ways = [-step if middle == (low if step < 0 else high) else step for step in steps]
    return tuple([interval.nearest(middle + way) for way in ways])
