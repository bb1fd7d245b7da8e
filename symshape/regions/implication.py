"""Asks z3 many times over whether premises imply a claim. Importing this module loads z3."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import z3

from symshape.algebra import logic
from symshape.algebra.nodes import IntCall, Node, Predicate, RealTest, fold, symbols_in
from symshape.algebra.z3_export import Translator
from symshape.interrupts import delivering_ctrl_c
from symshape.prover.solver.enumeration import holds_at
from symshape.prover.solver.premises import connected, fewest
from symshape.prover.solver.smt import limited_solver
from symshape.regions.effort import MAX_DEGREE, measure
from symshape.regions.region import Snapshot, bounds_of
from symshape.regions.witnesses import failing_alone

# In z3's own steps, of which it takes about two million a second.
_STEPS_IN_ALL, _STEPS_PER_QUESTION = 20_000_000, 400_000
_STEPS_PER_PREMISE, _STEPS_PER_SEARCH = 50, 300_000


class Judge:
    """A solver with a stack of premises. Once its budget is spent, every answer is None."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        context = z3.Context()
        self._translate = Translator(context, approximate=True)
        self._solver = limited_solver(context, _STEPS_PER_QUESTION)
        self._premises: list[Predicate] = []
        self._bounded = 0  # the symbols whose declared bounds are among the premises
        self._approximated: dict[Node, bool] = {}
        self._own_steps = self._z3_steps = 0

    @property
    def exhausted(self) -> bool:
        return self._own_steps + self._z3_steps > _STEPS_IN_ALL

    @contextmanager
    def given(self, premises: Sequence[Predicate]) -> Iterator[None]:
        count, bounded = len(self._premises), self._bounded
        self._solver.push()
        if not self.exhausted:
            new = [s for s in symbols_in(premises) if not s.symbols & bounded]
            self._bounded |= sum(symbol.symbols for symbol in new)
            for premise in (*[bound for s in new for bound in bounds_of(s)], *premises):
                self._add(self._translate(premise))
            self._premises += premises
            self._own_steps += _STEPS_PER_PREMISE * len(premises)
        try:
            yield
        finally:
            self._solver.pop()
            del self._premises[count:]
            self._bounded = bounded

    def _add(self, term: z3.BoolRef) -> None:
        """`Solver.add` takes ten times as long, to check the sort of its argument."""
        z3.Z3_solver_assert(term.ctx_ref(), self._solver.solver, term.as_ast())

    @delivering_ctrl_c(at_once=False)
    def implies(self, claim: Predicate, premises: Sequence[Predicate] = ()) -> bool | None:
        """Whether `claim` holds wherever the declared bounds and all the premises do."""
        with self.given([*premises, logic.negate(claim)]):
            if self.exhausted or measure([claim])[1] > MAX_DEGREE:
                return None
            outcome = self._solver.check()
            self._z3_steps = self._solver.statistics().get_key_value("rlimit count")
            if outcome == z3.unsat:
                return True
            if outcome == z3.sat and self._model_is_real():
                return False
            # z3 knows no floats or bit operations, and few products. Our own search may.
            self._own_steps += _STEPS_PER_SEARCH
            region = self._snapshot.where(connected(self._premises, claim.symbols))
            return None if region.example is None else region.example is False

    def _model_is_real(self) -> bool:
        def visit(node: Node) -> bool:
            opaque = isinstance(node, (IntCall, RealTest))
            return opaque or any(self._approximated[child] for child in node.children)

        known = self._approximated
        if not any(known[p] if p in known else fold(p, visit, known) for p in self._premises):
            return True
        model, symbols = self._solver.model(), symbols_in(self._premises)
        point = {s.name: model.eval(self._translate(s), True).as_long() for s in symbols}
        self._own_steps += _STEPS_PER_PREMISE * len(self._premises)
        # An undefined premise rules nothing out: the claim may be what keeps a divisor from zero.
        return holds_at(self._premises, point) is not False

    def needed(self, conditions: Sequence[Predicate]) -> list[bool | None]:
        """For each in turn, whether it adds to the premises, the later ones and those kept."""
        shown = failing_alone(conditions, self._premises, self._snapshot.hints)
        others = [c for index, c in enumerate(conditions) if index not in shown]
        with self.given([conditions[index] for index in sorted(shown)] if others else []):
            verdicts = iter(self._needed(others))
        return [index in shown or next(verdicts) for index in range(len(conditions))]

    def _needed(self, conditions: Sequence[Predicate]) -> list[bool | None]:
        """Halving the list adds each condition to the solver log n times, not n times."""
        if len(conditions) < 2:
            answers = map(self.implies, conditions)
            return [None if implied is None else not implied for implied in answers]
        first, second = conditions[: len(conditions) // 2], conditions[len(conditions) // 2 :]
        with self.given(second):
            verdicts = self._needed(first)
        with self.given([c for c, kept in zip(first, verdicts, strict=True) if kept is not False]):
            return verdicts + self._needed(second)

    def support(self, claim: Predicate, premises: Sequence[Predicate]) -> list[Predicate]:
        """Few of `premises` that still imply `claim`, as all of them are known to."""
        if self.exhausted:
            return list(premises)
        return fewest(premises, lambda some: self.implies(claim, some))
