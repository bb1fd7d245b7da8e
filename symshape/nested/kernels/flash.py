"""Attention on the CPU's flash kernel, called once for each run of rows with equal lengths.

The general bucket mechanism would do, but in a graph it runs the forward pass twice, and autograd
records a dozen nodes for each bucket. The result is right in any order of rows, and `ordering`
makes the runs long.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from symshape.bridge.internals.subclass import cpu_flash_attention, cpu_flash_attention_backward
from symshape.nested.core.rows import Rows, remembered, rows_from_offsets
from symshape.nested.kernels.buckets import Operand, by_length, kernel
from symshape.nested.kernels.precision import widened

# For each run: the number of rows, their length, and the item at which the first starts.
Runs = list[list[int]]


def has_flash_kernel(x: Tensor) -> bool:
    # Despite its name, this is the switch that `sdpa_kernel` sets for every device.
    return x.is_cpu and x.is_floating_point() and torch.backends.cuda.flash_sdp_enabled()


@remembered
def _runs(queries: Rows, keys: Rows) -> tuple[Runs, Runs]:
    hosts = [rows.host for rows in (queries, keys) if rows.host is not None]
    table = np.stack([host.each for host in hosts])
    firsts = np.flatnonzero(np.diff(table, prepend=-1).any(axis=0))
    counts, filled = np.diff(firsts, append=queries.batch), table[:, firsts].all(axis=0)
    of_queries, of_keys = (
        np.stack([counts, host.each[firsts], host.offsets[firsts]], 1)[filled].tolist()
        for host in hosts
    )
    return of_queries, of_keys


def _blocks(packed: Tensor, runs: Runs) -> list[Tensor]:
    """Views as `(rows, heads, length, ...)`. One call each: on short rows, calls are the cost."""
    (_, heads, *width), (item, head, *rest) = packed.shape, packed.stride()
    first = packed.storage_offset()
    return [
        packed.as_strided(
            (rows, heads, length, *width), (length * item, head, item, *rest), first + start * item
        )
        for rows, length, start in runs
    ]


def _blank(like: Tensor, queries: Rows, keys: Rows) -> Tensor:
    """A row that has queries and no keys, or the reverse, is in no run, and must be zero."""
    return like.new_empty(like.shape) if queries is keys else like.new_zeros(like.shape)


def _unit_stride(packed: Tensor) -> Tensor:
    return packed if packed.stride(-1) == 1 else packed.clone(memory_format=torch.contiguous_format)


def _log_weights_like(query: Tensor) -> Tensor:
    return query.new_zeros(query.shape[:2], dtype=torch.promote_types(query.dtype, torch.float32))


@torch.library.custom_op("symshape::flash_attention", mutates_args=())
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """For `(items, heads, width)` operands: the result, and each query's log total weight."""
    rows = rows_from_offsets(query_offsets), rows_from_offsets(key_offsets)
    queries, keys = _runs(*rows)
    query, key, value = map(_unit_stride, (query, key, value))
    result, log_weights = _blank(query, *rows), _log_weights_like(query)
    columns = [_blocks(packed, queries) for packed in (result, log_weights, query)]
    columns += [_blocks(packed, keys) for packed in (key, value)]
    for block, log_block, *operands in zip(*columns, strict=True):
        found = cpu_flash_attention(*operands, 0.0, causal, scale=scale)
        block.copy_(found[0])
        log_block.copy_(found[1])
    return result, log_weights


@torch.library.custom_op("symshape::flash_attention_backward", mutates_args=())
def _backward(
    gradient: Tensor, saved: list[Tensor], causal: bool, scale: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    *operands, result, log_weights, query_offsets, key_offsets = saved
    rows = rows_from_offsets(query_offsets), rows_from_offsets(key_offsets)
    queries, keys = _runs(*rows)
    of_query, of_key, of_value = (_blank(operand, *rows) for operand in operands)
    tensors = of_query, of_key, of_value, *map(_unit_stride, (gradient, *operands))
    sides = queries, keys, keys, queries, queries, keys, keys, queries, queries
    for blocks in zip(*map(_blocks, (*tensors, result, log_weights), sides), strict=True):
        found = cpu_flash_attention_backward(*blocks[3:], 0.0, causal, scale=scale)
        for block, part in zip(blocks, found, strict=False):
            block.copy_(part)
    return of_query, of_key, of_value


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.options = inputs[5:]


@kernel
def _attention_gradients(*blocks: Tensor, causal: bool, scale: float | None) -> list[Tensor]:
    """Of query, key and value, from those and the result's gradient, by differentiable steps."""
    query, key, value, gradient = (widened(block).transpose(1, 2) for block in blocks)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = query @ key.mT * scale
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    weights, of_weights = scores.softmax(-1), gradient @ value.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    found = of_scores @ key, of_scores.mT @ query, weights.mT @ gradient
    return [part.transpose(1, 2).to(blocks[0].dtype) for part in found]


def _differentiate(ctx: Any, gradient: Tensor, of_log_weights: Tensor) -> tuple[Any, ...]:
    saved, (causal, scale) = list(ctx.saved_tensors), ctx.options
    if not torch.is_grad_enabled():
        return *_backward(gradient, saved, causal, scale), None, None, None, None
    # A second derivative is wanted, and the kernel has none.
    queries, keys = ((rows_from_offsets(offsets),) for offsets in saved[-2:])
    operands = [*map(Operand, (*saved[:3], gradient), (queries, keys, keys, queries))]
    sides = [queries, keys, keys]
    found = by_length(_attention_gradients, operands, sides, causal=causal, scale=scale)
    return *found, None, None, None, None


flash_attention.register_fake(lambda q, *rest: (q.new_empty(q.shape), _log_weights_like(q)))
flash_attention.register_autograd(_differentiate, setup_context=_save)
_backward.register_fake(lambda _, saved, *rest: tuple(t.new_empty(t.shape) for t in saved[:3]))
