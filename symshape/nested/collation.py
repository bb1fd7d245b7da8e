"""Joins the samples of a dataset into a batch, field by field."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from symshape.bridge.internals.lines import warn_user
from symshape.bridge.internals.subclass import has_own_collation
from symshape.errors import InputError
from symshape.nested.construction import as_nested_tensor

_NUMBERS = (int, float, np.number, np.bool_)


def collate_fn(samples: list[Any], *, jagged_dim: Any = None) -> Any:
    """For a `DataLoader`: as its default, but tensors, arrays and lists of numbers become jagged.

    That holds even in a batch whose lengths happen to be equal, so a field has one type throughout.
    Lists of strings stay as they are. `jagged_dim` is that of `as_nested_tensor`, for all fields,
    or a dict of them by key or position, as in `partial(collate_fn, jagged_dim={"mel": -1})`.
    """
    if not samples:
        raise InputError("there are no samples to collate")
    return _collate(samples, jagged_dim, "sample")


def _collate(batch: Sequence[Any], dim: Any, where: str) -> Any:
    first = batch[0]
    if isinstance(first, (Tensor, np.ndarray)) and first.ndim:
        return _jagged(batch, dim, where)
    if has_own_collation(type(first)):
        return default_collate(list(batch))
    if isinstance(first, list) and not isinstance(dim, Mapping):
        if _holds(batch, _NUMBERS, 2) or _are_matrices(batch, dim, where):
            return _jagged(batch, dim, where)
        if any(_holds(batch, (str, bytes), depth) for depth in (2, 3)):
            return list(batch)
    if isinstance(first, Mapping):
        fields = _fields(batch, list(first), dim, where)
        if not isinstance(first, MutableMapping):
            return fields
        result = copy.copy(first)
        result.update(fields)
        return result
    if isinstance(first, Sequence) and not isinstance(first, (str, bytes)):
        if len({len(sample) for sample in batch}) > 1:
            raise InputError(
                f"{where} varies in length, and is no array of numbers. Have the dataset make one "
                "tensor of it (with the lengths of its parts as another field), or take it out of "
                "the samples before collate_fn"
            )
        parts = list(_fields(batch, range(len(first)), dim, where).values())
        return type(first)(*parts) if hasattr(first, "_fields") else parts
    return default_collate(list(batch))


def _jagged(batch: Sequence[Any], dim: Any, where: str) -> Tensor:
    try:
        return as_nested_tensor(list(batch), jagged_dim=dim)
    except InputError as error:
        raise InputError(
            f"cannot collate {where}: {error}. Have the dataset make one tensor of it (with the "
            "lengths of its parts as another field), or take it out of the samples first"
        ) from None


def _fields(batch: Sequence[Any], keys: Sequence[Any], dim: Any, where: str) -> dict[Any, Any]:
    dims = dim if isinstance(dim, Mapping) else dict.fromkeys(keys, dim)
    if unknown := [key for key in dims if key not in keys]:
        raise InputError(f"jagged_dim names {unknown[0]!r}, which is no field of {where}")
    return {
        key: _collate([sample[key] for sample in batch], dims.get(key), f"{where}[{key!r}]")
        for key in keys
    }


def _holds(value: Any, kinds: tuple[type, ...], depth: int) -> bool:
    """Whether `value` is lists, nested `depth` deep, of nothing but those `kinds`."""
    if not depth:
        return isinstance(value, kinds)
    return isinstance(value, (list, tuple)) and all(_holds(v, kinds, depth - 1) for v in value)


def _are_matrices(batch: Sequence[Any], dim: Any, where: str) -> bool:
    """Whether each list is lists of numbers that form one array, as boxes do.

    A whole sample such as `[tokens, tags]` has that form too. It is taken as fields unless the
    number of its lists varies, or a ragged dimension is named.
    """
    if not any(_holds(batch, _NUMBERS, depth) for depth in (3, 4, 5)):
        return False
    if where != "sample" or len({len(sample) for sample in batch}) > 1 or dim is not None:
        return True
    if all(len({len(part) for part in sample}) == 1 for sample in batch):
        warn_user(
            f"each sample is a list of {len(batch[0])} lists, which are taken as its fields. Make "
            "it a tuple if they are, or else name its ragged dimension, as in jagged_dim=1"
        )
    return False
