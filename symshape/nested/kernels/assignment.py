"""Writes to the elements that a selection picks, whatever the selection is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from symshape.bridge.internals.subclass import assume_in_graph
from symshape.errors import RaggedError, ShapeError
from symshape.nested.core.aliasing import keep_in_step, mutate
from symshape.nested.core.rows import require
from symshape.nested.core.tensor import NestedTensor, assemble
from symshape.nested.kernels.broadcasting import is_one, pack_like

Selection = Callable[[Any], Any]


def assign(
    x: NestedTensor, select: Selection, value: Tensor, packed_ok: bool = False, add: bool = False
) -> None:
    """Copies `value` into, or with `add` adds it to, the elements of `x` that `select(x)` gives.

    With `packed_ok`, a dense `value` may list the items of all rows, as under a dense batch's mask.
    """
    # Selecting from the elements' own numbers shows which of them are meant.
    shape = x._values.shape
    numbers = x._packing.rows[0].count_to(x._values.numel()).view(shape)
    chosen = select(assemble(numbers, x._packing))
    if isinstance(chosen, NestedTensor):
        if not (packed_ok and _lists_all_items(value, chosen)):
            value = pack_like(value, chosen)
        chosen = chosen._values
    elif isinstance(value, NestedTensor):
        raise ShapeError(f"cannot assign a jagged value to the shape {tuple(chosen.shape)}")
    where: list[Tensor] = []
    for size in reversed(shape):
        where.insert(0, chosen % size)
        chosen = chosen // size
    source = value.to(x.dtype, copy=True)
    mutate(x, lambda values: values.index_put_(tuple(where), source, add), source)


def _lists_all_items(value: Tensor, chosen: NestedTensor) -> bool:
    if isinstance(value, NestedTensor) or value.dim() != chosen.dim() - 1 or is_one(value.shape[0]):
        return False
    rows = chosen._packing.rows[0]
    if rows.host is not None:
        return bool(value.shape[0] == rows.total)
    message = "a mask needs one dense value for each item that it marks"
    # The assumption lets the graph use either size. Only the comparison of data is checked.
    require(rows.offsets[-1] == value.shape[0], RaggedError, message)
    assume_in_graph(value.shape[0] == rows.total, lambda: message)
    return True


def writing_back(result: Tensor, x: NestedTensor, select: Selection) -> Tensor:
    """`result` is a copy of `select(x)`. Torch would give a view, so no write may be lost."""
    # A dense one is followed for as long as it lives, and a view keeps only its base alive.
    result = result if isinstance(result, NestedTensor) else result.clone()
    keep_in_step(result, x, select, assign)
    return result
