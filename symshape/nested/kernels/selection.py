"""Picks rows of the batch, and items of each row, with one gather over the values."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.errors import ShapeError
from symshape.nested.conversion import as_row
from symshape.nested.core.aliasing import expose_rows, watch_of
from symshape.nested.core.packing import Packing
from symshape.nested.core.rows import Rows, require, rows_from_lengths, rows_of_size
from symshape.nested.core.tensor import NestedTensor, read_values, unwrap, wrap
from symshape.nested.kernels.broadcasting import is_ragged, pack
from symshape.nested.kernels.segments import column


class OutOfRangeError(ShapeError, IndexError):
    """An index is past the end of a row or of the batch."""


def take(x: NestedTensor, rows: Rows, places: Tensor) -> NestedTensor:
    """A tensor over `rows`, whose item `i` is number `places[i]` of the same row of `x`."""
    items = x._packing.rows[0].offsets[rows.row_ids()] + places
    return wrap(unwrap(x).index_select(0, items), x._packing.over(rows))


def within(index: Tensor, length: Any, what: str) -> Tensor:
    """`index` counted from the start. Unchecked, it would reach into a neighbouring row."""
    require((index >= -length) & (index < length), OutOfRangeError, f"an index is outside {what}")
    return torch.where(index < 0, index + length, index)


def _at_most_one(part: slice) -> bool:
    start = 0 if part.start is None else part.start
    if is_ragged(start) or is_ragged(part.stop):
        return False
    return bool(start == -1 if part.stop is None else part.stop == start + 1)


def slice_items(x: NestedTensor, part: slice) -> NestedTensor:
    """`row[part]` for each row."""
    rows = x._only_rows("slicing")
    lengths = rows.lengths()
    step = 1 if part.step is None else part.step
    if step < 1:
        raise ShapeError(f"a step must be greater than zero, not {step}. To reverse, use flip()")

    def bound(number: Any, default: Tensor) -> Tensor:
        if number is None:
            return default
        if is_ragged(number):
            return lengths.minimum(rows_of_size(number, x.device, [rows]).lengths())
        return (lengths + number).clamp(min=0) if number < 0 else lengths.clamp(max=number)

    start, stop = bound(part.start, torch.zeros_like(lengths)), bound(part.stop, lengths)
    kept = rows_from_lengths(((stop - start).clamp(min=0) + (step - 1)) // step)
    if kept.host is None and _at_most_one(part):
        kept.single = True
    return take(x, kept, start[kept.row_ids()] + kept.positions() * step)


def pick_items(x: NestedTensor, index: Tensor) -> Tensor:
    """`row[index]` for each row, where `index` is a vector. The result is dense."""
    rows = x._only_rows("indexing")
    items = rows.offsets[:-1, None] + within(index, rows.lengths()[:, None], "its row")
    return unwrap(x)[items].movedim((0, 1), x._packing.outer_dims)


def as_dense(values: Tensor, packing: Packing, length: Any) -> Tensor:
    """Packed rows of one length, as a dense tensor with its dimensions where `packing` has them."""
    return torch.unflatten(values, 0, (packing.batch, length)).movedim((0, 1), packing.outer_dims)


def pick_rows(x: NestedTensor, index: Tensor) -> NestedTensor:
    """The rows that the vector `index` lists."""
    packing = x._packing
    index = within(index, packing.batch, "the batch")
    cells = packing.cells(x._values.shape[0])
    kept = rows_from_lengths(cells.lengths()[index])
    items = cells.offsets[index][kept.row_ids()] + kept.positions()
    rows = [kept]
    if len(packing.rows) > 1:
        rows = [rows_from_lengths(each.lengths()[index]) for each in packing.rows]
    return wrap(unwrap(x).index_select(0, items), packing.over(*rows))


def one_row(x: NestedTensor, index: Any) -> Tensor:
    packing = x._packing
    if not -packing.batch <= index < packing.batch:
        raise OutOfRangeError(f"row {index} is outside a batch of {packing.batch}")
    index = index + packing.batch if index < 0 else index
    cells = packing.cells(x._values.shape[0])
    lengths = [subclass.read_size(rows.lengths()[index]) for rows in packing.rows]
    count = lengths[0] if len(lengths) == 1 else lengths[0] * lengths[1]
    if cells.host is not None:
        items = expose_rows(x).narrow(0, cells.host.offsets[index], count)
        return as_row(items, packing, lengths)
    items = unwrap(x).index_select(0, cells.offsets[index] + cells.count_to(count))
    watch_of(x).add(row := as_row(items, packing, lengths))
    return row


def keep_where(x: NestedTensor, mask: NestedTensor) -> NestedTensor:
    """What `mask` marks in each row. The dimensions of `mask` after the batch become one."""
    rows = x._only_rows("masking")
    if x._packing.outer_dims != (0, 1) or mask.dim() > x.dim():
        raise ShapeError("a jagged mask needs a tensor whose shape starts with (batch, ragged)")
    flags = pack(mask, x._packing, mask.dim())
    values = unwrap(x)
    if flags.shape[1:] != values.shape[1 : flags.dim()]:
        raise ShapeError(f"the mask {tuple(mask.shape)} does not fit the shape {tuple(x.shape)}")
    per_item = flags.flatten(1).sum(1) if flags.dim() > 1 else flags.long()
    kept = rows_from_lengths(
        torch.zeros_like(rows.lengths()).index_add(0, rows.row_ids(), per_item)
    )
    # Not values[flags], whose size Dynamo would insist on finding in the result of the call.
    places = torch.nonzero_static(flags, size=kept.total).unbind(1)
    return wrap(values[places], Packing((kept,)))


def gather_items(x: NestedTensor, index: NestedTensor) -> NestedTensor:
    """As `gather` along the ragged dimension, for an `index` with lengths of its own."""
    rows, places = x._only_rows("gather"), read_values(index)
    row = index._packing.rows[0].row_ids()
    inside = (places >= 0) & (places < column(rows.lengths()[row], places))
    require(inside, OutOfRangeError, "an index is outside its row")
    return wrap(unwrap(x).gather(0, column(rows.offsets[row], places) + places), index._packing)
