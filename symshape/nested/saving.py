"""`torch.save`, pickle and deepcopy. A file holds a call of `rebuild` on plain data."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor

from symshape.errors import InputError
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.rows import as_indices, checked_rows
from symshape.nested.core.tensor import NestedTensor, assemble, read_values

FORMAT_VERSION = 1


@rule(Tensor.__reduce_ex__)
def _reduce(func: Any, x: NestedTensor, protocol: int) -> tuple[Any, ...]:
    # Copies, because sending a tensor to another process moves it to memory that both can write.
    offsets = [rows.offsets.clone() for rows in x._packing.rows]
    outer_dims = list(x._packing.outer_dims)
    fields = {"values": read_values(x), "offsets": offsets, "outer_dims": outer_dims}
    return rebuild, (FORMAT_VERSION, fields | {"requires_grad": x.requires_grad})


def _damaged(cause: str) -> InputError:
    return InputError(f"the saved jagged tensor is damaged: {cause}")


def rebuild(version: int, fields: Any) -> NestedTensor:
    """Loads a saved tensor. Files name this function, so it must stay where it is."""
    if version != FORMAT_VERSION:
        raise InputError(
            f"this jagged tensor was saved in version {version!r} of the format, and this release "
            f"reads version {FORMAT_VERSION}. Upgrade symshape"
        )
    match fields:
        case {
            "values": Tensor() as values,
            "offsets": list(offsets),
            "outer_dims": list(outer_dims),
            "requires_grad": bool(requires_grad),
        } if values.dim() and all(type(dim) is int for dim in outer_dims):
            tensor = assemble(values.detach(), _packing(values, offsets, outer_dims))
            tensor.requires_grad_(requires_grad)
            return tensor
    raise _damaged("a field is missing, or has the wrong type")


def _packing(values: Tensor, offsets: list[Any], outer_dims: list[int]) -> Packing:
    vectors = [as_indices(vector, "offsets", values) for vector in offsets]
    dims = set(outer_dims) & set(range(values.dim() + len(vectors)))
    if len(vectors) not in (1, 2) or not len(dims) == len(outer_dims) == len(vectors) + 1:
        raise _damaged("its dimensions do not fit")
    rows = tuple(checked_rows(vector, values.device, int(vector[-1:].sum())) for vector in vectors)
    packing = Packing(rows, outer_dims[0], tuple(outer_dims[1:]))
    if rows[0].batch != rows[-1].batch or packing.cells().total != len(values):
        raise _damaged("its offsets do not fit its values")
    return packing


torch.serialization.add_safe_globals([rebuild])


@rule(Tensor.__deepcopy__)
def _deepcopy(func: Any, x: NestedTensor, memo: dict[int, Any]) -> NestedTensor:
    if not x.is_leaf:
        raise unsupported("deepcopy of a tensor with autograd history", "Use detach() first")
    duplicate = assemble(copy.deepcopy(read_values(x), memo), x._packing)
    duplicate.requires_grad_(x.requires_grad)
    duplicate.grad = copy.deepcopy(x.grad, memo)
    return duplicate
