"""Reads Arrow's list arrays, without importing pyarrow for those who have none."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from symshape.errors import InputError


def is_arrow(source: object) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(source, (pyarrow.Array, pyarrow.ChunkedArray))


def _without_nulls(array: Any) -> Any:
    if array.null_count:
        raise InputError("the Arrow array has nulls. Use its fill_null() or drop_null() first")
    return array


def _is_list(array: Any) -> bool:
    return hasattr(array, "value_lengths")


def _opened(lists: Any) -> tuple[Any, Any]:
    """The items of `lists`, and how many each has. Unlike `values`, `flatten` heeds a slice."""
    lengths = _without_nulls(lists).value_lengths().to_numpy().astype(np.int64)
    return lists.flatten(), lengths


def values_and_lengths(source: Any) -> tuple[Any, Any]:
    """A copy of the packed items of a list array, and the length of each row."""
    pyarrow = sys.modules["pyarrow"]
    array = source.combine_chunks() if isinstance(source, pyarrow.ChunkedArray) else source
    if not _is_list(array):
        raise InputError(f"expected an Arrow array of lists, not of {array.type}")
    items, lengths = _opened(array)
    shape = [len(items)]
    while _is_list(items):
        fixed = getattr(items.type, "list_size", 0)
        items, widths = _opened(items)
        if len(set(widths.tolist())) > 1:
            raise InputError(
                "the inner lists of the Arrow array differ in length. Only the outer ones may; for "
                "other ragged dimensions, give a list of arrays"
            )
        shape.append(int(widths[0]) if len(widths) else fixed)
    kinds = pyarrow.types.is_integer, pyarrow.types.is_floating, pyarrow.types.is_boolean
    if not any(is_kind(items.type) for is_kind in kinds):
        raise InputError(f"the Arrow lists must hold numbers or booleans, not {items.type}")
    values = _without_nulls(items).to_numpy(zero_copy_only=False, writable=True)
    return values.reshape(shape), lengths
