"""What a trace takes: the names of its arguments, their structure, and the leaves in them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from symshape.algebra.nodes import Expr, Symbol
from symshape.algebra.printing import show
from symshape.env.shape_env import ShapeEnv
from symshape.errors import GuardError, InputError
from symshape.ledger.values import SymFloat, SymInt
from symshape.shapes.binding import Binder
from symshape.shapes.sizes import Size
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.holders import Holder
from symshape.tracer.calls.trees import Tree
from symshape.tracer.ir.meta import Meta

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass
class Leaf:
    """A tensor (with `meta`), a symbolic int (with `size`) or a constant, in some argument."""

    label: str
    meta: Meta | None = None
    size: Size | None = None
    constant: Any = None  # a fingerprint
    shown: str = ""  # the constant, for messages
    requires_grad: bool = False
    inner: bool = False  # whether it is a part of a tensor subclass
    same_as: int | None = None  # the earlier leaf that is the same tensor
    in_graph: bool = False  # whether the graph has a placeholder for it
    # Snapshots of the attributes that the program looked up on a tensor; None for a missing one.
    attributes: dict[str, Any] = field(default_factory=dict)
    place: str = ""  # how Python would name it
    real: SymFloat | None = None  # a float that may vary, as a function of its bits

    @property
    def shape(self) -> tuple[Size, ...] | None:
        if self.meta is not None:
            return self.meta.shape
        return None if self.size is None else (self.size,)


@dataclass
class Parameters:
    """What the model's own signature says."""

    positional: list[str]
    declared: list[str]
    defaults: dict[str, Any]

    @staticmethod
    def of(model: Any) -> Parameters:
        function = model.forward if isinstance(model, torch.nn.Module) else model
        try:
            found = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # a built-in function
            found = []
        found = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return Parameters(
            [p.name for p in found if p.kind in _POSITIONAL],
            [p.name for p in found],
            {p.name: p.default for p in found if p.default is not p.empty},
        )

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self.positional
        named = {names[i] if i < len(names) else f"arg{i}": arg for i, arg in enumerate(args)}
        if repeated := named.keys() & kwargs.keys():
            raise InputError(f"the argument {min(repeated)} is given by position and by keyword")
        return named | dict(kwargs)


class Held(NamedTuple):
    """An entry of the model's state that varies, and so is an input like an argument."""

    name: str
    holder: Holder
    key: Any
    tree: Tree


class Values(list[Any]):
    """The value of each leaf in one call, and the `containers` of the arguments."""

    containers: list[Any]


@dataclass
class Signature:
    """The arguments that a trace takes: a tree for each name, and the leaves of them all.

    The leaves of what is `held` come last.
    """

    parameters: Parameters
    positional_count: int
    trees: dict[str, Tree]
    leaves: list[Leaf]
    held: Sequence[Held] = ()

    def __post_init__(self) -> None:
        self.is_flat = not self.held and all(tree.cls is None for tree in self.trees.values())
        self._all_positional = self.positional_count == len(self.trees)
        self.is_plain = self.is_flat and self._all_positional  # whether `args` are the leaves

    @property
    def argument_leaves(self) -> int:
        """How many of the leaves belong to the arguments."""
        return sum(len(list(tree.paths())) for tree in self.trees.values())

    def graph_inputs(self) -> list[int]:
        """The positions of the leaves that the graph takes."""
        return [index for index, leaf in enumerate(self.leaves) if leaf.in_graph]

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The arguments of a call in the traced order, or `GuardError`."""
        if self._all_positional and not kwargs and len(args) == self.positional_count:
            return args
        named, defaults = self.parameters.by_name(args, kwargs), self.parameters.defaults
        for name in named.keys() - self.trees.keys():
            if name in defaults and fingerprint(named[name]) == fingerprint(defaults[name]):
                del named[name]
        named = {n: defaults[n] for n in self.trees if n in defaults} | named
        # The program can see in which order it got the arguments that it does not declare.
        have, want = (
            [n for n in ns if n not in self.parameters.declared] for ns in (named, self.trees)
        )
        if named.keys() != self.trees.keys() or have != want:
            raise GuardError(f"the trace takes the arguments {list(self.trees)}, got {list(named)}")
        return [named[name] for name in self.trees]

    def values(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The value of each leaf, or `GuardError`. Gradients pass on to a tensor subclass."""
        if self.is_flat:
            return arguments
        values = Values()
        values.containers = []
        for (name, tree), argument in zip(self.trees.items(), arguments, strict=True):
            if problem := tree.extract(argument, values, values.containers, f"argument {name}"):
                raise GuardError(problem)
        for name, holder, key, tree in self.held:
            if problem := tree.extract(holder.get(key), values, [], name):
                raise GuardError(problem)
        return values


def size_binder(env: ShapeEnv, leaves: Sequence[Leaf]) -> Binder:
    """Finds the symbols from the sizes of all the leaves that have any, in order."""
    sizes, labels = list[Expr](), list[str]()
    for leaf in leaves:
        for dim, size in enumerate(leaf.shape or ()):
            sizes.append(env._integer(size))
            labels.append(f"dimension {dim} of {leaf.label}" if leaf.meta else leaf.label)
    return Binder(sizes, labels)


def bits_name(real: SymFloat) -> str:
    return show(real._node.children[0])


def layout_symbols(leaf: Leaf) -> Iterator[tuple[Symbol, int | None]]:
    """The symbols that stand for a stride, with its dimension, or for the offset, with None."""
    meta = leaf.meta
    if meta is not None:
        for dim, value in [*enumerate(() if meta.dense else meta.strides), (None, meta.offset)]:
            if isinstance(value, SymInt) and isinstance(value._node.atom, Symbol):
                yield value._node.atom, dim
