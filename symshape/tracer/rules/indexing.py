"""Operators that gather, join or repeat elements."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import torch

from symshape import shapes
from symshape.bridge.internals.tracing import schema_of
from symshape.shapes.sizes import (
    Shape,
    Size,
    follow,
    known,
    likely,
    require,
    simplified_shape,
    with_size,
    wrap_dim,
)
from symshape.shapes.strides import channels_last_order
from symshape.tracer.ir.meta import MASK_DTYPES, Meta, Same
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule

_INDEX_DTYPES = (torch.int64, torch.int32)


def _require_indices(index: Meta) -> None:
    require(index.dtype in _INDEX_DTYPES, "indices must be int64 or int32, got {}", index)


@rule("cat concat concatenate")
def cat(call: Call, parts: Sequence[Meta], dim: int = 0) -> Meta:
    require(bool(parts), "cannot concatenate an empty list")
    # torch skips an empty vector, whatever the rank of the others.
    rank = max(part.rank for part in parts)
    kept = [part for part in parts if not (part.rank == 1 < rank and bool(part.shape[0] == 0))]
    dtype = reduce(torch.promote_types, [part.dtype for part in parts])
    if all(part.rank == 1 and known(part.shape[0] == 0) for part in parts):
        return parts[0].new(dtype=dtype)
    shape = shapes.concatenate([part.shape for part in kept], dim)
    last = rank in (4, 5) and all(part.order == channels_last_order(rank) for part in parts)
    certain = all(part.certain for part in parts) and not (
        last and any(map(_may_pass_for_row_major, parts))
    )
    order = channels_last_order(rank) if last else None
    return kept[0].new(shape, dtype, order=order, certain=certain)


def _may_pass_for_row_major(x: Meta) -> bool:
    return not (x.dense and known(x.shape[1] > 1) and known(prod(x.shape[2:]) > 1))


@rule("stack")
def stack(call: Call, parts: Sequence[Meta], dim: int = 0) -> Meta:
    require(bool(parts), "cannot stack an empty list")
    dim = wrap_dim(dim, parts[0].rank + 1)
    shape = shapes.concatenate([(*p.shape[:dim], 1, *p.shape[dim:]) for p in parts], dim)
    dtype = reduce(torch.promote_types, [part.dtype for part in parts])
    return parts[0].new(shape, dtype, certain=all(p.certain and p.row_major for p in parts))


@rule("repeat")
def repeat(call: Call, x: Meta, counts: Shape) -> Meta:
    require(len(counts) >= x.rank, "cannot repeat {} by {}: too few counts", x, counts)
    for count in counts:
        require(count >= 0, "cannot repeat {} by {}", x, counts)
    shape = (1,) * (len(counts) - x.rank) + x.shape
    return x.new(simplified_shape(size * count for size, count in zip(shape, counts, strict=True)))


@rule("embedding")
def embedding(call: Call, weight: Meta, index: Meta, *options: Any) -> Meta:
    _require_indices(index)
    require(weight.rank == 2, "an embedding table needs 2 dimensions, got {}", weight)
    return weight.new((*index.shape, weight.shape[1]))


@rule("index_select")
def index_select(call: Call, x: Meta, dim: int, index: Meta) -> Meta:
    _require_indices(index)
    require(index.rank <= 1, "index_select needs a vector of indices, got {}", index)
    require(x.rank > 0 or index.numel == 1, "cannot take the indices {} from a scalar", index)
    dim = wrap_dim(dim, x.rank)
    return x.new(with_size(x.shape, dim, index.numel) if x.rank else ())


@rule("gather")
def gather(call: Call, x: Meta, dim: int, index: Meta, sparse_grad: bool = False) -> Meta:
    # torch checks nothing if there are no indices.
    if not (likely(index.numel == 0) and follow(index.numel == 0)):
        _require_indices(index)
        problem, dim = "cannot gather from {} with the indices {}", wrap_dim(dim, x.rank)
        require(max(x.rank, 1) == max(index.rank, 1), problem, x, index)
        for other, (size, taken) in enumerate(zip(x.shape, index.shape, strict=False)):
            require(other == dim or taken <= size, problem, x, index, unless=index.numel == 0)
    return x.new(index.shape)


@rule("topk")
def topk(call: Call, x: Meta, k: Size, dim: int = -1, *options: bool) -> tuple[Meta, Meta]:
    dim = wrap_dim(dim, x.rank)
    for condition in (k >= 0, k <= (x.shape[dim] if x.rank else 1)):
        require(condition, "cannot take the top {} in dimension {} of {}", k, dim, x)
    shape = simplified_shape(with_size(x.shape, dim, k)) if x.rank else ()
    return x.new(shape), x.new(shape, torch.int64)


def _indexed_dims(x: Meta, indices: Sequence[Meta | None]) -> list[int]:
    dims, dim = list[int](), 0
    for index in indices:
        mask = index is not None and index.dtype in MASK_DTYPES
        span = range(dim, dim + (index.rank if index and mask else 1))
        require(span.stop <= x.rank, "too many indices for {}", x)
        if index is not None:
            dims += span
            if mask:
                for size, expected in zip(index.shape, x.shape[dim : span.stop], strict=True):
                    require(size == expected, "the mask {} does not fit {}", index, x)
            else:
                _require_indices(index)
        dim = span.stop
    return dims


def _indexed_shape(x: Meta, dims: list[int], picked: Shape) -> Shape:
    """The picked dimensions stand in for the indexed ones if those touch, and come first if not."""
    at = dims[0] if dims and dims[-1] - dims[0] == len(dims) - 1 else 0
    rest = [size for dim, size in enumerate(x.shape) if dim not in dims]
    return (*rest[:at], *picked, *rest[at:])


@rule("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Meta, indices: Sequence[Meta | None]) -> Meta:
    dims = _indexed_dims(x, indices)
    given = [index for index in indices if index is not None]
    masks = [index for index in given if index.dtype in MASK_DTYPES]
    picked = shapes.broadcast(*[index.shape for index in given if index not in masks])
    if masks and not (picked and known(picked[-1] != 1)):
        alone = len(masks) == 1 and (not picked or known(picked[-1] == 1))
        picked = (*picked[:-1], call.unknown(0, masks[0].numel if alone else None))
    plain = all(meta.certain and meta.row_major for meta in call.metas)
    return x.new(_indexed_shape(x, dims, picked), certain=plain)


@rule("index_put_ index_put")
def index_put(
    call: Call, x: Meta, indices: Sequence[Meta | None], values: Meta, accumulate: bool = False
) -> Meta | Same:
    dims = _indexed_dims(x, indices)
    given = [index for index in indices if index is not None]
    require(values.dtype == x.dtype, "cannot put {} into {}: the dtypes differ", values, x)
    if all(index.dtype in _INDEX_DTYPES for index in given):
        shape = _indexed_shape(x, dims, shapes.broadcast(*[index.shape for index in given]))
        shapes.expand(values.shape, (1,) * (values.rank - len(shape)) + tuple(shape))
    if call.op is torch.ops.aten.index_put_.default:
        return Same()
    return x.new(order=x.order, certain=x.certain and x.dense)


@rule("scatter.src scatter.value scatter_add scatter_reduce.two")
@rule("scatter_.src scatter_.value scatter_add_ scatter_reduce_.two")
def scatter(call: Call, x: Meta, dim: int, index: Meta, source: Any, *rest: Any, **kw: Any) -> Any:
    if not (x.rank and index.rank == x.rank) or known(index.numel == 0):
        return NotImplemented
    _require_indices(index)
    problem, dim = "cannot scatter {} into {} with the indices {}", wrap_dim(dim, x.rank)
    if isinstance(source, Meta):
        require((source.dtype, source.rank) == (x.dtype, x.rank), problem, source, x, index)
    for other, taken in enumerate(index.shape):
        limits = [x.shape[other]] if other != dim else []
        for limit in limits + ([source.shape[other]] if isinstance(source, Meta) else []):
            require((taken <= limit) | (index.numel == 0), problem, source, x, index)
    return _updated(call, x)


@rule("index_add index_add_ index_copy index_copy_ index_reduce index_reduce_")
def index_update(
    call: Call, x: Meta, dim: int, index: Meta, source: Meta, *rest: Any, **options: Any
) -> Any:
    require(source.rank > 0 or index.numel == 1, "one value cannot go to the indices {}", index)
    if not (x.rank and source.rank == x.rank and index.rank <= 1):
        return NotImplemented
    _require_indices(index)
    problem, dim = "cannot put {} into {} at the indices {}", wrap_dim(dim, x.rank)
    require(source.dtype == x.dtype, problem, source, x, index)
    for size, expected in zip(source.shape, with_size(x.shape, dim, index.numel), strict=True):
        require(size == expected, problem, source, x, index)
    return _updated(call, x)


@rule("masked_scatter_")
def masked_scatter(call: Call, x: Meta, mask: Meta, source: Meta) -> Same:
    require(mask.dtype == torch.bool, "a mask must have the dtype bool, got {}", mask)
    require(source.dtype == x.dtype, "cannot put {} into {}: the dtypes differ", source, x)
    shapes.expand(mask.shape, x.shape)
    return Same()


def _updated(call: Call, x: Meta) -> Meta | Same:
    return Same() if schema_of(call.op).written else x.new(order=x.order, certain=False)
