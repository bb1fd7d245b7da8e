"""A pure graph, and the plain data that makes a call of it act as the traced graph does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals.tracing import OpOverload
from symshape.tracer.overlap import extent


class Slot(NamedTuple):
    """A number that the graph computes, by its position among the graph's results."""

    position: int


class Step(NamedTuple):
    """One view of a chain: `op(tensor, *args, **kwargs)`, or the given `part` of that."""

    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    part: int | None = None


class Take(Enum):
    VALUE = "value"
    STORAGE = "storage"  # all the memory of the tensor, as a vector
    OFFSET = "offset"
    STRIDE = "stride"


class Input(NamedTuple):
    """One input of the graph. `given` counts the traced graph's inputs, and then its tensors."""

    given: int
    take: Take = Take.VALUE
    dim: int = 0


class Write(NamedTuple):
    """After the graph, one of its results is copied to where one of its inputs came from."""

    input: int
    result: int
    hidden: bool  # whether the program hid it from autograd


class Output(NamedTuple):
    """A chain of views of something given, or of a result of the graph."""

    is_given: bool
    position: int
    steps: tuple[Step, ...] = ()


@dataclass
class Program:
    """It holds no tensor. Weights are inputs, and `attributes` names the other things it calls."""

    graph: fx.Graph
    attributes: dict[str, Any]
    inputs: list[Input]
    writes: list[Write]
    outputs: list[Output]  # each distinct object once
    order: list[int]  # which of them each output of the traced graph is
    restrides: list[Output]  # in-place changes to the shape of something given

    def graph_inputs(self, given: Sequence[Any]) -> list[Any]:
        return [_take(given[position], take, dim) for position, take, dim in self.inputs]

    def runner(self, pure: Callable[..., Sequence[Any]]) -> Callable[[Sequence[Any]], Any]:
        """A function from what is given to the traced graph's outputs. `pure` runs the graph."""
        writes, outputs, order, restrides = self.writes, self.outputs, self.order, self.restrides
        positions = [source.given for source in self.inputs]
        takes_values = all(source.take is Take.VALUE for source in self.inputs)
        direct = outputs == [Output(False, position) for position in range(len(order))]
        if takes_values and direct and not (writes or restrides):
            return lambda given: pure(*[given[position] for position in positions])

        def run(given: Sequence[Any]) -> list[Any]:
            targets = self.graph_inputs(given)
            results = pure(*(_protected(targets, writes) if writes else targets))
            for position, result, hidden in writes:
                target, value = targets[position], results[result]
                if self.inputs[position].take is Take.STORAGE:
                    target = target[: len(value)]
                if hidden:
                    target, value = target.detach(), value.detach()
                target.copy_(value)
            distinct = [
                replay((given if is_given else results)[position], steps, results)
                for is_given, position, steps in outputs
            ]
            for _, position, steps in restrides:
                replay(given[position], steps, results)
            return [distinct[position] for position in order]

        return run


def replay(tensor: Any, steps: Sequence[Step], results: Sequence[Any]) -> Any:
    def filled(value: Any) -> Any:
        if type(value) is Slot:
            return results[value.position]
        return [filled(item) for item in value] if isinstance(value, (list, tuple)) else value

    for op, args, kwargs, part in steps:
        tensor = op(tensor, *map(filled, args), **{k: filled(v) for k, v in kwargs.items()})
        tensor = tensor if part is None else tensor[part]
    return tensor


def _take(value: Any, take: Take, dim: int) -> Any:
    if take is Take.VALUE:
        return value
    if take is Take.STORAGE:
        return value.as_strided([value.untyped_storage().nbytes() // value.element_size()], [1], 0)
    return value.storage_offset() if take is Take.OFFSET else value.stride(dim)


def _protected(inputs: list[Any], writes: Sequence[Write]) -> list[Any]:
    """The backward pass may need the old values of an input that is about to be overwritten."""
    if not (torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)):
        return inputs
    inputs = list(inputs)
    for write in writes:
        inputs[write.input] = copy_with_layout(inputs[write.input])
    return inputs


def copy_with_layout(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and offset, in just the storage that those require.

    No two elements of `tensor` may share an address.
    """
    shape, strides, offset = tensor.shape, tensor.stride(), int(tensor.storage_offset())
    count = extent(shape, strides)
    storage = tensor.new_empty(count and offset + count).untyped_storage()
    return tensor.new_empty(0).set_(storage, offset, shape, strides).copy_(tensor)
