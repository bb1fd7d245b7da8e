"""The fused kernels that the transformer layers call for inference.

In eager mode the layers see a `__torch_function__` and keep away from these. Dynamo hides it from
them, so the rules here undo the fusion.
"""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.nested.core.registry import rule, unsupported
from symshape.nested.core.tensor import NestedTensor

_PADDING_MASK = 1


def _self_attention(
    x: Tensor, layer: tuple[Any, ...], mask: Tensor | None, mask_type: int | None, **options: Any
) -> tuple[Tensor, Tensor | None]:
    # The layers do not pass is_causal on, so it can be seen only while Dynamo is tracing them.
    traced = isinstance(x, NestedTensor) and subclass.is_symbolic(x._values)
    if not traced or subclass.traced_flag("is_causal") or mask_type not in (None, _PADDING_MASK):
        raise unsupported(
            "this use of the fused inference path of the transformer layers",
            "Turn it off with torch.backends.mha.set_fastpath_enabled(False)",
        )
    x = x.transpose(0, 1)
    arguments: list[Any] = [x, x, x, *layer[:4], None, None, False, 0.0, *layer[4:]]
    options |= {"training": False, "key_padding_mask": mask}
    result, weights = F.multi_head_attention_forward(*arguments, **options)
    return result.transpose(0, 1), weights


@rule(subclass.fused_attention_layer)
def _attention_layer(func: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any) -> Any:
    """The module calls this only when query, key and value are one tensor."""
    *layer, mask, need_weights, average, mask_type = args
    if query is not key or key is not value:
        raise unsupported(func, "Use nn.MultiheadAttention")
    return _self_attention(
        query,
        tuple(layer),
        mask,
        mask_type,
        need_weights=need_weights,
        average_attn_weights=average,
    )


@rule(subclass.fused_encoder_layer)
def _encoder_layer(func: Any, x: Tensor, *args: Any) -> Tensor:
    layer, (use_gelu, norm_first, eps) = args[:6], args[6:9]
    norms, linears, masks = (args[9:11], args[11:13]), (args[13:15], args[15:17]), args[17:]

    def attend(x: Tensor) -> Tensor:
        return _self_attention(x, layer, *masks, need_weights=False)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, *linears[0])
        return F.linear(F.gelu(hidden) if use_gelu else F.relu(hidden), *linears[1])

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(F.layer_norm(x, layer[:1], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), layer[:1], weight, bias, eps)
    return x
