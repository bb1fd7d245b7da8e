"""Operations that add, remove, merge or split dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_true

from symshape.errors import RaggedError, ShapeError, UnsupportedError
from symshape.nested.core.aliasing import derive, expose, wrap_shared
from symshape.nested.core.packing import Packing, canonical_dim, canonical_dims
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.rows import (
    require,
    require_same,
    rows_of_size,
)
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels import selection
from symshape.nested.kernels.arguments import listed
from symshape.nested.kernels.assignment import writing_back
from symshape.nested.kernels.broadcasting import is_one, is_ragged, same_size
from symshape.nested.kernels.regrouping import leading_sizes, with_leading_sizes
from symshape.nested.kernels.rowwise import by_rows


@rule("unsqueeze")
def _unsqueeze(func: Any, x: NestedTensor, dim: int) -> Any:
    dim, packing = canonical_dim(dim, x.dim() + 1), x._packing
    return derive(x, lambda v: v.unsqueeze(packing.values_dim(dim)), packing.inserting(dim))


@rule("squeeze")
def _squeeze(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    packing = x._packing
    named = canonical_dims(listed(args, kwargs), x.dim()) if args or kwargs else range(x.dim())
    for dim, rows in zip(packing.ragged_dims, packing.rows, strict=True):
        if dim in named and (args or kwargs):
            if rows.single:
                others = [other - (other > dim) for other in named if other != dim]
                return x.select(dim, 0).squeeze(others)
            message = "squeeze would remove the ragged dimension from only some rows. Use select()"
            require(rows.each != 1, ShapeError, message)
    dims = [dim for dim in named if is_one(x._shape[dim])]
    dense = [dim for dim in dims if dim != packing.batch_dim]
    inner = tuple(map(packing.values_dim, dense))
    result = derive(x, lambda values: values.squeeze(inner), packing.without(dense))
    return selection.one_row(result, 0) if len(dense) < len(dims) else result


@rule("flatten ravel")
def _flatten(func: Any, x: NestedTensor, start_dim: int = 0, end_dim: int = -1) -> Any:
    start, end = canonical_dim(start_dim, x.dim()), canonical_dim(end_dim, x.dim())
    packing = x._packing
    if start > end:
        raise ShapeError("flatten needs start_dim to come no later than end_dim")
    if start == end:
        return x
    if not any(start <= dim <= end for dim in packing.outer_dims):
        inner, merged = (packing.values_dim(start), packing.values_dim(end)), range(start, end)
        return derive(x, lambda values: values.flatten(*inner), packing.without(merged))
    last_outer = start + len(packing.rows)
    if packing.outer_dims == tuple(range(start, last_outer + 1)) and last_outer <= end:
        return expose(x).movedim(0, start).flatten(start, end - len(packing.rows))
    if start == packing.batch_dim == 0 and len(lead := leading_sizes(x)) > 1:
        folded = min(end, len(lead) - 1)
        result = with_leading_sizes(x, [math.prod(lead[: folded + 1]), *lead[folded + 1 :]])
        result = writing_back(result, x, lambda source: source.flatten(0, folded))
        return result.flatten(0, end - folded)
    if start <= packing.batch_dim <= end:
        raise unsupported(
            "flattening the batch unless the ragged dimension comes next and goes with it",
            "Transpose to (batch, ragged, ...) first, or use values()",
        )
    if packing.ragged_dims != (start,):
        return by_rows(torch.flatten, x, start, end)
    return _reshaped(x, [*x._shape[:start], -1, *x._shape[end + 1 :]], start)


@rule("unflatten")
def _unflatten(func: Any, x: NestedTensor, dim: int, sizes: Sequence[int]) -> Any:
    dim, packing = canonical_dim(dim, x.dim()), x._packing
    if dim == packing.batch_dim == 0:
        lead = torch.empty(packing.batch, device="meta").unflatten(0, sizes).shape
        return _reshape(func, x, [*lead, *x._shape[1:]])
    if dim in packing.outer_dims:
        return _reshaped(x, [*x._shape[:dim], *sizes, *x._shape[dim + 1 :]])
    inner = packing.values_dim(dim)
    return derive(x, lambda v: v.unflatten(inner, sizes), packing.inserting(dim, len(sizes) - 1))


@rule("reshape view")
def _reshape(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    shape = listed(args, kwargs)
    if len(shape) == 1 and isinstance(shape[0], torch.dtype):
        if shape[0].itemsize != x.dtype.itemsize:
            raise unsupported("view as a dtype of another size")
        return derive(x, lambda values: values.view(shape[0]), x._packing)
    packing, shape = x._packing, _with_outer_sizes(x, shape)
    if (regrouped := _with_other_batch(x, shape)) is not None:
        return writing_back(regrouped, x, lambda source: source.reshape(shape))
    keeps_batch = (
        len(shape) > 1 and same_size(shape[0], packing.batch) and _unknown(shape) is not None
    )
    if any(map(is_ragged, shape)) or keeps_batch:
        try:
            return _reshaped(x, shape)
        except UnsupportedError:
            if packing.batch_dim or not same_size(shape[0], packing.batch):
                raise
        return writing_back(_across_ragged(x, shape), x, lambda source: source.reshape(shape))
    if packing.outer_dims == tuple(range(len(packing.outer_dims))):
        _require_whole_rows(x, shape)
        return expose(x).reshape(shape)
    if packing.batch_dim or _unknown(shape) != 0:
        raise _cannot_reshape(x, shape)
    return x.flatten(1).flatten().reshape(shape)


def _with_outer_sizes(x: NestedTensor, shape: list[Any]) -> list[Any]:
    """As in `torch.nested`, a -1 among several keeps the batch size or ragged size in its place."""
    unknown = [dim for dim, size in enumerate(shape) if isinstance(size, int) and size == -1]
    kept = [dim for dim in x._packing.outer_dims if dim in unknown][: len(unknown) - 1]
    if len(unknown) - len(kept) > 1:
        raise ShapeError(f"only one dense size can be inferred, in the shape {tuple(shape)}")
    return [x._shape[dim] if dim in kept else size for dim, size in enumerate(shape)]


def _require_whole_rows(x: NestedTensor, shape: list[Any]) -> None:
    """A dense shape that starts with the batch size must not move items between rows."""
    batch, total = x._packing.batch, x._values.shape[0]
    if len(shape) > 1 and same_size(shape[0], batch) and guard_or_true(total != batch):
        message = (
            "reshaping to the batch size and dense sizes needs rows of equal length. Give "
            "x.size(1) or -1 for the ragged size, or use to_padded_tensor()"
        )
        lengths = x._packing.cells(total).each
        require(lengths * batch == total, RaggedError, message)


def _across_ragged(x: NestedTensor, shape: list[Any]) -> Any:
    """Elements move across a ragged dimension, which no view of the values can do."""
    given = [rows_of_size(size, x.device, x._packing.rows) for size in shape if is_ragged(size)]
    sizes = [-1 if is_ragged(size) else size for size in shape[1:]]
    if sizes.count(-1) != 1:
        raise _cannot_reshape(x, shape)
    result = by_rows(torch.unflatten, x.flatten(1), 1, sizes)
    if not given:
        return result
    require_same(given[0], result._packing.rows[0])
    return wrap(unwrap(result), result._packing.over(*given))


def _with_other_batch(x: NestedTensor, shape: list[Any]) -> Any:
    """The reshape, if it moves dense dimensions into the batch or out of it. Else None."""
    ragged = [dim for dim, size in enumerate(shape) if is_ragged(size)]
    cut = ragged[0] if ragged else _unknown(shape)
    if x._packing.batch_dim or not cut or same_size(shape[0], x._packing.batch):
        return None
    lead, count = shape[:cut], math.prod(leading_sizes(x))
    if (unknown := _unknown(lead)) is not None:
        lead[unknown] = count // (-math.prod(lead) or 1)
    if lead[0] == x._packing.batch or math.prod(lead) != count:
        return None
    result, rest = with_leading_sizes(x, lead), shape[cut:]
    sizes = zip(filter(is_ragged, x._shape), filter(is_ragged, result._shape), strict=True)
    for dim, (old, new) in zip(ragged, sizes, strict=False):
        if same_size(shape[dim], old):
            rest[dim - cut] = new
    return result.reshape([*lead, *rest])


@rule("reshape_as view_as")
def _reshape_as(func: Any, x: Tensor, other: Tensor) -> Any:
    if not isinstance(x, NestedTensor):
        assert isinstance(other, NestedTensor)
        return into_rows(x, other._packing, other._values.shape[0], other._values.shape[1:])
    return _reshape(func, x, other.shape)


def into_rows(flat: Tensor, packing: Packing, total: Any, dense: Sequence[Any]) -> NestedTensor:
    """Undoes `flatten(0, 1)`."""
    if flat.dim() > 1 and is_one(flat.shape[0]) and not is_one(total):
        flat = flat[0]
    # A padded batch may have the right number of elements by chance, but not in its first size.
    fits = flat.dim() and (
        guard_or_true(flat.shape[0] == total) or (total and flat.shape[0] % total == 0)
    )
    if not fits or packing.outer_dims != tuple(range(len(packing.outer_dims))):
        raise ShapeError(
            f"cannot reshape the dense {tuple(flat.shape)} to {packing.shape(dense)}, which has "
            f"{total} items. Put the batch and ragged sizes first, or use from_padded()"
        )
    if (unknown := _unknown(dense := list(dense))) is not None and flat.shape[0] == total:
        # Torch cannot infer a size where there are no items.
        dense[unknown] = math.prod(flat.shape[1:]) // (-math.prod(dense) or 1)
    return wrap_shared(flat.reshape(total, *dense), lambda values: values, packing)


def _unknown(shape: list[Any]) -> int | None:
    return next((d for d, size in enumerate(shape) if isinstance(size, int) and size == -1), None)


def _cannot_reshape(x: NestedTensor, shape: list[Any]) -> Exception:
    return unsupported(
        f"reshaping {tuple(x.shape)} to {tuple(shape)}",
        "Keep the batch size, and the number of elements on each side of the ragged size",
    )


def _reshaped(x: NestedTensor, shape: list[Any], unknown: int | None = None) -> Any:
    """A reshape that leaves each row a row. Without a ragged size in `shape`, -1 stands for it."""
    packing, old = x._packing, x._shape
    unknown = _unknown(shape) if unknown is None else unknown
    ragged = [dim for dim, size in enumerate(shape) if is_ragged(size)]
    if not ragged and unknown is not None:
        ragged, unknown = [unknown], None
    batch_dim = packing.batch_dim
    if len(ragged) != len(packing.rows) or batch_dim in ragged or batch_dim >= len(shape):
        raise _cannot_reshape(x, shape)
    place = dict(zip(sorted(packing.ragged_dims), ragged, strict=True)) | {batch_dim: batch_dim}
    new = packing.moved(place.__getitem__)
    sizes = list(shape)
    if unknown == batch_dim:
        sizes[batch_dim] = packing.batch
    elif unknown is not None:
        known = math.prod(s for d, s in enumerate(sizes) if d not in (*new.outer_dims, unknown))
        sizes[unknown] = math.prod(x._values.shape[1:]) // known if known else 0
    before, after = _run_sizes(old, packing), _run_sizes(sizes, new)
    same_order = sorted(place, key=place.__getitem__) == sorted(place)
    if not same_order or sizes[batch_dim] != packing.batch or before[:-1] != after[:-1]:
        raise _cannot_reshape(x, shape)
    dense = [size for dim, size in enumerate(sizes) if dim not in new.outer_dims]
    if before[-1] != after[-1]:
        if len(ragged) > 1 or batch_dim or before[-2] != 1 or not after[-1]:
            raise _cannot_reshape(x, shape)
        new = _rescaled(new, before[-1], after[-1])
    for dim, rows, resized in zip(new.ragged_dims, packing.rows, new.rows, strict=True):
        if is_ragged(given := shape[dim]) and not (rows.host and given == resized.size):
            scale = before[-1] // after[-1] if before[-1] != after[-1] else 1
            expected = rows.size if scale == 1 else rows.size * scale
            if not same_size(given, expected) or scale * after[-1] != before[-1]:
                raise RaggedError(f"cannot reshape {tuple(old)} to {tuple(shape)}: the rows differ")
    total = x._values.shape[0] if len(ragged) > 1 else new.rows[0].total
    return derive(x, lambda values: values.reshape(total, *dense), new)


def _run_sizes(shape: Sequence[Any], packing: Packing) -> list[Any]:
    """The number of elements in each run of dense dimensions around the outer ones."""
    cuts = sorted(packing.outer_dims)
    ends = zip([-1, *cuts], [*cuts, len(shape)], strict=True)
    return [math.prod(shape[start + 1 : stop]) for start, stop in ends]


def _rescaled(packing: Packing, old_width: Any, new_width: Any) -> Packing:
    rows = packing.rows[0]
    elements = rows.each * old_width
    require(elements % new_width == 0, ShapeError, "a row does not divide into items of that size")
    total = rows.total * old_width // new_width
    return packing.over(rows.resized(elements // new_width, total))
