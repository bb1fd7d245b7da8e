"""Looks for integers that satisfy a predicate and the facts. Finding none is a proof.

The search is driven by models. It solves the linear part, and then attends only to what that
solution breaks: a dormant fact is woken, a disjunction is split, or a product gets lemmas.
"""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from itertools import islice
from math import inf
from typing import NamedTuple

from symshape.algebra.division import cofactor
from symshape.algebra.logic import negate, relation
from symshape.algebra.nodes import (
    Expr,
    Junction,
    Monomial,
    Node,
    Predicate,
    RealTest,
    Relation,
    Truth,
)
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.prover.knowledge.facts import Fact, Facts, symbols_of
from symshape.prover.knowledge.interval import EVERYTHING, End
from symshape.prover.knowledge.lemmas import Statement, atom_lemmas
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.refuting.elimination import solve
from symshape.prover.refuting.points import Points
from symshape.prover.refuting.products import broken_lemmas, true_product
from symshape.prover.refuting.propagation import propagate
from symshape.prover.refuting.rows import Infeasible, Model, Row, System, restrict, value_at
from symshape.prover.refuting.splits import order_pivot, pivot

MAX_SYMBOLS = 40
MAX_DEPTH = 24
_MAX_CONNECTED_FACTS = 64
_MAX_AWAKE_FACTS = 16
_MAX_NESTED_SPLITS = 40
_LEMMA_ROUNDS = 4
_LARGEST_FACTOR = 2**1024

Constraint = tuple[Row, End, End]


def is_searchable(node: Node) -> bool:
    return node.depth <= MAX_DEPTH and node.symbols.bit_count() <= MAX_SYMBOLS


class Tactic(NamedTuple):
    """How to go about products. No one way suits every claim."""

    order_round: int | None = None  # compare cofactors after this many rounds of lemmas
    least_degree: int = 0  # lemmas may reach this degree, though no product in the problem does


def refute(
    predicate: Predicate, facts: Facts, ranges: Ranges, budget: Budget, tactic: Tactic
) -> bool | None:
    """True only if `predicate` cannot hold with the facts. None if products used up the budget."""
    connected = connected_facts(facts, predicate)
    points = Points(predicate, connected, facts, ranges)
    case = _Case(predicate, facts, ranges, budget, points, tactic)
    try:
        case.add(predicate)
        if len(connected) > _MAX_AWAKE_FACTS:
            case.dormant = connected
        else:
            case.add_facts(connected)
        case.explore(0)
    except Infeasible:
        return True
    except OutOfBudget:
        return None if case.products else False
    return False


def connected_facts(facts: Facts, question: Node) -> list[Fact]:
    """The facts that share symbols with the question, directly or not, nearest first."""
    if not question.symbols & facts.related:
        return []
    found: dict[Fact, None] = {}
    reached = question.symbols
    frontier = list(symbols_of(question))
    for symbol in frontier:
        for fact in islice(facts.about(symbol), _MAX_CONNECTED_FACTS):
            if fact not in found and is_searchable(fact):
                found[fact] = None
                if len(found) == _MAX_CONNECTED_FACTS:
                    return list(found)
                frontier.extend(question.algebra.symbols_in(fact.symbols & ~reached))
                reached |= fact.symbols
    return list(found)


