"""Operations that run along one dimension and keep it: softmax, scans, sorting and shifts."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.aliasing import derive, mutate
from symshape.nested.core.packing import canonical_dim, canonical_dims
from symshape.nested.core.registry import function_named, name_of, rule, unsupported
from symshape.nested.core.rows import Rows
from symshape.nested.core.tensor import NestedTensor, read_values, unwrap, wrap
from symshape.nested.kernels import selection
from symshape.nested.kernels.arguments import block_dim, by_name, call_by_length, listed
from symshape.nested.kernels.assignment import writing_back
from symshape.nested.kernels.broadcasting import align, require_same_rows
from symshape.nested.kernels.buckets import Operand
from symshape.nested.kernels.precision import widened
from symshape.nested.kernels.results import in_form_of, map_parts, parts_of
from symshape.nested.kernels.rowwise import by_rows
from symshape.nested.kernels.segments import Segments, column
from symshape.nested.ops.joining import with_filler

# With more rows than this, a scan is quicker on lengths rounded up to powers of two.
_FEW_ROWS = 16
# On the CPU, a dense call costs about as much as moving this many elements a few times.
_ELEMENTS_PER_CALL = 2**13


def _within_rows(func: Any, x: NestedTensor, dim: Any) -> int:
    if dim is None:
        raise unsupported(f"{name_of(func)} without a dimension", "Give dim")
    place = canonical_dim(dim, x.dim())
    if place == x._packing.batch_dim:
        raise unsupported(
            f"{name_of(func)} along the batch: rows of different lengths do not line up",
            "Use to_padded_tensor()",
        )
    return place


def _along_dense(name: str, x: NestedTensor, dim: int, options: dict[str, Any]) -> Any:
    result = function_named(name)(unwrap(x), dim=x._packing.values_dim(dim), **options)
    return map_parts(result, lambda values: wrap(values, x._packing))


@rule("softmax log_softmax")
def _softmax(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Tensor:
    options, name = by_name(func, "dim dtype", args, kwargs), name_of(func)
    dim, dtype = _within_rows(func, x, options.get("dim")), options.get("dtype")
    if dim not in x._packing.ragged_dims:
        return _along_dense(name, x, dim, {"dtype": dtype})  # type: ignore[no-any-return]
    values = unwrap(x)
    dtype = getattr(torch, name)(values.new_ones(1), 0, dtype=dtype).dtype
    segments = Segments.along_dim(x._packing, dim, values.shape[0])
    result = segments.softmax(widened(values.to(dtype)), log=name == "log_softmax")
    return wrap(result.to(dtype), x._packing)


def _has_large_blocks(values: Tensor, rows: Rows) -> bool:
    """Whether a dense call for each distinct length costs little beside the work."""
    if rows.host is None or not values.is_cpu:
        return False
    return values.numel() > _ELEMENTS_PER_CALL * min(rows.batch, rows.host.longest)


def _grown_to_powers_of_two(values: Tensor, rows: Rows) -> tuple[Tensor, Rows, Tensor]:
    """The values with ones after each row, their rows, and where the original items are."""
    powers = 1 << np.frexp(rows.each - 1.0)[1].astype(np.int64)
    longer = rows.resized(powers * (rows.each > 0))
    kept = rows.counted_from(longer.offsets)
    fillers = kept.new_full((longer.total,), rows.total)
    items = fillers.index_copy(0, kept, rows.count_to(rows.total))
    return with_filler(values, 1).index_select(0, items), longer, kept


@rule("cumsum cumprod logcumsumexp cummax cummin")
def _scan(func: Any, x: NestedTensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    name, dim, packing = name_of(func), _within_rows(func, x, dim), x._packing
    options = {} if dtype is None else {"dtype": dtype}
    if dim not in packing.ragged_dims:
        return _along_dense(name, x, dim, options)
    sample = getattr(torch, name)(x._values.new_ones(1), 0, **options)
    samples = parts_of(sample)
    values, rows = unwrap(x).to(samples[0].dtype), packing.rows[0]
    layout, kept = packing.rows, None
    has_many_rows = len(packing.rows) == 1 and rows.host is not None and rows.batch > _FEW_ROWS
    if has_many_rows and not _has_large_blocks(values, rows):
        # What follows an item does not change its result, so rows may grow to share a length.
        values, longer, kept = _grown_to_powers_of_two(values, rows)
        layout = (longer,)
    operand, layouts = Operand(values, layout), [layout] * len(samples)
    scanned = call_by_length(name, operand, layouts, {"dim": block_dim(x, dim)})
    results = [wrap(v if kept is None else v.index_select(0, kept), packing) for v in scanned]
    return in_form_of(sample, results)


def _starts(rows: Rows, like: Tensor) -> Tensor:
    """For each item, the number of the first in its row, to broadcast against `like`."""
    return column(rows.spread(rows.offsets), like)


def _sorted_places(x: NestedTensor, descending: bool) -> Tensor:
    """The places of each row's items, in the order of their values."""
    values, layout = read_values(x).detach(), x._packing.rows
    if _has_large_blocks(values, layout[0]):
        options = {"dim": 1, "stable": True, "descending": descending}
        return call_by_length("argsort", Operand(values, layout), [layout], options)[0]
    by_value = values.argsort(dim=0, stable=True, descending=descending)
    by_row = layout[0].row_ids()[by_value].argsort(dim=0, stable=True)
    return by_value.gather(0, by_row) - _starts(layout[0], values)


