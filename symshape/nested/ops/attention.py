"""Attention within each row. Queries and keys may have different lengths, or be dense."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from symshape.bridge.internals.subclass import is_symbolic
from symshape.errors import RaggedError, ShapeError
from symshape.ledger.ragged import RUN_BY_ROWS
from symshape.nested.construction import as_jagged
from symshape.nested.core.packing import shapes_text
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.rows import Rows, require_same
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels import selection, varlen
from symshape.nested.kernels.broadcasting import is_one, require_batch
from symshape.nested.kernels.buckets import Operand, by_length, kernel
from symshape.nested.kernels.flash import flash_attention, has_flash_kernel
from symshape.nested.kernels.ordering import sort_together
from symshape.nested.kernels.precision import as_factor
from symshape.nested.kernels.rowwise import by_rows


def additive_mask(mask: Tensor, dtype: torch.dtype, allowed: bool = True) -> Tensor:
    """A mask to add to the scores. In a boolean one, `allowed` marks where attention may go."""
    if mask.dtype != torch.bool:
        return mask.to(dtype)
    return torch.zeros_like(mask, dtype=dtype).masked_fill(~mask if allowed else mask, -math.inf)


@kernel
def _attend(
    *blocks: Tensor,
    mask_dims: Any,
    dropout: float,
    causal: bool,
    scale: float | None,
    seeded: bool = True,
    fused: bool = True,
) -> Tensor:
    """The blocks: query, key and value, then a mask if there is one, then seeds if `seeded`.

    `fused` kernels have no second derivative, which dense input of another rank than 4 can have.
    """
    query, key, value = (block.transpose(1, 2) for block in blocks[:3])
    mask = None
    if mask_dims is not None:
        mask = blocks[3].movedim(tuple(range(len(mask_dims))), mask_dims)
    if not dropout or not seeded:
        with nullcontext() if fused else sdpa_kernel(SDPBackend.MATH):
            result = F.scaled_dot_product_attention(
                query, key, value, mask, dropout, causal, scale=scale
            )
        return result.transpose(1, 2)
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        weights = scores.softmax(-1)
    else:
        scores = scores + additive_mask(mask, scores.dtype)
        blind = scores.isneginf().all(-1, keepdim=True)
        weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    # The same seed drops the same weights when a compiled backward pass runs this again.
    generator = None
    if not is_symbolic(blocks[-1]):
        generator = torch.Generator(scores.device).manual_seed(int(blocks[-1][0]))
    kept = torch.rand(scores.shape, generator=generator, device=scores.device) >= dropout
    return ((weights * kept) @ value / ((1 - dropout) or 1)).transpose(1, 2)


def _mask_operand(mask: Tensor, rank: int, sides: dict[int, Tensor]) -> tuple[Operand, Any]:
    """A mask as `(batch, heads, queries, keys)`, and the dimensions its blocks lead with."""
    if mask.dim() > rank or rank > 4:
        raise unsupported("an attention mask with more than four dimensions, or than the query")
    mask = mask[(None,) * (rank - mask.dim())]
    mask = mask if rank == 4 else mask.unsqueeze(1)
    own: dict[int, Rows] = {}
    if isinstance(mask, NestedTensor):
        own = dict(zip(mask._packing.ragged_dims, mask._packing.rows, strict=True))
    rows, fits = {}, set(own) <= set(sides)
    for dim, side in sides.items():
        if isinstance(side, NestedTensor) and dim in own:
            rows[dim] = side._packing.rows[0]
            require_same(rows[dim], own[dim])
        elif dim in own or (isinstance(side, NestedTensor) and not is_one(mask.shape[dim])):
            fits = False
    if not fits or (isinstance(mask, NestedTensor) and mask._packing.batch_dim):
        raise RaggedError(
            f"an attention mask of shape {tuple(mask.shape)} does not fit rows of different "
            f"lengths. Padding needs no mask; use is_causal=True, or a jagged mask. {RUN_BY_ROWS}"
        )
    if isinstance(mask, NestedTensor):
        return Operand(unwrap(mask), tuple(rows[dim] for dim in own)), (0, *own)
    if not is_one(mask.shape[0]):
        require_batch(mask.shape[0], sides[2].shape[0])
    return Operand(mask, shared=is_one(mask.shape[0])), (0,)


def _as_heads(values: Tensor) -> Tensor:
    """`(items, heads, width)`, in the dtype that autocast gives to attention."""
    values = as_factor(values)
    return values.unsqueeze(1) if values.dim() == 2 else values.flatten(1, -2)


def _misfit(problem: str, tensors: tuple[Tensor, ...]) -> ShapeError:
    return ShapeError(f"{problem}: the shapes are {shapes_text(tensors)}")


def _is_usual(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether all are `(batch, ..., length, width)`, with no broadcasting but of key heads."""
    rank = query.dim()
    if rank < 3 or key.dim() != rank or value.dim() != rank:
        return False
    for x in (query, key, value):
        if isinstance(x, NestedTensor) and x._packing.outer_dims != (0, rank - 2):
            return False
        if is_one(x.shape[0]) != is_one(query.shape[0]):
            return False
    return not is_one(query.shape[-3]) or is_one(key.shape[-3])


