"""Adds a fact: narrows ranges, solves equalities, and revisits whatever those touch."""

from collections import deque
from collections.abc import Container
from math import isqrt

from symshape.algebra import logic
from symshape.algebra.arithmetic import (
    add,
    multiply,
    primitive_form,
    scale,
    shift,
    split_linear,
    subtract,
    variable_terms,
)
from symshape.algebra.division import as_quotient, floordiv, mod, split_shared_atoms
from symshape.algebra.nodes import (
    Expr,
    Extremum,
    Node,
    Predicate,
    Relation,
    Remainder,
    Symbol,
    Truth,
)
from symshape.algebra.remainders import lone_remainder, with_remainders
from symshape.prover.knowledge.facts import Contradiction, Facts
from symshape.prover.knowledge.interval import NATURALS, ZERO, Interval
from symshape.prover.knowledge.lemmas import within
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.knowledge.tables import forked, with_entry
from symshape.prover.prover import Prover
from symshape.prover.refuting.slack import LazySlack

# Bounds are passed on to the terms of sums up to this width. Wider sums are left to the search.
_MAX_PROPAGATED_TERMS = 4
# Stopping early only forgets consequences, so it is safe.
_MAX_STEPS = 20_000
_Made = dict[Symbol, tuple[Expr, Expr]]  # new entries for `Facts.quotients`


def learn(prover: Prover, predicate: Predicate, *, supposing: bool = False) -> Prover:
    """A prover that also knows `predicate`. Raises `Contradiction`; `prover` never changes.

    What is only supposed need not hold for the example, so the new prover then has none.
    """
    if prover.proves(logic.negate(predicate)):
        raise Contradiction
    learner = _Learner(prover)
    learner.run(predicate)
    proved = with_entry(prover.proved, predicate, True)
    proved[logic.negate(predicate)] = False
    facts, ranges = learner.prover.facts, learner.prover.ranges
    slack = prover.slack and LazySlack(prover.slack, predicate)
    result = Prover(facts, ranges, proved, None if supposing else prover.example, slack)
    result.inherit(prover)
    return result


def _factors(expr: Expr) -> tuple[Expr, Expr] | None:
    """Two polynomials of lower degree, one of which is zero just when `expr` is."""
    return None if expr.constant_term else split_shared_atoms(expr)


def _forced_parts(form: Expr, value: Interval, ranges: Ranges) -> list[Predicate]:
    """What its one `value` says about the parts of `form`. Graphs write `or` as `min(a + b, 1)`."""
    if isinstance(atom := form.atom, Extremum):
        # An extremum equals one of its operands.
        able = [operand for operand in atom.children if not ranges.of(operand).meet(value).empty]
        return within(able[0], value) if len(able) == 1 else []
    view = with_remainders(form)
    terms = variable_terms(view)
    parts = [atom.children for atom in view.children if isinstance(atom, Remainder)]
    is_sum = len(parts) == len(view.children) == len(terms) > 1 and view.degree == 1
    if not is_sum or len({c > 0 for _, c in terms}) > 1 or value.point != view.constant_term:
        return []
    # Remainders by positive divisors are never negative, so if their sum is 0, each is.
    are_positive = all(ranges.of(b).low > 0 for _, b in parts)
    return [logic.zero(mod(a, b)) for a, b in parts if are_positive]


