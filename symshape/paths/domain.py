"""The sizes at which a model works, and what happens at the others."""

from collections.abc import Mapping, Sequence
from typing import Any

from symshape.algebra import logic
from symshape.algebra.evaluation import Evaluator
from symshape.display.explanation import Explanation, plain_data
from symshape.errors import InputError, LimitError
from symshape.explain.accepted import Accepted, accepted
from symshape.ledger.acceptance import plain_values
from symshape.paths import pictures
from symshape.paths.report import Summary, summarize, summary_html, summary_text
from symshape.paths.verdicts import Declared, FailureMode, Part, Result, Unknown
from symshape.regions.nearest import nearest
from symshape.regions.region import Estimate
from symshape.shapes.sizes import Shape


class Domain(Explanation):
    """The declared sizes of a model, divided: it works, it has one of the `failures`, or that is
    `unknown`. `domain` makes it, and it prints as a report.
    """

    def __init__(
        self,
        declared: Declared,
        inputs: Sequence[tuple[str, Shape]],
        working: Part,
        results: list[Result],
        failures: list[FailureMode],
        unknown: list[Unknown],
    ) -> None:
        self._declared, self._inputs = declared, inputs
        self._working, self._results = working, results
        self.failures, self.unknown = failures, unknown

    @property
    def complete(self) -> bool:
        """Whether `works` has an answer for every declared size."""
        return not self.unknown

    def works(self, values: Mapping[str, int]) -> bool | None:
        """Whether the model runs at these sizes. None for unknown or undeclared ones."""
        values, ledger = plain_values(values), self._declared.ledger
        for name in values:
            ledger.lookup(name)
        evaluate = Evaluator(values)
        if self._declared.excludes(values):
            return None
        if evaluate(self._working.condition):
            return True
        if any(evaluate(failure.condition._node) for failure in self.failures):
            return False
        missing = [name for name in ledger.symbols if name not in values]
        doubts = [evaluate(region.condition._node) for region in self.unknown]
        if evaluate(self._working.condition) is False and all(d is False for d in doubts):
            return False
        if missing and not any(doubts):
            raise InputError(f"the answer depends on {', '.join(missing)}, which has no value")
        return None

    def accepted(self, name: str) -> Accepted:
        """The values of one symbol with which it can work. Supports `in`, and prints in words."""
        known = accepted(self._declared.accepting(self._working.condition), name)
        if self.complete:
            return known
        doubts = [region.condition._node for region in self.unknown]
        widest = self._declared.accepting(logic.any_of(self._working.condition, *doubts))
        return _PartlyKnown(known, accepted(widest, name))

    def nearest(self, values: Mapping[str, int]) -> dict[str, int] | None:
        """The sizes known to work with the least sum of differences from `values`, or None."""
        return nearest(self._declared.accepting(self._working.condition), values)

    def plot(
        self,
        *names: str,
        ranges: Mapping[str, range] | None = None,
        at: Mapping[str, int] | None = None,
    ) -> Any:
        """A matplotlib figure of one or two symbols: where it works, raises, or is unknown.

        `ranges` says which of their values to draw. Other symbols are as in `at`, or the example.
        """
        return pictures.plot(self, names, ranges or {}, at or {})

    def explore(self, *names: str, ranges: Mapping[str, range] | None = None) -> Any:
        """An ipywidgets explorer, with a slider for each symbol, or for `names`."""
        return pictures.explore(self, names, ranges or {})

    def _summary(self) -> Summary:
        example = self._declared.ledger.hints
        works = self.works(example)
        return summarize(
            self._model,
            self._declared,
            self._inputs,
            self._working,
            self._results,
            self.failures,
            self.unknown,
            works,
        )

    def __repr__(self) -> str:
        return summary_text(self._summary())

    def _repr_html_(self) -> str:
        return summary_html(self._summary())

    def as_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = plain_data(self._summary())
        return data


class _PartlyKnown(Accepted):
    """The accepted values of an incomplete domain: all the `known`, and at most the `widest`."""

    def __init__(self, known: Accepted, widest: Accepted) -> None:
        sure, possible = known._estimate.sure, widest._estimate.possible
        estimate = Estimate(sure, possible if possible.without(sure) else sure)
        super().__init__(known._snapshot, known._symbol, estimate)
        self._known, self._widest = known, widest

    def __contains__(self, value: object) -> bool:
        if value in self._known or value not in self._widest:
            return value in self._known
        raise LimitError(f"it is unknown whether the model works with {self.name}={value}")
