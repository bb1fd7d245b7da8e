"""Memory layouts: reading one from an example tensor, and answering torch's questions on them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from symshape.bridge.internals.tracing import OpOverload
from symshape.errors import ShapeError
from symshape.shapes.sizes import Condition, Shape, Size, roughly
from symshape.shapes.strides import channels_last_order, dense_strides, is_dense, stride_order
from symshape.tracer.ir.meta import Meta

aten = torch.ops.aten

STRIDE_QUERIES = frozenset({aten.stride.default, aten.sym_stride.default})
CONTIGUITY_QUESTIONS = frozenset(
    {aten.is_contiguous.default, aten.is_contiguous.memory_format, aten.sym_is_contiguous.default}
)
QUESTIONS = CONTIGUITY_QUESTIONS | {
    aten.is_strides_like_format.default,
    aten.is_non_overlapping_and_dense.default,
}
METADATA_QUERIES = (
    QUESTIONS
    | STRIDE_QUERIES
    | {
        getattr(aten, name).default
        for name in ("size", "sym_size", "dim", "numel", "sym_numel", "sym_storage_offset")
    }
    | {torch.ops.prim.layout.default, torch.ops.prim.device.default}
)
_FORMAT_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}


def dense_order(example: torch.Tensor) -> Sequence[int] | None:
    """The order of dimensions in which `example` has no gaps, if there is one."""
    strides = example.stride()
    # With one channel, the strides alone would not put that last.
    last = [channels_last_order(len(strides))] if len(strides) in _FORMAT_RANKS.values() else []
    orders = (range(len(strides)), *last, stride_order(strides))
    return next((o for o in orders if dense_strides(example.shape, o) == strides), None)


def meta_like(
    example: torch.Tensor, shape: Shape, symbol: Callable[[str, int], Size] | None = None
) -> Meta:
    """A tensor of the given shape that is laid out as `example` is.

    `symbol` declares a name with a hint. Given that, a view into a larger tensor gets symbols for
    its offset and for the strides that its shape does not imply.
    """
    dtype, device = example.dtype, example.device
    offset: Size = int(example.storage_offset())
    strides: Shape = example.stride()
    if symbol and offset:
        offset = symbol("offset", int(offset))
    order = dense_order(example)
    if order is not None:
        return Meta(shape, dtype, device, order=order, offset=offset)
    if symbol:
        strides = [symbol(f"stride{d}", s) if s > 1 else s for d, s in enumerate(example.stride())]
    return Meta(shape, dtype, device, strides=strides, offset=offset)


def format_order(memory_format: torch.memory_format | None, rank: int) -> tuple[int, ...]:
    if memory_format not in _FORMAT_RANKS:
        return tuple(range(rank))
    if rank != _FORMAT_RANKS[memory_format]:
        raise ShapeError(f"{memory_format} needs {_FORMAT_RANKS[memory_format]} dimensions")
    return channels_last_order(rank)


def _order_asked(meta: Meta, op: OpOverload, options: Sequence[Any]) -> tuple[int, ...] | None:
    if op is aten.is_non_overlapping_and_dense.default:
        return meta.order
    memory_format = options[0] if options else torch.contiguous_format
    fits = _FORMAT_RANKS.get(memory_format, meta.rank) == meta.rank
    return format_order(memory_format, meta.rank) if fits else None


def expected_answer(meta: Meta, op: OpOverload, options: Sequence[Any]) -> bool:
    """The answer to one of the `QUESTIONS` for the example. Records no guard."""
    order = _order_asked(meta, op, options)
    if order is None:
        return False
    if op is aten.is_strides_like_format.default or (meta.dense and meta.order == order):
        return meta.order == order
    shape, strides = ([roughly(size) for size in sizes] for sizes in (meta.shape, meta.strides))
    return is_dense(shape, strides, order, bool)


def contiguity(meta: Meta, op: OpOverload, options: Sequence[Any]) -> Condition:
    """The condition on the sizes under which one of the `CONTIGUITY_QUESTIONS` holds."""
    order = _order_asked(meta, op, options)
    return order is not None and dense_in(meta, order)


def dense_in(meta: Meta, order: tuple[int, ...]) -> Condition:
    if meta.dense and meta.order == order:
        return True
    gapless: Any = True
    empty: Any = False
    wanted = dense_strides(meta.shape, order)
    for size, stride, step in zip(meta.shape, meta.strides, wanted, strict=True):
        gapless, empty = gapless & ((size == 1) | (stride == step)), empty | (size == 0)
    result: Condition = gapless | empty
    return result
