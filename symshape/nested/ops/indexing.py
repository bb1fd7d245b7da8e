"""`x[...]`, assignment to it, and the functions that amount to indexing one dimension."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from symshape.bridge.internals.subclass import is_in_graph, is_symbolic, outside_tracing
from symshape.errors import ShapeError
from symshape.nested.construction import as_jagged
from symshape.nested.conversion import separate_rows
from symshape.nested.core.aliasing import derive
from symshape.nested.core.packing import canonical_dim
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.rows import Vector, alike, on_device, on_host, require, rows_of_size
from symshape.nested.core.tensor import NestedTensor, read_values, unwrap, wrap
from symshape.nested.kernels import selection
from symshape.nested.kernels.assignment import assign, writing_back
from symshape.nested.kernels.broadcasting import (
    align,
    is_one,
    is_ragged,
    pack,
    require_batch,
    require_same_rows,
)
from symshape.nested.kernels.rowwise import by_rows
from symshape.nested.kernels.selection import OutOfRangeError

_ALL = slice(None)


def _is_all(entry: Any) -> bool:
    if not isinstance(entry, slice) or entry.stop is not None:
        return False
    return entry.start in (None, 0) and entry.step in (None, 1)


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or isinstance(entry, (slice, int))


def _is_integer(index: Any) -> bool:
    """Whether torch takes `index` as positions. It takes uint8 as a mask, and refuses the rest."""
    return isinstance(index, Tensor) and index.dtype in (torch.int32, torch.int64)


def _at(dim: int, entry: Any) -> tuple[Any, ...]:
    return (*[_ALL] * dim, entry)


def _entries(x: NestedTensor, index: Any) -> list[Any]:
    """An entry for each dimension of `x`, with any `None` between them."""
    entries: list[Any] = []
    for entry in index if isinstance(index, tuple) else (index,):
        if isinstance(entry, bool):
            raise unsupported("a bool as an index", "Use None to add a dimension")
        if entry is None or entry is ... or isinstance(entry, (slice, int, torch.SymInt)):
            entries.append(entry)
            continue
        if isinstance(entry, NestedTensor):
            raise unsupported("a jagged index here", "Use x[mask] on its own, or gather()")
        empty = isinstance(entry, (list, tuple)) and not entry
        if not isinstance(entry, Tensor):
            with nullcontext() if is_in_graph(x._values) else outside_tracing():
                entry = torch.as_tensor(entry, dtype=torch.int64 if empty else None)
        entry = entry.bool() if entry.dtype == torch.uint8 else entry
        if entry.is_floating_point() or (entry.dtype == torch.bool and entry.dim() != 1):
            raise unsupported("this index", "Index with integers, or with a vector of booleans")
        entries.append(entry if entry.dim() else entry.item())
    gaps = [place for place, entry in enumerate(entries) if entry is ...] or [len(entries)]
    missing = x.dim() - sum(entry is not None and entry is not ... for entry in entries)
    if missing < 0 or len(gaps) > 1:
        raise OutOfRangeError(f"too many indices for the shape {tuple(x.shape)}")
    entries[gaps[0] : gaps[0] + 1] = [_ALL] * missing
    return entries


def _index_rows(x: NestedTensor, index: tuple[Any, ...]) -> Tensor:
    return by_rows(Tensor.__getitem__, x, index, weights=True)  # type: ignore[no-any-return]


def _readable(x: NestedTensor, index: Tensor) -> Vector:
    """`index` as an array if it is on the host, where the lengths are."""
    if index.is_cpu and not is_symbolic(index) and x._packing.rows[0].host is not None:
        return on_host(index)
    return index.to(x.device)


def _moved(x: NestedTensor, entry: Any) -> Any:
    return on_device(_readable(x, entry), x.device) if isinstance(entry, Tensor) else entry


def _index_dim(x: Tensor, dim: int, entry: Any) -> Tensor:
    """`x` with a slice, an integer or a vector applied to one dimension."""
    if not isinstance(x, NestedTensor):
        return x[_at(dim, entry)]
    packing = x._packing
    if dim not in packing.outer_dims:
        inner = _at(packing.values_dim(dim), _moved(x, entry))
        kept = isinstance(entry, (slice, Tensor))
        return derive(x, lambda v: v[inner], packing if kept else packing.without([dim]))  # type: ignore[no-any-return]
    if dim == packing.batch_dim:
        numbers = packing.rows[0].numbers()
        if isinstance(entry, slice):
            if entry.step is not None and entry.step < 1:
                raise ShapeError("a step must be greater than zero. To reverse, use flip()")
            return selection.pick_rows(x, numbers[entry])
        numbers, index = alike(numbers, _readable(x, entry))
        return selection.pick_rows(x, numbers[index] if entry.dtype == torch.bool else index)
    if len(packing.rows) > 1:
        return _index_rows(x, _at(dim, _moved(x, entry)))
    if isinstance(entry, slice):
        return selection.slice_items(x, entry)
    if not isinstance(entry, Tensor):
        return selection.pick_items(x, packing.rows[0].numbers(1) + entry).squeeze(dim)
    if entry.dtype == torch.bool:
        raise unsupported("a dense mask along a ragged dimension", "Use a jagged mask")
    return selection.pick_items(x, _readable(x, entry))


def _index_together(x: NestedTensor, entries: list[Any]) -> Tensor:
    """Index tensors that broadcast against each other, or one of several dimensions."""
    packing = x._packing
    dims = [dim for dim, entry in enumerate(entries) if isinstance(entry, Tensor)]
    adjacent = dims == list(range(dims[0], dims[-1] + 1))
    if adjacent and not any(entry is None for entry in entries):
        if dims[:2] == [0, 1] == list(packing.outer_dims) and all(map(_is_integer, entries[:2])):
            return _at_row_and_place(x, entries[0], entries[1], entries[2:])
        if not set(dims) & set(packing.outer_dims):
            values = unwrap(x)
            picked = values[(*[_ALL] * packing.values_dim(dims[0]), *(entries[d] for d in dims))]
            added = picked.dim() - values.dim()
            rest = [*entries[: dims[0]], *[_ALL] * (len(dims) + added), *entries[dims[-1] + 1 :]]
            return wrap(picked, packing.inserting(dims[0], added))[tuple(rest)]
    if adjacent and _is_all(entries[0]):
        return _index_rows(x, tuple(entries))
    raise unsupported("this mix of index tensors", "Index one dimension at a time, or use gather()")


def _look_up(table: Tensor, index: tuple[Any, ...]) -> Tensor:
    """A dense tensor at jagged integers, as in `table[ids]`."""
    ids = list(itertools.takewhile(lambda entry: isinstance(entry, Tensor), index))
    rest = index[len(ids) :]
    only_slices = all(entry is None or entry is ... or isinstance(entry, slice) for entry in rest)
    if not (only_slices and all(map(_is_integer, ids))):
        raise unsupported("this jagged index into a dense tensor", "Use table[ids], or gather()")
    packed, packing = align(ids)
    return wrap(table[(*packed, *rest)], packing)


def _is_row_and_place(x: NestedTensor, index: tuple[Any, ...]) -> bool:
    """Whether `index` is like `[arange(batch)[:, None], places]`, with jagged places."""
    pair, rest = index[:2], index[2:]
    return (
        x._packing.outer_dims == (0, 1)
        and len(pair) == 2
        and any(isinstance(entry, NestedTensor) for entry in pair)
        and all(map(_is_integer, pair))
        and all(map(_is_basic, rest))
    )


def _at_row_and_place(x: NestedTensor, row: Tensor, place: Tensor, rest: Sequence[Any]) -> Tensor:
    rows = x._packing.rows[0]
    row = selection.within(row, rows.batch, "the batch")
    place = selection.within(place, rows.lengths()[row], "its row")
    return unwrap(x)[(rows.offsets[row] + place, *rest)]


@rule(Tensor.__getitem__)
def _getitem(func: Any, x: Tensor, index: Any) -> Tensor:
    first, *rest = index if isinstance(index, tuple) and index else (index,)
    if isinstance(first, NestedTensor) and all(entry is ... or _is_all(entry) for entry in rest):
        index = first
    if not isinstance(x, NestedTensor):
        return _look_up(x, (first, *rest))
    if isinstance(index, NestedTensor) and index.dtype == torch.bool:
        return selection.keep_where(x, index)
    if isinstance(first, NestedTensor) and first.dtype == torch.bool and all(map(_is_basic, rest)):
        return selection.keep_where(x, first)[(_ALL, _ALL, *rest)]
    if _is_row_and_place(x, (first, *rest)):
        (row, place), packing = align((first, rest[0]))
        return wrap(_at_row_and_place(x, row, place, rest[1:]), packing)
    entries, packing = _entries(x, index), x._packing
    places = [place for place, entry in enumerate(entries) if entry is not None]
    per_dim = [entries[place] for place in places]
    if not isinstance(per_dim[packing.batch_dim], (slice, Tensor)):
        row = entries.pop(places[packing.batch_dim])
        whole = selection.one_row(x, row)
        return whole if all(map(_is_all, entries)) else whole[tuple(entries)]
    tensors = [entry for entry in per_dim if isinstance(entry, Tensor)]
    if len(tensors) > 1 or any(tensor.dim() > 1 for tensor in tensors):
        return _index_together(x, [_moved(x, entry) for entry in entries])
    result: Tensor = x
    # The batch goes first, so that a row that is left out need not be long enough for the rest.
    for dim in sorted(range(x.dim()), key=lambda dim: (dim != packing.batch_dim, -dim)):
        if not _is_all(per_dim[dim]):
            result = _index_dim(result, dim, per_dim[dim])
    kept = (entry for entry in entries if entry is None or isinstance(entry, (slice, Tensor)))
    for dim, entry in enumerate(kept):
        if entry is None:
            result = result.unsqueeze(dim)
    if result is x:
        return derive(x, lambda values: values[:], packing)  # type: ignore[no-any-return]
    if not tensors and not _only_dense(x, per_dim):
        return writing_back(result, x, lambda source: source[index])
    return result


def _only_dense(x: NestedTensor, per_dim: list[Any]) -> bool:
    return all(_is_all(per_dim[dim]) for dim in x._packing.outer_dims)


@rule(Tensor.__setitem__)
def _setitem(func: Any, x: Tensor, index: Any, value: Any) -> None:
    if not isinstance(x, NestedTensor):
        raise ShapeError("cannot assign into a dense tensor with a jagged index or value")
    if not isinstance(value, Tensor):
        value = x._values.new_full((), value)
    elif x._watch:
        x._watch.excuse(value)
    entries = index if isinstance(index, tuple) and index else (index,)
    first = entries[0]
    masked = isinstance(first, NestedTensor) and first.dtype == torch.bool
    if not any(isinstance(entry, NestedTensor) for entry in entries):
        per_dim = [entry for entry in _entries(x, index) if entry is not None]
        if _only_dense(x, per_dim) and not any(isinstance(entry, Tensor) for entry in per_dim):
            x[index].copy_(value)
            return
    elif first is index and masked and not value.dim():
        x.masked_fill_(first[(..., *[None] * (x.dim() - first.dim()))], value)
        return
    assign(x, lambda source: source[index], value, packed_ok=masked)


@rule("index_put index_put_")
def _index_put(
    func: Any, x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False
) -> Tensor:
    if not isinstance(x, NestedTensor):
        raise ShapeError("cannot assign into a dense tensor with a jagged index or value")
    target: Any = x if name_of(func).endswith("_") else x.clone()
    index = tuple(_ALL if entry is None else entry for entry in indices)
    masked = isinstance(index[0], NestedTensor) and index[0].dtype == torch.bool
    assign(target, lambda source: source[index], values, masked, accumulate)
    return target  # type: ignore[no-any-return]


@rule("select")
def _select(func: Any, x: NestedTensor, dim: int, index: int) -> Tensor:
    return x[_at(canonical_dim(dim, x.dim()), index)]


@rule("index_select")
def _index_select(func: Any, x: Tensor, dim: int, index: Tensor) -> Tensor:
    if isinstance(index, NestedTensor) or index.dim() > 1 or not _is_integer(index):
        raise unsupported("index_select except at a dense vector of integers", "Use gather()")
    return x[_at(canonical_dim(dim, x.dim()), index.reshape(-1))]


@rule("narrow")
def _narrow(func: Any, x: NestedTensor, dim: int, start: int, length: int) -> Tensor:
    dim, packing = canonical_dim(dim, x.dim()), x._packing
    if is_ragged(length) and dim in packing.ragged_dims and start == 0:
        rows = packing.rows[packing.ragged_dims.index(dim)]
        own, wanted = alike(rows.each, rows_of_size(length, x.device, packing.rows).each)
        require(own >= wanted, OutOfRangeError, "narrow() reaches past the end of a row")
        return x[_at(dim, slice(length))]
    least = start + length if start >= 0 else -start
    need = f"narrow({start}, {length}) needs a size of {least} or more"
    if length < 0 or (start < 0 < start + length):
        raise OutOfRangeError(f"narrow({start}, {length}) is outside any dimension")
    if dim in packing.ragged_dims:
        packing.rows[packing.ragged_dims.index(dim)].require_length(least, OutOfRangeError, need)
    elif x._shape[dim] < least:
        raise OutOfRangeError(f"{need}, not {x._shape[dim]}")
    return x[_at(dim, slice(start, None if start < 0 and start + length == 0 else start + length))]


@rule("split split_with_sizes chunk tensor_split")
def _split(func: Any, x: NestedTensor, *args: Any, dim: int = 0, **kwargs: Any) -> Any:
    how, *rest = (*args, *kwargs.values())
    dim, packing = canonical_dim(rest[0] if rest else dim, x.dim()), x._packing
    method = getattr(Tensor, name_of(func))
    if dim not in packing.outer_dims:
        return derive(x, lambda values: method(values, how, packing.values_dim(dim)), packing)
    if dim == packing.batch_dim:
        sizes = [part.shape[0] for part in method(torch.empty(packing.batch), how)]
        ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    elif method is Tensor.tensor_split and isinstance(how, (list, tuple)):
        ends = itertools.pairwise([None, *how, None])
    elif method in (Tensor.tensor_split, Tensor.chunk) and isinstance(how, int):
        return tuple(
            writing_back(part, x, lambda source, i=i: method(source, how, dim)[i])  # type: ignore[misc]
            for i, part in enumerate(by_rows(method, x, how, dim))
        )
    else:
        raise unsupported(
            f"{name_of(func)} into sizes along a ragged dimension",
            "Use slices, chunk() or tensor_split()",
        )
    return tuple(x[_at(dim, slice(start, stop))] for start, stop in ends)


@rule("unbind", Tensor.__iter__)
def _unbind(func: Any, x: NestedTensor, dim: int = 0) -> Any:
    dim, packing = canonical_dim(dim, x.dim()), x._packing
    if dim in packing.ragged_dims:
        raise unsupported("unbind along a ragged dimension", "Unbind the batch, or pad first")
    if dim == packing.batch_dim:
        parts = separate_rows(x)
    else:
        parts = derive(x, lambda v: v.unbind(packing.values_dim(dim)), packing.without([dim]))
    return iter(parts) if func is Tensor.__iter__ else parts


@rule(torch.masked_select, Tensor.masked_select)
def _masked_select(func: Any, x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise ShapeError(f"masked_select needs a boolean mask, not {mask.dtype}")
    return selection.keep_where(*torch.broadcast_tensors(x, mask))


@rule("nonzero argwhere")
def _nonzero(func: Any, x: NestedTensor, *, as_tuple: bool = False) -> Any:
    """The indices into the whole batch, as for a dense one."""
    packing = x._packing
    if packing.outer_dims != tuple(range(len(packing.outer_dims))):
        raise unsupported(f"{name_of(func)} in this order", "Transpose to (batch, ragged, ...)")
    items, *dense = read_values(x).nonzero().unbind(1)
    columns = (*(outer[items] for outer in packing.coordinates(x._values.shape[0])), *dense)
    return columns if as_tuple else torch.stack(columns, 1)


@rule("gather")
def _gather(func: Any, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if x.dim() != index.dim():
        raise ShapeError(f"gather needs an index with {x.dim()} dimensions, not {index.dim()}")
    if not _is_integer(index):
        raise ShapeError(f"gather needs an index of int32 or int64, not {index.dtype}")
    packing = (x if isinstance(x, NestedTensor) else index)._packing  # type: ignore[attr-defined]
    dim = canonical_dim(dim, x.dim())
    if dim not in packing.outer_dims and type(x) is type(index):
        require_same_rows(x, index)
        (values, places), packing = align((x, index))
        return wrap(values.gather(packing.values_dim(dim), places), packing)
    if dim == packing.batch_dim:
        raise unsupported("gather along the batch", "Use index_select()")
    if packing.ragged_dims != (dim,):
        return by_rows(torch.gather, x, dim, index)  # type: ignore[no-any-return]
    source, places = (as_jagged(tensor, *packing.outer_dims) for tensor in (x, index))
    if source._packing.outer_dims != places._packing.outer_dims:
        raise ShapeError("gather needs the batch and ragged dimensions of its index to line up")
    require_batch(source._packing.batch, places._packing.batch)
    result = selection.gather_items(source, places)
    if isinstance(index, NestedTensor):
        return result
    return selection.as_dense(unwrap(result), packing, index.shape[dim])


@rule("take_along_dim")
def _take_along_dim(func: Any, x: Tensor, indices: Tensor, dim: int) -> Tensor:
    dim = canonical_dim(dim, x.dim())
    if isinstance(x, NestedTensor) and dim not in x._packing.outer_dims:
        (values, places), packing = align((x, indices))
        places = places[(None,) * (values.dim() - places.dim())]
        return wrap(func(values, places, packing.values_dim(dim)), packing)
    sizes = zip(x.shape, indices.shape, strict=True)
    shape = [own if d == dim or is_one(other) else other for d, (other, own) in enumerate(sizes)]
    return x.gather(dim, indices.expand(shape))


@rule("scatter scatter_add scatter_reduce")
def _scatter(func: Any, x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
    tensors = [item for item in (x, index, *args, *kwargs.values()) if isinstance(item, Tensor)]
    packings = [tensor._packing for tensor in tensors if isinstance(tensor, NestedTensor)]
    dim, packing = canonical_dim(dim, x.dim()), packings[0]
    if any(tensor.dim() != x.dim() for tensor in tensors):
        raise ShapeError(f"the tensors of {name_of(func)} must all have {x.dim()} dimensions")
    if dim == packing.batch_dim:
        raise unsupported(f"{name_of(func)} along the batch", "Assign to x[...]")
    if dim in packing.ragged_dims or len(packings) < len(tensors):
        return by_rows(func, x, dim, index, *args, **kwargs)
    require_same_rows(*tensors)
    values, *packed = (pack(item, packing, x.dim()) for item in (x, index, *args))
    options = {name: pack(item, packing, x.dim()) for name, item in kwargs.items()}
    return wrap(func(values, packing.values_dim(dim), *packed, **options), packing)
