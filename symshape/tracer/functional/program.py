"""A pure graph, and the plain data that makes a call of it act as the traced graph does."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.shapes.strides import extent


class Slot(NamedTuple):
    """A number that the graph computes, by its position among the graph's results."""

    position: int


class Among(IntEnum):
    """The lists of values that a call of a program has."""

    GIVEN = 0  # the traced graph's inputs, and then its tensors
    RESULTS = 1  # of the pure graph
    VIEWS = 2


class Place(NamedTuple):
    """Where a call finds one value."""

    among: Among
    position: int


class View(NamedTuple):
    """One link of a chain of views: `op(source, *args, **kwargs)`, or else `source[args[0]]`."""

    source: Place
    op: OpOverload | None
    args: list[Any]
    kwargs: dict[str, Any]


class Take(Enum):
    """What an input of the graph takes from a given tensor."""

    VALUE = "value"
    STORAGE = "storage"  # all the memory of the tensor, as a vector
    OFFSET = "offset"
    STRIDE = "stride"


class Input(NamedTuple):
    """One input of the graph, and its source among what is given."""

    given: int
    take: Take = Take.VALUE
    dim: int = 0


class Write(NamedTuple):
    """After the graph, one of its results is copied to where one of its inputs came from."""

    input: int
    result: int
    hidden: bool  # whether the program hid it from autograd


@dataclass
class Program:
    """A pure graph, with the writes and views that follow it.

    It holds no tensor. Weights are inputs, and `attributes` names the other things it calls.
    """

    graph: fx.Graph
    attributes: dict[str, Any]
    inputs: list[Input]
    writes: list[Write]
    views: list[View]  # in the program's order, with its in-place changes to a given shape
    outputs: list[Place]

    def graph_inputs(self, given: Sequence[Any]) -> list[Any]:
        return [_take(given[position], take, dim) for position, take, dim in self.inputs]

    def runner(self, pure: Callable[..., Sequence[Any]]) -> Callable[[Sequence[Any]], Any]:
        """A function from what is given to the traced graph's outputs. `pure` runs the graph."""
        writes, views, outputs = self.writes, self.views, self.outputs
        positions = [source.given for source in self.inputs]
        takes_values = all(source.take is Take.VALUE for source in self.inputs)
        direct = outputs == [(Among.RESULTS, position) for position in range(len(outputs))]
        if takes_values and direct and not (writes or views):
            if len(positions) > 1:
                pick = itemgetter(*positions)
                return lambda given: pure(*pick(given))
            return lambda given: pure(*[given[position] for position in positions])
        restrided = {v.source for v in views if v.op and schema_of(v.op).restrides}
        changed = {write.input for write in writes} | {
            index
            for index, (given, take, _) in enumerate(self.inputs)
            if (Among.GIVEN, given) in restrided and take in (Take.VALUE, Take.STORAGE)
        }

        def run(given: Sequence[Any]) -> list[Any]:
            targets = self.graph_inputs(given)
            results = pure(*(_protected(targets, changed) if changed else targets))
            for position, result, hidden in writes:
                target, value = targets[position], results[result]
                if self.inputs[position].take is Take.STORAGE:
                    target = target[: len(value)]
                if hidden:
                    target, value = target.detach(), value.detach()
                target.copy_(value)
            made: list[Any] = []
            values = (given, results, made)
            for view in views:
                made.append(_replay(view, values[view.source.among][view.source.position], results))
            return [values[among][position] for among, position in outputs]

        return run


def _replay(view: View, source: Any, results: Sequence[Any]) -> Any:
    def filled(value: Any) -> Any:
        if type(value) is Slot:
            return results[value.position]
        return [filled(item) for item in value] if type(value) is list else value

    if view.op is None:
        return source[view.args[0]]
    return view.op(source, *filled(view.args), **{k: filled(v) for k, v in view.kwargs.items()})


def _take(value: Any, take: Take, dim: int) -> Any:
    if take is Take.VALUE:
        return value
    if take is Take.STORAGE:
        return value.as_strided([value.untyped_storage().nbytes() // value.element_size()], [1], 0)
    return value.storage_offset() if take is Take.OFFSET else value.stride(dim)


def _protected(inputs: list[Any], changed: Collection[int]) -> list[Any]:
    """The backward pass may need an input as it was before the program changed it."""
    if not (torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)):
        return inputs
    return [copy_with_layout(x) if index in changed else x for index, x in enumerate(inputs)]


def copy_with_layout(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and offset, in just the storage that those require.

    No two elements of `tensor` may share an address.
    """
    shape, strides, offset = tensor.shape, tensor.stride(), int(tensor.storage_offset())
    count = extent(shape, strides)
    storage = tensor.new_empty(count and offset + count).untyped_storage()
    return tensor.new_empty(0).set_(storage, offset, shape, strides).copy_(tensor)
