"""The dtypes in which torch would compute, for rules that reach a result by other operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def widened(values: Tensor) -> Tensor:
    """Half precision as float32, which is how torch accumulates it."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def repeating(values: Tensor, repeat: Callable[[Tensor], Tensor]) -> Tensor:
    """`repeat(values)`, where that picks each entry many times, as broadcasting would.

    The backward pass of indexing adds in the dtype that it is given, and a running bfloat16 sum
    of ones stops at 256.
    """
    return repeat(widened(values)).to(values.dtype) if values.requires_grad else repeat(values)


def repeated_items(values: Tensor, items: Tensor) -> Tensor:
    return repeating(values, lambda wide: wide.index_select(0, items))


def autocast_dtype(like: Tensor) -> torch.dtype | None:
    """The dtype of products on the device of `like`, if autocast is on there."""
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def autocast_result(func: Callable[..., Tensor], like: Tensor, *args: Any) -> torch.dtype:
    """The dtype of `func` on a `(2, 2, 2)` tensor such as `like`, which autocast may change."""
    if autocast_dtype(like) is None:
        return like.dtype
    return func(like.new_zeros(2, 2, 2), *args).dtype


def as_factor(values: Tensor) -> Tensor:
    """`values` as autocast passes them to a product."""
    dtype = autocast_dtype(values)
    if dtype is None or not values.is_floating_point() or values.dtype == torch.float64:
        return values
    return values.to(dtype)
