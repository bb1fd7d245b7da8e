"""Restates a problem about products in new unknowns, so that the algebra's identities reach it.

The search cannot see that `x // (b*c) * c <= x // b`. With `b*c*q + r` in place of `x`, the sides
are `c*q` and `c*q + r // b`. Such a change needs the facts inside the problem, and symbols that
nobody else should see, so it is made on a copy in an algebra of its own.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from symshape.algebra.arithmetic import add, multiply, scale, shift, split_linear, subtract
from symshape.algebra.division import long_division
from symshape.algebra.logic import all_of, any_of, conjuncts, negate, nonnegative, relation
from symshape.algebra.nodes import (
    Algebra,
    Choice,
    Expr,
    Extremum,
    IntCall,
    Junction,
    Node,
    Predicate,
    Quotient,
    Real,
    Relation,
    Symbol,
    fold,
    nodes_in,
)
from symshape.algebra.substitution import rebuild
from symshape.prover.knowledge.budget import Budget
from symshape.prover.knowledge.facts import Facts
from symshape.prover.knowledge.interval import Interval
from symshape.prover.knowledge.lemmas import within
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.refuting.residues import residue_cases
from symshape.prover.refuting.search import Tactic, connected_facts, refute

_MAX_FACTS = 16
_MAX_CHANGES = 24


def refute_restated(
    predicate: Predicate,
    facts: Facts,
    ranges: Ranges,
    budget: Budget,
    is_nonzero: Callable[[Expr], bool],
) -> bool:
    """True only if `predicate` cannot hold with the facts. May raise `OutOfBudget`."""

    def is_total(root: Node) -> bool:
        """The identities hold where a node is defined, so a split must be defined everywhere."""
        return not any(
            isinstance(node, (IntCall, Real))
            or (isinstance(node, Quotient) and not is_nonzero(node.children[1]))
            for node in nodes_in(root)
        )

    if not is_total(predicate):
        return False
    premises: list[Predicate] = []
    for fact in filter(is_total, connected_facts(facts, predicate)[:_MAX_FACTS]):
        premises += within(fact, facts.ranges[fact]) if isinstance(fact, Expr) else [fact]
    problem, scratch = all_of(predicate, *premises), Algebra()
    images: dict[Node, Node] = {
        symbol: Symbol(scratch, symbol.name, *ranges.of(symbol.expr).ends, backed=False).expr
        for symbol in predicate.algebra.symbols_in(problem.symbols)
    }
    restater = _Restater(scratch, budget)
    cases = restater.cases(restater.replaced(problem, images), _MAX_CHANGES)
    return all(refute(case, Facts(), restater.ranges, budget, Tactic()) for case in cases)


class _Restater:
    """The changes of unknowns that one problem goes through."""

    def __init__(self, algebra: Algebra, budget: Budget) -> None:
        self._algebra, self._budget = algebra, budget
        self.ranges = Ranges(algebra, {})
        self._remainders = 0  # the bit set of the symbols that stand for one

    def cases(self, problem: Predicate, changes: int) -> Iterator[Predicate]:
        """Problems of which one has a solution if `problem` has."""
        if problem is self._algebra.false:
            return
        parts = changes and (
            self._solved(problem) or self._split(problem) or self._divided(problem)
        )
        if not parts:
            yield from residue_cases(problem) or [problem]
            return
        for part in parts:
            yield from self.cases(part, changes - 1)

    def replaced(self, problem: Predicate, images: Mapping[Node, Node]) -> Predicate:
        done: dict[Node, Any] = dict(images)

        def visit(node: Node) -> Node:
            self._budget.spend(len(node.terms) if isinstance(node, Expr) else 1)
            image = rebuild(node, done, self._algebra)
            return self._cancelled(image) if isinstance(image, Relation) else image

        result: Predicate = fold(problem, visit, done)
        return result

    def _cancelled(self, test: Relation) -> Predicate:
        """`f*x + r >= 0` iff `x >= 0`, for `0 <= r < f`. And `f*x == 0` iff `x == 0`."""
        for atom in test.expr.children if test.expr.degree > 1 else ():
            for factor in (atom.expr, scale(atom.expr, -1)):
                least = self.ranges.of(factor).low
                x, rest = long_division(test.expr, factor)
                if least < 1 or rest.value is None:
                    continue
                if rest.value == 0 or (test.operator == ">=" and -least <= rest.value < least):
                    return relation(test.operator, shift(x, -(rest.value < 0)))
        return test

    def _solved(self, problem: Predicate) -> list[Predicate]:
        """An equation gives the value of a symbol."""
        for part in conjuncts(problem):
            if isinstance(part, Relation) and part.operator == "==":
                for symbol, sign, rest in _unit_terms(part.expr):
                    return [self._with_value(problem, symbol, scale(rest, -sign), {})]
        return []

    def _split(self, problem: Predicate) -> list[Predicate]:
        """The cases of a disjunction that has an equation, or of an extremum that is divided."""
        parts = conjuncts(problem)
        for part in parts:
            if isinstance(part, Junction) and any(map(_has_equation, part.children)):
                others = [other for other in parts if other is not part]
                return [all_of(option, *others) for option in part.children]
        dividends = [quotient.children[0] for quotient in _symbolic_quotients(problem)]
        for atom in nodes_in(*dividends):
            options: list[tuple[Expr, list[Predicate]]] = []
            if isinstance(atom, Extremum):
                for winner in atom.children:
                    leads = [scale(subtract(winner, other), atom.sign) for other in atom.children]
                    options.append((winner, list(map(nonnegative, leads))))
            elif isinstance(atom, Choice):
                condition, then, otherwise = atom.children
                options = [(then, [condition]), (otherwise, [negate(condition)])]
            if options:
                return [self.replaced(all_of(problem, *when), {atom: x}) for x, when in options]
        return []

    def _divided(self, problem: Predicate) -> list[Predicate]:
        """`(x + a) // d` is `q` if `x` is `d*q + r - a`, for a remainder `r`."""
        # The largest divisor goes first: what it takes out, its factors divide exactly.
        quotients = _symbolic_quotients(problem)
        quotients.sort(key=lambda q: (-q.children[1].degree, len(q.children[0].terms)))
        for quotient in quotients:
            numerator, d = quotient.children
            for symbol, sign, rest in _unit_terms(numerator):
                if symbol.symbols & (d.symbols | self._remainders):
                    continue
                q = self._symbol(self.ranges.of(quotient.expr))
                r = self._symbol(self.ranges.of(numerator).mod(self.ranges.of(d)))
                self._remainders |= r.symbols
                # r has the sign of d, and is nearer to 0
                sides = [(scale(r, s), shift(scale(subtract(d, r), s), -1)) for s in (1, -1)]
                bounded = any_of(*[all_of(*map(nonnegative, side)) for side in sides])
                if self.ranges.of(d).low >= 0:
                    bounded = all_of(*map(nonnegative, sides[0]))
                value = scale(subtract(add(multiply(d, q), r), rest), sign)
                return [all_of(self._with_value(problem, symbol, value, {quotient: q}), bounded)]
        return []

    def _with_value(
        self, problem: Predicate, symbol: Symbol, value: Expr, more: Mapping[Node, Node]
    ) -> Predicate:
        bounds = within(value, self.ranges.of(symbol.expr))
        return self.replaced(all_of(problem, *bounds), {symbol: value, **more})

    def _symbol(self, interval: Interval) -> Expr:
        name = f"<unknown {self._algebra.next_serial}>"
        return Symbol(self._algebra, name, *interval.ends, backed=False).expr


def _symbolic_quotients(problem: Predicate) -> list[Quotient]:
    return [n for n in nodes_in(problem) if isinstance(n, Quotient) and n.children[1].value is None]


def _has_equation(option: Predicate) -> bool:
    return any(isinstance(part, Relation) and part.operator == "==" for part in conjuncts(option))


def _unit_terms(expr: Expr) -> Iterator[tuple[Symbol, int, Expr]]:
    """The ways to write `expr` as `sign*symbol + rest`, newest symbol first."""
    for atom in reversed(expr.children):
        if isinstance(atom, Symbol) and (parts := split_linear(expr, atom)):
            sign, rest = parts[0].value, parts[1]
            if sign in (1, -1) and not rest.symbols & atom.symbols:
                yield atom, sign, rest
