"""Everything that a call must meet for a graph to be right."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch

from symshape.bridge.internals.interception import has_own_name_for_grad_mode
from symshape.bridge.internals.tracing import autocasts
from symshape.env.acceptance import refusal
from symshape.env.functions import evaluate
from symshape.env.shape_env import ShapeEnv
from symshape.errors import GuardError, ShapeError
from symshape.tracer.constants import snapshot
from symshape.tracer.inputs import layout_symbols, size_binder
from symshape.tracer.mode import ORDINARY_TYPES
from symshape.tracer.overlap import Overlaps, Pair
from symshape.tracer.reads import Read
from symshape.tracer.signature import Leaf, Signature
from symshape.tracer.state import ModelState

_REMEMBERED_SIZES = 1024
_SETTING_NAMES = ("the default dtype", "autocast on cpu", "autocast on cuda")

Layout = tuple[tuple[int, ...], int]  # strides and storage offset


def torch_settings() -> tuple[Any, ...]:
    """The global settings that decide which dtype an operator gives."""
    if not autocasts():
        return torch.get_default_dtype(), "off", "off"
    return torch.get_default_dtype(), *[
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else "off"
        for device in ("cpu", "cuda")
    ]


def grad_mode() -> str:
    if torch.is_inference_mode_enabled():
        return "inference_mode"
    return "enable_grad" if torch.is_grad_enabled() else "no_grad"


@dataclass
class Guards:
    """Call `check` only once `env` is frozen."""

    env: ShapeEnv
    signature: Signature
    state: ModelState
    read: set[Read]
    settings: tuple[Any, ...]
    grad_mode: str
    written_leaves: list[int]
    written_attributes: list[str]
    overlapping: list[Pair]

    @cached_property
    def overlaps(self) -> Overlaps:
        leaves = [i for i, leaf in enumerate(self.signature.leaves) if leaf.meta and leaf.in_graph]
        return Overlaps(leaves, self.written_leaves, self.state.tensors, self.written_attributes)

    @cached_property
    def check(self) -> Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Any]]:
        """A function from `args` and `kwargs` to the graph's arguments, or to a `GuardError`.

        It runs in every call, so whatever depends only on the trace is worked out here.
        """
        signature, leaves, state = self.signature, self.signature.leaves, self.state
        tensors = [(i, leaf, leaf.meta) for i, leaf in enumerate(leaves) if leaf.meta]
        others = [(i, leaf) for i, leaf in enumerate(leaves) if not leaf.meta]
        with_layout = [(i, dim) for i, leaf, _ in tensors for _, dim in layout_symbols(leaf)]
        distinct = [i for i, leaf, _ in tensors if leaf.same_as is None and not leaf.inner]
        repeated = [(i, leaf) for i, leaf, _ in tensors if leaf.same_as is not None]
        with_attributes = [(i, leaf) for i, leaf, _ in tensors if leaf.attributes]
        grad, layout = Read.REQUIRES_GRAD in self.read, Read.LAYOUT in self.read
        check_sizes = self._size_checker()
        has_state = bool(state.tensors) or state.has_modules
        overlaps = self.overlaps if self.overlaps.written else None

        def check(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
            arguments = signature.arguments(args, kwargs)
            values = signature.values(arguments, grad)
            sizes: list[Any] = []
            for index, leaf, meta in tensors:
                value = values[index]
                if not (
                    type(value) in ORDINARY_TYPES
                    and value.dtype is meta.dtype
                    and value.device == meta.device
                    and value.layout is torch.strided
                    and not value.is_nested
                ):
                    raise GuardError(f"{leaf.label} {_mismatch(leaf, value)}")
                sizes.append(value.shape)
            for index, leaf in others:
                value = values[index]
                if leaf.size is not None and type(value) is int:
                    sizes.append((value,))
                elif leaf.size is not None or snapshot(value) != leaf.constant:
                    raise GuardError(f"{leaf.label} {_mismatch(leaf, value)}")
            for index, dim in with_layout:
                value = values[index]
                if dim is None or dim < value.dim():
                    sizes.append(value.storage_offset() if dim is None else value.stride(dim))
            layouts = check_sizes(*sizes)
            if type(layouts) is str:
                raise GuardError(layouts)
            if (
                problem := (torch_settings() != self.settings and self._other_settings())
                or (grad_mode() != self.grad_mode and self._other_grad_mode())
                or (has_state and state.refusal(grad, layout))
                or ((repeated or len(distinct) > 1) and _identity(leaves, distinct, values))
                or (layout and self._other_layout(values, layouts))
                or (grad and _other_requires_grad(leaves, values))
                or (with_attributes and _other_attributes(with_attributes, values))
                or (overlaps and self._other_overlap(overlaps.among(values)))
            ):
                raise GuardError(problem)
            return arguments

        return check

    def _size_checker(self) -> Callable[..., str | dict[int, Layout]]:
        """Takes the shapes of the tensors, then the ints, then the symbolic strides and offsets."""
        env, leaves, accepts = self.env, self.signature.leaves, self.env.compile_guards()
        sized = [leaf for leaf in leaves if leaf.meta]
        sized += [leaf for leaf in leaves if leaf.size is not None]
        ranks = [len(leaf.shape or ()) for leaf in sized]
        bind = size_binder(env, sized)
        layout_names = [symbol.name for leaf in leaves for symbol, _ in layout_symbols(leaf)]
        metas = {i: leaf.meta for i, leaf in enumerate(leaves) if leaf.meta and leaf.in_graph}
        metas = metas if Read.LAYOUT in self.read else {}

        @lru_cache(_REMEMBERED_SIZES)
        def check_sizes(*sizes: Any) -> str | dict[int, Layout]:
            for leaf, rank, shape in zip(sized, ranks, sizes, strict=False):
                if len(shape) != rank:
                    return f"{leaf.label} has {len(shape)} dimension(s), not {rank}"
            try:
                values = bind([size for shape in sizes[: len(sized)] for size in shape])
            except ShapeError as error:
                return str(error)
            values.update(zip(layout_names, sizes[len(sized) :], strict=True))
            if not accepts(values):
                return str(refusal(env._ledger, values))
            return {
                i: (tuple(evaluate(s, values) for s in meta.strides), evaluate(meta.offset, values))
                for i, meta in metas.items()
            }

        return check_sizes

    def _other_settings(self) -> str | None:
        for name, now, was in zip(_SETTING_NAMES, torch_settings(), self.settings, strict=True):
            if now != was:
                return f"{name} is {now}, but was {was} while tracing"
        return None

    @cached_property
    def depends_on_grad_mode(self) -> bool:
        return Read.GRAD_MODE in self.read or has_own_name_for_grad_mode()

    def _other_grad_mode(self) -> str | None:
        if not self.depends_on_grad_mode:
            return None
        return f"the grad mode is {grad_mode()}, but the trace relies on {self.grad_mode}"

    def _other_layout(self, values: Sequence[Any], layouts: Any) -> str | None:
        for index, (strides, offset) in layouts.items():
            value, label = values[index], self.signature.leaves[index].label
            if value.stride() != strides:
                given = zip(value.shape, value.stride(), strides, strict=True)
                if Read.STRIDES in self.read or any(n > 1 and a != b for n, a, b in given):
                    return f"{label} must have the strides {strides}, not {value.stride()}"
            if Read.OFFSET in self.read and value.storage_offset() != offset:
                return f"{label} must have the storage offset {offset}"
        return None

    def _other_overlap(self, pairs: list[Pair]) -> str | None:
        if pairs == self.overlapping:
            return None
        pair = min(set(pairs) ^ set(self.overlapping), key=str)
        first, second = (self.signature.leaves[p].label if type(p) is int else p for p in pair)
        how = "overlap, unlike" if pair in pairs else "do not overlap, unlike"
        return f"the program writes to {first} or {second}, and they {how} the examples"


def _mismatch(leaf: Leaf, value: Any) -> str:
    meta = leaf.meta
    if meta is None:
        if leaf.size is not None:
            return f"is a {type(value).__name__}, not an int"
        shown = reprlib.repr(value)
        if shown == leaf.shown:
            return f"is a {type(value).__name__} that differs from the one that was traced"
        return f"is {shown}, not {leaf.shown}"
    if type(value) not in ORDINARY_TYPES:
        return f"is a {type(value).__name__}, not a plain tensor"
    if value.layout != torch.strided or value.is_nested:
        return "is not a dense tensor"
    if value.dtype != meta.dtype:
        return f"has the dtype {value.dtype}, not {meta.dtype}"
    return f"is on {value.device}, not {meta.device}"


def _identity(leaves: Sequence[Leaf], distinct: Sequence[int], values: Sequence[Any]) -> str | None:
    """A program can ask `a is b`, and nothing tells us that it did."""
    first: dict[int, int] = {}
    for index in distinct:
        if (other := first.setdefault(id(values[index]), index)) != index:
            names = f"{leaves[other].label} and {leaves[index].label}"
            return f"{names} are the same tensor, unlike the examples; pass a view such as x[...]"
    for index, leaf in enumerate(leaves):
        if leaf.same_as is not None and values[index] is not values[leaf.same_as]:
            names = f"{leaves[leaf.same_as].label} and {leaf.label}"
            return f"{names} were the same tensor in the examples; trace with two tensors"
    return None


def _other_requires_grad(leaves: Sequence[Leaf], values: Sequence[Any]) -> str | None:
    for leaf, value in zip(leaves, values, strict=True):
        if leaf.meta and value.requires_grad != leaf.requires_grad:
            if leaf.inner and not torch.is_grad_enabled():
                continue  # only in grad mode does an inner tensor follow the outer one
            return f"the trace relies on requires_grad={leaf.requires_grad} for {leaf.label}"
    return None


def _other_attributes(leaves: Sequence[tuple[int, Leaf]], values: Sequence[Any]) -> str | None:
    for index, leaf in leaves:
        attributes = vars(values[index])
        for name, expected in leaf.attributes.items():
            if (snapshot(attributes[name]) if name in attributes else None) != expected:
                return f"the attribute {name} of {leaf.label} differs from the example's"
    return None
