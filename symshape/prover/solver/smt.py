"""Asks z3, within a limit on its work. Importing this module loads z3."""

from collections.abc import Sequence
from typing import Any

import z3

from symshape.algebra.logic import is_nonlinear
from symshape.algebra.nodes import Predicate, Symbol
from symshape.algebra.z3_export import Translator
from symshape.interrupts import delivering_ctrl_c
from symshape.prover.solver.enumeration import Outcome, Point, ever_nearer

# z3 counts its own steps, so that answers repeat. These take it a second or two.
_STEPS_TO_DECIDE = 3_000_000
_STEPS_TO_SHRINK = 200_000
_MAX_SHRINKING_ROUNDS = 48
_MAX_UNDECIDED_ROUNDS = 1  # each has used all its steps, and the next ones tend to as well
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
        others = [z3.Or([self._translate(s) != p[s.name] for s in symbols]) for p in excluded]
        solver = self._solver([*self._terms(conditions, symbols), *others], _STEPS_TO_DECIDE)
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
        terms = self._terms(conditions, symbols)
        total = z3.Sum([z3.Abs(self._translate(s) - origin.get(s.name, 0)) for s in symbols])
        # What z3 keeps from round to round halves the time of linear problems, but misleads it on
        # others.
        is_linear = not any(map(is_nonlinear, conditions))
        kept = self._solver(terms, _STEPS_TO_SHRINK) if is_linear else None
        whole = None if is_linear else z3.And(*terms, self._context)  # one call in each round
        undecided = 0

        def within(limit: int) -> Outcome:
            nonlocal undecided
            if kept is None:
                solver = self._solver([whole, total <= limit], _STEPS_TO_SHRINK)
                outcome = self._check(solver, symbols)
            else:
                kept.push()
                kept.add(total <= limit)
                outcome = self._check(kept, symbols)
                kept.pop()
            undecided += outcome is None
            return outcome if undecided > _MAX_UNDECIDED_ROUNDS else outcome or False

        return ever_nearer(point, origin, within, _MAX_SHRINKING_ROUNDS)[0]

    @delivering_ctrl_c(at_once=False)
    def core(
        self, facts: Sequence[Predicate], claim: Predicate, symbols: Sequence[Symbol]
    ) -> list[Predicate] | None:
        """Some of the facts that give `claim` within the declared bounds, if z3 finds any."""
        solver = limited_solver(self._context, _STEPS_TO_SHRINK * 5)
        solver.add(*self._terms([], symbols), z3.Not(self._translate(claim)))
        labels = [z3.Bool(f"<fact {index}>", self._context) for index in range(len(facts))]
        for label, fact in zip(labels, facts, strict=True):
            solver.add(z3.Implies(label, self._translate(fact)))
        if solver.check(*labels) != z3.unsat:
            return None
        used = {label.get_id() for label in solver.unsat_core()}
        return [fact for label, fact in zip(labels, facts, strict=True) if label.get_id() in used]

    def _terms(self, conditions: Sequence[Predicate], symbols: Sequence[Symbol]) -> list[Any]:
        terms = [self._translate(condition) for condition in conditions]
        terms += [self._translate(s) >= s.low for s in symbols if s.low is not None]
        return terms + [self._translate(s) <= s.high for s in symbols if s.high is not None]

    def _solver(self, terms: list[Any], steps: int) -> Any:
        """One that has `steps` for each check."""
        solver = limited_solver(self._context, steps)
        for term in terms:  # `solver.add` would take longer to check their sorts than z3 to solve
            z3.Z3_solver_assert(self._context.ref(), solver.solver, term.as_ast())
        return solver

    def _check(self, solver: Any, symbols: Sequence[Symbol]) -> Outcome:
        outcome = solver.check()
        if outcome != z3.sat:
            return False if outcome == z3.unsat else None
        model = solver.model()
        return {s.name: model.eval(self._translate(s), True).as_long() for s in symbols}
