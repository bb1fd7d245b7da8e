"""Proves an inequality by replacing its terms with their bounds, one at a time.

This is for problems too wide or too deep for the search. It follows one line of argument, in time
linear in its length: `a <= c` becomes `a <= b` by the fact `b <= c`, and `max(x, y) <= c` becomes
`x <= c` and `y <= c`. It proves less than the search does, and uses no Python stack.
"""

from collections.abc import Generator, Iterator, MutableMapping
from heapq import nsmallest
from itertools import islice
from math import inf
from typing import NamedTuple

from symshape.algebra import blocks
from symshape.algebra.arithmetic import add, coefficient_of, scale, shift, variable_terms
from symshape.algebra.blocks import WideTerms
from symshape.algebra.logic import nonnegative, relation
from symshape.algebra.nodes import (
    Atom,
    Choice,
    Expr,
    Extremum,
    Junction,
    Monomial,
    Predicate,
    Relation,
    Truth,
)
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.prover.knowledge.facts import Facts
from symshape.prover.knowledge.interval import ZERO, End, Interval
from symshape.prover.knowledge.lemmas import atom_lemmas, margins
from symshape.prover.knowledge.ranges import Ranges

_BASE_STEPS = 200
_STEPS_PER_FACT = 8
_COLUMNS_TRIED = 8
_FACTS_TRIED = 6
# A goal with more terms than this tries fewer facts, since each costs more.
_WIDE = 40


class Way(NamedTuple):
    """Goals that together imply another, and perhaps a polynomial that is at most its own."""

    goals: tuple[Predicate, ...]
    below: Expr | None = None