@rule("sort argsort topk")
def _sort(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    name = name_of(func)
    parameters = "k dim largest sorted" if name == "topk" else "dim descending"
    options = by_name(func, parameters, args, kwargs)
    dim, packing = _within_rows(func, x, options.pop("dim", -1)), x._packing
    if dim not in packing.ragged_dims:
        return _along_dense(name, x, dim, options)
    if len(packing.rows) > 1:
        return by_rows(func, x, dim=dim, **options)
    if name == "topk":
        return _top_items(x, options["k"], options.get("largest", True))
    places = _sorted_places(x, options.get("descending", False))
    if name == "argsort":
        return wrap(places, packing)
    values = unwrap(x).gather(0, places + _starts(packing.rows[0], places))
    return torch.return_types.sort((wrap(values, packing), wrap(places, packing)))


def _top_items(x: NestedTensor, k: int, largest: bool) -> Any:
    rows = x._packing.rows[0]
    rows.require_length(k, ShapeError, f"topk needs rows of length {k} or more")
    firsts = (rows.offsets[:-1, None] + rows.count_to(k)).flatten()
    places = _sorted_places(x, largest).index_select(0, firsts)
    found = (unwrap(x).gather(0, places + _starts(rows, places).index_select(0, firsts)), places)
    best, places = (selection.as_dense(part, x._packing, k) for part in found)
    return torch.return_types.topk((best, places))


@rule("flip")
def _flip(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Tensor:
    dims, packing = canonical_dims(listed(args, kwargs), x.dim()), x._packing
    dense = [packing.values_dim(dim) for dim in dims if dim not in packing.outer_dims]
    result = wrap(unwrap(x).flip(dense), packing) if dense or not dims else x
    ragged = [dim for dim in dims if dim in packing.ragged_dims]
    if ragged and len(packing.rows) > 1:
        result = by_rows(torch.flip, result, ragged)
    elif ragged:
        rows = packing.rows[0]
        result = selection.take(result, rows, rows.spread(rows.lengths()) - 1 - rows.positions())
    if packing.batch_dim in dims:
        result = selection.pick_rows(result, packing.batch - 1 - packing.rows[0].numbers())
    return result


@rule("roll")
def _roll(func: Any, x: NestedTensor, shifts: Any, dims: Any = ()) -> Tensor:
    steps, places = listed([shifts], {}), listed([dims], {})
    if not places or len(steps) != len(places):
        raise unsupported("roll without a dimension for each shift", "Give dims")
    packing = x._packing
    for step, place in zip(steps, places, strict=True):
        dim = canonical_dim(place, x.dim())
        if dim == packing.batch_dim:
            x = selection.pick_rows(x, (packing.rows[0].numbers() - step) % packing.batch)
        elif dim in packing.ragged_dims and len(packing.rows) > 1:
            x = by_rows(torch.roll, x, step, dim)
        elif dim in packing.ragged_dims:
            rows = x._packing.rows[0]
            x = selection.take(x, rows, (rows.positions() - step) % rows.spread(rows.lengths()))
        else:
            x = wrap(unwrap(x).roll(step, packing.values_dim(dim)), x._packing)
    return x


@rule("diff")
def _diff(
    func: Any, x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    if n < 0:
        raise ShapeError(f"diff needs an order that is not negative, not {n}")
    if n and (prepend is not None or append is not None):
        x = torch.cat([part for part in (prepend, x, append) if part is not None], dim)
    assert isinstance(x, NestedTensor)
    dim, packing = _within_rows(func, x, dim), x._packing
    if dim not in packing.ragged_dims:
        return _along_dense("diff", x, dim, {"n": n})  # type: ignore[no-any-return]
    if len(packing.rows) > 1:
        return by_rows(torch.diff, x, n, dim)  # type: ignore[no-any-return]
    rows = packing.rows[0]
    shorter = rows.resized((rows.each - n).clip(min=0))
    firsts = shorter.counted_from(rows.offsets)
    windows = unwrap(x)[firsts[:, None] + rows.count_to(n + 1)]
    return wrap(windows.diff(n, 1).squeeze(1), packing.over(shorter))


def _dense_dim(func: Any, x: NestedTensor, dim: Any) -> int:
    place = _within_rows(func, x, dim)
    if place in x._packing.ragged_dims:
        raise unsupported(f"{name_of(func)} along a ragged dimension")
    return x._packing.values_dim(place)


@rule(F.glu)
def _glu(func: Any, x: NestedTensor, dim: int = -1) -> Any:
    if _within_rows(func, x, dim) in x._packing.ragged_dims:
        return by_rows(func, x, dim)
    return wrap(func(unwrap(x), _dense_dim(func, x, dim)), x._packing)


@rule("cross")
def _cross(func: Any, x: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    first, second = torch.broadcast_tensors(x, other)
    inner = _dense_dim(func, first, -1 if dim is None and func is torch.linalg.cross else dim)
    packed, packing = align((first, second))
    return wrap(torch.linalg.cross(*packed, dim=inner), packing)


@rule("index_fill index_add index_copy")
def _update_at(func: Any, x: Tensor, dim: int, index: Tensor, source: Any, **kwargs: Any) -> Tensor:
    dense_source = isinstance(source, Tensor) and source.dim() and type(source) is not NestedTensor
    if not isinstance(x, NestedTensor) or isinstance(index, NestedTensor):
        raise unsupported(
            f"{name_of(func)} on a dense tensor, or at a jagged index", "Use scatter()"
        )
    if _within_rows(func, x, dim) in x._packing.ragged_dims or dense_source:
        return by_rows(func, x, dim, index, source, **kwargs)  # type: ignore[no-any-return]
    require_same_rows(x, source)
    (values, source), packing = align((x, source))
    return wrap(func(values, _dense_dim(func, x, dim), index, source, **kwargs), packing)


def _coordinate(x: NestedTensor, dim: int) -> Tensor:
    """Each element's index along `dim`, to broadcast against the values."""
    packing, values = x._packing, x._values
    if dim in packing.outer_dims:
        return column(packing.coordinates(values.shape[0])[packing.outer_dims.index(dim)], values)
    inner = packing.values_dim(dim)
    return packing.rows[0].count_to(values.shape[inner]).view(-1, *[1] * (values.dim() - 1 - inner))


@rule("tril triu tril_ triu_")
def _triangle(func: Any, x: NestedTensor, diagonal: int = 0) -> Tensor:
    above = _coordinate(x, x.dim() - 1) - _coordinate(x, x.dim() - 2)
    outside = above > diagonal if name_of(func).startswith("tril") else above < diagonal
    if name_of(func).endswith("_"):
        return mutate(x, lambda values: values.masked_fill_(outside, 0))
    return wrap(unwrap(x).masked_fill(outside, 0), x._packing)


@rule(torch.diagonal, Tensor.diagonal)
def _diagonal(func: Any, x: NestedTensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    dims, packing = canonical_dims((dim1, dim2), x.dim()), x._packing
    if not set(dims) & set(packing.ragged_dims):
        inner = [_dense_dim(func, x, dim) for dim in dims]
        return derive(x, lambda values: values.diagonal(offset, *inner), packing.without(dims))
    dims = [_within_rows(func, x, dim) for dim in dims]
    result = by_rows(torch.diagonal, x, offset, *dims)
    return writing_back(result, x, lambda source: source.diagonal(offset, *dims))
