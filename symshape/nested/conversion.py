"""The ways out of a jagged tensor: dense forms, `torch.nested` and text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.errors import InputError, ShapeError
from symshape.nested.core.aliasing import expose, expose_parts
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import graph_function, rule, unsupported
from symshape.nested.core.rows import require
from symshape.nested.core.tensor import NestedTensor, unwrap

_ROWS_SHOWN = 6


def _check_jagged(tensor: object) -> None:
    if not isinstance(tensor, NestedTensor):
        raise InputError(f"expected a NestedTensor, not {type(tensor).__name__}")


@rule(Tensor.values)
def _values(func: Any, x: NestedTensor) -> Tensor:
    """As in `torch.nested`, the items lie along the place of the ragged dimension."""
    packing = x._packing
    first = min(packing.ragged_dims)
    place = first - (packing.batch_dim < first)
    return expose_parts(x, lambda v: v.movedim(0, place) if place else v)  # type: ignore[no-any-return]


def as_row(items: Tensor, packing: Packing, lengths: Sequence[Any]) -> Tensor:
    """The packed items of one row, with their dimensions in the visible order."""
    places = tuple(dim - (packing.batch_dim < dim) for dim in packing.ragged_dims)
    if places == (0,):
        return items
    return torch.unflatten(items, 0, lengths).movedim(tuple(range(len(places))), places)


def separate_rows(x: NestedTensor) -> tuple[Tensor, ...]:
    packing = x._packing
    if not packing.batch:
        return ()
    lengths = [rows.each.tolist() for rows in packing.rows]
    counts = lengths[0] if len(lengths) == 1 else [a * b for a, b in zip(*lengths, strict=True)]

    def split(values: Tensor) -> tuple[Tensor, ...]:
        parts = zip(values.split(counts), *lengths, strict=True)
        return tuple(as_row(part, packing, sizes) for part, *sizes in parts)

    return expose_parts(x, split)  # type: ignore[no-any-return]


@graph_function
def to_padded_tensor(
    input: NestedTensor, padding: float = 0.0, output_size: Sequence[int] | None = None
) -> Tensor:
    """A dense copy, filled out with `padding` to the longest row or to `output_size`."""
    _check_jagged(input)
    packing, values = input._packing, unwrap(input)
    outer = packing.outer_dims
    if output_size is None:
        sizes = [packing.batch, *(rows.longest() for rows in packing.rows), *values.shape[1:]]
    else:
        if len(output_size) != input.dim():
            raise ShapeError(f"output_size needs {input.dim()} sizes, not {len(output_size)}")
        dense = [dim for dim in range(input.dim()) if dim not in outer]
        sizes = [output_size[dim] for dim in (*outer, *dense)]
        message = "output_size is too small: padding does not truncate. Slice the tensor first"
        for rows, size in zip(packing.rows, sizes[1:], strict=False):
            require(rows.each <= size, ShapeError, message)
        extra = [new - old for new, old in zip(sizes[len(outer) :], values.shape[1:], strict=True)]
        if sizes[0] < packing.batch or any(count < 0 for count in extra):
            raise ShapeError(message)
        if any(count > 0 for count in extra):
            widths = [width for count in reversed(extra) for width in (0, count)]
            values = torch.nn.functional.pad(values, widths, value=padding)
    padded = values.new_full(sizes, padding).index_put(packing.coordinates(values.shape[0]), values)
    return padded.movedim(tuple(range(len(outer))), outer)


@rule(Tensor.to_padded_tensor, torch.nested.to_padded_tensor)
def _to_padded(func: Any, x: NestedTensor, padding: float, output_size: Any = None) -> Tensor:
    return to_padded_tensor(x, padding, output_size)


def to_cu_seqlens(tensor: NestedTensor) -> tuple[Tensor, Tensor, int]:
    """`(values, cu_seqlens, max_seqlen)` for a variable-length kernel, with int32 offsets."""
    _check_jagged(tensor)
    rows = tensor._only_rows("to_cu_seqlens")
    return expose(tensor), rows.offsets.to(torch.int32), rows.longest()


def to_torch_nested(tensor: NestedTensor) -> Tensor:
    """A `torch.nested` tensor of the jagged layout, with the same values and autograd history."""
    _check_jagged(tensor)
    rows, packing = tensor._only_rows("to_torch_nested"), tensor._packing
    if packing.batch_dim:
        raise unsupported("to_torch_nested with the batch moved", "Transpose it back to the front")
    # Torch tells ragged sizes apart by the offsets object, so equal rows share one copy.
    offsets = rows.memory.get(to_torch_nested)
    if offsets is None or not torch.equal(offsets, rows.offsets):
        offsets = rows.memory[to_torch_nested] = rows.offsets.clone()
    return torch.nested.nested_tensor_from_jagged(
        tensor.values(), offsets, jagged_dim=packing.ragged_dims[0]
    )


@rule(Tensor.tolist)
def _tolist(func: Any, x: NestedTensor) -> list[Any]:
    if x._packing.batch_dim:
        raise unsupported("tolist with the batch moved", "Transpose it back to the front")
    return [row.tolist() for row in separate_rows(x)]


@rule(Tensor.__repr__)
def _describe(func: Any, x: NestedTensor, *, tensor_contents: Any = None) -> str:
    facts = [f"shape=({', '.join(map(str, x._shape))})"]
    known = [rows.host for rows in dict.fromkeys(x._packing.rows) if rows.host is not None]
    facts += [f"{lengths.name}={lengths}" for lengths in known]
    facts.append(f"dtype={x.dtype}")
    if x.device.type != "cpu":
        facts.append(f"device='{x.device}'")
    if x.requires_grad:
        facts.append("requires_grad=True")
    if subclass.is_symbolic(x._values) or not known or not x._packing.batch:
        return f"NestedTensor({', '.join(facts)})"
    with torch.no_grad():
        rows = separate_rows(x)
    lines = [f"{row!r}," for row in rows[:_ROWS_SHOWN]]
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"... {len(rows) - _ROWS_SHOWN} more")
    body = textwrap.indent("\n".join(lines), "  ")
    return f"NestedTensor([\n{body}\n], {', '.join(facts)})"


@rule(Tensor.__format__)
def _format(func: Any, x: NestedTensor, spec: str) -> str:
    return format(repr(x), spec)