class Chase:
    """A search for a proof that replaces terms by their bounds, under one set of facts."""

    def __init__(
        self, facts: Facts, ranges: Ranges, proved: MutableMapping[Predicate, bool]
    ) -> None:
        self._facts, self._ranges, self._proved = facts, ranges, proved
        self._recurring = 0
        # The lower bounds proved so far, for polynomials without a constant term.
        self.floors: MutableMapping[Expr, int] = {}
        self._dead_ends: set[Predicate] = set()

    def proves(self, claim: Predicate) -> bool:
        size = claim.depth + claim.symbols.bit_count() + len(self._facts.ranges)
        budget = Budget(_BASE_STEPS + _STEPS_PER_FACT * size)
        # What the last question asked about too is cancelled last. Questions such as `a <= b`,
        # `a <= c` and `a <= d` then pass through the same goals.
        last, self._recurring = claim.algebra.memo.get(Chase, (0, 0))
        if claim.symbols != last:
            self._recurring = claim.symbols & last
            claim.algebra.memo[Chase] = claim.symbols, self._recurring
        visited = {claim}
        stack = [self._attempt(claim, budget)]
        answer: bool | None = None
        while stack:
            try:
                goal = stack[-1].send(answer)
            except StopIteration as finished:
                stack.pop()
                answer = finished.value
            except OutOfBudget:
                return False
            else:
                # A goal that comes up again has been settled, or else leads in a circle.
                answer = self._evident(goal) if goal in visited else None
                if answer is None:
                    visited.add(goal)
                    stack.append(self._attempt(goal, budget))
        if not answer:
            self._dead_ends |= visited
        return bool(answer)

    def _attempt(self, goal: Predicate, budget: Budget) -> Generator[Predicate, bool | None, bool]:
        if self._evident(goal) or self._proved.get(goal) is False or goal in self._dead_ends:
            return self._evident(goal)
        ways = []
        for way in self._ways(goal):
            if all(map(self._evident, way.goals)):
                ways = [way]
                break
            relations = [part for part in way.goals if isinstance(part, Relation)]
            budget.spend(sum([1 + len(part.expr.terms) // 4 for part in relations]))
            ways.append(way)
        for way in ways:
            for part in way.goals:
                if not (yield part):
                    break
            else:
                self._proved[goal] = True
                if way.below is not None and isinstance(goal, Relation):
                    self._raise_floor(goal.expr, self._floor(way.below))
                return True
        return False

    def _evident(self, goal: Predicate) -> bool:
        if isinstance(goal, Truth):
            return goal.value
        if self._proved.get(goal) or goal in self._facts.clauses:
            return True
        if isinstance(goal, Relation) and goal.operator == ">=":
            return self._floor(goal.expr) >= 0
        return False

    def _floor(self, expr: Expr) -> End:
        low, offset = self._ranges.of(expr).low, expr.constant_term
        known = self.floors.get(shift(expr, -offset)) if self.floors else None
        return low if known is None else max(low, known + offset)

    def _raise_floor(self, expr: Expr, floor: End) -> None:
        """A chain of `<` proves more than was asked, and the next question may need that."""
        offset = expr.constant_term
        self.floors[shift(expr, -offset)] = int(max(floor, 0)) - offset

    def _ways(self, goal: Predicate) -> Iterator[Way]:
        if isinstance(goal, Junction):
            parts = goal.children
            yield from [Way(parts)] if goal.conjunctive else [Way((part,)) for part in parts]
        elif isinstance(goal, Relation) and goal.operator == "==":
            yield Way((relation(">=", goal.expr), relation("<=", goal.expr)))
        elif isinstance(goal, Relation) and goal.operator == "!=":
            yield from (Way((relation(operator, goal.expr),)) for operator in "><")
        elif isinstance(goal, Relation) and self._ranges.of(goal.expr).high >= 0:
            yield from self._by_facts(goal.expr)
            for atom in reversed(goal.expr.children if goal.depth else ()):
                if atom.depth and (coefficient := coefficient_of(goal.expr, (atom.serial,))):
                    yield from self._by_definition(goal.expr, atom, coefficient)
                    break

    def _by_definition(self, goal: Expr, atom: Atom, coefficient: int) -> Iterator[Way]:
        if isinstance(atom, (Extremum, Choice)):
            rest = add(goal, atom.expr, -coefficient)
            operands = [child for child in atom.children if isinstance(child, Expr)]
            operands.sort(key=lambda operand: not operand.symbols & rest.symbols)  # likeliest first
            goals = (nonnegative(add(rest, operand, coefficient)) for operand in operands)
            # The atom is one of its operands, and a maximum is no less than any of them.
            if isinstance(atom, Extremum) and atom.sign * coefficient > 0:
                yield from (Way((part,)) for part in goals)
            else:
                yield Way(tuple(goals))
            return
        for lemma in atom_lemmas(atom, self._ranges):
            if isinstance(lemma, Expr):
                yield from _cancelled(goal, (atom.serial,), lemma)

    def _is_part_of(self, goal: Expr, whole: Expr) -> bool:
        """Whether a wide sum's bound, with the ranges of the terms left over, proves the goal."""
        ours, theirs = goal.terms, whole.terms
        if type(ours) is not WideTerms or type(theirs) is not WideTerms:
            return False
        column, weight = theirs[0]
        times = coefficient_of(goal, column) // weight
        rest = blocks.plus(
            goal.algebra.blocks,
            (ours.block, ours.factor),
            (theirs.block, -times * theirs.factor) if times else None,
        )
        known = self._facts.ranges[whole].affine(times, ours.constant)
        return known.plus(self._ranges.of_block(rest[0]).affine(rest[1]) if rest else ZERO).low >= 0

    def _by_facts(self, goal: Expr) -> Iterator[Way]:
        """Bounds one column, by a fact or by its range. A rare column leaves the least choice."""
        facts, algebra = self._facts, goal.algebra
        wide = list(islice(facts.in_force(facts.wide), _FACTS_TRIED))
        if any(self._is_part_of(goal, fact) for fact in wide[:2] if isinstance(fact, Expr)):
            yield Way(())
        ranked = []
        for column, _ in variable_terms(goal) if goal.symbols & facts.related else ():
            symbols = algebra.atoms[column[-1]].symbols
            symbol = algebra.symbols[symbols.bit_length() - 1]
            if symbol.symbols & facts.related:
                count = mentions.length if (mentions := facts.mentions.get(symbol)) else 0
                count += sum([bool(fact.symbols & symbol.symbols) for fact in wide]) if wide else 0
                ranked.append((bool(symbols & self._recurring), count, column, symbol))
        tried = _FACTS_TRIED if len(goal.terms) <= _WIDE else 2
        for _, _, column, symbol in nsmallest(_COLUMNS_TRIED, ranked):
            ways = [
                way
                for fact in islice(self._facts.about(symbol), tried)
                if isinstance(fact, Expr)
                for way in _bounded(goal, column, fact, self._facts.ranges[fact])
            ]
            if ways:
                yield from ways
                if len(goal.terms) <= _WIDE:
                    term = algebra.ordered(((column, 1),))
                    yield from _bounded(goal, column, term, self._ranges.of_column(column))
                return


def _bounded(goal: Expr, column: Monomial, form: Expr, interval: Interval) -> Iterator[Way]:
    if direction := coefficient_of(goal, column) * coefficient_of(form, column):
        end = Interval(interval.low, inf) if direction > 0 else Interval(-inf, interval.high)
        for margin in margins(form, end):
            yield from _cancelled(goal, column, margin)


def _cancelled(goal: Expr, column: Monomial, known: Expr) -> Iterator[Way]:
    """A goal without `column` that gives `goal >= 0`, if `known >= 0` bounds it the right way."""
    own, other = coefficient_of(goal, column), coefficient_of(known, column)
    if own * other > 0:
        # For an integer g and a positive d, g >= 0 iff d*g + d - 1 >= 0.
        rest = add(scale(goal, abs(other)), known, -abs(own))
        yield Way((nonnegative(shift(rest, abs(other) - 1)),), rest if abs(other) == 1 else None)


def without_loose_symbols(claim: Relation, facts: Facts, ranges: Ranges) -> Predicate:
    """An equally provable `>=` claim, with each unrelated symbol of a sum at its worst."""
    expr = claim.expr
    if claim.operator != ">=" or expr.depth or expr.degree > 1:
        return claim
    if not expr.symbols & facts.related:
        return claim.algebra.truth(ranges.of(expr).low >= 0)
    if not (loose := claim.algebra.symbols_in(expr.symbols & ~facts.related)):
        return claim
    part = claim.algebra.polynomial({(a.serial,): coefficient_of(expr, (a.serial,)) for a in loose})
    worst = ranges.of(part).low
    if not isinstance(worst, int):
        return claim.algebra.false
    return nonnegative(shift(add(expr, part, -1), worst))
