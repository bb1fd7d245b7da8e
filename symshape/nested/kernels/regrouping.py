"""Moves dense dimensions into the batch and out of it, as in `view(batch * heads, -1, width)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from symshape.nested.core.tensor import NestedTensor


def leading_sizes(x: NestedTensor) -> tuple[Any, ...]:
    """The sizes in front of the first ragged one."""
    return x._shape[: min(x._packing.ragged_dims)]


def with_leading_sizes(x: Any, sizes: Sequence[Any]) -> Any:
    """A copy of `x` with other `leading_sizes` of the same product. Both start with the batch."""
    batch, *folded = leading_sizes(x)
    if folded:
        parts = x.flatten(1, len(folded)).unbind(1)
        order = torch.arange(batch * len(parts), device=x.device).view(len(parts), batch)
        x = torch.cat(parts)[order.T.flatten()]
    if len(sizes) == 1:
        return x
    # Stacking checks that the rows which come to share an entry of the batch have one length.
    count = math.prod(sizes[1:])
    return torch.stack([x[first::count] for first in range(count)], 1).unflatten(1, sizes[1:])
