"""Picks rows of the batch, and items of each row, with one gather over the values."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.errors import ShapeError
from symshape.nested.conversion import as_row
from symshape.nested.core.aliasing import expose_parts, keep_in_step
from symshape.nested.core.packing import Packing
from symshape.nested.core.rows import Rows, Vector, alike, on_device, require, rows_of_size
from symshape.nested.core.tensor import NestedTensor, read_values, unwrap, wrap
from symshape.nested.kernels.broadcasting import is_ragged, pack
from symshape.nested.kernels.segments import column

_FAR = 2**62  # past the end of any row, with room to add a length


class OutOfRangeError(ShapeError, IndexError):
    """An index is past the end of a row or of the batch."""


def take(x: NestedTensor, rows: Rows, places: Tensor) -> NestedTensor:
    """A tensor over `rows`, whose item `i` is number `places[i]` of the same row of `x`."""
    items = rows.spread(x._packing.rows[0].offsets) + places
    return wrap(unwrap(x).index_select(0, items), x._packing.over(rows))


def within(index: Vector, length: Any, what: str) -> Vector:
    """`index` counted from the start. Unchecked, it would reach into a neighbouring row."""
    require((index >= -length) & (index < length), OutOfRangeError, f"an index is outside {what}")
    return index + length * (index < 0)


def _at_most_one(part: slice) -> bool:
    start = 0 if part.start is None else part.start
    if is_ragged(start) or is_ragged(part.stop):
        return False
    return bool(start == -1 if part.stop is None else part.stop == start + 1)


def slice_items(x: NestedTensor, part: slice) -> NestedTensor:
    """`row[part]` for each row."""
    rows = x._only_rows("slicing")
    step = 1 if part.step is None else part.step
    if rows.host is not None or type(step) is int:
        step = min(operator.index(step), _FAR)
    if step < 1:
        raise ShapeError(f"a step must be greater than zero, not {step}. To reverse, use flip()")

    lengths = rows.each

    def bound(number: Any, default: Vector) -> Vector:
        if number is None:
            return default
        if is_ragged(number):
            own, limit = alike(lengths, rows_of_size(number, x.device, [rows]).each)
            return own.clip(max=limit)
        if rows.host is not None or type(number) is int:  # an array takes no tensor
            number = max(-_FAR, min(operator.index(number), _FAR))
        return (lengths + number).clip(min=0) if number < 0 else lengths.clip(max=number)

    start, stop = alike(bound(part.start, lengths * 0), bound(part.stop, lengths))
    kept = rows.resized(-((start - stop).clip(max=0) // step))
    if kept.host is None and _at_most_one(part):
        kept.single = True
    items = kept.counted_from(sum(alike(rows.ends[:-1], start)), step)
    return wrap(unwrap(x).index_select(0, items), x._packing.over(kept))


def pick_items(x: NestedTensor, index: Vector) -> Tensor:
    """`row[index]` for each row. The result is dense."""
    rows = x._only_rows("indexing")
    index, ends, lengths = alike(index, rows.ends, rows.each)
    items = ends[:-1, None] + within(index, lengths[:, None], "its row")
    return unwrap(x)[on_device(items, x.device)].movedim((0, 1), x._packing.outer_dims)


def as_dense(values: Tensor, packing: Packing, length: Any) -> Tensor:
    """Packed rows of one length, as a dense tensor with its dimensions where `packing` has them."""
    return torch.unflatten(values, 0, (packing.batch, length)).movedim((0, 1), packing.outer_dims)


def pick_rows(x: NestedTensor, index: Vector) -> NestedTensor:
    """The rows that `index` lists."""
    packing = x._packing
    index = within(index, packing.batch, "the batch")

    def picked(vector: Vector) -> Vector:
        return operator.getitem(*alike(vector, index))

    cells = packing.cells(x._values.shape[0])
    kept = cells.resized(picked(cells.each))
    items = kept.counted_from(picked(cells.ends))
    rows = [kept]
    if len(packing.rows) > 1:
        rows = [side.resized(picked(side.each)) for side in packing.rows]
    return wrap(unwrap(x).index_select(0, items), packing.over(*rows))


def one_row(x: NestedTensor, index: Any) -> Tensor:
    packing = x._packing
    if not -packing.batch <= index < packing.batch:
        raise OutOfRangeError(f"row {index} is outside a batch of {packing.batch}")
    index = index + packing.batch if index < 0 else index
    cells = packing.cells(x._values.shape[0])
    lengths = [subclass.read_size(rows.each[index]) for rows in packing.rows]
    count = lengths[0] if len(lengths) == 1 else lengths[0] * lengths[1]
    if cells.host is not None:
        start = int(cells.host.offsets[index])
        row: Tensor = expose_parts(x, lambda v: as_row(v.narrow(0, start, count), packing, lengths))
        return row
    items = cells.offsets[index] + cells.count_to(count)

    def select(source: NestedTensor) -> Tensor:
        return as_row(unwrap(source).index_select(0, items), packing, lengths)

    keep_in_step(row := select(x).clone(), x, select)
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
    kept = rows.resized(torch.zeros_like(rows.lengths()).index_add(0, rows.row_ids(), per_item))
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
