"""`nn.MultiheadAttention`: the projections and masks around attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.rows import require_same
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.broadcasting import require_batch
from symshape.nested.kernels.flash import flash_attention, has_flash_kernel
from symshape.nested.kernels.ordering import sort_together
from symshape.nested.ops.attention import additive_mask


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
        mask = additive_mask(mask, dtype, allowed=False)
        if mask.dim() == 3:
            if not isinstance(mask, NestedTensor):
                raise unsupported("a dense attention mask for each head", "Use a jagged mask")
            mask = mask.unsqueeze(1)
    if padding is None:
        return mask
    padding = additive_mask(padding, dtype, allowed=False)[:, None, None]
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
        all(isinstance(x, NestedTensor) and has_flash_kernel(x._values) for x in inputs)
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