class _Learner:
    """The facts while one more, and all that follows from it, is being added."""

    def __init__(self, prover: Prover) -> None:
        # It starts without proofs: a fact that has been proved may still narrow a range.
        self.prover = prover
        self._adopt(prover.facts)
        self._agenda: deque[Predicate] = deque()

    def run(self, predicate: Predicate) -> None:
        self._agenda.append(predicate)
        for _ in range(_MAX_STEPS):
            if not self._agenda:
                return
            self._absorb(self.prover.normalize(self._agenda.popleft()))

    @property
    def _facts(self) -> Facts:
        return self.prover.facts

    def _adopt(self, facts: Facts, ranges: Ranges | None = None) -> None:
        earlier, self.prover = self.prover, Prover(facts, ranges or self.prover.ranges, {})
        self.prover.normalize.inherit(earlier.normalize)

    def _absorb(self, fact: Predicate) -> None:
        if isinstance(fact, Truth):
            if not fact.value:
                raise Contradiction
        elif len(parts := logic.conjuncts(fact)) > 1:
            self._agenda.extend(parts)
        elif isinstance(fact, Relation) and fact.operator != "!=":
            self._narrow(fact.expr, NATURALS if fact.operator == ">=" else ZERO)
        elif isinstance(fact, Relation) and 0 in (ends := self.prover.ranges.of(fact.expr).ends):
            # A value that is excluded at one end of the range moves that end.
            self._agenda.append(logic.relation(">" if ends[0] == 0 else "<", fact.expr))
        elif isinstance(fact, Relation) and (factors := _factors(fact.expr)):
            self._agenda.extend(logic.relation("!=", factor) for factor in factors)
        else:
            self._adopt(self._facts.with_clause(fact))

    def _narrow(self, expr: Expr, allowed: Interval) -> None:
        form, factor, offset = primitive_form(expr)
        interval = self.prover.ranges.of(form).meet(allowed.preimage(factor, offset))
        if interval.empty:
            raise Contradiction
        # Clauses that share a symbol may now be settled, or down to one option.
        facts = self._reopened(form).with_range(form, interval)
        self._adopt(facts, self.prover.ranges.narrowed(facts.ranges, form))
        if interval.point is None or not self._solve(shift(form, -interval.point)):
            self._propagate(form, interval)
            if interval.point is not None:
                self._agenda.extend(_forced_parts(form, interval, self.prover.ranges))

    def _reopened(self, node: Node) -> Facts:
        """The facts without the clauses about its symbols, which go back on the agenda."""
        if not (touched := self._facts.clauses_about(node)):
            return self._facts
        self._agenda.extend(touched)
        kept = forked(self._facts.clauses)
        for clause in touched:
            del kept[clause]
        return self._facts._replace(clauses=kept)

    def _propagate(self, form: Expr, interval: Interval) -> None:
        algebra, ranges = form.algebra, self.prover.ranges
        if len(form.terms) == 1:
            if form.atom is None and (interval.low > 0 or interval.high < 0):
                # A product that is not zero has no zero factor.
                self._agenda.extend(logic.relation("!=", atom.expr) for atom in form.children)
            if form.degree == 2 and len(form.children) == 1 and (square := interval.point):
                side, root = form.children[0].expr, isqrt(abs(square))
                options = (logic.zero(shift(side, sign * root)) for sign in (1, -1))
                self._agenda.append(logic.any_of(*options))
        elif len(form.terms) <= _MAX_PROPAGATED_TERMS:
            for monomial, coefficient in form.terms:
                symbol = algebra.atoms[monomial[0]]
                if len(monomial) == 1 and type(symbol) is Symbol:
                    others = ranges.of(add(form, symbol.expr, -coefficient))
                    allowed = interval.plus(others.affine(-1)).preimage(coefficient)
                    known = ranges.of_atom(symbol.serial)
                    if known.meet(allowed) != known:
                        self._agenda.extend(within(symbol.expr, allowed))

    def _solve(self, equation: Expr) -> bool:
        """Turn `equation == 0` into a replacement, if one of its symbols can be isolated."""
        if solution := _isolate(equation):
            self._replace(*solution)
            return True
        found = lone_remainder(equation)
        if found is None:
            return False
        numerator, divisor, sign, offset = found
        multiple = shift(numerator, sign * offset)
        if offset and divisor.value is None:
            return False
        made: _Made = {}
        solution = self._solve_multiple(multiple, divisor, made)
        if solution is None and divisor.value and (inner := as_quotient(multiple)):
            # x // c is a multiple of b  iff  x - x % c is one of c*b
            dividend, unit, made = inner[0], equation.algebra.integer(inner[1]), {}
            rest = self._name_quotient(mod(dividend, unit), equation.algebra.integer(1), made)
            solution = self._solve_multiple(subtract(dividend, rest), multiply(unit, divisor), made)
        if solution is None:
            return False
        quotients = forked(self._facts.quotients)
        quotients.update(made)
        self._adopt(self._facts._replace(quotients=quotients))
        self._replace(*solution)
        return True

    def _solve_multiple(self, a: Expr, b: Expr, made: _Made) -> tuple[Symbol, Expr] | None:
        """`a % b == 0` gives `a == b*q` for a new symbol `q`."""
        return _isolate(subtract(a, multiply(b, self._name_quotient(a, b, made))), skip=made)

    def _name_quotient(self, dividend: Expr, divisor: Expr, made: _Made) -> Expr:
        algebra = dividend.algebra
        low, high = self.prover.ranges.of(floordiv(dividend, divisor)).ends
        backed = not (dividend.symbols | divisor.symbols) & algebra.unbacked
        symbol = Symbol(algebra, f"<quotient {algebra.next_serial}>", low, high, backed=backed)
        made[symbol] = dividend, divisor
        return symbol.expr

    def _replace(self, symbol: Symbol, value: Expr) -> None:
        # What was known about the symbol must be learned again about its value.
        self._agenda.extend(within(value, self.prover.ranges.of(symbol.expr)))
        for form in self._facts.about(symbol):
            if isinstance(form, Expr):
                self._agenda.extend(within(form, self._facts.ranges[form]))
        facts = self._reopened(symbol)
        replacements = with_entry(facts.replacements, symbol, value)
        self._adopt(
            facts._replace(replacements=replacements, replaced=facts.replaced | symbol.symbols)
        )


def _isolate(equation: Expr, skip: Container[Symbol] = ()) -> tuple[Symbol, Expr] | None:
    """Solve `equation == 0` for its newest symbol, preferring one without an example value.

    A symbol with an example value is never written in terms of one without: guards need hints.
    """
    unbacked = equation.algebra.unbacked
    for symbol in reversed(equation.children):
        if not isinstance(symbol, Symbol) or symbol in skip:
            continue
        parts = split_linear(equation, symbol)
        if parts is None or parts[0].value is None or parts[1].symbols & symbol.symbols:
            continue
        factor, rest = parts
        rest_is_backed = not rest.symbols & unbacked
        if symbol.symbols & unbacked:
            # With a factor other than ±1, the equation stays behind as a divisibility fact.
            solvable = factor.value in (1, -1) or rest_is_backed
        else:
            solvable = factor.value in (1, -1) and rest_is_backed
        if solvable:
            return symbol, floordiv(scale(rest, -1), factor)
    return None
