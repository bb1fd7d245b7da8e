"""Linear reasoning: gathers the facts connected to a question, eliminates, and splits cases."""

from __future__ import annotations

from symshape.algebra.arithmetic import scale
from symshape.algebra.logic import relation
from symshape.algebra.nodes import (
    Algebra,
    Expr,
    Junction,
    Monomial,
    Predicate,
    Relation,
    Truth,
)
from symshape.prover.elimination import Budget, Rows, add_row, eliminate, refuted
from symshape.prover.facts import Facts
from symshape.prover.interval import EVERYTHING, NATURALS, NOTHING, Interval
from symshape.prover.lemmas import atom_lemmas, margins, product_lemmas
from symshape.prover.ranges import Ranges

_STEPS_PER_QUESTION = 6_000
_MAX_CONNECTED_FACTS = 64
_MAX_SPLIT_DEPTH = 24
# An unknown for the value being bounded. Serial numbers are never negative.
_TARGET: Monomial = (-1,)


def refute(predicate: Predicate, facts: Facts, ranges: Ranges) -> bool:
    """True only if `predicate` cannot hold together with the facts."""
    system = _System(predicate.algebra, ranges, Budget(_STEPS_PER_QUESTION))
    system.add(predicate)
    system.add_connected(facts, predicate.symbols)
    return system.unsatisfiable(_MAX_SPLIT_DEPTH)


def project(expr: Expr, facts: Facts, ranges: Ranges) -> Interval:
    """An interval that holds every value that the facts allow for `expr`."""
    system = _System(expr.algebra, ranges, Budget(_STEPS_PER_QUESTION))
    for sign in (1, -1):
        add_row(system.rows, dict(scale(expr, sign).terms) | {_TARGET: -sign})
    system.add_lemmas_for(expr)
    system.add_connected(facts, expr.symbols)
    return system.target_range(_MAX_SPLIT_DEPTH)


class _System:
    """A conjunction of inequalities (`rows`) and of case distinctions (`splits`)."""

    def __init__(self, algebra: Algebra, ranges: Ranges, budget: Budget) -> None:
        self._algebra, self._ranges, self._budget = algebra, ranges, budget
        self.rows: Rows = {}
        self._splits: list[tuple[Predicate, ...]] = []
        self._described: set[Monomial] = {()}

    def add(self, *statements: Expr | Predicate) -> None:
        """Add predicates, or polynomials that are non-negative, and the lemmas for their terms."""
        pending = list(statements)
        for statement in pending:
            if not self._budget.spend(1):
                return
            if isinstance(statement, Expr):
                add_row(self.rows, dict(statement.terms))
                pending.extend(self._new_lemmas(statement))
            else:
                pending.extend(self._unpack(statement))

    def add_lemmas_for(self, expr: Expr) -> None:
        self.add(*self._new_lemmas(expr))

    def add_connected(self, facts: Facts, symbols: int) -> None:
        """Add the facts that share symbols with the question, directly or not, nearest first."""
        stated: list[Expr | Predicate] = [*facts.ranges, *facts.clauses]
        unused = [
            fact
            for fact in stated
            if not fact.symbols & facts.replaced  # those have been learned again in solved form
        ]
        room = _MAX_CONNECTED_FACTS
        while near := [fact for fact in reversed(unused) if fact.symbols & symbols][:room]:
            room -= len(near)
            unused = [fact for fact in unused if not fact.symbols & symbols]
            for fact in near:
                symbols |= fact.symbols
                if isinstance(fact, Expr):
                    self.add(*margins(fact, facts.ranges[fact]))
                else:
                    self.add(fact)

    def _unpack(self, predicate: Predicate) -> tuple[Expr | Predicate, ...]:
        if isinstance(predicate, Truth):
            return (self._algebra.integer(0 if predicate.value else -1),)
        if isinstance(predicate, Junction):
            if predicate.conjunctive:
                return predicate.children
            self._splits.append(predicate.children)
        elif isinstance(predicate, Relation):
            expr = predicate.expr
            if predicate.operator != "!=":
                return (expr,) if predicate.operator == ">=" else (expr, scale(expr, -1))
            self._splits.append((relation("<", expr), relation(">", expr)))
        return ()

    def _new_lemmas(self, expr: Expr) -> list[Expr | Predicate]:
        algebra, ranges = self._algebra, self._ranges
        lemmas: list[Expr | Predicate] = []
        monomials = [monomial for monomial, _ in expr.terms]
        for monomial in monomials + [(atom.serial,) for atom in expr.children]:
            if monomial in self._described:
                continue
            self._described.add(monomial)
            term = algebra.polynomial({monomial: 1})
            lemmas.extend(margins(term, ranges.of(term)))
            if len(monomial) == 1:
                lemmas.extend(atom_lemmas(algebra.atoms[monomial[0]], ranges))
            else:
                lemmas.extend(product_lemmas(algebra, monomial, ranges))
        return lemmas

    def _can_split(self, depth: int) -> bool:
        return bool(self._splits) and depth > 0 and self._budget.steps > 0

    def _case(self, option: Predicate) -> _System:
        case = _System(self._algebra, self._ranges, self._budget)
        case.rows, case._splits = dict(self.rows), self._splits[1:]
        case._described = set(self._described)
        case.add(option)
        return case

    def unsatisfiable(self, depth: int) -> bool:
        if refuted(eliminate(self.rows, self._budget)):
            return True
        return self._can_split(depth) and all(
            self._case(option).unsatisfiable(depth - 1) for option in self._splits[0]
        )

    def target_range(self, depth: int) -> Interval:
        rows = eliminate(self.rows, self._budget, keep=_TARGET)
        if refuted(rows):
            return NOTHING
        result = EVERYTHING
        for sign in (1, -1):
            if (constant := rows.get(((_TARGET, sign),))) is not None:
                result = result.meet(NATURALS.preimage(sign, constant))
        if not self._can_split(depth) or result.point is not None:
            return result
        union = NOTHING
        for option in self._splits[0]:
            case = self._case(option).target_range(depth - 1)
            if not case.empty:
                union = union.join(case)
            if union.meet(result) == result:
                break
        return result.meet(union)
