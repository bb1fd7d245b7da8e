"""New tensors in a shape that has a ragged size: `zeros(x.shape)`, `expand()` and their like."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from symshape.bridge.ragged_node import RaggedSize
from symshape.errors import ShapeError
from symshape.ledger.ragged import RUN_BY_ROWS
from symshape.nested.core.aliasing import derive
from symshape.nested.core.packing import Packing, canonical_dim
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.rows import rows_of_size
from symshape.nested.core.tensor import NestedTensor, wrap
from symshape.nested.kernels.arguments import listed
from symshape.nested.kernels.broadcasting import (
    is_one,
    is_ragged,
    pack,
    pack_like,
    require_batch,
    same_size,
)
from symshape.nested.ops.plumbing import leaf
from symshape.nested.ops.repeating import with_rank
from symshape.nested.ops.reshaping import into_rows

# For calls that have no jagged tensor among their arguments, only a ragged size.
_size_rule = partial(rule, table=RaggedSize.rules)


def _packing_of(shape: Sequence[Any], like: Tensor) -> tuple[Packing, Any, list[Any]]:
    """The packing of a tensor of this shape, its number of items, and its dense sizes."""
    own = like._packing if isinstance(like, NestedTensor) else Packing(())
    dims = tuple(dim for dim, size in enumerate(shape) if is_ragged(size))
    if len(dims) > 2 or own.batch_dim in dims or own.batch_dim >= len(shape):
        raise unsupported(
            f"the shape {tuple(shape)}",
            "Put the batch size first, and one or two ragged sizes. Causal attention needs no "
            f"mask, only is_causal=True. {RUN_BY_ROWS}",
        )
    rows = tuple(rows_of_size(shape[dim], like.device, own.rows) for dim in dims)
    for each in rows:
        require_batch(each.batch, rows[0].batch)
    packing = Packing(rows, own.batch_dim, dims)
    if not is_one(shape[own.batch_dim]):
        require_batch(shape[own.batch_dim], packing.batch)
    total = like._values.shape[0] if rows == own.rows else packing.cells().total  # type: ignore[attr-defined]
    return packing, total, [size for d, size in enumerate(shape) if d not in packing.outer_dims]


def _size_and_fill(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if "size" in kwargs:
        return kwargs.pop("size"), *args
    return tuple(args) if isinstance(args[0], (list, tuple)) else (args,)


@rule("new_zeros new_ones new_empty new_full")
@_size_rule("new_zeros new_ones new_empty new_full")
def _new(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    size, *fill = _size_and_fill(args, kwargs)
    source = x._values if isinstance(x, NestedTensor) else x
    if not any(map(is_ragged, size)):
        return func(source, size, *fill, **kwargs)
    packing, total, dense = _packing_of(size, x)
    requires_grad = kwargs.pop("requires_grad", False)
    return leaf(func(source, (total, *dense), *fill, **kwargs), packing, requires_grad)


@_size_rule("zeros ones empty full rand randn")
def _create(func: Any, *args: Any, requires_grad: bool = False, **kwargs: Any) -> Tensor:
    size, *fill = _size_and_fill(args, kwargs)
    packing, total, dense = _packing_of(size, torch.empty(0, device=kwargs.get("device")))
    return leaf(func((total, *dense), *fill, **kwargs), packing, requires_grad)


@_size_rule("randint")
def _random_integers(func: Any, *args: Any, **kwargs: Any) -> Tensor:
    *bounds, size = (*args, kwargs.pop("size")) if "size" in kwargs else args
    return _create(lambda shape, **options: func(*bounds, size=shape, **options), size, **kwargs)


@rule("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
def _filled_like(
    func: Any, x: NestedTensor, *args: Any, requires_grad: bool = False, **kwargs: Any
) -> NestedTensor:
    if kwargs.get("layout") == torch.jagged:
        del kwargs["layout"]
    return leaf(func(x._values, *args, **kwargs), x._packing, requires_grad)


@rule("expand broadcast_to")
@_size_rule("expand broadcast_to")
def _expand(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = listed(args, kwargs)
    x = with_rank(x, len(given))
    if isinstance(x, NestedTensor) and len(x._packing.rows) == 1 and x._packing.rows[0].single:
        (dim,) = x._packing.ragged_dims
        if not same_size(given[dim], -1) and not same_size(given[dim], x._shape[dim]):
            return x.select(dim, 0).unsqueeze(dim).expand(given)
    shape = [own if same_size(new, -1) else new for own, new in zip(x.shape, given, strict=True)]
    if not all(is_one(own) or same_size(own, new) for own, new in zip(x.shape, shape, strict=True)):
        raise ShapeError(f"cannot expand {tuple(x.shape)} to {tuple(given)}")
    if isinstance(x, NestedTensor) and sum(map(is_ragged, shape)) == len(x._packing.rows):
        own = x._packing
        if not same_size(shape[own.batch_dim], own.batch):
            raise unsupported("expanding the batch", "Use repeat()")
        dense = [size for dim, size in enumerate(shape) if dim not in own.outer_dims]
        return derive(x, lambda values: values.expand(-1, *dense), own)
    packing, total, dense = _packing_of(shape, x)
    return wrap(pack(x, packing, len(shape), total).expand(total, *dense), packing)


@rule("expand_as")
def _expand_as(func: Any, x: Tensor, other: Tensor) -> Any:
    if not isinstance(other, NestedTensor):
        raise ShapeError(f"cannot expand {tuple(x.shape)} to the dense {tuple(other.shape)}")
    if isinstance(x, NestedTensor) and x._packing == other._packing and x.dim() == other.dim():
        return _expand(func, x, other.shape)
    return wrap(pack_like(x, other).expand_as(other._values), other._packing)


@_size_rule("repeat")
def _repeat_dense(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    counts = listed(args, kwargs)
    repeated = x.repeat([1 if is_ragged(count) else count for count in counts])
    return repeated.expand([count if is_ragged(count) else -1 for count in counts]).clone()


@_size_rule("view reshape")
def _reshape_dense(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    shape = listed(args, kwargs)
    if same_size(shape[0], -1):
        shape[0] = rows_of_size(next(filter(is_ragged, shape)), x.device).batch
    return into_rows(x, *_packing_of(shape, x))


@_size_rule("unflatten")
def _unflatten_dense(func: Any, x: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim = canonical_dim(dim, x.dim())
    return _reshape_dense(func, x, [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])
