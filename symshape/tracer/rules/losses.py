"""Loss functions."""

from math import prod
from typing import Any

import torch

from symshape import shapes
from symshape.shapes.sizes import Shape, follow, require, with_size
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule

_NO_REDUCTION, _MEAN = 0, 1


def _loss(call: Call, x: Meta, shape: Shape, dtype: torch.dtype) -> Meta:
    if call.named.get("reduction", _MEAN) == _NO_REDUCTION:
        return x.new(shape, dtype, certain=False)
    return x.new((), dtype)


@rule(
    """mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy kl_div poisson_nll_loss
    binary_cross_entropy_with_logits hinge_embedding_loss margin_ranking_loss"""
)
def pointwise_loss(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Meta:
    shape = shapes.broadcast(*[meta.shape for meta in call.metas])
    return _loss(call, x, shape, call.probe(broadcasting=True).dtype)


@rule("cross_entropy_loss nll_loss_nd nll_loss nll_loss2d")
def class_loss(call: Call, x: Meta, target: Meta, *args: Any) -> Any:
    if x.rank < 2 or target.rank not in (x.rank, x.rank - 1) or follow(x.shape[1] == 0):
        return NotImplemented
    shape = with_size(x.shape, 1)
    expected = x.shape if target.rank == x.rank else shape
    for size, other in zip(target.shape, expected, strict=True):
        require(size == other, "the target {} does not fit the scores {}", target, x)
    for weight in call.metas[2:]:
        require(weight.numel == x.shape[1], "the weights {} do not fit the scores {}", weight, x)
    return _loss(call, x, shape, call.probe().dtype)


@rule("ctc_loss.Tensor ctc_loss.IntList")
def sequence_loss(call: Call, scores: Meta, targets: Meta, lengths: Any, *args: Any) -> Meta:
    require(scores.rank in (2, 3), "ctc_loss cannot take the scores {}", scores)
    problem, batch = "ctc_loss cannot take the scores {} with {}", prod(scores.shape[1:-1])
    require(scores.numel >= 1, problem, scores, targets)
    for given in (lengths, args[0]):
        require(
            (given.numel if isinstance(given, Meta) else len(given)) == batch,
            problem,
            scores,
            given,
        )
    if targets.rank == scores.rank - 1 == 2:
        require(targets.shape[0] == batch, problem, scores, targets)
    for length in () if isinstance(lengths, Meta) else lengths:
        require(length <= scores.shape[0], problem, scores, lengths)
    if not isinstance(args[0], Meta):
        fits = (
            targets.shape[-1] >= max(args[0])
            if targets.rank == scores.rank - 1
            else targets.numel == sum(args[0])
        )
        require(fits, problem, scores, targets)
    return _loss(call, scores, scores.shape[1:-1], scores.dtype)
