"""Adds a fact: narrows ranges, solves equalities, and revisits whatever those touch."""

from collections import deque
from dataclasses import replace

from symshape.algebra import logic
from symshape.algebra.arithmetic import add, multiply, primitive_form, scale, shift, split_linear
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import Expr, Predicate, Relation, Symbol, Truth
from symshape.algebra.remainders import lone_remainder
from symshape.algebra.substitution import substitute
from symshape.prover.facts import Contradiction, Facts
from symshape.prover.interval import NATURALS, ZERO, Interval
from symshape.prover.lemmas import margins
from symshape.prover.prover import Prover

# Bounds are passed on to the terms of sums up to this width. Wider sums are left to the search.
_MAX_PROPAGATED_TERMS = 4
# Stopping early only forgets consequences, so it is safe.
_MAX_STEPS = 20_000


def learn(prover: Prover, predicate: Predicate) -> Prover:
    """A prover that also knows `predicate`. Raises `Contradiction`; `prover` never changes."""
    answer = prover.decide(predicate)
    if answer is False:
        raise Contradiction
    learner = _Learner(prover)
    learner.run(predicate)
    proved = prover.proved | {predicate: True, logic.negate(predicate): False}
    return Prover(learner.prover.facts, proved)


def _membership(expr: Expr, interval: Interval) -> list[Predicate]:
    if interval.point is not None:
        return [logic.zero(shift(expr, -interval.point))]
    return [logic.nonnegative(margin) for margin in margins(expr, interval)]


class _Learner:
    def __init__(self, prover: Prover) -> None:
        self.prover = prover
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

    def _adopt(self, facts: Facts) -> None:
        self.prover = Prover(facts, {})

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
        else:
            self._adopt(replace(self._facts, clauses=(*self._facts.clauses, fact)))

    def _narrow(self, expr: Expr, allowed: Interval) -> None:
        form, factor, offset = primitive_form(expr)
        interval = self.prover.ranges.of(form).meet(allowed.preimage(factor, offset))
        if interval.empty:
            raise Contradiction
        # Clauses that share a symbol may now be settled, or down to one option.
        kept = tuple(clause for clause in self._facts.clauses if not clause.symbols & form.symbols)
        self._agenda.extend(clause for clause in self._facts.clauses if clause not in kept)
        self._adopt(
            replace(self._facts, ranges={**self._facts.ranges, form: interval}, clauses=kept)
        )
        if interval.point is None or not self._solve(shift(form, -interval.point)):
            self._propagate(form, interval)

    def _propagate(self, form: Expr, interval: Interval) -> None:
        algebra, ranges = form.algebra, self.prover.ranges
        if len(form.terms) == 1:
            if form.atom is None and (interval.low > 0 or interval.high < 0):
                # A product that is not zero has no zero factor.
                self._agenda.extend(logic.relation("!=", atom.expr) for atom in form.children)
        elif len(form.terms) <= _MAX_PROPAGATED_TERMS:
            for monomial, coefficient in form.terms:
                term = algebra.polynomial({monomial: 1})
                if isinstance(term.atom, Symbol):
                    others = ranges.of(add(form, term, -coefficient))
                    allowed = interval.plus(others.affine(-1)).preimage(coefficient)
                    self._agenda.extend(_membership(term, allowed))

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
        # a % b == r  gives  a - r == b*q  for a new symbol q
        algebra = equation.algebra
        low, high = self.prover.ranges.of(floordiv(multiple, divisor)).ends
        backed = not equation.symbols & algebra.unbacked
        quotient = Symbol(algebra, "<quotient>", low, high, backed=backed)
        solution = _isolate(add(multiple, multiply(divisor, quotient.expr), -1), skip=quotient)
        if solution is None:
            return False
        quotients = {**self._facts.quotients, quotient: (multiple, divisor)}
        self._adopt(replace(self._facts, quotients=quotients))
        self._replace(*solution)
        return True

    def _replace(self, symbol: Symbol, value: Expr) -> None:
        facts, bit = self._facts, symbol.symbols

        def updated(expr: Expr) -> Expr:
            if not expr.symbols & bit:
                return expr
            result = substitute(expr, lambda s: value if s is symbol else s.expr, expr.algebra)
            assert isinstance(result, Expr)
            return result

        # What was known about the symbol must be learned again about its value.
        self._agenda.extend(_membership(value, Interval.between(symbol.low, symbol.high)))
        for form, interval in facts.ranges.items():
            if form.symbols & bit and not form.symbols & facts.replaced:
                self._agenda.extend(_membership(form, interval))
        self._agenda.extend(clause for clause in facts.clauses if clause.symbols & bit)
        replacements = {old: updated(expr) for old, expr in facts.replacements.items()}
        self._adopt(
            replace(
                facts,
                replacements=replacements | {symbol: value},
                replaced=facts.replaced | bit,
                clauses=tuple(clause for clause in facts.clauses if not clause.symbols & bit),
            )
        )


def _isolate(equation: Expr, skip: Symbol | None = None) -> tuple[Symbol, Expr] | None:
    """Solve `equation == 0` for its newest symbol, preferring one without an example value.

    A symbol with an example value is never written in terms of one without: guards need hints.
    """
    unbacked = equation.algebra.unbacked
    for symbol in reversed(equation.children):
        if not isinstance(symbol, Symbol) or symbol is skip:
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
