"""Reductions of packed items into segments, each in a fixed number of linear passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from symshape.nested.core.packing import Packing
from symshape.nested.core.rows import Rows

# A running float32 sum over more items than this loses digits that torch's pairwise sum keeps.
_LONG_ROW = 1024


class Segments(NamedTuple):
    """Packed items in groups.

    Item `i` is number `places()[i]` of segment `ids[i]`, and segments run along `along`.
    """

    ids: Tensor
    lengths: Tensor
    places: Callable[[], Tensor]
    along: Rows
    repeats: Any = 1

    @staticmethod
    def of_rows(rows: Rows) -> Segments:
        return Segments(rows.row_ids(), rows.lengths(), rows.positions, rows)

    @staticmethod
    def along_dim(packing: Packing, dim: int, total: Any) -> Segments:
        """One segment for each row, or with two ragged dimensions for each item of the other."""
        if len(packing.rows) == 1:
            return Segments.of_rows(packing.rows[0])
        axis = packing.ragged_dims.index(dim)
        along, kept = packing.rows[axis], packing.rows[1 - axis]
        row, *places = packing.coordinates(total)
        ids = kept.offsets[row] + places[1 - axis]
        return Segments(ids, kept.spread(along.lengths()), lambda: places[axis], along)

    def repeated(self, count: Any) -> Segments:
        """The segments after each item has become `count` items."""
        ids = self.ids[:, None].expand(-1, count).flatten()
        return self._replace(ids=ids, lengths=self.lengths * count, repeats=count)

    def spread(self, reduced: Tensor) -> Tensor:
        """For each item, the entry of its segment."""
        return reduced.index_select(0, self.ids)

    def counts(self, like: Tensor) -> Tensor:
        return column(self.lengths, like)

    def sum(self, values: Tensor) -> Tensor:
        host, dtype = self.along.host, values.dtype
        may_be_long = host is None or host.longest * self.repeats > _LONG_ROW
        if may_be_long and values.device.type != "mps":
            if values.is_floating_point():
                dtype = torch.float64
            elif values.is_complex():
                dtype = torch.complex128
        zeros = values.new_zeros(self.lengths.shape[0], *values.shape[1:], dtype=dtype)
        # Not index_add, whose backward pass keeps the values alive only to know their shape.
        ids = column(self.ids, values).expand_as(values)
        return zeros.scatter_add(0, ids, values.to(dtype)).to(values.dtype)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.counts(values)

    def extreme(self, values: Tensor, which: str) -> Tensor:
        """`amax` or `amin`. Equal items share the gradient. An empty segment gives NaN, or 0."""
        # The start takes no part, but torch would count it as a tie if it equalled the result.
        unequal = float("nan") if values.is_floating_point() else 0
        start = values.new_full((self.lengths.shape[0], *values.shape[1:]), unequal)
        ids = column(self.ids, values).expand_as(values)
        return start.scatter_reduce(0, ids, values, which, include_self=False)

    def first_extreme(self, values: Tensor, which: str) -> Tensor:
        """The number of the first item of each segment that is extreme, or NaN."""
        values = values.detach()
        hit = (values == self.spread(self.extreme(values, which))) | values.isnan()
        items = column(self.along.count_to(values.shape[0]), values)
        return self.extreme(torch.where(hit, items, values.shape[0]), "amin")

    def logsumexp(self, values: Tensor) -> Tensor:
        peak = self.extreme(values.detach(), "amax").nan_to_num(0.0, 0.0, 0.0)
        return self.sum((values - self.spread(peak)).exp()).log() + peak

    def softmax(self, values: Tensor, log: bool = False) -> Tensor:
        # In place, since on large batches new memory costs more than the arithmetic.
        shifted = self.spread(-self.extreme(values.detach(), "amax")).add_(values)
        if log:
            return shifted - self.spread(self.sum(shifted.exp()).log())
        weights = shifted.exp_()
        return self.spread(self.sum(weights).reciprocal()).mul_(weights)


def column(vector: Tensor, like: Tensor) -> Tensor:
    """`vector`, to broadcast along dimension 0 of `like`."""
    return vector.view(vector.shape[0], *(1,) * (like.dim() - 1))
