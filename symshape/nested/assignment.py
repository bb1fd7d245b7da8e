"""Writes to the elements that a selection picks, whatever the selection is."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.aliasing import Source, keep_in_step, mutate
from symshape.nested.broadcasting import pack_like
from symshape.nested.tensor import NestedTensor, assemble

Selection = Callable[[Any], Any]


def assign(x: NestedTensor, select: Selection, value: Tensor) -> None:
    """Copies `value` into the elements of `x` that `select(x)` gives."""
    # Selecting from the elements' own numbers shows which of them are meant.
    shape = x._values.shape
    numbers = x._packing.rows[0].count_to(x._values.numel()).view(shape)
    chosen = select(assemble(numbers, x._packing))
    if isinstance(chosen, NestedTensor):
        value, chosen = pack_like(value, chosen), chosen._values
    elif isinstance(value, NestedTensor):
        raise ShapeError(f"cannot assign a jagged value to the shape {tuple(chosen.shape)}")
    where: list[Tensor] = []
    for size in reversed(shape):
        where.insert(0, chosen % size)
        chosen = chosen // size
    source = value.to(x.dtype, copy=True)
    mutate(x, lambda values: values.index_put_(tuple(where), source), source)


def writing_back(result: Tensor, x: NestedTensor, select: Selection) -> Tensor:
    """`result` is a copy of `select(x)`. Torch would give a view, so writes pass between them."""
    if isinstance(result, NestedTensor):
        keep_in_step(result, x, Source(lambda: select(x), partial(assign, x, select)))
    return result
