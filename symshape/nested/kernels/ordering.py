"""Sorts the rows of a batch by length, so that rows of equal length form one dense block."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from symshape.nested.core.packing import Packing
from symshape.nested.core.rows import Rows, on_device, remembered, rows_from_offsets


class Buckets(NamedTuple):
    """The batch in groups: `members[g]` are the rows that have the lengths `lengths[g]`."""

    lengths: list[list[int]]
    members: list[Any]
    # All members, group after group.
    order: Any


@remembered
def plan(*all_rows: Rows) -> Buckets:
    table = np.stack([rows.host.each for rows in all_rows if rows.host is not None])
    # NumPy sorts narrow integers by radix, in linear time.
    order = np.lexsort(table.astype(np.min_scalar_type(table.max(initial=0))))
    firsts = np.flatnonzero(np.diff(table[:, order], prepend=-1).any(axis=0)).tolist()
    members = [order[a:b] for a, b in zip(firsts, [*firsts[1:], None], strict=False)]
    return Buckets(table[:, order[firsts]].T.tolist(), members, order)


class Permutation(NamedTuple):
    """A new order for packed items. Without an order, it leaves them where they are."""

    order: Tensor | None = None
    inverse: Tensor | None = None

    def apply(self, values: Tensor) -> Tensor:
        if self.order is None:
            return values
        moved: Tensor = _Permute.apply(values, self.order, self.inverse)
        return moved

    def undo(self, values: Tensor) -> Tensor:
        return Permutation(self.inverse, self.order).apply(values)


class _Permute(torch.autograd.Function):
    """A differentiable permutation.

    The backward pass of `index_select` adds into zeros, which is slower than a second gather.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse, order)
        return values.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Permute.apply(gradient, *ctx.saved_tensors), None, None


@remembered
def grouping(first: Rows, axes: tuple[int, ...], *others: Rows) -> Permutation:
    """Makes each group of the plan contiguous, in a tensor over those of the rows at `axes`."""
    all_rows = (first, *others)
    order = plan(*all_rows).order
    if (order[1:] > order[:-1]).all():
        return Permutation()
    if axes:
        cells = Packing(tuple(all_rows[axis] for axis in axes)).cells().host
        assert cells is not None
        lengths = cells.each[order]
        shifts = cells.offsets[order] - (lengths.cumsum() - lengths)
        order = shifts.repeat(lengths)
        order += np.arange(cells.total)
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return Permutation(*(on_device(v, first.offsets.device) for v in (order, inverse)))


class Sorted(NamedTuple):
    """The offsets of some rows after sorting, and how their items get there."""

    offsets: Tensor
    items: Permutation


@remembered
def _sorted(first: Rows, axis: int, *others: Rows) -> Sorted:
    host = (first, *others)[axis].host
    assert host is not None
    offsets = np.concatenate([[0], host.each[plan(first, *others).order].cumsum()])
    items = grouping(first, (axis,), *others)
    return Sorted(on_device(offsets, first.offsets.device), items)


@torch.library.custom_op("symshape::sort_rows", mutates_args=())
def _sort_rows(offsets: list[Tensor], axis: int, total: int) -> tuple[Tensor, Tensor, Tensor]:
    first, *others = map(rows_from_offsets, offsets)
    found = _sorted(first, axis, *others)
    # Copies, because a compiled graph reuses the memory of what an operator gives it.
    order, inverse = (first.count_to(total) if v is None else v.clone() for v in found.items)
    return found.offsets.clone(), order, inverse


@_sort_rows.register_fake
def _sorted_shapes(offsets: list[Tensor], axis: int, total: int) -> tuple[Tensor, Tensor, Tensor]:
    like = offsets[axis]
    return like.new_empty(like.shape), like.new_empty(total), like.new_empty(total)


def sort_together(queries: Rows, keys: Rows, totals: tuple[Any, Any]) -> tuple[Sorted, Sorted]:
    """Both in one order, in which the rows that agree in both lengths are adjacent."""
    all_rows = [queries] if keys is queries else [queries, keys]
    results = []
    for axis in range(len(all_rows)):
        if queries.host is not None:
            results.append(_sorted(queries, axis, *all_rows[1:]))
            continue
        offsets, *items = _sort_rows([rows.offsets for rows in all_rows], axis, totals[axis])
        results.append(Sorted(offsets, Permutation(*items)))
    return results[0], results[-1]
