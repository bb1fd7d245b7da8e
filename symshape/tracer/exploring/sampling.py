"""Finds sizes that meet some conditions, remembering the answers: layers repeat their questions."""

from collections.abc import Sequence
from typing import NamedTuple

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, RealTest
from symshape.ledger.ledger import Ledger
from symshape.prover.solver.enumeration import Outcome, Point
from symshape.regions.effort import STEPS_PER_ANSWER, RationedSolver
from symshape.regions.region import Region
from symshape.tracer.exploring.budget import SearchBudget

_REMEMBERED_POINTS = 32
_SOLVER_STEPS_PER_STEP = 30


class PathExample(NamedTuple):
    """Sizes that steer a run, and conditions that it takes as true whatever the sizes say.

    Forcing is sound: what a run finds rests on its guards, and not on the example. At worst, no
    sizes take that path.
    """

    point: Point
    forced: tuple[Predicate, ...] = ()


class Sampler:
    """A source of examples for the symbols that have a hint."""

    def __init__(self, ledger: Ledger, budget: SearchBudget) -> None:
        self._algebra, self._budget, self._solver = ledger.algebra, budget, RationedSolver()
        self._symbols = [ledger.symbols[name] for name in ledger.hints]
        self._answers: dict[frozenset[Predicate], Outcome] = {}
        self._points: list[tuple[Point, Evaluator]] = []
        self._hard: set[Predicate] = set()

    def find(self, conditions: Sequence[Predicate], origin: Point) -> PathExample | None:
        """None if no sizes meet the conditions. Those that the solver cannot take are forced."""
        conditions = [c for c in conditions if not c.symbols & self._algebra.unbacked]
        self._hard.update(c for c in conditions if isinstance(c, RealTest))
        while True:
            easy = [condition for condition in conditions if condition not in self._hard]
            if (point := self._solve(easy, origin)) is False:
                return None
            if isinstance(point, dict):
                return PathExample(point, tuple(c for c in conditions if c in self._hard))
            self._hard.add(easy[-1])

    def region(self, conditions: Sequence[Predicate], origin: Point) -> Region:
        return Region(self._symbols, conditions, origin, RationedSolver())

    def _solve(self, conditions: list[Predicate], origin: Point) -> Outcome:
        if (key := frozenset(conditions)) in self._answers:
            return self._answers[key]
        for point, evaluate in self._points:
            if all(map(evaluate.within_limits, reversed(conditions))):
                return point
        self._solver.steps = allowed = 0 if self._budget.is_spent else STEPS_PER_ANSWER
        found = Region(self._symbols, conditions, origin, self._solver).find(origin)
        self._budget.spend((allowed - self._solver.steps) // _SOLVER_STEPS_PER_STEP)
        if isinstance(found, dict):
            self._points = [(found, Evaluator(found)), *self._points[:_REMEMBERED_POINTS]]
        self._answers[key] = found
        return found
