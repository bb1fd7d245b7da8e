"""Tries actual integers. One point that meets a predicate and the facts ends a search early."""

from collections.abc import Iterator, Mapping, Sequence

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, Symbol, symbols_in
from symshape.prover.knowledge.budget import Budget
from symshape.prover.knowledge.facts import Fact, Facts
from symshape.prover.knowledge.ranges import Ranges
from symshape.prover.refuting.rows import Model

# Steps from a model to its neighbours. Each neighbour and each symbol starts elsewhere in them.
_STEPS = (1, 0, 2, 5, 0, -1, 3, 1, 11, 0, -2, 7, 1, 4, -5, 2, 23)
_NEIGHBOURS = 8


class Points:
    """A search for integers that meet a question and the facts connected to it."""

    def __init__(
        self, question: Predicate, connected: Sequence[Fact], facts: Facts, ranges: Ranges
    ) -> None:
        self._goals = (question, *connected)
        self._facts, self._ranges = facts, ranges
        self._calls = 0

    def broken(self, facts: Sequence[Fact], model: Model) -> list[Fact]:
        """The facts that fail when the symbols have their values in `model`."""
        evaluate = Evaluator(self._point(symbols_in(self._goals), model))
        return [fact for fact in facts if not self._facts.holds_at(fact, evaluate)]

    def solution_near(self, model: Model, budget: Budget) -> bool:
        self._calls += 1
        for point in self._near(model, _NEIGHBOURS if self._calls == 3 else 0):
            budget.spend(4 + 4 * len(self._goals))
            evaluate = Evaluator(point)
            if all(self._facts.holds_at(fact, evaluate) for fact in self._goals):
                return True
        return False

    def _near(self, model: Model, neighbours: int) -> Iterator[Mapping[str, int]]:
        symbols = symbols_in(self._goals)
        yield self._point(symbols, model)
        for turn in range(1, neighbours + 1):
            moved: Model = {
                (symbol.serial,): model.get((symbol.serial,), 0)
                + _STEPS[(turn * (position + 2) + position) % len(_STEPS)]
                for position, symbol in enumerate(symbols)
            }
            yield self._point(symbols, moved)

    def _point(self, symbols: list[Symbol], model: Model) -> dict[str, int]:
        return {
            symbol.name: self._ranges.of_atom(symbol.serial).nearest(model.get((symbol.serial,), 0))
            for symbol in symbols
        }
