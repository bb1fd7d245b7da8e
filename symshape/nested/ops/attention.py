"""Attention within each row. Queries and keys may have different lengths, or be dense."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.bridge.internals.subclass import is_symbolic
from symshape.errors import RaggedError, ShapeError
from symshape.nested import selection
from symshape.nested.broadcasting import is_one, require_batch
from symshape.nested.buckets import Operand, by_length, kernel
from symshape.nested.construction import as_jagged
from symshape.nested.flash import flash_attention
from symshape.nested.ordering import sort_together
from symshape.nested.precision import as_factor
from symshape.nested.registry import rule, unsupported
from symshape.nested.rows import Rows, require_same
from symshape.nested.rowwise import by_rows
from symshape.nested.tensor import NestedTensor, unwrap, wrap


def _additive(mask: Tensor, dtype: torch.dtype, allowed: bool = True) -> Tensor:
    """A mask to add to the scores. In a boolean one, `allowed` marks where attention may go."""
    if mask.dtype != torch.bool:
        return mask.to(dtype)
    return torch.zeros_like(mask, dtype=dtype).masked_fill(~mask if allowed else mask, -math.inf)


@kernel
def _attend(
    *blocks: Tensor, mask_dims: Any, dropout: float, causal: bool, scale: float | None
) -> Tensor:
    """The blocks: query, key and value, then a mask if there is one, then seeds for dropout."""
    query, key, value = (block.transpose(1, 2) for block in blocks[:3])
    mask = None
    if mask_dims is not None:
        mask = blocks[3].movedim(tuple(range(len(mask_dims))), mask_dims)
    if not dropout:
        result = F.scaled_dot_product_attention(query, key, value, mask, 0.0, causal, scale=scale)
        return result.transpose(1, 2)
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if mask is None:
        weights = scores.softmax(-1)
    else:
        scores = scores + _additive(mask, scores.dtype)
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
            "lengths. Padding needs no mask; use is_causal=True, or a jagged mask"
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


def _has_flash_kernel(x: Tensor) -> bool:
    # Despite its name, this is the switch that `sdpa_kernel` sets for every device.
    return x.is_cpu and x.is_floating_point() and torch.backends.cuda.flash_sdp_enabled()


def _misfit(problem: str, tensors: tuple[Tensor, ...]) -> ShapeError:
    return ShapeError(
        f"{problem}: the shapes are {', '.join(str(tuple(x.shape)) for x in tensors)}"
    )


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
    plain = attn_mask is None and not dropout_p and q.shape[2] == v.shape[2] > 0
    if plain and _has_flash_kernel(q):
        asking, answering = sort_together(queries, keys, (q.shape[0], k.shape[0]))
        q, k, v = asking.items.apply(q), answering.items.apply(k), answering.items.apply(v)
        result, _ = flash_attention(q, k, v, asking.offsets, answering.offsets, is_causal, scale)
        result = asking.items.undo(result)
    else:
        operands, mask_dims = (
            [Operand(q, (queries,)), Operand(k, (keys,)), Operand(v, (keys,))],
            None,
        )
        if attn_mask is not None:
            mask, mask_dims = _mask_operand(_additive(attn_mask, q.dtype), rank, {2: query, 3: key})
            operands.append(mask)
        if dropout_p:
            operands.append(Operand(torch.randint(2**31, (queries.batch,), device=q.device)))
        options = {
            "mask_dims": mask_dims,
            "dropout": dropout_p,
            "causal": is_causal,
            "scale": scale,
        }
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
    block = result.unflatten(0, (queries.batch, query.shape[-2]))
    return selection.as_dense(block, jagged[0]._packing)


def _project(inputs: list[Tensor], weight: Tensor | None, bias: Tensor | None, options: Any) -> Any:
    query, key, value = inputs
    if not options.get("use_separate_proj_weight"):
        assert weight is not None
        if query is key is value:
            return F.linear(query, weight, bias).chunk(3, -1)
        weights = weight.chunk(3)
    else:
        weights = tuple(options[f"{name}_proj_weight"] for name in "qkv")
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    return [F.linear(*operands) for operands in zip(inputs, weights, biases, strict=True)]


def _flash_layer(
    inputs: list[Any],
    project: Callable[[list[Tensor]], Any],
    heads: int,
    causal: bool,
    out_projection: tuple[Tensor, Tensor | None],
) -> NestedTensor:
    """The whole layer on sorted values. Sorting before the projection moves a third of the data."""
    query, key, value = inputs
    queries, keys, value_rows = (x._packing.rows[0] for x in inputs)
    require_same(keys, value_rows)
    require_batch(queries.batch, keys.batch)
    asking, answering = sort_together(queries, keys, (query._values.shape[0], key._values.shape[0]))
    q = asking.items.apply(unwrap(query))
    k = q if key is query else answering.items.apply(unwrap(key))
    v = k if value is key else answering.items.apply(unwrap(value))
    q, k, v = (x.unflatten(1, (heads, -1)) for x in project([q, k, v]))
    result, _ = flash_attention(q, k, v, asking.offsets, answering.offsets, causal, None)
    return wrap(asking.items.undo(F.linear(result.flatten(1), *out_projection)), query._packing)


def _merged_mask(mask: Tensor | None, padding: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if mask is not None:
        mask = _additive(mask, dtype, allowed=False)
        if mask.dim() == 3:
            if not isinstance(mask, NestedTensor):
                raise unsupported("a dense attention mask for each head", "Use a jagged mask")
            mask = mask.unsqueeze(1)
    if padding is None:
        return mask
    padding = _additive(padding, dtype, allowed=False)[:, None, None]
    return padding if mask is None else mask + padding


@rule(F.multi_head_attention_forward)
def _multi_head_attention(
    func: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """The operands are `(length, batch, features)`: the module has transposed them."""
    inputs = [query, key, value]
    if any(
        x.dim() != 3 or (isinstance(x, NestedTensor) and x._packing.outer_dims != (1, 0))
        for x in inputs
    ):
        raise ShapeError("MultiheadAttention takes (batch, ragged, features) with batch_first=True")
    if options.get("static_k") is not None or options.get("static_v") is not None:
        raise unsupported("static_k and static_v", "Use scaled_dot_product_attention")
    project = partial(_project, weight=in_proj_weight, bias=in_proj_bias, options=options)
    # As in torch, is_causal vouches for the mask, which therefore may be dense or left out.
    causal, dropout = options.get("is_causal", False), dropout_p * options.get("training", True)
    mask = None if causal else options.get("attn_mask")
    padding = options.get("key_padding_mask")
    if (
        all(isinstance(x, NestedTensor) and _has_flash_kernel(x._values) for x in inputs)
        and all(option is None for option in (mask, padding, bias_k))
        and not (dropout or add_zero_attn or options.get("need_weights", True))
    ):
        out_projection = out_proj_weight, out_proj_bias
        return _flash_layer(inputs, project, num_heads, causal, out_projection), None
    q, k, v = project(inputs)
    mask = _merged_mask(mask, padding, q.dtype)
    extra = [(bias_k, bias_v)] if bias_k is not None and bias_v is not None else []
    extra += [(k.new_zeros(1, 1, k.shape[-1]),) * 2] * add_zero_attn
    if extra and (causal or mask is not None):
        raise unsupported("add_bias_kv or add_zero_attn together with a mask")
    for pair in extra:
        k, v = (
            torch.cat([x, more.expand(1, x.shape[1], -1)])
            for x, more in zip((k, v), pair, strict=True)
        )
    q, k, v = (x.unflatten(-1, (num_heads, -1)).permute(1, 2, 0, 3) for x in (q, k, v))
    weights = None
    if options.get("need_weights", True) or (causal and mask is not None):
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        if causal:
            scores = scores.masked_fill(
                torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf
            )
        weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
        attended = weights @ v
    else:
        attended = F.scaled_dot_product_attention(q, k, v, mask, dropout, causal)
    result = F.linear(attended.permute(2, 0, 1, 3).flatten(2), out_proj_weight, out_proj_bias)
    if weights is None or not options.get("need_weights", True):
        return result, None
    return result, weights.mean(1) if options.get("average_attn_weights", True) else weights
