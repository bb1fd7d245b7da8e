"""Losses. As for a dense batch, `mean` and `sum` run over the items of all rows together."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.broadcasting import align, pack, require_same_rows
from symshape.nested.ops.layers import require_dense


@rule(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss, F.kl_div)
@rule(F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.poisson_nll_loss)
@rule(F.hinge_embedding_loss, F.margin_ranking_loss, F.gaussian_nll_loss)
def _elementwise_loss(func: Any, *args: Any, **kwargs: Any) -> Tensor:
    """Torch's own functions pass on their tensors by position, and their options by keyword."""
    if kwargs.get("size_average") is not None or kwargs.get("reduce") is not None:
        raise unsupported(f"size_average and reduce in {name_of(func)}", "Use reduction")
    per_row = kwargs.get("reduction") == "batchmean" and func is F.kl_div
    if per_row:
        kwargs["reduction"] = "sum"
    packed, packing = align((*args, *kwargs.values()))
    tensors, options = packed[: len(args)], dict(zip(kwargs, packed[len(args) :], strict=True))
    tensors[:2] = torch.broadcast_tensors(*tensors[:2])
    loss: Tensor = func(*tensors, **options)
    if per_row:
        return loss / args[0].shape[0]  # type: ignore[no-any-return]
    return wrap(loss, packing) if loss.dim() else loss


def _choice_loss(
    func: Any,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    **options: Any,
) -> Tensor:
    """The classes are the items of each row, as when a model ranks them or points at one."""
    if weight is not None or label_smoothing:
        raise unsupported(
            f"{name_of(func)} over a ragged dimension with weights or smoothing",
            "Write it with log_softmax(1)",
        )
    scores = x.log_softmax(1) if func is F.cross_entropy else x
    if target.is_floating_point() and func is F.cross_entropy:
        expected = (scores * target).sum(1, keepdim=True)
        return F.nll_loss(expected, torch.zeros_like(expected[:, 0], dtype=torch.int64), **options)
    if target.dim() != x.dim() - 1:
        raise ShapeError(
            f"the target {tuple(target.shape)} of {name_of(func)} does not fit the input "
            f"{tuple(x.shape)}. Give a jagged target, or the values() of both"
        )
    ignored = target == ignore_index
    chosen = scores.gather(1, target.masked_fill(ignored, 0).unsqueeze(1))
    return F.nll_loss(chosen, -ignored.long(), ignore_index=-1, **options)


@rule(F.cross_entropy, F.nll_loss)
def _class_loss(func: Any, x: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The classes are dimension 1 or, in `(batch, ragged, classes)`, dimension 1 of each row."""
    require_dense(func, *args, *kwargs.values())
    ragged_dims = x._packing.ragged_dims if isinstance(x, NestedTensor) else ()
    one_per_item = isinstance(target, NestedTensor) and target.dim() < x.dim()
    if 1 in ragged_dims and (len(ragged_dims) > 1 or not one_per_item):
        return _choice_loss(func, x, target, *args, **kwargs)
    if not isinstance(x, NestedTensor) or not isinstance(target, NestedTensor):
        raise unsupported(f"{name_of(func)} unless both input and target are jagged")
    packing, indices = x._packing, target.dim() == x.dim() - 1
    classes = 2 if packing.outer_dims == (0, 1) and x.dim() == 3 and indices else 1
    if (
        classes in packing.outer_dims
        or packing.batch_dim
        or not (indices or target.dim() == x.dim())
    ):
        raise ShapeError(
            f"{name_of(func)} takes (batch, classes, ragged) and a target to match, not "
            f"{tuple(x.shape)} and {tuple(target.shape)}"
        )
    require_same_rows(x, target)
    remaining = packing.without([classes])
    labels = pack(target, remaining if indices else packing, target.dim())
    loss: Tensor = func(unwrap(x), labels, *args, **kwargs)
    return wrap(loss, remaining) if loss.dim() else loss
