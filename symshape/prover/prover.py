"""The facade: `decide`, `bounds` and `simplify` under one fixed set of facts."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from functools import cached_property
from typing import TypeVar, cast

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.division import split_shared_atoms
from symshape.algebra.extrema import tidy_extrema
from symshape.algebra.logic import is_nonlinear
from symshape.algebra.nodes import Algebra, Expr, Node, Predicate, Relation, Truth
from symshape.prover.chase import Chase, without_loose_symbols
from symshape.prover.knowledge.budget import Budget, OutOfBudget
from symshape.prover.knowledge.facts import Facts
from symshape.prover.knowledge.interval import End, Interval
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.knowledge.tables import forked
from symshape.prover.normalization import Normalizer
from symshape.prover.presentation import Presenter
from symshape.prover.proportions import is_zero_by_factors
from symshape.prover.refuting.residues import residue_cases
from symshape.prover.refuting.restating import refute_restated
from symshape.prover.refuting.search import Tactic, is_searchable, refute
from symshape.prover.refuting.slack import Example, LazySlack
from symshape.prover.refuting.trials import Trials

N = TypeVar("N", bound=Node)

_STEPS_PER_SEARCH = 30_000
# A question may need a search for each of its atoms, or for each bound that it tries.
_STEPS_PER_QUESTION = 8 * _STEPS_PER_SEARCH
# Each is tried only if the one before ran out of steps on products.
_ATTEMPTS = (
    (Tactic(), _STEPS_PER_SEARCH),
    (Tactic(order_round=1), _STEPS_PER_SEARCH // 3),
    (Tactic(order_round=0), _STEPS_PER_SEARCH // 3),
    (Tactic(least_degree=3), _STEPS_PER_SEARCH // 3),
)
# The chase goes first once the facts or the nesting pass these sizes.
_FEW_SYMBOLS = 24
_SHALLOW = 8
# With more related symbols than this, it pays to know which of them have slack.
_SYMBOLS_FOR_SLACK = 8
# `bounds` looks for an end no further from 0 than this.
_FARTHEST_BOUND = 2**80


class Prover:
    """A reasoner over one fixed set of facts. Learning another gives a new prover."""

    def __init__(
        self,
        facts: Facts,
        ranges: Ranges,
        proved: MutableMapping[Predicate, bool],
        example: Example | None = None,
        slack: LazySlack | None = None,
    ) -> None:
        self.slack = slack  # only where it has seen all the facts
        self.facts, self.ranges, self.example = facts, ranges, example
        self.proved = proved  # carried over to the next prover: proofs survive new facts
        self._inspect = _inspector(facts, ranges, proved)
        self.normalize = Normalizer(facts, ranges, self._inspect)
        self._unproved: set[Predicate] = set()
        self._bounds: dict[Expr, Interval] = {}
        self._trials = Trials(facts, ranges)
        self._steps_left = _STEPS_PER_QUESTION

    @staticmethod
    def without_facts(algebra: Algebra, example: Example | None = None) -> Prover:
        return Prover(Facts(), Ranges(algebra, {}), {}, example, LazySlack(None, None))

    def decide(self, predicate: Predicate) -> bool | None:
        answer = self._inspect(predicate)
        if answer is not None:
            return answer
        if len(self._trials.outcomes(predicate)) == 2:
            return None
        if self._finds_proof(predicate):
            return True
        return False if self.proves(logic.negate(predicate)) else None

    def proves(self, claim: Predicate) -> bool:
        answer = self._inspect(claim)
        return self._finds_proof(claim) if answer is None else answer

    def _finds_proof(self, claim: Predicate) -> bool:
        if claim in self._unproved:
            return False
        if self.example is not None and self.example(claim) is False:
            return False
        if False in self._trials.outcomes(claim):
            return False
        self._steps_left = _STEPS_PER_QUESTION
        normal = self.normalize(claim)
        if claim.depth and is_searchable(normal) and is_nonlinear(normal):
            normal = self._normalize_fully(claim)
        if self._proves_normal(normal) or (
            self.example and is_zero_by_factors(claim, self.example, self.proves)
        ):
            self.proved[claim] = True
            self.proved[logic.negate(claim)] = False
            return True
        self._unproved.add(claim)
        return False

    def bounds(self, expr: Expr) -> Interval:
        interval = self._bounds.get(expr)
        if interval is None:
            self._steps_left = _STEPS_PER_QUESTION
            normal = self._normalize_fully(expr)
            interval = self.ranges.of(expr).meet(self.ranges.of(normal))
            if interval.point is None and not self._has_exact_range(normal):
                low = self._least(normal, interval)
                high = -self._least(scale(normal, -1), Interval(low, interval.high).affine(-1))
                interval = Interval(low, high)
            self._bounds[expr] = interval
        return interval

    def only_value(self, expr: Expr) -> int | None:
        """The value of `expr`, if the facts leave just one."""
        value = self.example and self.example(expr)
        if isinstance(value, int):
            return value if self.proves(logic.zero(shift(expr, -value))) else None
        return self.bounds(expr).point

    def simplify(self, node: N) -> N:
        """An equal node that is simpler under the facts, and uses only the user's symbols."""
        self._steps_left = _STEPS_PER_QUESTION
        simpler = self._present(self._normalize_fully(node))
        return cast("N", tidy_extrema(simpler)) if isinstance(simpler, Expr) else simpler

    def inherit(self, earlier: Prover) -> None:
        """Take over results from a prover that knew only some of our facts."""
        self.normalize.inherit(earlier.normalize)
        if "_normalize_fully" in vars(earlier):
            self._normalize_fully.inherit(earlier._normalize_fully)
        if "_chase" in vars(earlier):
            self._chase.floors = forked(earlier._chase.floors)

    @cached_property
    def _chase(self) -> Chase:
        return Chase(self.facts, self.ranges, self.proved)

    @cached_property
    def _by_ranges(self) -> Prover:
        return Prover(Facts(), self.ranges, {})

    @cached_property
    def _present(self) -> Presenter:
        return Presenter(self.facts.quotients, self.normalize)

    @cached_property
    def _normalize_fully(self) -> Normalizer:
        # Each fact outdates a prover. In a cycle, its tables would wait for the collector.
        prover = weakref.proxy(self)

        def proves(claim: Predicate) -> bool:
            if prover.example is not None and prover.example(prover._present(claim)) is False:
                return False
            return bool(prover._proves_normal(claim))

        return Normalizer(self.facts, self.ranges, self._inspect, proves)

    def _proves_normal(self, claim: Predicate) -> bool:
        if type(claim) is Relation:
            claim = without_loose_symbols(claim, self.facts, self.ranges)
        answer = self._inspect(claim)
        if answer is not None or claim in self._unproved:
            return bool(answer)
        if type(claim) is Relation and self._holds_when_factored(claim):
            return True
        if (answer := self._by_slack(claim)) is not None:
            return answer
        searchable = is_searchable(claim)
        large = (
            not searchable
            or claim.depth > _SHALLOW
            or self.facts.related.bit_count() > _FEW_SYMBOLS
        )
        if (large and self._chase.proves(claim)) or (
            searchable and self._refutes(logic.negate(claim))
        ):
            self.proved[claim] = True
            return True
        if self._steps_left > 0:  # or else it may do better in a question of its own
            self._unproved.add(claim)
        return False

    def _by_slack(self, claim: Predicate) -> bool | None:
        """Whether the claim has a proof, if that can be told without the many facts around it."""
        related = claim.symbols & self.facts.related
        if not (related and self.slack and self.facts.related.bit_count() > _SYMBOLS_FOR_SLACK):
            return None
        if (slack := self.slack.get(self.example)) is None:
            return None
        if slack.refutes(presented := self._present(claim)):
            return False
        if presented is not claim or not slack.is_free(related):
            return None
        alone = self._by_ranges
        alone._steps_left = self._steps_left
        is_proved = alone._proves_normal(claim)
        self._steps_left = alone._steps_left
        return is_proved

    def _holds_when_factored(self, claim: Relation) -> bool:
        """Strides are compared like `b*s - b`. Its terms give it no range, but `b*(s - 1)` does."""
        if (factors := split_shared_atoms(claim.expr)) is None:
            return False
        product = Interval.times(*map(self.ranges.of, factors))
        return bool(_answer_within(claim, product.affine(1, claim.expr.constant_term)))

    def _refutes(self, predicate: Predicate) -> bool:
        if True in self._trials.outcomes(predicate):
            return False
        cases = residue_cases(predicate) if predicate.depth and is_nonlinear(predicate) else None
        if cases is not None and self._search(cases, *_ATTEMPTS[0]):
            return True
        for tactic, steps in _ATTEMPTS:
            answer = self._search([predicate], tactic, steps)
            if answer is not None:
                return answer
            if tactic is _ATTEMPTS[0][0] and self._refutes_restated(predicate):
                return True
        return False

    def _refutes_restated(self, predicate: Predicate) -> bool:
        def is_nonzero(divisor: Expr) -> bool:
            vanishes = logic.zero(divisor)
            known = self._inspect(vanishes) is False
            return known or bool(refute(vanishes, self.facts, self.ranges, budget, Tactic()))

        budget = Budget(granted := max(min(_STEPS_PER_SEARCH // 2, self._steps_left), 0))
        try:
            return refute_restated(predicate, self.facts, self.ranges, budget, is_nonzero)
        except OutOfBudget:
            return False
        finally:
            self._steps_left -= granted - budget.steps

    def _search(self, cases: Iterable[Predicate], tactic: Tactic, steps: int) -> bool | None:
        granted = min(steps, self._steps_left)
        if granted <= 0:
            return False
        budget = Budget(granted)
        answers = (refute(case, self.facts, self.ranges, budget, tactic) for case in cases)
        answer = next((found for found in answers if not found), True)
        self._steps_left -= granted - budget.steps
        return answer

    def _has_exact_range(self, expr: Expr) -> bool:
        """A weighted sum of unrelated symbols reaches both ends of its interval."""
        return expr.degree < 2 and not expr.depth and not expr.symbols & self.facts.related

    def _least(self, expr: Expr, known: Interval) -> End:
        """The greatest provable lower bound, by doubling steps and then bisection."""

        def at_least(bound: int) -> bool:
            return self._proves_normal(logic.nonnegative(shift(expr, -bound)))

        low, step = known.low, 1
        if not isinstance(low, int):
            if not at_least(-_FARTHEST_BOUND):
                return low
            low = min(known.nearest(0), _FARTHEST_BOUND)
            while low > -_FARTHEST_BOUND and not at_least(low):
                low, step = max(low - step, -_FARTHEST_BOUND), 4 * step
            step = 1
        while step < _FARTHEST_BOUND and low + step <= known.high and at_least(low + step):
            low, step = low + step, 4 * step
        unproved = min(low + step, known.high + 1 if isinstance(known.high, int) else low + step)
        while unproved - low > 1:
            middle = (low + unproved) // 2
            low, unproved = (middle, unproved) if at_least(middle) else (low, middle)
        return low


def _inspector(
    facts: Facts, ranges: Ranges, proved: Mapping[Predicate, bool]
) -> Callable[[Predicate], bool | None]:
    """What answers at a glance. A method would tie a prover and its normalizer in a cycle."""

    def inspect(predicate: Predicate) -> bool | None:
        if type(predicate) is Truth:
            return predicate.value
        answer = proved.get(predicate)
        if answer is not None:
            return answer
        if type(predicate) is Relation:
            answer = _answer_within(predicate, ranges.of(predicate.expr))
            if answer is not None or predicate.operator == ">=":
                return answer
        if predicate in facts.clauses:
            return True
        return False if facts.clauses and logic.negate(predicate) in facts.clauses else None

    return inspect


def _answer_within(relation: Relation, interval: Interval) -> bool | None:
    """The truth of a relation whose polynomial lies in `interval`, if that settles it."""
    low, high = interval
    if relation.operator == ">=":
        return True if low >= 0 else False if high < 0 else None
    if low > 0 or high < 0 or low == high:
        return (low == high == 0) == (relation.operator == "==")
    return None
