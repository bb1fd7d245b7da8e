"""Declares the symbols for a program's example arguments, and makes their fake counterparts."""

import operator
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.algebra.calls import bits_of, call
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError
from symshape.ledger.location import Location
from symshape.ledger.values import SymFloat, SymInt
from symshape.shapes import ShapePattern
from symshape.shapes.sizes import Size, require
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.holders import Holder
from symshape.tracer.calls.signature import (
    Held,
    Leaf,
    Parameters,
    Signature,
    layout_symbols,
    size_binder,
)
from symshape.tracer.calls.specs import Ragged, Specs, by_argument
from symshape.tracer.calls.trees import Key, Tree, contents, is_record, is_structure, parts
from symshape.tracer.fakes import subclasses
from symshape.tracer.fakes.fake import attributes_of
from symshape.tracer.fakes.mode import require_ordinary
from symshape.tracer.ir.info import describe
from symshape.tracer.ir.layouts import meta_like
from symshape.tracer.ir.meta import is_differentiable
from symshape.tracer.recording.recorder import Recorder

aten = torch.ops.aten


class TracingPlan(NamedTuple):
    """What earlier runs of a program have taught about how to trace it."""

    no_backward: str | None = None  # why no custom autograd function can stay in the graph
    changed: frozenset[int] = frozenset()  # the ids of objects in the arguments that it changes
    varying: Mapping[str, frozenset[int]] = {}
    held: Sequence[tuple[str, Holder, Any]] = ()  # the entries of its state that vary
    finds_caches: bool = False
    keeps_logs: bool = True  # whether a first run may leave what it adds to a list outside
    pinned_at: Location | None = None  # a line that failed on symbols, so that all are fixed
    is_compiling: bool = True  # what `torch.compiler.is_compiling` is to say

    def opens(self, value: Any) -> bool:
        if is_structure(value) or not (self.changed and is_record(type(value))):
            return is_structure(value)
        return not self.changed.isdisjoint(map(id, contents(value)))


