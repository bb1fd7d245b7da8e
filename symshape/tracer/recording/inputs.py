"""Declares the symbols for a program's example arguments, and makes their fake counterparts."""

import operator
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import fx

from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError
from symshape.ledger.values import SymInt
from symshape.shapes import ShapePattern
from symshape.shapes.sizes import Size, require
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.signature import Leaf, Parameters, Signature, layout_symbols, size_binder
from symshape.tracer.calls.specs import Ragged, Specs, by_argument
from symshape.tracer.calls.trees import Key, Tree, parts
from symshape.tracer.fakes import subclasses
from symshape.tracer.fakes.fake import attributes_of
from symshape.tracer.fakes.mode import require_ordinary
from symshape.tracer.ir.info import describe
from symshape.tracer.ir.layouts import meta_like
from symshape.tracer.ir.meta import is_differentiable
from symshape.tracer.recording.recorder import Recorder

aten = torch.ops.aten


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
    ) -> None:
        self.env, self._specs = env, Specs(shapes, assume)
        parameters = Parameters.of(model)
        named = parameters.by_name(args, kwargs)
        self.values: list[Any] = []
        self.nodes: dict[int, fx.Node] = {}  # the placeholder of each leaf that has one
        self.ragged: dict[str, torch.SymInt] = {}
        self._places: list[str] = []
        self._leaf_specs: list[Any] = []
        trees, leaves = dict[str, Tree](), list[Leaf]()
        specs = by_argument(shapes, list(named), len(args), parameters.defaults)
        for position, (name, spec) in enumerate(specs.items()):
            tree = trees[name] = Tree.of(named[name], self.values)
            self._leaf_specs += self._specs.of_leaves(spec, tree, named[name], name)
            for path, owner in _owners(tree, named[name]):
                place = name + "".join(map(str, path))
                label = f"argument {place}"
                if position < len(args):
                    nameless = position >= len(parameters.positional) and not path
                    label = f"argument {position}" + ("" if nameless else f" ({place})")
                self._places.append(place)
                tracked = owner is not None and owner.requires_grad
                leaves.append(Leaf(label, inner=owner is not None, requires_grad=tracked))
        self.signature = Signature(parameters, len(args), trees, leaves)
        self._declare(leaves)

    def _declare(self, leaves: list[Leaf]) -> None:
        specs, examples = {}, dict[str, Sequence[int]]()
        for leaf, value, spec in zip(leaves, self.values, self._leaf_specs, strict=True):
            if isinstance(value, torch.Tensor):
                require_ordinary(value)
                specs[leaf.label], examples[leaf.label] = spec, value.shape
            elif spec is not None and type(spec) is not Ragged:
                specs[leaf.label], examples[leaf.label] = spec, (value,)
            else:
                leaf.constant, leaf.shown = fingerprint(value), reprlib.repr(value)
        shapes = ShapePattern(self.env, specs, examples, self._specs.assume).shapes
        first: dict[int, int] = {}
        for index, (leaf, value) in enumerate(zip(leaves, self.values, strict=True)):
            if not isinstance(value, torch.Tensor):
                (leaf.size,) = shapes.get(leaf.label, (None,))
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

            def symbol(role: str, hint: int, place: str = self._places[index]) -> Size:
                return self.env.symbol(self._specs.name(f"{place}_{role}"), hint)

            static = self._leaf_specs[index] is None
            leaf.meta = meta_like(value, shapes[leaf.label], None if static else symbol)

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
        for index in essential:
            leaf = leaves[index]
            if leaf.same_as is None:
                leaf.in_graph, self.nodes[index] = True, builder.placeholder(self._places[index])
                if isinstance(leaf.size, SymInt):
                    describe(self.nodes[index], number=leaf.size)
            node = self.nodes[index if leaf.same_as is None else leaf.same_as]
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
        values = []
        for index, (leaf, value) in enumerate(zip(self.signature.leaves, self.values, strict=True)):
            if leaf.meta is not None:
                value = recorder.converter.convert(value, leaf.meta)
                value._history.tracked, value._memory.varies = leaf.requires_grad, True
                value._source = self.nodes[index if leaf.same_as is None else leaf.same_as]
            elif leaf.size is not None:
                value = recorder.scalars.to_torch(leaf.size)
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
