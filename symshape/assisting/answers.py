"""Answers torch's questions about data from what the program has stated so far."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from symshape.algebra import logic, operators
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.assisting.mirror import Mirror
from symshape.bridge.internals import shape_envs
from symshape.bridge.internals.export_calls import ExportCall
from symshape.bridge.internals.records import Bounds
from symshape.errors import SymshapeError
from symshape.explain.proofs import prove


class Knowledge:
    """Follows one of torch's environments, and catches up with it only when asked something."""

    def __init__(self, call: ExportCall | None, *, checked_only: bool) -> None:
        self._call, self._checked_only = call, checked_only
        self._start_over()

    def _start_over(self) -> None:
        self.mirror = Mirror(self._call, checked_only=self._checked_only)
        self._conditions: set[Any] = set()
        self._ranges: dict[Any, Bounds] = {}

    def answer(self, shape_env: Any, question: Any) -> bool | int | None:
        """The trace cannot go on without one, so the solver gets what the prover leaves open."""
        self.catch_up(shape_env)
        try:
            node, defined = self.mirror.translate(shape_env, question)
            return self.settle(node, thorough=True) if self._holds(defined) else None
        except SymshapeError:
            return None

    def refutes(self, shape_env: Any, question: Any, default: bool) -> bool:
        """Whether the prover alone shows that the answer is never `default`."""
        self.catch_up(shape_env)
        try:
            *defined, holds = self.mirror.translate(shape_env, question).holds
            claims = logic.negate(holds) if default else holds, *defined
            return all(map(self.mirror.ledger.prover.proves, claims))
        except SymshapeError:
            return False

    def settle(self, node: Node, *, thorough: bool) -> bool | int | None:
        if not isinstance(node, (Expr, Predicate)):
            return None
        prover = self.mirror.ledger.prover
        answer = prover.only_value(node) if isinstance(node, Expr) else prover.decide(node)
        if answer is not None or not thorough:
            return answer
        candidates: list[tuple[bool | int, Predicate]]
        if isinstance(node, Predicate):
            candidates = [(True, node), (False, logic.negate(node))]
        else:
            candidates = [first[:2] for first in islice(self.outcomes(node, node.algebra.true), 1)]
        return next((value for value, claim in candidates if self._holds(claim)), None)

    def example(self, condition: Predicate) -> dict[str, int] | None:
        """The smallest values that meet the facts and `condition`."""
        return prove(self.mirror.ledger, logic.negate(condition)).counterexample

    def outcomes(
        self, node: Expr | Predicate, defined: Predicate
    ) -> Iterator[tuple[bool | int, Predicate, dict[str, int]]]:
        """The possible answers, each with the condition for it and its smallest example."""
        if isinstance(node, Predicate):
            for answer, holds in ((True, node), (False, logic.negate(node))):
                if (point := self.example(logic.all_of(defined, holds))) is not None:
                    yield answer, logic.all_of(defined, holds), point
            return
        wanted = defined
        while True:
            point = self.example(wanted)
            value = None if point is None else Evaluator(point)(node)
            if point is None or not isinstance(value, int):
                return
            equal = operators.compare("==", node, node.algebra.integer(value))
            yield value, logic.all_of(defined, equal), point
            wanted = logic.all_of(wanted, logic.negate(equal))

    def _holds(self, claim: Predicate) -> bool:
        ledger = self.mirror.ledger
        return ledger.prover.proves(claim) or prove(ledger, claim).holds is True

    def catch_up(self, shape_env: Any) -> None:
        conditions, ranges = shape_envs.knowledge(shape_env), dict(shape_envs.ranges(shape_env))
        # torch can take a fact back, as when it compiles a graph for one special size.
        if not self._conditions.issubset(conditions) or not all(
            symbol in ranges and _within(ranges[symbol], bounds)
            for symbol, bounds in self._ranges.items()
        ):
            self._start_over()
        for condition in conditions:
            if condition not in self._conditions:
                self._conditions.add(condition)
                self._learn(shape_env, condition)
        for symbol, (low, high) in ranges.items():
            if self._ranges.get(symbol) != (low, high):
                self._ranges[symbol] = low, high
                # torch's usual minimum of 2 is its own assumption, whatever was declared.
                assumed = shape_envs.is_backed(shape_env, symbol) and low is not None and low <= 2
                for condition in shape_envs.within(symbol, (None if assumed else low, high)):
                    self._learn(shape_env, condition)

    def _learn(self, shape_env: Any, condition: Any) -> None:
        # To leave a fact out is always safe.
        with suppress(SymshapeError):
            ledger = self.mirror.ledger
            for fact in self.mirror.translate(shape_env, condition).holds:
                if not ledger.prover.proves(fact):
                    ledger.assume(fact)


def _within(inner: Bounds, outer: Bounds) -> bool:
    (low, high), (least, most) = inner, outer
    return (least is None or (low is not None and low >= least)) and (
        most is None or (high is not None and high <= most)
    )
