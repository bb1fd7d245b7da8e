"""Shows that a claim has no proof, where the facts are too many for a search to fail quickly.

A symbol has *slack* if it has no end in some direction, and moving it that way only helps the facts
that have it. In `a <= n` and `a + b <= n`, a large `n` meets both whatever the others are. So such
facts say nothing about the others, and a point that meets all facts is at hand: each symbol has a
fixed value, and one with slack is moved from there just as far as its facts need.

Nothing is proved here. A mistake could only lose a proof.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import coefficient_of
from symshape.algebra.calls import Number
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node, Predicate, Relation, Symbol
from symshape.prover.knowledge.interval import End, Interval
from symshape.prover.knowledge.tables import with_entry

# The value of a node at a point that meets the facts; None where it is not known.
Example = Callable[[Node], Number | None]

_USUAL_SIZE = 2


class FixedPoint:
    """The value of each node where the symbols are as in the example, or else small."""

    def __init__(self, example: Example | None) -> None:
        self._example, self._values, self._known = example, dict[str, int](), 0
        self._evaluator = Evaluator(self._values)

    def __call__(self, node: Node) -> Number | None:
        symbols = node.algebra.symbols
        for symbol in symbols[self._known :]:
            value = self._example and self._example(symbol.expr)
            small = Interval.between(symbol.low, symbol.high).nearest(_USUAL_SIZE)
            self._values[symbol.name] = value if isinstance(value, int) else small
        self._known = len(symbols)
        return self._evaluator.within_limits(node)


class _Move(NamedTuple):
    """How a symbol meets its facts: by `distance` or more in a `direction`, 1 or -1."""

    direction: int
    distance: End
    beside: int = 0  # the bit set of symbols that those facts relate it to


class Slack(NamedTuple):
    """The symbols that have slack under some facts. All but the first two are bit sets."""

    fixed: FixedPoint
    moves: Mapping[Symbol, _Move] = {}
    moving: int = 0  # those with slack
    seen: int = 0  # those in any fact
    tied: int = 0  # those in a fact that no slack meets, unless it only bounds one symbol

    def is_free(self, symbols: int) -> bool:
        """Whether the facts say no more about these than their ranges do."""
        return not symbols & (self.moving | self.tied)

    def refutes(self, claim: Predicate) -> bool:
        moved = claim.algebra.symbols_in(claim.symbols & self.moving)
        if not moved:
            return self.fixed(claim) is False
        if not (expr := _nonnegative_part(claim)) or _nonlinear_symbols(expr) & self.moving:
            return False
        if not isinstance(value := self.fixed(expr), int):
            return False
        for symbol in moved:
            direction, distance, _ = self.moves[symbol]
            gain = direction * coefficient_of(expr, (symbol.serial,))
            if gain < 0:
                return True
            value += gain * int(distance)
        return value < 0

    def meeting(self, fact: Predicate) -> Slack | None:
        """The slack once `fact` holds too. None if no point is at hand then."""
        expr, slack = _nonnegative_part(fact), self
        found = expr and self._move_for(expr)
        for symbol in fact.algebra.symbols_in(fact.symbols & self.moving):
            if not found or symbol is not found[0]:  # it goes back to its fixed value
                if (move := self.moves[symbol]).distance > 0:
                    return None
                moving, tied = slack.moving & ~symbol.symbols, slack.tied | move.beside
                slack = slack._replace(moving=moving, tied=tied)
        is_bound = expr and not expr.depth and expr.degree == len(expr.children) == 1
        related, seen = 0 if is_bound else fact.symbols, self.seen | fact.symbols
        if not found:
            is_met = self.fixed(fact) is True
            return slack._replace(seen=seen, tied=slack.tied | related) if is_met else None
        symbol, move = found
        beside = fact.algebra.shared(move.beside | related)
        moves = with_entry(self.moves, symbol, move._replace(beside=beside))
        return slack._replace(moves=moves, moving=slack.moving | symbol.symbols, seen=seen)

    def _move_for(self, expr: Expr) -> tuple[Symbol, _Move] | None:
        """One that makes `expr >= 0` hold, and also the symbol's earlier facts."""
        if not isinstance(value := self.fixed(expr), int):
            return None
        linear, symbols_in = expr.symbols & ~_nonlinear_symbols(expr), expr.algebra.symbols_in
        for symbol in (*symbols_in(linear & self.moving), *symbols_in(linear & ~self.seen)):
            coefficient = coefficient_of(expr, (symbol.serial,))
            direction = 1 if coefficient > 0 else -1
            back, ahead = (symbol.low, symbol.high)[::direction]
            start = int(self.fixed(symbol) or 0)
            least = -inf if back is None else direction * (back - start)
            move = self.moves.get(symbol) or _Move(direction, least)
            if ahead is None and move.direction == direction:
                needed = -(value // abs(coefficient))
                return symbol, move._replace(distance=max(move.distance, needed))
        return None


class LazySlack:
    """The `Slack` of a prover. Most problems are small, and never ask for it."""

    __slots__ = ("_earlier", "_fact", "_slack")

    def __init__(self, earlier: LazySlack | None, fact: Predicate | None) -> None:
        self._earlier, self._fact = earlier, fact
        self._slack: Slack | None = None

    def get(self, example: Example | None) -> Slack | None:
        pending, known = [], self
        while known._earlier is not None:
            pending.append(known)
            known = known._earlier
        if known._fact is None and known._slack is None:
            known._slack = Slack(FixedPoint(example))
        slack = known._slack
        for later in reversed(pending):
            assert later._fact is not None
            for part in logic.conjuncts(later._fact):
                slack = slack and slack.meeting(part)
            later._earlier, later._slack = None, slack
        return slack


def _nonnegative_part(predicate: Predicate) -> Expr | None:
    is_inequality = isinstance(predicate, Relation) and predicate.operator == ">="
    return predicate.expr if is_inequality else None  # type: ignore[attr-defined]


def _nonlinear_symbols(expr: Expr) -> int:
    """The bit set of those in a product or inside an atom."""
    atoms, bits = expr.algebra.atoms, 0
    for monomial, _ in expr.terms if expr.depth or expr.degree > 1 else ():
        for serial in monomial:
            if len(monomial) > 1 or atoms[serial].depth:
                bits |= atoms[serial].symbols
    return bits
