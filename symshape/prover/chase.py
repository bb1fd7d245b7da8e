"""Proves an inequality by replacing its terms with their bounds, one at a time.

This is for problems too wide or too deep for the search. It follows one line of argument, in time
linear in its length: `a <= c` becomes `a <= b` by the fact `b <= c`, and `max(x, y) <= c` becomes
`x <= c` and `y <= c`. It proves less than the search does, and uses no Python stack.
"""

from collections.abc import Generator, Iterator
from itertools import islice

from symshape.algebra.arithmetic import add, linear_combination, shift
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
from symshape.prover.budget import Budget, OutOfBudget
from symshape.prover.facts import Facts
from symshape.prover.lemmas import atom_lemmas, margins
from symshape.prover.ranges import Ranges

_BASE_STEPS = 200
_STEPS_PER_FACT = 16
_COLUMNS_TRIED = 2
_FACTS_TRIED = 6

# Goals that together imply another.
Way = tuple[Predicate, ...]


class Chase:
    def __init__(self, facts: Facts, ranges: Ranges, proved: dict[Predicate, bool]) -> None:
        self._facts, self._ranges, self._proved = facts, ranges, proved

    def proves(self, claim: Predicate) -> bool:
        budget = Budget(self._allowance(claim))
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
        return bool(answer)

    def _allowance(self, claim: Predicate) -> int:
        size = claim.depth + claim.symbols.bit_count()
        if not (isinstance(claim, Relation) and self._has_a_loose_end(claim.expr)):
            size += len(self._facts.ranges)
        return _BASE_STEPS + _STEPS_PER_FACT * size

    def _has_a_loose_end(self, goal: Expr) -> bool:
        """Whether a symbol that no fact relates to others can pull `goal` down."""
        for monomial, coefficient in goal.terms:
            atom = goal.algebra.atoms[monomial[0]] if len(monomial) == 1 else None
            if atom and not atom.depth and atom not in self._facts.index:
                if self._ranges.of_atom(atom.serial).affine(coefficient).low < 0:
                    return True
        return False

    def _attempt(self, goal: Predicate, budget: Budget) -> Generator[Predicate, bool | None, bool]:
        if self._evident(goal):
            return True
        ways = []
        for way in self._ways(goal):
            if all(map(self._evident, way)):
                ways = [way]
                break
            budget.spend(sum([1 + len(g.expr.terms) // 4 for g in way if isinstance(g, Relation)]))
            ways.append(way)
        for way in ways:
            for part in way:
                if not (yield part):
                    break
            else:
                self._proved[goal] = True
                return True
        return False

    def _evident(self, goal: Predicate) -> bool:
        if isinstance(goal, Truth):
            return goal.value
        if self._proved.get(goal) or goal in self._facts.clauses:
            return True
        if isinstance(goal, Relation) and goal.operator == ">=":
            return self._ranges.of(goal.expr).low >= 0
        return False

    def _ways(self, goal: Predicate) -> Iterator[Way]:
        if isinstance(goal, Junction):
            yield from [goal.children] if goal.conjunctive else [(g,) for g in goal.children]
        elif isinstance(goal, Relation) and goal.operator == "==":
            yield relation(">=", goal.expr), relation("<=", goal.expr)
        elif isinstance(goal, Relation) and goal.operator == "!=":
            yield from ((relation(operator, goal.expr),) for operator in "><")
        elif isinstance(goal, Relation) and self._ranges.of(goal.expr).high >= 0:
            coefficients = dict(goal.expr.terms)
            yield from self._by_facts(goal.expr, coefficients)
            for atom in reversed(goal.expr.children if goal.depth else ()):
                if atom.depth and (coefficient := coefficients.get((atom.serial,))):
                    yield from self._by_definition(goal.expr, atom, coefficient)
                    break

    def _by_definition(self, goal: Expr, atom: Atom, coefficient: int) -> Iterator[Way]:
        if isinstance(atom, (Extremum, Choice)):
            rest = add(goal, atom.expr, -coefficient)
            operands = [child for child in atom.children if isinstance(child, Expr)]
            goals = [nonnegative(add(rest, operand, coefficient)) for operand in operands]
            # The atom is one of its operands, and a maximum is no less than any of them.
            if isinstance(atom, Extremum) and atom.sign * coefficient > 0:
                yield from ((part,) for part in goals)
            else:
                yield tuple(goals)
            return
        for lemma in atom_lemmas(atom, self._ranges):
            if isinstance(lemma, Expr):
                yield from _cancelled(goal, (atom.serial,), coefficient, lemma)

    def _by_facts(self, goal: Expr, coefficients: dict[Monomial, int]) -> Iterator[Way]:
        """Cancels the columns that the fewest facts mention, since they leave the least choice."""
        index, atoms = self._facts.index, goal.algebra.atoms
        ranked = []
        for column, coefficient in goal.terms if index else ():
            atom = atoms[column[-1]] if column else None
            if atom is not None and atom.depth:
                newest = atom.symbols.bit_length() - 1
                atom = goal.algebra.symbols[newest] if newest >= 0 else None
            if (mentions := index.get(atom)) is not None:  # type: ignore[arg-type]
                ranked.append((mentions.length, coefficient > 0, column, atom))
        tried = 0
        for _, _, column, symbol in sorted(ranked)[: 4 * _COLUMNS_TRIED]:
            ways = [
                way
                for fact in islice(self._facts.about(symbol), _FACTS_TRIED)  # type: ignore[arg-type]
                if isinstance(fact, Expr)
                for margin in margins(fact, self._facts.ranges[fact])
                for way in _cancelled(goal, column, coefficients[column], margin)
            ]
            yield from ways
            tried += bool(ways)
            if tried == _COLUMNS_TRIED:
                return


def _cancelled(goal: Expr, column: Monomial, coefficient: int, known: Expr) -> Iterator[Way]:
    """A goal without `column` that gives `goal >= 0`, if `known >= 0` bounds it the right way."""
    other = dict(known.terms).get(column, 0)
    if other * coefficient > 0:
        # For an integer g and a positive d, g >= 0 iff d*g + d - 1 >= 0.
        parts = (goal, abs(other)), (known, -abs(coefficient))
        yield (nonnegative(shift(linear_combination(goal.algebra, parts), abs(other) - 1)),)