class _Case:
    """One branch of the search: a linear system, and the clauses that must hold beside it."""

    def __init__(
        self,
        question: Predicate,
        facts: Facts,
        ranges: Ranges,
        budget: Budget,
        points: Points,
        tactic: Tactic,
    ) -> None:
        self._algebra, self._facts, self._ranges = question.algebra, facts, ranges
        self._budget, self._points, self._tactic = budget, points, tactic
        self._system: System = {}
        self._columns: set[Monomial] = {()}
        self.products: list[Monomial] = []
        self._clauses: list[Predicate] = []
        self._float_tests: set[Predicate] = set()
        self.dormant: list[Fact] = []

    def add(self, statement: Statement) -> None:
        pending = [statement]
        for part in pending:
            self._budget.spend(2)
            if isinstance(part, Expr):
                restrict(self._system, dict(part.terms))
                self._describe([column for column, _ in part.terms], pending)
            elif isinstance(part, Relation) and part.operator != "!=":
                restrict(
                    self._system, dict(part.expr.terms), 0, 0 if part.operator == "==" else inf
                )
                self._describe([column for column, _ in part.expr.terms], pending)
            elif isinstance(part, Junction) and part.conjunctive:
                pending.extend(part.children)
            elif isinstance(part, (Junction, Relation)):
                self._clauses.append(part)
                self._describe(self._columns_in(part), pending)
            elif part is self._algebra.false or negate(part) in self._float_tests:
                raise Infeasible
            elif isinstance(part, RealTest):
                self._float_tests.add(part)

    def add_facts(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            if isinstance(fact, Expr):
                self._add_constraint((dict(fact.terms), *self._facts.ranges[fact]))
            else:
                self.add(fact)

    def explore(self, depth: int) -> None:
        """Returns if this case may have a solution, and raises `Infeasible` if it has none."""
        rounds = 0
        while (model := solve(self._system, self._budget)) is not None:
            if self.products and max(map(abs, model.values()), default=0) > _LARGEST_FACTOR:
                raise OutOfBudget  # a step is no measure of the work on numbers this long
            if self._wake_broken_facts(model):
                continue
            clause = next((c for c in self._clauses if not self._holds(c, model)), None)
            if clause is not None:
                self._clauses.remove(clause)
                return self._split(_options(clause), depth)
            wrong = [p for p in self.products if model.get(p, 0) != true_product(p, model)]
            if not wrong or self._points.solution_near(model, self._budget):
                return None
            if rounds == self._tactic.order_round and (
                row := order_pivot(self._system, self.products, model)
            ):
                return self._split(_signs(row), depth)
            rounds += 1
            if rounds <= _LEMMA_ROUNDS and self._refine(wrong, model, rounds):
                continue
            if self._clauses:
                # An option that has been chosen is a row, and can be multiplied.
                options = _options(self._clauses.pop(0))
                return self._split(sorted(options, key=lambda o: not self._holds(o, model)), depth)
            row = pivot(self._system, self.products, wrong, model)
            return self._split(_signs(row), depth)
        raise Infeasible

    def _add_constraint(self, constraint: Constraint) -> None:
        row, low, high = constraint
        lemmas: list[Statement] = []
        self._describe(list(row), lemmas)
        restrict(self._system, dict(row), low, high)
        for lemma in lemmas:
            self.add(lemma)

    def _describe(self, columns: list[Monomial], lemmas: list[Statement]) -> None:
        """Give each new column its range, and collect the lemmas that say what it means."""
        for column in columns:
            if column in self._columns:
                continue
            self._columns.add(column)
            if (interval := self._ranges.of_column(column)) != EVERYTHING:
                restrict(self._system, {column: 1}, *interval)
            if len(column) > 1:
                self.products.append(column)
                columns.extend([(serial,) for serial in column])
            elif (atom := self._algebra.atoms[column[0]]).depth:
                lemmas.extend(atom_lemmas(atom, self._ranges))

    def _columns_in(self, clause: Predicate) -> list[Monomial]:
        columns, parts = [], [clause]
        for part in parts:
            self._budget.spend(1)
            if isinstance(part, Relation):
                columns += [column for column, _ in part.expr.terms]
            elif isinstance(part, Junction):
                parts.extend(part.children)
        return columns

    def _holds(self, predicate: Predicate, model: Model, depth: int = 0) -> bool:
        self._budget.spend(1)
        if isinstance(predicate, Relation):
            value = value_at(predicate.expr.terms, model)
            if predicate.operator == ">=":
                return value >= 0
            return (value == 0) == (predicate.operator == "==")
        if isinstance(predicate, Junction) and depth < _MAX_NESTED_SPLITS:
            results = (self._holds(part, model, depth + 1) for part in predicate.children)
            return all(results) if predicate.conjunctive else any(results)
        return predicate.value if isinstance(predicate, Truth) else predicate in self._float_tests

    def _wake_broken_facts(self, model: Model) -> bool:
        if not self.dormant:
            return False
        self._budget.spend(len(self.dormant))
        broken = self._points.broken(self.dormant, model)[:4]
        self.dormant = [fact for fact in self.dormant if fact not in broken]
        self.add_facts(broken)
        return bool(broken)

    def _refine(self, wrong: list[Monomial], model: Model, rounds: int) -> bool:
        """Add something true about the products that rules out `model`, if anything does."""
        if rounds == 1:
            propagate(self._system, self.products, self._budget)
        degree = max(self._tactic.least_degree, *map(len, self.products))
        # If `x*y` is wrong and `k*x*y` is right, then the latter is not `k` times the former.
        above = [p for p in self.products if p not in wrong and any(cofactor(p, w) for w in wrong)]
        wrong = wrong + above
        lemmas = broken_lemmas(self._system, self._columns, wrong, model, degree, self._budget)
        if lemmas and lemmas[0].new_columns and self._clauses:
            lemmas = []
        for row, high, _ in lemmas:
            self._add_constraint((row, 0, high))
        return bool(lemmas) or any(
            not low <= value_at(form, model) <= high for form, (low, high) in self._system.items()
        )

    def _split(self, options: Iterable[Predicate | Constraint], depth: int) -> None:
        if depth == _MAX_NESTED_SPLITS:
            raise OutOfBudget
        for option in options:
            case = copy(self)
            case._system, case._columns = dict(self._system), set(self._columns)
            case.products, case._clauses = list(self.products), list(self._clauses)
            case._float_tests = set(self._float_tests)
            try:
                if isinstance(option, Predicate):
                    case.add(option)
                else:
                    case._add_constraint(option)
                return case.explore(depth + 1)
            except Infeasible:
                if isinstance(option, Relation) and option.operator == ">=":
                    self.add(negate(option))
        raise Infeasible


def _signs(row: Row) -> list[Constraint]:
    return [(row, 0, 0), (row, -inf, -1), (row, 1, inf)]


def _options(clause: Predicate) -> tuple[Predicate, ...]:
    if isinstance(clause, Relation):
        return relation("<", clause.expr), relation(">", clause.expr)
    assert isinstance(clause, Junction)
    return clause.children
