"""Asks z3, within a limit on its work. Importing this module loads z3."""

from collections.abc import Sequence
from typing import Any

import z3

from symshape.algebra.nodes import Predicate, Symbol
from symshape.algebra.z3_export import Translator, combined
from symshape.interrupts import delivering_ctrl_c
from symshape.prover.solver.enumeration import Outcome, Point, ever_nearer

# z3 counts its own steps, so that answers repeat. These take it a second or two.
_STEPS_TO_DECIDE = 3_000_000
_STEPS_TO_SHRINK = 200_000
_MAX_SHRINKING_ROUNDS = 48
# A few of z3's nonlinear routines do not count their steps. The clock only keeps them from hanging.
_LAST_RESORT_MILLISECONDS = 20_000


def limited_solver(context: Any, steps: int) -> Any:
    solver = z3.SimpleSolver(ctx=context)
    # z3 would take Ctrl-C for itself, and answer "unknown".
    solver.set(rlimit=steps, timeout=_LAST_RESORT_MILLISECONDS, ctrl_c=False)
    return solver


class Smt:
    """z3, with a context of its own, since threads cannot share one."""

    def __init__(self) -> None:
        self._context = z3.Context()
        self._translate = Translator(self._context, approximate=True)

    @delivering_ctrl_c(at_once=False)
    def solve(
        self, conditions: Sequence[Predicate], symbols: Sequence[Symbol], excluded: Sequence[Point]
    ) -> Outcome:
        """Values that seem to meet the conditions; False if none do; None if z3 cannot tell."""
        solver = self._solver(conditions, symbols, _STEPS_TO_DECIDE)
        for point in excluded:
            solver.add(z3.Or([self._translate(s) != point[s.name] for s in symbols]))
        return self._check(solver, symbols)

    @delivering_ctrl_c(at_once=False)
    def shrink(
        self,
        conditions: Sequence[Predicate],
        symbols: Sequence[Symbol],
        point: Point,
        origin: Point,
    ) -> list[Point]:
        """`point` and solutions ever nearer to `origin`, as far as z3 finds them quickly."""
        solver = self._solver(conditions, symbols, _STEPS_TO_SHRINK)
        total = z3.Sum([z3.Abs(self._translate(s) - origin.get(s.name, 0)) for s in symbols])

        def within(limit: int) -> Outcome:
            solver.push()
            solver.add(total <= limit)
            outcome = self._check(solver, symbols)
            solver.pop()
            return outcome or False

        return ever_nearer(point, origin, within, _MAX_SHRINKING_ROUNDS)[0]

    @delivering_ctrl_c(at_once=False)
    def core(
        self, facts: Sequence[Predicate], claim: Predicate, symbols: Sequence[Symbol]
    ) -> list[Predicate] | None:
        """Some of the facts that give `claim` within the declared bounds, if z3 finds any."""
        solver = self._solver([], symbols, _STEPS_TO_SHRINK * 5)
        solver.add(z3.Not(self._translate(claim)))
        labels = [z3.Bool(f"<fact {index}>", self._context) for index in range(len(facts))]
        for label, fact in zip(labels, facts, strict=True):
            solver.add(z3.Implies(label, self._translate(fact)))
        if solver.check(*labels) != z3.unsat:
            return None
        used = {label.get_id() for label in solver.unsat_core()}
        return [fact for label, fact in zip(labels, facts, strict=True) if label.get_id() in used]

    def _solver(
        self, conditions: Sequence[Predicate], symbols: Sequence[Symbol], steps: int
    ) -> Any:
        """One that knows the conditions and the declared bounds, and has `steps` for each check."""
        terms = [z3.BoolVal(True, self._context), *map(self._translate, conditions)]
        terms += [self._translate(s) >= s.low for s in symbols if s.low is not None]
        terms += [self._translate(s) <= s.high for s in symbols if s.high is not None]
        solver = limited_solver(self._context, steps)
        solver.add(combined("and", terms))
        return solver

    def _check(self, solver: Any, symbols: Sequence[Symbol]) -> Outcome:
        outcome = solver.check()
        if outcome != z3.sat:
            return False if outcome == z3.unsat else None
        model = solver.model()
        return {s.name: model.eval(self._translate(s), True).as_long() for s in symbols}
