"""A torch function gives a tensor, or a tuple of them that may have named fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def parts_of(result: Any) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def in_form_of(sample: Any, parts: Sequence[Tensor]) -> Any:
    """Undoes `parts_of`, for a result of the same kind as `sample`."""
    return parts[0] if isinstance(sample, Tensor) else type(sample)(parts)


def map_parts(result: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return change(result) if isinstance(result, Tensor) else type(result)(list(map(change, result)))
