"""The ways to make a jagged tensor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from symshape.bridge.internals.lines import warn_user
from symshape.bridge.internals.subclass import is_in_graph, refuse_transforms
from symshape.errors import InputError
from symshape.nested.core import arrow
from symshape.nested.core.aliasing import wrap_shared
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import graph_function
from symshape.nested.core.rows import (
    Vector,
    alike,
    as_indices,
    checked_rows,
    counting,
    offsets_of,
    require,
    rows_at,
    rows_from_lengths,
)
from symshape.nested.core.tensor import NestedTensor, read_values, wrap


def _check_layout(layout: torch.layout | None) -> None:
    if layout not in (None, torch.jagged):
        raise InputError(f"the only layout is torch.jagged, not {layout}")


def _check_dense(tensor: Any, name: str, least_rank: int) -> None:
    refuse_transforms()
    if not isinstance(tensor, Tensor) or isinstance(tensor, NestedTensor) or tensor.is_nested:
        raise InputError(f"{name} must be a dense tensor, not {type(tensor).__name__}")
    if tensor.dim() < least_rank:
        raise InputError(
            f"{name} needs at least {least_rank} dimension(s), but has the shape "
            f"{tuple(tensor.shape)}"
        )


@graph_function
def nested_tensor(
    tensor_list: Sequence[Any],
    *,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    jagged_dim: int | Sequence[int] | None = None,
) -> NestedTensor:
    """Copies tensors, arrays or lists into a jagged tensor that is a leaf for autograd.

    It takes the sources and the `jagged_dim` of `as_nested_tensor`.
    """
    with torch.no_grad():
        source = as_nested_tensor(tensor_list, dtype, device, layout, jagged_dim=jagged_dim)
        values = read_values(source)
        if not isinstance(tensor_list, (list, tuple)):
            values = values.clone()
    tensor = wrap(values.pin_memory() if pin_memory else values, source._packing)
    if requires_grad:
        tensor.requires_grad_()
    return tensor


@graph_function
def as_nested_tensor(
    ts: Sequence[Any] | Tensor,
    dtype: torch.dtype | None = None,
    device: Any = None,
    layout: torch.layout | None = None,
    *,
    jagged_dim: int | Sequence[int] | None = None,
) -> NestedTensor:
    """A jagged tensor that keeps the autograd history of its source.

    The source is a list of sequences, an Arrow list array, a dense batch, or a nested tensor of
    torch's or ours. `jagged_dim` names the ragged dimension of the result, or two of them: 0 is the
    batch, and -1 the last. Without it, a list is ragged where its sequences differ.
    """
    _check_layout(layout)
    if isinstance(ts, (list, tuple)):
        return _from_list(ts, dtype, device, jagged_dim)
    if isinstance(ts, NestedTensor):
        tensor = ts
    elif arrow.is_arrow(ts):
        values, lengths = arrow.values_and_lengths(ts)
        tensor = nested_tensor_from_jagged(torch.from_numpy(values), lengths=lengths)
    elif not isinstance(ts, Tensor):
        raise InputError(f"expected a list of tensors, or a tensor, not {type(ts).__name__}")
    elif ts.layout == torch.jagged:
        dim = next(d for d, size in enumerate(ts.shape) if isinstance(size, torch.SymInt))
        source: Any = ts
        tensor = nested_tensor_from_jagged(ts.values(), source.offsets(), source.lengths(), dim)
    elif ts.is_nested:
        return _from_list(ts.unbind(), dtype, device, jagged_dim)
    else:
        _check_dense(ts, "a dense batch", 2)
        dims = _named_dims(1 if jagged_dim is None else jagged_dim, ts.dim())
        if len(dims) > 1:
            return _from_list(ts.unbind(), dtype, device, dims)
        tensor = as_jagged(ts.clone(), 0, *dims)
    own = sorted(tensor._packing.ragged_dims)
    if jagged_dim is not None and _named_dims(jagged_dim, tensor.dim()) != own:
        raise InputError(f"jagged_dim is {jagged_dim}, but the source is ragged in {own}")
    converted: Any = tensor.to(device=device, dtype=dtype)
    return converted  # type: ignore[no-any-return]


def _named_dims(jagged_dim: Any, rank: int) -> list[int]:
    given = jagged_dim if isinstance(jagged_dim, (list, tuple)) else [jagged_dim]
    dims = {dim % rank for dim in given if type(dim) is int and 0 < abs(dim) < rank}
    if len(dims) != len(given) or len(dims) not in (1, 2):
        raise InputError(
            f"jagged_dim must be one or two of the dimensions 1 to {rank - 1}, because 0 is the "
            f"batch, not {jagged_dim!r}"
        )
    return sorted(dims)


def _ragged_dims(tensors: Sequence[Tensor], jagged_dim: Any) -> list[int]:
    """The ragged dimensions of a batch of `tensors`: those that are named, or those that vary."""
    first = tensors[0].shape
    varying = [d + 1 for d, size in enumerate(first) if any(t.shape[d] != size for t in tensors)]
    if jagged_dim is not None:
        dims = _named_dims(jagged_dim, len(first) + 1)
        for dim in sorted(set(varying) - set(dims))[:1]:
            raise InputError(f"jagged_dim is {jagged_dim}, but the sequences differ in {dim}")
        return dims
    # Where a (length, features) matrix differs in both, a mistake is likelier than an image.
    if len(varying) > 2 or len(varying) == len(first) == 2:
        raise InputError(
            f"the sequences differ in the dimensions {varying} of the batch, and may differ in one "
            "dimension only, or in two beside a dense one. jagged_dim can name any two. For more, "
            "give ss.unpadded(model) the list as ss.by_row(rows)"
        )
    if not varying and len(first) > 1:
        warn_user(
            "all sequences have one shape, so the ragged dimension is ambiguous, and their first "
            "is taken. Name it: jagged_dim=1 is their first, and jagged_dim=-1 their last"
        )
    return varying or [1]


def as_jagged(tensor: Tensor, batch_dim: int, ragged_dim: int) -> NestedTensor:
    """`tensor` itself if it is jagged, or else as rows of equal length."""
    if isinstance(tensor, NestedTensor):
        return tensor
    block = tensor.movedim((batch_dim, ragged_dim), (0, 1))
    batch, length = block.shape[:2]
    rows = rows_at(counting(batch + 1, block) * length, block.device, batch * length)
    return wrap(block.flatten(0, 1), Packing((rows,), batch_dim, (ragged_dim,)))


def _from_list(
    items: Sequence[Any], dtype: torch.dtype | None, device: Any, jagged_dim: Any
) -> NestedTensor:
    if not items:
        raise InputError(
            "an empty list does not tell the shape of an item. For an empty batch, use "
            "nested_tensor_from_jagged(torch.empty(0, ...), [0])"
        )
    try:
        tensors = [torch.as_tensor(item, dtype=dtype, device=device) for item in items]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"each sequence must be a tensor, an array or a list: {error}") from None
    # An empty Python list has no dtype or dense shape of its own.
    blank = [isinstance(item, (list, tuple)) and not item for item in items]
    if all(isinstance(item, (list, tuple)) for item in items) and False in blank:
        # As in torch.tensor(), one float among Python numbers makes them all floats.
        dtypes = {tensor.dtype for tensor, empty in zip(tensors, blank, strict=True) if not empty}
        widest = functools.reduce(torch.promote_types, dtypes)
        tensors = [tensor.to(widest) for tensor in tensors]
    first = tensors[blank.index(False) if False in blank else 0]
    _check_dense(first, "a sequence", 1)
    # An empty list has no items along the first dimension that is ragged.
    along = 0 if jagged_dim is None else _named_dims(jagged_dim, first.dim() + 1)[0] - 1
    for index, tensor in enumerate(tensors):
        if blank[index]:
            tensor = tensors[index] = first.narrow(along, 0, 0)
        _check_dense(tensor, f"sequence {index}", 1)
        for what, own, common in (
            ("number of dimensions", tensor.dim(), first.dim()),
            ("dtype", tensor.dtype, first.dtype),
            ("device", tensor.device, first.device),
        ):
            if own != common:
                raise InputError(f"sequence {index} has a different {what}: {own}, not {common}")
    dims = _ragged_dims(tensors, jagged_dim)
    inner, front = tuple(dim - 1 for dim in dims), tuple(range(len(dims)))
    if inner == (0,):
        values = torch.cat(tensors)
    else:
        values = torch.cat(
            [tensor.movedim(inner, front).flatten(0, front[-1]) for tensor in tensors]
        )
    rows = []
    for dim in inner:
        ends = [0, *itertools.accumulate(tensor.shape[dim] for tensor in tensors)]
        offsets = torch.tensor(ends) if is_in_graph(values) else np.array(ends)
        rows.append(rows_at(offsets, values.device, ends[-1]))
    return wrap(values, Packing(tuple(rows), 0, tuple(dims)))


@graph_function
def nested_tensor_from_jagged(
    values: Tensor,
    offsets: Tensor | Sequence[int] | None = None,
    lengths: Tensor | Sequence[int] | None = None,
    jagged_dim: int | None = None,
    min_seqlen: int | None = None,
    max_seqlen: int | None = None,
) -> NestedTensor:
    """A view of `values` in which row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `lengths` may stand in for `offsets`. With both, row `i` is the first `lengths[i]` items from
    `offsets[i]` on, and the result is a copy. `min_seqlen` and `max_seqlen` are not needed.
    """
    dim = 1 if jagged_dim is None else jagged_dim
    if dim < 1:
        raise InputError(f"jagged_dim must be at least 1, because 0 is the batch, not {dim}")
    _check_dense(values, "values", dim)
    total = values.shape[dim - 1]
    if lengths is not None:
        lengths = as_indices(lengths, "lengths", values)
        require(lengths >= 0, InputError, "lengths must not be negative")
    if offsets is not None:
        offsets = as_indices(offsets, "offsets", values)
    elif lengths is not None:
        offsets, lengths = offsets_of(lengths), None
    else:
        raise InputError("give offsets or lengths, to say where the rows are")
    if lengths is None:
        packing = Packing((checked_rows(offsets, values.device, total),), 0, (dim,))
        return wrap_shared(values, lambda v: v.movedim(dim - 1, 0) if dim > 1 else v, packing)
    if guard_or_false(offsets.shape[0] != lengths.shape[0] + 1):
        raise InputError(f"{len(lengths)} lengths need {len(lengths) + 1} offsets")
    starts, lengths = alike(offsets[:-1], lengths)
    inside = (starts >= 0) & (starts + lengths <= total)
    require(inside, InputError, "offsets and lengths reach outside the values")
    rows = rows_from_lengths(lengths, device=values.device)
    picked = values.movedim(dim - 1, 0).index_select(0, rows.counted_from(starts))
    return wrap(picked, Packing((rows,), 0, (dim,)))


@graph_function
def from_padded(
    padded: Tensor, lengths: Tensor | Sequence[int] | None = None, *, mask: Tensor | None = None
) -> NestedTensor:
    """The first `lengths[i]` items of `padded[i]`, or those where `mask[i]` is not zero."""
    _check_dense(padded, "padded", 2)
    if (lengths is None) == (mask is None):
        raise InputError("give either lengths or mask")
    if mask is None:
        return _narrowed(padded, 0, as_indices(lengths, "lengths", padded))
    _check_dense(mask, "mask", 2)
    if mask.shape != padded.shape[:2] or mask.is_floating_point():
        raise InputError(
            f"mask must hold booleans or integers in the shape {tuple(padded.shape[:2])}, not "
            f"{mask.dtype} in the shape {tuple(mask.shape)}"
        )
    keep = mask.to(padded.device, torch.bool)
    values = padded[keep]
    return wrap(values, Packing((rows_from_lengths(keep.sum(1), values.shape[0]),)))


@graph_function
def narrow(
    tensor: Tensor,
    dim: int,
    start: int | Tensor,
    length: int | Tensor,
    layout: torch.layout | None = None,
) -> NestedTensor:
    """A copy of `tensor[i, start[i]:start[i] + length[i]]` for each row of a dense batch."""
    _check_layout(layout)
    _check_dense(tensor, "tensor", 2)
    if dim != 1:
        raise InputError(f"narrow makes dimension 1 ragged, not {dim}")

    def per_row(numbers: int | Tensor, name: str) -> Any:
        if not isinstance(numbers, Tensor):
            return numbers
        return as_indices(
            numbers if numbers.dim() else numbers.expand(tensor.shape[0]), name, tensor
        )

    return _narrowed(tensor, per_row(start, "starts"), per_row(length, "lengths"))


def _narrowed(tensor: Tensor, start: int | Vector, length: int | Vector) -> NestedTensor:
    batch, width = tensor.shape[:2]

    def per_row(numbers: int | Vector, name: str) -> Vector:
        if not getattr(numbers, "ndim", 0):
            return counting(batch, tensor) * 0 + numbers
        if guard_or_false(numbers.shape[0] != batch):  # type: ignore[union-attr]
            raise InputError(f"there are {len(numbers)} {name} for {batch} rows")  # type: ignore[arg-type]
        return numbers

    starts, lengths = alike(per_row(start, "starts"), per_row(length, "lengths"))
    inside = (starts >= 0) & (lengths >= 0) & (starts + lengths <= width)
    require(inside, InputError, "lengths must not be negative, or reach past the padded length")
    rows = rows_from_lengths(lengths, device=tensor.device)
    return wrap(tensor[rows.row_ids(), rows.counted_from(starts)], Packing((rows,)))


@graph_function
def masked_select(tensor: Tensor, mask: Tensor) -> NestedTensor:
    """The elements of a dense tensor under `mask`: a row for each run of its last dimension."""
    _check_dense(tensor, "tensor", 1)
    _check_dense(mask, "mask", 0)
    tensor, mask = torch.atleast_2d(*torch.broadcast_tensors(tensor, mask))
    return from_padded(tensor.flatten(0, -2), mask=mask.flatten(0, -2))
