"""Attention on CUDA: one call of `torch.nn.attention.varlen` for the whole batch."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import varlen

from symshape.nested.core.rows import Rows, remembered
from symshape.nested.kernels.segments import column

# The kernel takes heads whose width is a multiple of this.
_ALIGNMENT = 8


def widest_head(x: Tensor) -> int:
    """How wide a head the kernel takes, in both passes, on the device of `x`. 0 if it is absent."""
    if not x.is_cuda or torch.version.hip or not torch.backends.cuda.flash_sdp_enabled():
        return 0
    if not torch.cuda.is_available():
        return 256  # a fake tensor
    capability = torch.cuda.get_device_capability(x.device)
    if capability < (8, 0) or not torch.backends.cuda.is_flash_attention_available():
        return 0
    return 256 if capability in ((8, 0), (9, 0)) else 192


def applies(q: Tensor, v: Tensor, queries: Rows, keys: Rows, causal: bool) -> bool:
    """For operands of `(items, heads, width)`, with no mask and no dropout."""
    if q.dtype not in (torch.float16, torch.bfloat16):
        return False
    if not all(0 < x.shape[2] <= widest_head(q) for x in (q, v)):
        return False
    if any(rows.host is not None and not rows.total for rows in (queries, keys)):
        return False
    # Its causal mask ends at the last key, and torch's starts at the first.
    return not causal or _are_same(queries, keys)


def _are_same(queries: Rows, keys: Rows) -> bool:
    return queries.offsets is keys.offsets


@remembered
def _cumulative_lengths(rows: Rows) -> Tensor:
    return rows.offsets.to(torch.int32)


def _longest(rows: Rows, items: Tensor) -> int:
    """In a graph, a bound does: the exact length would have to come from the device."""
    return items.shape[0] if rows.host is None else rows.host.longest


def _only_paired(items: Tensor, own: Rows, other: Rows) -> Tensor:
    """Zeros for the rows that are empty on the other side, of which the kernel promises nothing."""
    if _are_same(own, other) or (other.host is not None and other.host.shortest):
        return items
    return items.masked_fill(column(own.spread(other.lengths()) == 0, items), 0)


def attend(
    q: Tensor, k: Tensor, v: Tensor, queries: Rows, keys: Rows, causal: bool, scale: float | None
) -> Tensor:
    scale, kept = q.shape[2] ** -0.5 if scale is None else scale, v.shape[2]
    width = -(-max(q.shape[2], kept) // _ALIGNMENT) * _ALIGNMENT

    def prepared(x: Tensor, own: Rows, other: Rows) -> Tensor:
        x = _only_paired(x, own, other)
        x = x if x.shape[2] == width else F.pad(x, (0, width - x.shape[2]))
        return x if x.is_contiguous() else x.clone(memory_format=torch.contiguous_format)

    result = varlen.varlen_attn(
        prepared(q, queries, keys),
        prepared(k, keys, queries),
        prepared(v, keys, queries),
        _cumulative_lengths(queries),
        _cumulative_lengths(keys),
        _longest(queries, q),
        _longest(keys, k),
        scale=float(scale),
        window_size=(-1, 0) if causal else (-1, -1),
    )
    assert isinstance(result, Tensor)
    return _only_paired(result if kept == width else result.narrow(2, 0, kept), queries, keys)
