"""Concatenation and padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.bridge.internals.subclass import builtin_pad
from symshape.errors import ShapeError
from symshape.nested.construction import as_jagged
from symshape.nested.core.packing import Packing, canonical_dim, shapes_text
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.rows import Rows, alike, joined
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels import selection
from symshape.nested.kernels.broadcasting import pack, require_batch, require_same_rows
from symshape.nested.kernels.precision import autocast_result
from symshape.nested.kernels.rowwise import by_rows


@rule("cat concat concatenate")
def _cat(func: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    first = next(tensor for tensor in tensors if isinstance(tensor, NestedTensor))
    dim, packing = canonical_dim(dim, first.dim()), first._packing
    if any(tensor.dim() != first.dim() for tensor in tensors):
        raise ShapeError(f"cannot concatenate tensors of different ranks: {shapes_text(tensors)}")
    if dim not in packing.outer_dims:
        if not all(isinstance(tensor, NestedTensor) for tensor in tensors):
            raise unsupported(
                "cat of dense and jagged tensors along a dense dimension",
                "Make the dense one jagged first, as in dense + torch.zeros_like(x[..., :1])",
            )
        require_same_rows(*tensors)
        packed = [pack(tensor, packing, first.dim()) for tensor in tensors]
        return wrap(torch.cat(packed, packing.values_dim(dim)), packing)
    if len(packing.rows) > 1:
        return _cat_matrices(tensors, dim, packing)  # type: ignore[no-any-return]
    parts = [as_jagged(tensor, *packing.outer_dims) for tensor in tensors]
    for part in parts:
        lined_up = part._packing.outer_dims == packing.outer_dims
        if not lined_up or part._values.shape[1:] != first._values.shape[1:]:
            raise ShapeError(f"cannot concatenate along dimension {dim}: {shapes_text(tensors)}")
    all_rows = [part._packing.rows[0] for part in parts]
    values = [unwrap(part) for part in parts]
    total = sum(part.shape[0] for part in values)
    if dim == packing.batch_dim:
        return wrap(torch.cat(values), packing.over(_one_after_another(all_rows, total)))
    for rows in all_rows:
        require_batch(rows.batch, packing.batch)
    lengths = alike(*(rows.each for rows in all_rows))
    longer = all_rows[0].resized(sum(lengths), total)
    starts = itertools.accumulate(alike(longer.ends[:-1], *lengths[:-1]))
    places = [*map(Rows.counted_from, all_rows, starts)]
    return wrap(_interleaved(values, places, total), packing.over(longer))


def _interleaved(parts: Sequence[Tensor], places: Sequence[Tensor], total: Any) -> Tensor:
    """The `total` items of all parts, each at its place."""
    if len(parts) > 2:  # the backward pass copies the whole gradient for each write
        parts, places = [torch.cat(list(parts))], [torch.cat(list(places))]
    nothing = torch.cat([part[:0] for part in parts])  # it has the promoted dtype
    result = nothing.new_empty(total, *nothing.shape[1:])
    for part, where in zip(parts, places, strict=True):
        # Not index_copy_, which saves `part`: a later write to that would spoil the backward pass.
        result.index_put_((where,), part.to(result.dtype))
    return result


def _one_after_another(all_rows: Sequence[Rows], total: Any = None) -> Rows:
    return all_rows[0].resized(joined(*(rows.each for rows in all_rows)), total)


def _cat_matrices(tensors: Sequence[Any], dim: int, packing: Packing) -> Any:
    """Along an outer dimension of tensors that are ragged twice."""
    if dim != packing.batch_dim:
        return by_rows(torch.cat, tensors, dim)
    if not all(
        isinstance(x, NestedTensor) and x._packing.outer_dims == packing.outer_dims for x in tensors
    ):
        raise unsupported("cat along the batch unless all tensors are ragged in the same way")
    columns = zip(*(x._packing.rows for x in tensors), strict=True)
    rows = map(_one_after_another, columns)
    return wrap(torch.cat([unwrap(x) for x in tensors]), packing.over(*rows))


@rule("stack")
def _stack(func: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dim = canonical_dim(dim, tensors[0].dim() + 1)
    return _cat(func, [tensor.unsqueeze(dim) for tensor in tensors], dim)


def _folded(places: Tensor, length: Any, mode: str) -> Tensor:
    """Where padding of this mode takes the items outside `0 <= places < length` from."""
    if mode == "circular":
        return torch.remainder(places, length)
    if mode == "replicate":
        return torch.where(places < length, places, length - 1).clamp(min=0)
    return torch.where(places < length, places.abs(), 2 * (length - 1) - places)


def _least_length(left: int, right: int, mode: str) -> int:
    widest = max(left, right)
    least = {"constant": 0, "replicate": 1, "circular": max(widest, 1), "reflect": widest + 1}
    if mode not in least:
        raise ShapeError(f"the mode of padding must be one of {list(least)}, not {mode!r}")
    return max(least[mode], -min(left, 0) - min(right, 0))


def with_filler(values: Tensor, fill: float) -> Tensor:
    """`values` and one more item, which a gather can take wherever padding goes."""
    return torch.cat([values, values.new_full((1, *values.shape[1:]), fill)])


def _pad_rows(x: NestedTensor, left: int, right: int, mode: str, fill: float) -> NestedTensor:
    rows = x._only_rows("padding")
    if least := _least_length(left, right, mode):
        need = f"{mode} padding by ({left}, {right}) needs rows of length {least} or more"
        rows.require_length(least, ShapeError, need)
    longer = rows.resized(rows.each + (left + right), rows.total + rows.batch * (left + right))
    places, lengths = longer.positions() - left, longer.spread(rows.lengths())
    if mode != "constant":
        return selection.take(x, longer, _folded(places, lengths, mode))
    inside = (places >= 0) & (places < lengths)
    items = torch.where(inside, longer.spread(rows.offsets) + places, rows.total)
    return wrap(with_filler(unwrap(x), fill).index_select(0, items), x._packing.over(longer))


def _pad_dense(
    x: NestedTensor, dim: int, left: int, right: int, mode: str, fill: float
) -> NestedTensor:
    values, inner = unwrap(x), x._packing.values_dim(dim)
    if mode == "constant":
        widths = [0, 0] * (values.dim() - 1 - inner) + [left, right]
        return wrap(F.pad(values, widths, value=fill), x._packing)
    size = values.shape[inner]
    if size < _least_length(left, right, mode):
        raise ShapeError(f"a size of {size} is too small for {mode} padding by ({left}, {right})")
    places = torch.arange(-left, size + right, device=values.device)
    return wrap(values.index_select(inner, _folded(places, size, mode)), x._packing)


@rule(F.pad, builtin_pad, torch.constant_pad_nd)
def _pad(
    func: Any, x: NestedTensor, pad: Sequence[int], mode: Any = "constant", value: Any = None
) -> NestedTensor:
    if not isinstance(mode, str):
        mode, value = "constant", mode  # constant_pad_nd has its value in this place
    if len(pad) % 2 or len(pad) > 2 * x.dim():
        raise ShapeError(f"{tuple(pad)} is not a pair of widths for each of the last dimensions")
    if mode != "constant" and (value or any(width < 0 for width in pad)):
        raise unsupported(f"{mode} padding with a value or a negative width", "Slice it first")
    if len(x._packing.rows) > 1 and len(pad) < 2 * x.dim():
        return by_rows(F.pad, x, pad, mode, value)  # type: ignore[no-any-return]
    if mode != "constant":
        x = x.to(autocast_result(F.pad, x._values, (1, 1), mode))  # type: ignore[assignment]
    result, packing, fill = x, x._packing, value or 0
    for dim, left, right in zip(reversed(range(x.dim())), pad[::2], pad[1::2], strict=False):
        if left == 0 and right == 0:
            continue
        if dim == packing.batch_dim:
            raise unsupported("padding the batch", "Use torch.cat() along the batch")
        if dim in packing.ragged_dims:
            result = _pad_rows(result, left, right, mode, fill)
        else:
            result = _pad_dense(result, dim, left, right, mode, fill)
    return wrap(unwrap(x).clone(), packing) if result is x else result