@rule(F.scaled_dot_product_attention)
def _attention(
    func: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    rank, given = query.dim(), (query, key, value)
    if not 0 <= dropout_p <= 1 or (is_causal and attn_mask is not None):
        raise ShapeError("attention takes a dropout from 0 to 1, and is_causal only without a mask")
    if not _is_usual(*given):
        if dropout_p or max(x.dim() for x in given) < 3:
            raise _misfit("attention takes (batch, heads, ragged, width) three times", given)
        result: Tensor = by_rows(
            func, *given, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
        return result
    jagged = [as_jagged(x, 0, rank - 2) for x in given]
    queries, keys, value_rows = (x._packing.rows[0] for x in jagged)
    require_same(keys, value_rows)
    require_batch(queries.batch, keys.batch)
    q, k, v = (_as_heads(unwrap(x)) for x in jagged)
    heads = q.shape[1]
    for other in (k, v):
        grouped = enable_gqa and heads % other.shape[1] == 0
        if other.dtype != q.dtype or not (other.shape[1] in (1, heads) or grouped):
            raise _misfit("the heads or dtypes of query, key and value do not fit", given)
    leads = [x._values.shape[1:-2] for x in jagged]
    if q.shape[2] != k.shape[2] or leads[0] != leads[1] or leads[0] != leads[2]:
        raise _misfit("the sizes of query, key and value do not fit", given)
    k, v = (
        x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v)
    )
    plain = attn_mask is None and not dropout_p
    if plain and varlen.applies(q, v, queries, keys, is_causal):
        result = varlen.attend(q, k, v, queries, keys, is_causal, scale)
    elif plain and q.shape[2] == v.shape[2] > 0 and has_flash_kernel(q):
        asking, answering = sort_together(queries, keys, (q.shape[0], k.shape[0]))
        q, k, v = asking.items.apply(q), answering.items.apply(k), answering.items.apply(v)
        result, _ = flash_attention(q, k, v, asking.offsets, answering.offsets, is_causal, scale)
        result = asking.items.undo(result)
    else:
        operands = [Operand(q, (queries,)), Operand(k, (keys,)), Operand(v, (keys,))]
        mask_dims = None
        if attn_mask is not None:
            additive = additive_mask(attn_mask, q.dtype)
            mask, mask_dims = _mask_operand(additive, rank, {2: query, 3: key})
            operands.append(mask)
        # Only a graph runs the kernel twice. Reading a seed would wait for the device.
        seeded = queries.host is None
        if dropout_p and seeded:
            operands.append(Operand(torch.randint(2**31, (queries.batch,), device=q.device)))
        options = {
            "mask_dims": mask_dims,
            "dropout": dropout_p,
            "causal": is_causal,
            "scale": scale,
            "seeded": seeded,
            "fused": rank == 4,
        }
        # A mask fits only the one length that a dense side has.
        probe = {
            rows: x.shape[-2]
            for rows, x in ((queries, query), (keys, key))
            if not isinstance(x, NestedTensor) and attn_mask is not None
        }
        (result,) = by_length(_attend, operands, [(queries,)], probe, **options)
    if rank != 4:
        result = result.reshape(*jagged[0]._values.shape[:-1], result.shape[-1])
    if isinstance(query, NestedTensor):
        return wrap(result, query._packing)
    return selection.as_dense(result, jagged[0]._packing, query.shape[-2])
