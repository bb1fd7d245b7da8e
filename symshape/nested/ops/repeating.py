"""Operations that repeat rows, items or elements."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.packing import Packing, canonical_dim
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels import selection
from symshape.nested.kernels.arguments import listed
from symshape.nested.kernels.broadcasting import pack
from symshape.nested.kernels.precision import repeating
from symshape.nested.kernels.rowwise import by_rows
from symshape.nested.kernels.segments import Segments


def with_rank(x: Tensor, rank: int) -> Any:
    if rank < x.dim():
        raise ShapeError(f"expected at least {x.dim()} sizes, not {rank}")
    return x[(None,) * (rank - x.dim())] if rank > x.dim() else x


@rule("repeat tile")
def _repeat(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    counts = listed(args, kwargs)
    if name_of(func) == "tile":
        counts = [1] * (x.dim() - len(counts)) + counts
    if any(count < 0 for count in counts):
        raise ShapeError(f"cannot repeat a negative number of times: {counts}")
    x = with_rank(x, len(counts))
    return repeating(x, lambda wide: _tiled(func, wide, counts))


def _tiled(func: Any, x: Any, counts: list[int]) -> Any:
    packing = x._packing
    if len(packing.rows) > 1 and counts[0] == 1 and not packing.batch_dim:
        return by_rows(Tensor.repeat, x, counts)
    dense = [count for dim, count in enumerate(counts) if dim not in packing.outer_dims]
    result = wrap(unwrap(x).repeat(1, *dense), packing)
    for dim in packing.ragged_dims:
        if counts[dim] != 1:
            rows = x._only_rows(func)
            longer = rows.resized(rows.each * counts[dim], rows.total * counts[dim])
            places = longer.positions() % longer.spread(rows.lengths())
            result = selection.take(result, longer, places)
    if counts[packing.batch_dim] == 1:
        return result
    order = packing.rows[0].numbers(packing.batch * counts[packing.batch_dim]) % packing.batch
    return selection.pick_rows(result, order)


@rule("repeat_interleave")
def _repeat_interleave(
    func: Any, x: NestedTensor, repeats: Any, dim: int, *, output_size: int | None = None
) -> Any:
    if not isinstance(x, NestedTensor):
        raise unsupported("jagged repeats of a dense tensor", "Use as_nested_tensor() first")
    dim, packing = canonical_dim(dim, x.dim()), x._packing
    if isinstance(repeats, NestedTensor):
        rows = x._only_rows(func)
        if packing.ragged_dims != (dim,) or repeats.dim() != 2:
            raise ShapeError(
                "jagged repeats are (batch, ragged), and go along the ragged dimension"
            )
        counts = pack(repeats, Packing((rows,)), 2)
        values = unwrap(x).repeat_interleave(counts, 0)
        longer = rows.resized(Segments.of_rows(rows).sum(counts.long()), values.shape[0])
        return wrap(values, packing.over(longer))
    if dim == packing.batch_dim:
        if isinstance(repeats, Tensor) or repeats < 1:
            order = packing.rows[0].count_to(packing.batch).repeat_interleave(repeats)
        else:
            order = packing.rows[0].numbers(packing.batch * repeats) // repeats
        return selection.pick_rows(x, order)
    if dim not in packing.ragged_dims:
        inner = packing.values_dim(dim)
        return wrap(unwrap(x).repeat_interleave(repeats, inner, output_size=output_size), packing)
    if isinstance(repeats, Tensor):
        raise unsupported(
            "dense repeats along a ragged dimension", "Give an int, or jagged repeats"
        )
    if len(packing.rows) > 1:
        return by_rows(torch.repeat_interleave, x, repeats, dim)
    rows, values = packing.rows[0], unwrap(x).repeat_interleave(repeats, 0)
    return wrap(values, packing.over(rows.resized(rows.each * repeats, values.shape[0])))
