"""Turns the flat outputs of a graph back into what the program returned."""

from __future__ import annotations

import copy
import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import UnsupportedError
from symshape.tracer.constants import TORCH_NAMES
from symshape.tracer.fake import TRACED_TYPES
from symshape.tracer.trees import ATOMS, Tree

# Nobody expects a new one of these from each call.
_LASTING = (*TORCH_NAMES, type, ModuleType, Enum, torch.nn.Module, torch.Generator)
_MAX_SEARCHED_OBJECTS = 10_000


class From(Enum):
    GRAPH = "graph"
    ARGUMENT = "argument"
    CONSTANT = "constant"
    COPY = "copy"  # an object that the program makes anew in each call


class Source(NamedTuple):
    """Where one leaf of a result comes from."""

    kind: From
    position: int = 0
    value: Any = None


@dataclass
class Results:
    tree: Tree
    sources: list[Source]
    no_backward: str | None = None  # why gradients through the graph would be wrong

    @property
    def is_plain(self) -> bool:
        """Whether the result is the graph's only output, or the tuple of its outputs."""
        flat = self.tree.cls is tuple and all(c.cls is None for _, c in self.tree.children)
        direct = all(source.kind is From.GRAPH for source in self.sources)
        return (flat or self.tree.cls is None) and direct and not self.no_backward

    def build(self, outputs: Sequence[Any], arguments: Sequence[Any] | None = None) -> Any:
        """`arguments` are the leaves of the call. Without them, the example's stand in."""
        if self.no_backward and torch.is_grad_enabled():
            outputs = [_without_backward(output, self.no_backward) for output in outputs]
        leaves, copies = [], dict[int, Any]()
        for kind, position, value in self.sources:
            if kind is From.GRAPH:
                value = outputs[position]
            elif kind is From.ARGUMENT and arguments is not None:
                value = arguments[position]
            elif kind is From.COPY:
                value = copy.deepcopy(value, copies)
            leaves.append(value)
        return self.tree.build(iter(leaves))


def sources_of(
    leaves: Sequence[Any], arguments: Sequence[Any], existed: Callable[[Any], bool]
) -> list[Source]:
    sources, count = [], 0
    given = {id(value): position for position, value in enumerate(arguments)}
    for leaf in leaves:
        cls = type(leaf)
        if issubclass(cls, (torch.Tensor, *TORCH_SCALARS)):
            sources.append(Source(From.GRAPH, count))
            count += 1
        elif cls in ATOMS or cls is object or issubclass(cls, _LASTING):
            sources.append(Source(From.CONSTANT, value=leaf))
        elif id(leaf) in given:
            sources.append(Source(From.ARGUMENT, given[id(leaf)], leaf))
        elif existed(leaf):
            sources.append(Source(From.CONSTANT, value=leaf))
        else:
            sources.append(Source(From.COPY, value=_copy_of(leaf)))
    return sources


def _copy_of(value: Any) -> Any:
    problem = f"the program returns a {type(value).__name__}"
    advice = "Return tuples, lists, dicts, dataclasses or other plain objects"
    if _hides_traced_values(value):
        raise UnsupportedError(f"{problem} with traced tensors or sizes inside. {advice}")
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise UnsupportedError(f"{problem}, which cannot be made again. {advice}") from error


def _hides_traced_values(root: Any) -> bool:
    pending, seen = [root], set[int]()
    while pending and len(seen) < _MAX_SEARCHED_OBJECTS:
        value = pending.pop(0)
        if issubclass(type(value), TRACED_TYPES):
            return True
        if id(value) not in seen and type(value) not in ATOMS and not isinstance(value, _LASTING):
            seen.add(id(value))
            if type(value) is FunctionType:
                pending += [value.__closure__, value.__defaults__]
            else:
                pending += gc.get_referents(value)
    return False


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, reason: str) -> torch.Tensor:
        ctx.reason = reason
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        raise UnsupportedError(f"this trace cannot give gradients: {ctx.reason}")


def _without_backward(value: Any, reason: str) -> Any:
    tracked = isinstance(value, torch.Tensor) and value.requires_grad
    return _NoBackward.apply(value, reason) if tracked else value
