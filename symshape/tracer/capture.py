"""Runs a program once on fake tensors, and gives the graph of that run."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals import tracing as internals
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.env.ledger import Ledger
from symshape.errors import UnsupportedError
from symshape.shapes.sizes import simplified_shape
from symshape.tracer.functions import FunctionMode
from symshape.tracer.inputs import Inputs, Leaf
from symshape.tracer.isolation import Modules, Snapshot
from symshape.tracer.recorder import Recorder
from symshape.tracer.trees import Key, Tree, parts

aten = torch.ops.aten

_LITERAL_TYPES = (int, bool, str, type(None))


class Capture(NamedTuple):
    graph: fx.GraphModule
    captured: dict[str, Any]
    output_shapes: Any
    read: set[str]
    no_backward: str | None


def capture(ledger: Ledger, model: Callable[..., Any], inputs: Inputs) -> Capture:
    modules = Modules(model)
    recorder = Recorder(ledger, modules.name_of)
    arguments = _fake_arguments(recorder, inputs)
    args = list(arguments.values())[: inputs.positional_count]
    kwargs = dict(list(arguments.items())[inputs.positional_count :])
    containers = Snapshot(into_modules=False)
    containers.add((*arguments.values(),))
    leaves: list[Any] = []
    with modules.protected():
        try:
            with _tracing(recorder):
                result = model(*args, **kwargs)
            tree = Tree.of(result, leaves)
        finally:
            changed = containers.restore()
    if recorder.scalars.refusals:
        error = recorder.scalars.refusals[0]
        raise type(error)(f"{error}. (The program caught this error, which a real run never sees.)")
    if changed:
        raise UnsupportedError(
            "the program changes a list, dict or object among its arguments, which a graph cannot "
            "do. Have it work on a copy, and return that"
        )
    builder = recorder.builder
    builder.flush_asserts()
    builder.graph.output(_output(recorder, tree, iter(leaves)))
    modules.require_stateless(builder.attributes.values())
    shapes = (
        tree.build(_shape_of(recorder, leaf) for leaf in leaves)
        if tree.cls is not torch.Size
        else None
    )
    graph = fx.GraphModule(builder.attributes, builder.graph)
    return Capture(graph, builder.attributes, shapes, recorder.read, recorder.no_backward)


@contextmanager
def _tracing(recorder: Recorder) -> Iterator[None]:
    # Autocast's cache would keep fake copies of the weights, and hide real ones from the graph.
    cached = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        functions = FunctionMode(recorder)
        with internals.announced_as_compiling(), internals.below_autograd(), functions, recorder:
            yield
    finally:
        torch.set_autocast_cache_enabled(cached)
        torch.clear_autocast_cache()


def _fake_arguments(recorder: Recorder, inputs: Inputs) -> dict[str, Any]:
    builder, values = recorder.builder, []
    placeholders = {name: builder.placeholder(name) for name in inputs.trees}
    sizes: list[tuple[fx.Node, int | None]] = []  # where the graph finds each size of the pattern
    for leaf in inputs.leaves:
        if not leaf.sized:
            values.append(leaf.constant)
            continue
        node = _reach(recorder, placeholders[leaf.argument], leaf)
        if leaf.meta is None:
            values.append(recorder.scalars.to_torch(inputs.pattern.shapes[leaf.label][0]))
            sizes.append((node, None))
            continue
        tensor = recorder.fake(leaf.meta)
        tensor.source, tensor.tracks_grad = node, leaf.requires_grad
        node.meta["shape"], node.meta["dtype"] = leaf.meta.shape, leaf.meta.dtype
        recorder.inputs.append(tensor)
        values.append(tensor)
        sizes += [(node, dim) for dim in range(leaf.meta.rank)]
    for symbol, position, factor, rest in inputs.pattern.steps:
        node, dim = sizes[position]
        if dim is not None:
            node = builder.operator(aten.sym_size.int, (node, dim), {})
        if rest.value != 0:
            node = builder.call(operator.sub, node, builder.exactly(rest))
        if factor.value != 1:
            node = builder.call(operator.floordiv, node, builder.exactly(factor))
        builder.bind(symbol, node)
    remaining = iter(values)
    return {name: tree.build(remaining) for name, tree in inputs.trees.items()}


def _reach(recorder: Recorder, node: fx.Node, leaf: Leaf) -> fx.Node:
    for key in leaf.path:
        if not key.attribute and type(key.name) in _LITERAL_TYPES:
            node = recorder.builder.call(operator.getitem, node, key.name)
        else:
            node = recorder.builder.call(_part_getter(key), node)
    return node


def _part_getter(key: Key) -> Callable[[Any], Any]:
    def get_part(container: Any) -> Any:
        return parts(container)[key]

    return get_part


def _output(recorder: Recorder, tree: Tree, leaves: Iterator[Any]) -> Any:
    """The graph's form of a result. Other types than tuple, list and dict need a call to build."""
    if tree.cls is None:
        leaf = next(leaves)
        if isinstance(leaf, (torch.Tensor, *TORCH_SCALARS, float)) or type(leaf) in _LITERAL_TYPES:
            return recorder.value(leaf)
        return recorder.builder.call(_builder(lambda: leaf))
    children = [_output(recorder, child, leaves) for _, child in tree.children]
    if tree.cls is tuple:
        return tuple(children)
    shallow = Tree(tree.cls, tuple((key, Tree()) for key, _ in tree.children), tree.default_factory)
    # A list or dict in a graph comes back as fx's immutable kind, unless a call rebuilds it.
    return recorder.builder.call(_builder(lambda *items: shallow.build(iter(items))), *children)


def _builder(function: Callable[..., Any]) -> Callable[..., Any]:
    def build_result(*items: Any) -> Any:
        return function(*items)

    return build_result


def _shape_of(recorder: Recorder, leaf: Any) -> Sequence[Any] | None:
    return (
        simplified_shape(recorder.meta_of(leaf).shape) if isinstance(leaf, torch.Tensor) else None
    )
