"""A point that meets all the facts. What is false there needs no search for a proof."""

from collections.abc import Mapping

from symshape.algebra.calls import Number
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Node, Predicate


class Witness:
    """The hints, and for some symbols without one a guess, which lasts until a fact refutes it."""

    def __init__(self, at_hints: Evaluator) -> None:
        self._at_hints = self._at_guesses = at_hints
        self._guessed = 0

    def __call__(self, node: Node) -> Number | None:
        if not (unknown := node.symbols & node.algebra.unbacked):
            return self._at_hints.within_limits(node)
        return None if unknown & ~self._guessed else self._at_guesses.within_limits(node)

    def guess(self, point: Mapping[str, int], symbols: int) -> None:
        self._at_guesses, self._guessed = Evaluator(point), symbols

    def meet(self, fact: Predicate) -> None:
        if self._guessed and self(fact) is False:
            self._guessed = 0
