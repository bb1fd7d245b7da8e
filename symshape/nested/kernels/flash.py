"""Attention on the CPU's flash kernel, called once for each run of rows with equal lengths.

The general bucket mechanism would do, but in a graph it runs the forward pass twice, and autograd
records a dozen nodes for each bucket. The result is right in any order of rows, and `ordering`
makes the runs long.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from symshape.bridge.internals.subclass import cpu_flash_attention, cpu_flash_attention_backward
from symshape.nested.core.rows import Rows, remembered, rows_from_offsets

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


def _differentiate(ctx: Any, gradient: Tensor, of_log_weights: Tensor) -> tuple[Any, ...]:
    return *_backward(gradient, list(ctx.saved_tensors), *ctx.options), None, None, None, None


flash_attention.register_fake(lambda q, *rest: (q.new_empty(q.shape), _log_weights_like(q)))
flash_attention.register_autograd(_differentiate, setup_context=_save)
_backward.register_fake(lambda _, saved, *rest: tuple(t.new_empty(t.shape) for t in saved[:3]))
