"""Given new values for a view, the new values of the tensor that it is a view of."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import fx

from symshape.ledger.functions import sym_ite, sym_sum
from symshape.ledger.values import SymInt
from symshape.shapes.sizes import decide, follow, roughly, wrap_dim
from symshape.tracer.functional.aliasing import Handle
from symshape.tracer.ir.info import info_of, tensor_of
from symshape.tracer.ir.meta import Meta

aten = torch.ops.aten

# Adds a call to the graph. Its arguments may be symbolic sizes.
Emit = Callable[..., fx.Node]
# Takes `emit`, the view, a function that gives its parent's old values, and its own new values.
Inverse = Callable[[Emit, Handle, Callable[[], fx.Node], fx.Node], fx.Node]

INVERSES: dict[Any, Inverse] = {}


def _inverts(*ops: Any) -> Callable[[Inverse], Inverse]:
    def register(inverse: Inverse) -> Inverse:
        INVERSES.update(dict.fromkeys(ops, inverse))
        return inverse

    return register


def _argument(view: Handle, position: int, name: str, default: Any = None) -> Any:
    args, kwargs = view.how.args, view.how.kwargs
    return args[position] if position < len(args) else kwargs.get(name, default)


@_inverts(aten.alias.default, aten.detach.default, aten.contiguous.default)
def _same(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    return new


@_inverts(
    *(aten.view.default, aten._unsafe_view.default, aten.reshape.default, aten.unsqueeze.default),
    *(aten.flatten.using_ints, aten.unflatten.int, aten.ravel.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
)
def _regrouped(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    return emit(aten.reshape.default, new, list(view.source.meta.shape))


@_inverts(aten.t.default, aten.transpose.int, aten.swapaxes.default, aten.swapdims.default)
@_inverts(aten.mT.default, aten.numpy_T.default, aten.matrix_H.default, aten.mH.default)
def _own_inverse(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    return emit(view.how.op, new, *view.how.args, **view.how.kwargs)


@_inverts(aten.permute.default)
def _permuted(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    dims = [wrap_dim(dim, view.meta.rank) for dim in _argument(view, 0, "dims")]
    return emit(aten.permute.default, new, [dims.index(dim) for dim in range(len(dims))])


_SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.diagonal.default: aten.diagonal_scatter.default,
}


@_inverts(*_SCATTERS)
def _scattered(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    return emit(_SCATTERS[view.how.op], old(), new, *view.how.args, **view.how.kwargs)


@_inverts(aten.select.int, aten.unbind.int)
def _selected(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    index = _argument(view, 1, "index") if view.how.part is None else view.how.part
    dim = wrap_dim(_argument(view, 0, "dim", 0), view.source.meta.rank)
    return emit(aten.select_scatter.default, old(), new, dim, index)


@_inverts(aten.narrow.default)
def _narrowed(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    dim, start = _argument(view, 0, "dim"), _argument(view, 1, "start")
    start = cast(SymInt, info_of(start).number) if isinstance(start, fx.Node) else start
    negative = decide(start < 0)
    size = view.source.meta.shape[dim]
    first = sym_ite(start < 0 if negative is None else negative, start + size, start)
    return _window(emit, view, old(), new, dim, first)


@_inverts(aten.split.Tensor, aten.split.sizes, aten.split_with_sizes.default)
@_inverts(aten.chunk.default, aten.tensor_split.sections)
def _split(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    dim, earlier = (
        _argument(view, 1, "dim", 0),
        list(cast(fx.Node, view.split).users)[: view.how.part],
    )
    first = sym_sum([tensor_of(part).shape[dim] for part in earlier])
    return _window(emit, view, old(), new, dim, first)


def _window(emit: Emit, view: Handle, old: fx.Node, new: fx.Node, dim: int, first: Any) -> fx.Node:
    dim = wrap_dim(dim, view.meta.rank)
    return emit(aten.slice_scatter.default, old, new, dim, first, first + view.meta.shape[dim])


# These look at the same numbers as another dtype. The second of each pair undoes the first.
CASTS = {
    aten.view_as_real.default: aten.view_as_complex.default,
    aten.view_as_complex.default: aten.view_as_real.default,
}


@_inverts(*CASTS)
def _cast(emit: Emit, view: Handle, old: Any, new: fx.Node) -> fx.Node:
    dense = emit(aten.clone.default, new, memory_format=torch.contiguous_format)
    return emit(CASTS[view.how.op], dense)


def addresses(emit: Emit, meta: Meta) -> fx.Node:
    """For each element of a tensor, its position in the storage."""
    total = emit(aten.full.default, [], meta.offset, dtype=torch.int64, device=meta.device)
    for size, stride in zip(meta.shape, meta.strides, strict=True):
        steps = emit(aten.mul.Tensor, emit(aten.arange.default, size, device=meta.device), stride)
        total = emit(aten.add.Tensor, emit(aten.unsqueeze.default, total, -1), steps)
    return total


def put(emit: Emit, flat: fx.Node, positions: fx.Node, values: fx.Node) -> fx.Node:
    positions, values = (emit(aten.reshape.default, node, [-1]) for node in (positions, values))
    return emit(aten.index_put.default, flat, [positions], values)


def has_distinct_elements(meta: Meta) -> bool:
    """Whether no two elements share an address. It guards on what that rests on."""
    if meta.dense:
        return True
    dims: Sequence[Any] = list(zip(meta.shape, meta.strides, strict=True))
    span = 1
    for size, stride in sorted(dims, key=lambda dim: roughly(dim[1])):
        if not follow((size <= 1) | (stride >= span)):
            return False
        span = span + (size - 1) * stride
    return True
