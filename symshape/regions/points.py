"""Fast tests of single points against a list of conditions."""

from collections.abc import Callable, Sequence
from functools import cached_property

from symshape.algebra.compiling import Function
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Predicate, Symbol
from symshape.errors import LimitError
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.regions.effort import MAX_DEGREE, measure


class PointTest:
    """A test of the values of `symbols`, in their order. An undefined condition does not hold."""

    def __init__(self, conditions: Sequence[Predicate], symbols: Sequence[Symbol]) -> None:
        self._conditions, self._symbols = conditions, symbols
        nodes, self._degree = measure(conditions)
        # The steps that one point takes. Compiled code is about a hundred times as fast.
        self.cost = nodes if self._degree > MAX_DEGREE else (32 + nodes) / 128

    def __call__(self, values: Sequence[int]) -> bool:
        return self.first_failure(values) is None

    def first_failure(self, values: Sequence[int]) -> int | None:
        """The index of the first that does not hold. `OutOfBudget` if a value is too large."""
        # The compiled code also raises for an undefined part that the whole does not need.
        if self._compiled is not None:
            try:
                return self._compiled(values)
            except (ArithmeticError, ValueError, TypeError):
                pass
        evaluate = Evaluator({s.name: v for s, v in zip(self._symbols, values, strict=True)})
        try:
            return next((i for i, c in enumerate(self._conditions) if not evaluate(c)), None)
        except LimitError:
            raise OutOfBudget from None

    @cached_property
    def _compiled(self) -> Callable[[Sequence[int]], int | None] | None:
        if self._degree > MAX_DEGREE:
            return None
        variables = {symbol: f"v{index}" for index, symbol in enumerate(self._symbols)}
        function = Function("first_failure", "values")
        function.add(f"[{', '.join(variables.values())}] = values")
        for index, test in enumerate(function.tests(self._conditions, variables)):
            function.add(f"if not {test}: return {index}")
        return function.compiled()
