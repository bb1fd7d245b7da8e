"""Turns the flat outputs of a graph back into what the program returned."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import torch

from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import UnsupportedError
from symshape.tracer.calls.constants import TORCH_NAMES
from symshape.tracer.calls.reach import Reach
from symshape.tracer.calls.trees import ATOMS, Tree
from symshape.tracer.calls.writes import repeat
from symshape.tracer.fakes.fake import tracks_grad
from symshape.tracer.fakes.numbers import Traced

# Nobody expects a new one of these from each call.
_LASTING = (*TORCH_NAMES, type, ModuleType, Enum, torch.nn.Module, torch.Generator)


class From(Enum):
    """The kinds of `Source`."""

    GRAPH = "graph"
    ARGUMENT = "argument"
    CONSTANT = "constant"
    COPY = "copy"  # an object that the program makes anew in each call
    MADE = "made"  # a container in the arguments, or one that is already a part of the result


class Source(NamedTuple):
    """Where one leaf of a result comes from."""

    kind: From
    position: int = 0
    value: Any = None  # for an output of the graph, whether a real run's would require grad


@dataclass
class Results:
    """With `no_backward`, the graph's last outputs are all its inputs that could require grad."""

    tree: Tree
    sources: list[Source]
    no_backward: str | None = None  # why gradients through the graph would be wrong
    # Among those last outputs, the positions of the inputs that get a history by a write.
    written: list[int] = field(default_factory=list)
    changes_state: bool = False  # if so, the tree is a pair: the result, and rows for `repeat`

    @property
    def has_objects(self) -> bool:
        """Whether it holds an object that is neither a plain value nor made by the call."""
        kept = (s.value for s in self.sources if s.kind in (From.CONSTANT, From.COPY))
        return any(type(value) not in ATOMS for value in kept)

    @property
    def is_plain(self) -> bool:
        """Whether the result is the graph's only output, or the tuple of its outputs."""
        flat = self.tree.cls is tuple and all(c.cls is None for _, c in self.tree.children)
        direct = all(source.kind is From.GRAPH for source in self.sources)
        return (
            (flat or self.tree.cls is None)
            and direct
            and not (self.no_backward or self.changes_state)
        )

    def build(self, outputs: Sequence[Any], arguments: Sequence[Any] | None = None) -> Any:
        """`arguments` are the leaves of the call. Without them, the example's stand in."""
        if self.no_backward and torch.is_grad_enabled():
            outputs = self._without_backward(outputs)
        if not self.changes_state:
            return self.tree.build(self.leaves(outputs, arguments, []))
        if arguments is None:
            raise UnsupportedError("this graph changes Python state, so it must be called whole")
        made = list(getattr(arguments, "containers", ()))
        result, rows = self.tree.build(self.leaves(outputs, arguments, made), made)
        repeat(rows)
        return result

    def build_apart(
        self, outputs: Sequence[Any], arguments: Sequence[Any], containers: Sequence[Any]
    ) -> Any:
        """Like `build`, but it changes only the arguments' `containers`, and never the model."""
        if not self.changes_state:
            return self.tree.build(self.leaves(outputs, arguments, []))
        made, given = list(containers), set(map(id, containers))
        result, rows = self.tree.build(self.leaves(outputs, arguments, made), made)
        repeat([row for row in rows if id(row[1]) in given])
        return result

    def leaves(
        self, outputs: Sequence[Any], arguments: Sequence[Any] | None, made: list[Any]
    ) -> Iterator[Any]:
        copies = dict[int, Any]()
        for kind, position, value in self.sources:
            if kind is From.GRAPH:
                value = outputs[position]
            elif kind is From.ARGUMENT and arguments is not None:
                value = arguments[position]
            elif kind is From.COPY:
                value = copy.deepcopy(value, copies)
            elif kind is From.MADE:
                value = made[position]
            yield value

    def _without_backward(self, outputs: Sequence[Any]) -> list[Any]:
        """The graph may have cut a result off from the inputs, so each is tied to all of them."""
        tracked = [source.value for source in self.sources if source.kind is From.GRAPH]
        given = outputs[len(tracked) :]
        inputs = [tensor for tensor in given if tensor.requires_grad]
        for tensor in map(given.__getitem__, self.written):
            if not (tensor.is_leaf and tensor.requires_grad):
                others = [other for other in inputs if other is not tensor]
                _NoBackwardInPlace.apply(tensor, self.no_backward, *others)
        return [
            _NoBackward.apply(output, self.no_backward, *inputs)
            if was_tracked or getattr(output, "requires_grad", False)
            else output
            for output, was_tracked in zip(outputs, tracked, strict=False)
        ]


def sources_of(
    leaves: Sequence[Any],
    arguments: Sequence[Any],
    existed: Callable[[Any], bool],
    made: Sequence[Any] = (),
) -> list[Source]:
    sources, count = [], 0
    given = {id(value): position for position, value in enumerate(arguments)}
    containers = {id(value): position for position, value in enumerate(made)}
    for leaf in leaves:
        cls = type(leaf)
        if id(leaf) in containers:
            sources.append(Source(From.MADE, containers[id(leaf)]))
        elif issubclass(cls, Traced) and leaf.is_numpy:  # a graph would give Python's own number
            sources.append(Source(From.CONSTANT, value=leaf._value()))
        elif issubclass(cls, (torch.Tensor, *TORCH_SCALARS)):
            tracked = issubclass(cls, torch.Tensor) and tracks_grad(leaf)
            sources.append(Source(From.GRAPH, count, tracked))
            count += 1
        elif (
            cls in ATOMS
            or cls is object
            or (issubclass(cls, _LASTING) and not _is_new(leaf, existed))
        ):
            sources.append(Source(From.CONSTANT, value=leaf))
        elif id(leaf) in given:
            sources.append(Source(From.ARGUMENT, given[id(leaf)], leaf))
        elif existed(leaf):
            sources.append(Source(From.CONSTANT, value=leaf))
        else:
            sources.append(Source(From.COPY, value=_copy_of(leaf)))
    return sources


def _is_new(value: Any, existed: Callable[[Any], bool]) -> bool:
    """Whether it is a module that the run made, with weights that have no data."""
    is_module = issubclass(type(value), torch.nn.Module)
    return is_module and not existed(value) and Reach([value]).problem is not None


def _copy_of(value: Any) -> Any:
    problem = f"the program returns a {type(value).__name__}"
    advice = "Return tuples, lists, dicts, dataclasses or other plain objects"
    if found := Reach([value]).problem:
        raise UnsupportedError(f"{problem} with traced tensors or sizes inside ({found}). {advice}")
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise UnsupportedError(f"{problem}, which cannot be made again. {advice}") from error


class _NoBackward(torch.autograd.Function):
    """An identity whose backward pass raises with the reason."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, reason: str, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.reason = reason
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        raise UnsupportedError(f"this trace cannot give gradients: {ctx.reason}")


class _NoBackwardInPlace(_NoBackward):
    """The same, for an input that the graph has written to."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, reason: str, *inputs: torch.Tensor) -> torch.Tensor:
        ctx.reason = reason
        ctx.mark_dirty(tensor)
        return tensor
