"""Everything that a call must meet for a graph to be right."""

import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import torch

from symshape.algebra.calls import bits_of
from symshape.bridge.internals.interception import has_own_name_for_grad_mode
from symshape.bridge.internals.tracing import attention_kernels
from symshape.env.shape_env import ShapeEnv
from symshape.errors import GuardError, ShapeError
from symshape.ledger.acceptance import describe_broken, first_broken
from symshape.ledger.entries import CONSEQUENCES, Entry
from symshape.ledger.functions import evaluate
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.signature import Leaf, Signature, bits_name, layout_symbols, size_binder
from symshape.tracer.fakes.fake import attributes_of
from symshape.tracer.fakes.mode import ORDINARY_TYPES
from symshape.tracer.guarding.overlap import Overlaps, Pair
from symshape.tracer.guarding.settings import grad_mode, other_setting, torch_settings
from symshape.tracer.guarding.size_guards import SizeGuards, compile_size_guards
from symshape.tracer.ir.reads import Read
from symshape.tracer.state.model import ModelState

# From the values of the leaves and of the symbols to what is wrong with them, if anything.
Check = Callable[[Sequence[Any], dict[str, int]], str | None]
Match = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Any] | None]


@dataclass
class Guards:
    """All that a call must meet for one trace to serve it. `seal` completes it."""

    env: ShapeEnv
    signature: Signature
    state: ModelState
    read: set[Read]
    settings: tuple[Any, ...]
    grad_mode: str
    written_leaves: list[int]
    written_attributes: list[str]
    overlapping: list[Pair]
    changed_arguments: Sequence[int] = ()  # positions among a call's containers
    changed_state: Sequence[Any] = ()
    attention: tuple[str, ...] | None = None

    def seal(self, examples: Sequence[Any]) -> None:
        """Add the guards that follow from `read`. A later one would not be the graph's."""
        for leaf in self.signature.leaves if Read.LAYOUT in self.read else ():
            if leaf.meta and not leaf.meta.dense:  # results are laid out in the order of these
                for outer, inner in pairwise(leaf.meta.strides[dim] for dim in leaf.meta.order):
                    bool(outer > inner or outer == inner)  # asked only for the guards
        self.overlapping = self.overlaps.among(examples)
        self.env.freeze()

    @cached_property
    def autocasts(self) -> bool:
        """Whether autocast is on in the calls that match."""
        return any(isinstance(setting, torch.dtype) for setting in self.settings[1:])

    @cached_property
    def overlaps(self) -> Overlaps:
        return self.find_overlaps()

    def find_overlaps(self) -> Overlaps:
        leaves = [i for i, leaf in enumerate(self.signature.leaves) if leaf.meta and leaf.in_graph]
        written = (self.written_leaves, self.state.tensors, self.written_attributes)
        return Overlaps(leaves, *written, whole_storages=Read.STORAGE in self.read)

    @cached_property
    def match(self) -> Match:
        """A function from `args` and `kwargs` to the values of the leaves, or None if refused.

        It runs in every call, so whatever depends only on the trace is worked out here.
        """
        return self._matcher(self._checks)

    @cached_property
    def match_arguments(self) -> Match:
        """Like `match`, without a look at the model."""
        return self._matcher(self._call_checks)

    def _matcher(self, checks: Sequence[Check]) -> Match:
        signature, size_guards = self.signature, self._size_guards
        plain_count = len(signature.leaves) if signature.is_plain else None

        def match(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any] | None:
            if kwargs or len(args) != plain_count:
                try:
                    args = signature.values(signature.arguments(args, kwargs))
                except GuardError:
                    return None
            symbols = size_guards(args)
            if symbols is None:
                return None
            for check in checks:
                if check(args, symbols):
                    return None
            return args

        return match

    def refusal(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, in_full: bool = False
    ) -> str | None:
        """Why `match` refuses a call, in words. `in_full` adds the nearest accepted sizes."""
        try:
            values = self.signature.values(self.signature.arguments(args, kwargs))
        except GuardError as error:
            return str(error)
        symbols = self._size_guards(values)
        if symbols is None:
            return _failed_size_guard(self.env, self.signature.leaves, values, in_full)
        return next(filter(None, (check(values, symbols) for check in self._checks)), None)

    @cached_property
    def _size_guards(self) -> SizeGuards:
        return compile_size_guards(self.env, self.signature.leaves)

    @cached_property
    def _checks(self) -> list[Check]:
        state, read = self.state, self.read
        grad, layout = (bool({r, Read.WEIGHTS} & read) for r in (Read.REQUIRES_GRAD, Read.LAYOUT))
        offsets = Read.OFFSET in read
        return [*self._call_checks, lambda values, symbols: state.refusal(grad, layout, offsets)]

    @cached_property
    def _call_checks(self) -> list[Check]:
        """The guards on a call that are not about sizes, or about the model."""
        leaves = self.signature.leaves
        tensors = [(i, leaf) for i, leaf in enumerate(leaves) if leaf.meta]
        distinct = [i for i, leaf in tensors if leaf.same_as is None and not leaf.inner]
        repeated = [(i, leaf) for i, leaf in tensors if leaf.same_as is not None]
        with_attributes = [(i, leaf) for i, leaf in tensors if leaf.attributes]
        needed: list[tuple[object, Check]] = [
            (True, self._other_modes),
            (len(distinct) > 1, partial(_newly_identical, leaves, distinct)),
            (repeated, partial(_no_longer_identical, leaves, repeated)),
            (Read.LAYOUT in self.read, self._other_layout),
            (Read.REQUIRES_GRAD in self.read, partial(_other_requires_grad, leaves)),
            (with_attributes, partial(_other_attributes, with_attributes)),
            (self.overlaps.written, self._other_overlap),
            (self.attention, self._other_attention),
            (self.changed_arguments or self.changed_state, self._other_sharing),
        ]
        return [check for is_needed, check in needed if is_needed]

    def _other_modes(self, values: Sequence[Any], symbols: object) -> str | None:
        if torch_settings() != self.settings:
            return other_setting(self.settings)
        if grad_mode() != self.grad_mode and self.depends_on_grad_mode:
            return f"the grad mode is {grad_mode()}, but the trace relies on {self.grad_mode}"
        return None

    def _other_attention(self, values: Sequence[Any], symbols: object) -> str | None:
        if (now := attention_kernels()) == self.attention:
            return None
        return f"sdpa_kernel allows {now}, but allowed {self.attention} while tracing"

    def _other_sharing(self, values: Sequence[Any], symbols: object) -> str | None:
        """The run had a copy of each container in its arguments, which nothing else could see."""
        containers = getattr(values, "containers", [])
        counts = Counter(map(id, [*containers, *values]))
        changed = [containers[position] for position in self.changed_arguments]
        if any(counts[id(c)] > 1 or id(c) in self._in_model for c in changed) or any(
            id(owner) in counts for owner in self.changed_state
        ):
            return "the program changes an object that it gets in two ways"
        return None

    @cached_property
    def _in_model(self) -> set[int]:
        return {id(reliance.owner) for reliance in self.state.relied_on}

    def __getstate__(self) -> dict[str, Any]:
        """What was worked out for the checks refers to this model, and not to a copy of it."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def depends_on_grad_mode(self) -> bool:
        return Read.GRAD_MODE in self.read or has_own_name_for_grad_mode()

    def _other_layout(self, values: Sequence[Any], symbols: dict[str, int]) -> str | None:
        for leaf, value in zip(self.signature.leaves, values, strict=True):
            meta, label = leaf.meta, leaf.label
            if meta is None or not leaf.in_graph:
                continue
            usual = meta.row_major and value.is_contiguous() and value.numel()
            # A kernel may take such a tensor for channels-last, by the strides of its sizes of 1.
            ambiguous = meta.rank in (4, 5) and value.stride(1) == 1
            if Read.STRIDES in self.read or ambiguous or not usual:
                strides = tuple([evaluate(stride, symbols) for stride in meta.strides])
                given = zip(value.shape, value.stride(), strides, strict=True)
                if any(
                    a != b and (n > 1 or ambiguous or Read.STRIDES in self.read)
                    for n, a, b in given
                ):
                    return f"{label} must have the strides {strides}, not {value.stride()}"
            fixed = Read.OFFSET in self.read and type(meta.offset) is int
            if fixed and value.storage_offset() != meta.offset:
                return f"{label} must have the storage offset {meta.offset}"
        return None

    def _other_overlap(self, values: Sequence[Any], symbols: object) -> str | None:
        pairs = self.overlaps.among(values)
        if pairs == self.overlapping:
            return None
        pair = min(set(pairs) ^ set(self.overlapping), key=str)
        first, second = (self.signature.leaves[p].label if type(p) is int else p for p in pair)
        how = "overlap, unlike" if pair in pairs else "do not overlap, unlike"
        return f"the program writes to {first} or {second}, and they {how} the examples"


def _failed_size_guard(
    env: ShapeEnv, leaves: Sequence[Leaf], values: Sequence[Any], in_full: bool
) -> str:
    sizes, layout = list[int](), dict[str, int]()
    for leaf, value in zip(leaves, values, strict=True):
        if problem := _mismatch(leaf, value):
            return f"{leaf.label} {problem}"
        sizes += value.shape if leaf.meta else [] if leaf.size is None else [value]
        for symbol, dim in layout_symbols(leaf):
            layout[symbol.name] = value.storage_offset() if dim is None else value.stride(dim)
        if leaf.real is not None:
            layout[bits_name(leaf.real)] = bits_of(value)
    try:
        symbols = size_binder(env, leaves)(sizes) | layout
    except ShapeError as error:
        return str(error)
    broken = first_broken(env._ledger, symbols)
    for leaf, value in zip(leaves, values, strict=True) if isinstance(broken, Entry) else ():
        if leaf.real is not None and leaf.real._node.symbols & broken.predicate.symbols:  # type: ignore[union-attr]
            return f"{leaf.label} is {value!r}, which the guard from {broken.location} refuses"  # type: ignore[union-attr]
    if in_full or broken is None:
        return str(env.explain(symbols))
    # A new trace follows a branch, and says so itself.
    raises = isinstance(broken, Entry) and broken.kind == "requirement"
    return describe_broken(broken, symbols) + (f": {CONSEQUENCES['requirement']}" if raises else "")


def _mismatch(leaf: Leaf, value: Any) -> str | None:
    meta = leaf.meta
    if leaf.size is not None:
        return None if type(value) is int else f"is a {type(value).__name__}, not an int"
    if leaf.real is not None:
        return None if type(value) is float else f"is of type {type(value).__name__}, not float"
    if meta is None:
        if fingerprint(value) == leaf.constant:
            return None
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
    if value.device != meta.device:
        return f"is on {value.device}, not {meta.device}"
    return f"has {value.dim()} dimension(s), not {meta.rank}" if value.dim() != meta.rank else None


def _newly_identical(
    leaves: Sequence[Leaf], distinct: Sequence[int], values: Sequence[Any], symbols: object
) -> str | None:
    """A program can ask `a is b`, and nothing tells us that it did."""
    if len(set(map(id, values))) == len(values):
        return None
    first: dict[int, int] = {}
    for index in distinct:
        if (other := first.setdefault(id(values[index]), index)) != index:
            names = f"{leaves[other].label} and {leaves[index].label}"
            return f"{names} are the same tensor, unlike the examples; pass a view such as x[...]"
    return None


def _no_longer_identical(
    leaves: Sequence[Leaf], repeated: Sequence[Any], values: Sequence[Any], symbols: object
) -> str | None:
    for index, leaf in repeated:
        if values[index] is not values[leaf.same_as]:
            names = f"{leaves[leaf.same_as].label} and {leaf.label}"
            return f"{names} were the same tensor in the examples; trace with two tensors"
    return None


def _other_requires_grad(
    leaves: Sequence[Leaf], values: Sequence[Any], symbols: object
) -> str | None:
    for leaf, value in zip(leaves, values, strict=True):
        if leaf.meta and value.requires_grad != leaf.requires_grad:
            if leaf.inner and not torch.is_grad_enabled():
                continue  # only in grad mode does an inner tensor follow the outer one
            return f"the trace relies on requires_grad={leaf.requires_grad} for {leaf.label}"
    return None


def _other_attributes(
    leaves: Sequence[tuple[int, Leaf]], values: Sequence[Any], symbols: object
) -> str | None:
    for index, leaf in leaves:
        attributes = attributes_of(values[index])
        for name, expected in leaf.attributes.items():
            if (fingerprint(attributes[name]) if name in attributes else None) != expected:
                return f"the attribute {name} of {leaf.label} differs from the example's"
    return None
