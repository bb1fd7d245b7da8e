"""Attention on the CPU's flash kernel, a bucket of equal lengths at a time.

The general bucket mechanism would do, but it keeps reordered copies of its operands for the
backward pass, and in a graph it runs the forward pass twice. This operator does neither.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from symshape.bridge.internals.subclass import cpu_flash_attention, cpu_flash_attention_backward
from symshape.nested.buckets import plan
from symshape.nested.rows import Rows, remembered, rows_from_offsets


class _Bucket(NamedTuple):
    """Some rows of one length. `items` is where they start if they are adjacent, else an index."""

    rows: int
    length: int
    items: int | Tensor

    def _view(self, packed: Tensor, start: int) -> Tensor:
        """`(rows, heads, length, ...)`. One call, because on short rows the calls are the cost."""
        (_, heads, *width), (item, head, *rest) = packed.shape, packed.stride()
        return packed.as_strided(
            (self.rows, heads, self.length, *width),
            (self.length * item, head, item, *rest),
            packed.storage_offset() + start * item,
        )

    def read(self, packed: Tensor) -> Tensor:
        if isinstance(self.items, int):
            return self._view(packed, self.items)
        return self._view(packed.index_select(0, self.items), 0)

    def write(self, packed: Tensor, block: Tensor) -> None:
        if isinstance(self.items, int):
            self._view(packed, self.items).copy_(block)
        else:
            packed.index_copy_(0, self.items, block.transpose(1, 2).flatten(0, 1))


@remembered
def _buckets(queries: Rows, keys: Rows) -> list[tuple[_Bucket, _Bucket]]:
    def bucket(rows: Rows, members: Any, length: int) -> _Bucket:
        assert rows.host is not None
        starts = rows.host.offsets[members]
        if starts[-1] - starts[0] == (len(members) - 1) * length:
            return _Bucket(len(members), length, int(starts[0]))
        items = (starts[:, None] + np.arange(length)).ravel()
        return _Bucket(len(members), length, torch.from_numpy(items))

    pairs = []
    for (query_length, key_length), members in zip(*plan(queries, keys), strict=True):
        if query_length and key_length:
            first = bucket(queries, members, query_length)
            pairs.append((first, first if keys is queries else bucket(keys, members, key_length)))
    return pairs


def _blank(like: Tensor, queries: Rows, keys: Rows) -> Tensor:
    """A row that has queries and no keys, or the reverse, is in no bucket, and must be zero."""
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
    query, key, value = map(_unit_stride, (query, key, value))
    result, log_weights = _blank(query, *rows), _log_weights_like(query)
    for queries, keys in _buckets(*rows):
        blocks = queries.read(query), keys.read(key), keys.read(value)
        block, log_block = cpu_flash_attention(*blocks, 0.0, causal, scale=scale)
        queries.write(result, block)
        queries.write(log_weights, log_block)
    return result, log_weights


@torch.library.custom_op("symshape::flash_attention_backward", mutates_args=())
def _backward(
    gradient: Tensor, saved: list[Tensor], causal: bool, scale: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    *operands, result, log_weights, query_offsets, key_offsets = saved
    rows = rows_from_offsets(query_offsets), rows_from_offsets(key_offsets)
    gradient, query, key, value = map(_unit_stride, (gradient, *operands))
    of_query, of_key, of_value = (_blank(operand, *rows) for operand in operands)
    for queries, keys in _buckets(*rows):
        blocks = queries.read(gradient), queries.read(query), keys.read(key), keys.read(value)
        forward = queries.read(result), queries.read(log_weights)
        found = cpu_flash_attention_backward(*blocks, *forward, 0.0, causal, scale=scale)
        queries.write(of_query, found[0])
        keys.write(of_key, found[1])
        keys.write(of_value, found[2])
    return of_query, of_key, of_value


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.options = inputs[5:]


def _differentiate(ctx: Any, gradient: Tensor, of_log_weights: Tensor) -> tuple[Any, ...]:
    return *_backward(gradient, list(ctx.saved_tensors), *ctx.options), None, None, None, None


flash_attention.register_fake(lambda q, *rest: (q.new_empty(q.shape), _log_weights_like(q)))
flash_attention.register_autograd(_differentiate, setup_context=_save)
_backward.register_fake(lambda _, saved, *rest: tuple(t.new_empty(t.shape) for t in saved[:3]))
