"""What a run asked of real tensors without an operator, as in `len(self.weight)`.

The graph holds only the answers, so each later call asks again.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from symshape.tracer.calls.holders import MISSING
from symshape.tracer.state.tables import Route, route_name

Tensor: Any = torch.Tensor

# The guards on the tensors of a graph cover these.
_BASICS = (Tensor.shape.__get__, Tensor.dtype.__get__, Tensor.device.__get__)
_FACTS = (bool, int, torch.dtype, torch.device, torch.layout, torch.memory_format)


class Inspection(NamedTuple):
    """A question about a tensor that is older than the run, with its answer."""

    name: str  # of the tensor
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    answer: Any

    @property
    def subject(self) -> str:
        """The name of the method or the property."""
        is_getter = self.function.__name__ == "__get__"
        return str((self.function.__self__ if is_getter else self.function).__name__).strip("_")  # type: ignore[attr-defined]


class Inspections:
    """The questions of one run. `older` has the ids of the real tensors that it has come upon."""

    def __init__(self, older: Mapping[int, Route]) -> None:
        self._older = older
        self._questions: dict[Hashable, tuple[Any, ...]] = {}
        self._operands: dict[int, torch.Tensor] = {}

    def note(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        """A call of torch's has ended. `result` is None if it raised, or ran an operator."""
        given = (*args, *kwargs.values()) if kwargs else args
        if self._older.keys().isdisjoint(map(id, given)):
            return
        real = [value for value in given if id(value) in self._older]
        if _is_fact(result) and len(real) + sum(map(_is_fact, given)) == len(given):
            key = (function, *kwargs, *[v if _is_fact(v) else (None, id(v)) for v in given])
            self._questions[key] = real[0], function, tuple(args), dict(kwargs)
        else:  # even so the graph may lack it, as after an `x.to(weight)` with nothing to do
            for tensor in real:
                self._operands[id(tensor)] = tensor

    def answered(self, in_graph: Collection[int], requires_grad: bool) -> list[Inspection]:
        """`in_graph` has the ids of the graph's tensors. The flag says if the run read that."""
        questions = [
            question
            for question in self._questions.values()
            if id(question[0]) not in in_graph or question[1] not in _BASICS
        ]
        getters = (*_BASICS, Tensor.requires_grad.__get__) if requires_grad else _BASICS
        for key, tensor in self._operands.items():
            questions += [] if key in in_graph else [(tensor, f, (tensor,), {}) for f in getters]
        return [
            Inspection(route_name(self._older[id(tensor)]), f, args, kwargs, _ask(f, args, kwargs))
            for tensor, f, args, kwargs in questions
        ]


def first_outdated(inspections: Sequence[Inspection]) -> Inspection | None:
    for inspection in inspections:
        _, function, args, kwargs, answer = inspection
        if _ask(function, args, kwargs) != answer:
            return inspection
    return None


def _ask(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except (RuntimeError, IndexError):  # as for a dimension that the tensor no longer has
        return MISSING


def _is_fact(value: Any) -> bool:
    if issubclass(type(value), tuple):
        return all(map(_is_fact, value))
    return type(value) in _FACTS