class Inputs:
    """The examples of one trace. Only its `signature` outlives the tracing."""

    def __init__(
        self,
        env: ShapeEnv,
        model: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shapes: Any,
        assume: Sequence[str],
        plan: TracingPlan = TracingPlan(),  # noqa: B008  (it cannot change)
    ) -> None:
        self.env, self._specs, self.plan = env, Specs(shapes, assume), plan
        parameters = Parameters.of(model)
        named = parameters.by_name(args, kwargs)
        self.values: list[Any] = []
        self.nodes: dict[int, fx.Node] = {}  # the placeholder of each leaf that has one
        self.ragged: dict[str, torch.SymInt] = {}
        self._leaf_specs: list[Any] = []
        trees, leaves = dict[str, Tree](), list[Leaf]()
        specs = by_argument(shapes, list(named), len(args), parameters.defaults)
        for position, (name, spec) in enumerate(specs.items()):
            tree = trees[name] = Tree.of(named[name], self.values, plan.opens)
            self._leaf_specs += self._specs.of_leaves(spec, tree, named[name], name)
            for path, owner in _owners(tree, named[name]):
                place = name + "".join(map(str, path))
                label = f"argument {place}"
                if position < len(args):
                    nameless = position >= len(parameters.positional) and not path
                    label = f"argument {position}" + ("" if nameless else f" ({place})")
                tracked = owner is not None and owner.requires_grad
                leaves.append(
                    Leaf(label, inner=owner is not None, requires_grad=tracked, place=place)
                )
        held = [self._hold(*entry, leaves) for entry in plan.held]
        self.signature = Signature(parameters, len(args), trees, leaves, held)
        self._declare(leaves)

    def _hold(self, name: str, holder: Holder, key: Any, leaves: list[Leaf]) -> Held:
        tree = Tree.of(holder.get(key), self.values, lambda value: isinstance(value, tuple))
        for path, value in zip(tree.paths(), self.values[len(leaves) :], strict=True):
            place = name + "".join(map(str, path))
            leaves.append(Leaf(place, place=place))
            dims, is_tensor = self.plan.varying.get(place, ()), isinstance(value, torch.Tensor)
            self._leaf_specs.append(
                self._specs.of_dims(place, value.shape, dims) if is_tensor else None
            )
        return Held(name, holder, key, tree)

    def _declare(self, leaves: list[Leaf]) -> None:
        specs, examples = {}, dict[str, Sequence[int]]()
        for leaf, value, spec in zip(leaves, self.values, self._leaf_specs, strict=True):
            if isinstance(value, torch.Tensor):
                require_ordinary(value)
                specs[leaf.label], examples[leaf.label] = spec, value.shape
            elif spec is not None and type(spec) is not Ragged:
                specs[leaf.label], examples[leaf.label] = spec, (value,)
            elif leaf.place not in self.plan.varying or type(value) not in (int, float):
                leaf.constant, leaf.shown = fingerprint(value), reprlib.repr(value)
        shapes = ShapePattern(self.env, specs, examples, self._specs.assume).shapes
        first: dict[int, int] = {}
        for index, (leaf, value) in enumerate(zip(leaves, self.values, strict=True)):
            if not isinstance(value, torch.Tensor):
                (leaf.size,) = shapes.get(leaf.label, (None,))
                if leaf.size is None and leaf.constant is None:
                    self._declare_number(leaf, value)
                continue
            differentiable = is_differentiable(value.dtype)
            leaf.requires_grad = value.requires_grad or (leaf.requires_grad and differentiable)
            if first.setdefault(id(value), index) != index:
                leaf.same_as = first[id(value)]
                leaf.meta = meta_like(value, shapes[leaf.label])
                for a, b in zip(leaf.meta.shape, shapes[leaves[leaf.same_as].label], strict=True):
                    require(
                        a == b, "{} repeats a tensor, with another spec", leaf.label, unless=True
                    )
                continue

            def symbol(role: str, hint: int, place: str = leaf.place) -> Size:
                return self.env.symbol(self._specs.name(f"{place}_{role}"), hint)

            static = self._leaf_specs[index] is None
            leaf.meta = meta_like(value, shapes[leaf.label], None if static else symbol)

    def _declare_number(self, leaf: Leaf, value: float) -> None:
        name = self._specs.name(leaf.place)
        if isinstance(value, int):
            leaf.size = self.env.symbol(name, value, min=0 if value >= 0 else None)
        else:
            bits = self.env.symbol(name, bits_of(value), min=None)
            leaf.real = SymFloat(bits._ledger, call("float_of_bits", bits._node))

    def new_name(self, stem: str) -> str:
        return self._specs.name(stem)

    def add_placeholders(self, recorder: Recorder) -> None:
        """Also tells the graph where it finds the value of each symbol."""
        builder, leaves = recorder.builder, self.signature.leaves
        sized = [i for i, leaf in enumerate(leaves) if leaf.shape is not None]
        sized = [i for i in sized if leaves[i].same_as is None or _has_symbols(leaves[i])]
        # The outer sizes of a subclass are inputs only if its tensors do not give them away.
        essential = [i for i in sized if leaves[i].meta or not leaves[i].inner]
        binder = None
        with suppress(InputError):
            binder = size_binder(self.env, [leaves[i] for i in essential])
        if binder is None or len(binder.steps) < len(size_binder(self.env, leaves).steps):
            essential, binder = sized, size_binder(self.env, [leaves[i] for i in sized])
        sources: list[tuple[fx.Node, int | None]] = []
        for index in sorted(
            [*essential, *(i for i, leaf in enumerate(leaves) if leaf.real is not None)]
        ):
            leaf = leaves[index]
            if leaf.same_as is None:
                leaf.in_graph, self.nodes[index] = True, builder.placeholder(leaf.place)
                if isinstance(leaf.size, SymInt):
                    describe(self.nodes[index], number=leaf.size)
            node = self.nodes[index if leaf.same_as is None else leaf.same_as]
            if leaf.real is not None:
                builder.bind(leaf.real._node, node)
                continue
            sources += [(node, d) for d in (range(leaf.meta.rank) if leaf.meta else [None])]
        for symbol, position, factor, rest in binder.steps:
            node, dim = sources[position]
            if dim is not None:
                node = builder.operator(aten.sym_size.int, (node, dim), {})
            if rest.value != 0:
                node = builder.call(operator.sub, node, builder.exactly(rest))
            if factor.value != 1:
                node = builder.call(operator.floordiv, node, builder.exactly(factor))
            builder.bind(symbol.expr, node)
        for index, node in self.nodes.items():
            if meta := leaves[index].meta:
                describe(node, tensor=meta)
                recorder.attributes[node] = attributes_of(self.values[index])
                for symbol, dim in layout_symbols(leaves[index]):
                    if dim is None:
                        value = builder.call(aten.sym_storage_offset.default, node)
                    else:
                        value = builder.call(aten.sym_stride.int, node, dim)
                    builder.bind(symbol.expr, value)

    def fake_values(self, recorder: Recorder) -> list[Any]:
        """What the program gets for each leaf: new fakes each time, over the same placeholders."""
        values, ledger, pinned_at = [], self.env._ledger, self.plan.pinned_at
        if pinned_at:
            count = len(ledger.entries)
            for name in ledger.hints:
                ledger.specialize(ledger.lookup(name))
            ledger.amend(count, location=pinned_at)
        for index, (leaf, value) in enumerate(zip(self.signature.leaves, self.values, strict=True)):
            if leaf.meta is not None:
                meta = meta_like(value, value.shape) if pinned_at else leaf.meta
                value = recorder.converter.convert(value, meta)
                value._history.tracked, value._memory.varies = leaf.requires_grad, True
                value._source = self.nodes[index if leaf.same_as is None else leaf.same_as]
            elif (leaf.size is not None or leaf.real is not None) and not pinned_at:
                value = recorder.scalars.to_torch(leaf.size if leaf.real is None else leaf.real)
            elif type(spec := self._leaf_specs[index]) is Ragged:
                if spec.name not in self.ragged:
                    self.ragged[spec.name] = recorder.stand_in.ragged_size()
                value = self.ragged[spec.name]
            values.append(value)
        recorder.converter.forget_fakes()
        return values


def _has_symbols(leaf: Leaf) -> bool:
    return any(type(size) is not int for size in leaf.shape or ())


def _owners(tree: Tree, value: Any) -> Iterator[tuple[tuple[Key, ...], Any]]:
    """The path of each leaf, with the outermost tensor subclass that holds it, if one does."""
    if tree.cls is None or tree.is_tensor:
        owner = value if subclasses.is_wrapper(value) else None
        yield from ((path, owner) for path in tree.paths())
        return
    found = parts(value)
    for key, child in tree.children:
        yield from (((key, *path), owner) for path, owner in _owners(child, found[key]))
