"""One `torch.cond`. Its sides must give new tensors alike in rank and strides, so each result
crosses as a flat copy and gets its shape back outside.
"""

from math import prod
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals.exporting.programs import COND
from symshape.bridge.internals.graphs.modules import append_node, graph_module
from symshape.tracer.ir.meta import Meta
from symshape.tracer.lowering.scope import Scope

aten = torch.ops.aten


def _in_memory_order(meta: Meta) -> Meta:
    return meta.new([meta.shape[dim] for dim in meta.order])


def flattened(scope: Scope, node: fx.Node, meta: Meta, flat: Any) -> fx.Node:
    tensor, value = scope.find(node), scope.symbols.tensor(_in_memory_order(meta))
    if not meta.row_major:
        tensor = scope.call(aten.permute.default, (tensor, list(meta.order)), value)
    options = {"memory_format": torch.contiguous_format}
    copy = scope.call(aten.clone.default, (tensor,), value, options)
    # torch must find one formula for the length on both sides. A view would compare it with the
    # example's number of elements, even on the side that the example does not take.
    return scope.call(aten.as_strided.default, (copy, [scope.value(prod(meta.shape))], [1]), flat)


def shaped(scope: Scope, flat: fx.Node, meta: Meta) -> fx.Node:
    stored = _in_memory_order(meta)
    shape, value = scope.value(stored.shape), scope.symbols.tensor(stored)
    tensor = scope.call(aten.view.default, (flat, shape), value)
    if meta.row_major:
        return tensor
    back = [meta.order.index(dim) for dim in range(meta.rank)]
    return scope.call(aten.permute.default, (tensor, back), scope.symbols.tensor(meta))


def add_cond(
    scope: Scope, holds: Any, sides: list[Scope], values: list[Any], has_gradients: bool
) -> tuple[fx.Node, fx.Node | None]:
    """The `cond`, and perhaps a zero to add to its results, whose gradient is an error.

    Given a tensor that requires grad, a `cond` traces both sides in each call, and raises if one
    does not suit the sizes. So it gets none.
    """
    operands = list(dict.fromkeys(outer for side in sides for outer in side.lifted))
    functions = []
    for side, way in zip(sides, ("true", "false"), strict=True):
        for outer in reversed(operands):  # both take the same, in the same order
            first, placeholder = next(iter(side.graph.nodes)), side.lift(outer)
            if first is not placeholder:
                first.prepend(placeholder)
        name = f"{way}_graph_{len(scope.branches) // 2}"
        scope.branches[name] = graph_module(side.branches, side.graph)
        functions.append(append_node(scope.graph, name, "get_attr", name, (), {}))
        functions[-1].meta.update(scope.places.meta)
    stop = None
    for position, operand in enumerate(operands if has_gradients and not scope.outer else ()):
        if isinstance(value := operand.meta["val"], torch.Tensor) and value.is_floating_point():
            operands[position] = scope.call(aten.detach.default, (operand,), value)
            zero = _without_derivative(scope, operand)
            stop = (
                zero
                if stop is None
                else scope.call(aten.add.Tensor, (stop, zero), zero.meta["val"])
            )
    return scope.call(COND, (holds, *functions, tuple(operands)), tuple(values)), stop


def _without_derivative(scope: Scope, tensor: fx.Node) -> fx.Node:
    """`tensor[None][:0].sum() // 1`, which reads no data. torch has no derivative for `//`."""
    value = tensor.meta["val"]

    def shaped_as(*shape: Any) -> Any:
        return scope.symbols.dense(shape, range(len(shape)), value)

    outer = scope.call(aten.unsqueeze.default, (tensor, 0), shaped_as(1, *value.shape))
    empty = scope.call(aten.slice.Tensor, (outer, 0, 0, 0), shaped_as(0, *value.shape))
    zero = scope.call(aten.sum.default, (empty,), shaped_as())
    return scope.call(aten.floor_divide.default, (zero, 1), shaped_as())
