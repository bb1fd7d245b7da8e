"""The layers of `torch.nn.functional` that work on each item, and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from symshape.errors import ShapeError
from symshape.nested.core.packing import canonical_dim
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.rows import require
from symshape.nested.core.tensor import NestedTensor, read_values, unwrap, wrap
from symshape.nested.kernels.broadcasting import align, is_ragged
from symshape.nested.kernels.precision import autocast_result, widened
from symshape.nested.kernels.segments import Segments
from symshape.nested.ops.pointwise import elementwise, in_place


def require_dense(func: Any, *parameters: Any) -> None:
    if any(isinstance(parameter, NestedTensor) for parameter in parameters):
        raise unsupported(f"{name_of(func)} with a jagged weight or option")


def ends_dense(x: NestedTensor, count: int = 1) -> bool:
    return max(x._packing.outer_dims) < x.dim() - count


def _require_dense_end(func: Any, x: Tensor) -> None:
    if not isinstance(x, NestedTensor) or not ends_dense(x):
        raise unsupported(
            f"{name_of(func)} unless the last dimension is dense", "Transpose the features there"
        )


@rule(F.linear)
def _linear(func: Any, x: NestedTensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require_dense(func, weight, bias)
    _require_dense_end(func, x)
    return wrap(func(unwrap(x), weight, bias), x._packing)


@rule(F.bilinear)
def _bilinear(
    func: Any, input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    require_dense(func, weight, bias)
    for x in (input1, input2):
        _require_dense_end(func, x)
    packed, packing = align((input1, input2))
    return wrap(func(*packed, weight, bias), packing)


@rule(F.embedding)
def _embedding(func: Any, x: NestedTensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    require_dense(func, weight)
    return wrap(func(read_values(x), weight, *args, **kwargs), x._packing)


@rule(F.embedding_bag)
def _embedding_bag(
    func: Any,
    x: NestedTensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    per_sample_weights: Tensor | None = None,
    **options: Any,
) -> Tensor:
    require_dense(func, weight)
    if offsets is not None or x.dim() != 2 or x._packing.batch_dim:
        raise ShapeError("embedding_bag takes a (batch, ragged) tensor, whose rows are the bags")
    (ids, scales), packing = align((x, per_sample_weights))
    options |= {"per_sample_weights": scales, "include_last_offset": True}
    offsets = packing.rows[0].offsets.to(ids.dtype)
    return func(ids, weight, offsets, **options)  # type: ignore[no-any-return]


@rule(F.one_hot)
def _one_hot(func: Any, x: NestedTensor, num_classes: int = -1) -> Tensor:
    return wrap(func(read_values(x), num_classes), x._packing)


@rule(F.cosine_similarity)
def _cosine_similarity(
    func: Any, x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8
) -> Tensor:
    first, second = torch.broadcast_tensors(x1, x2)
    dim, packing = canonical_dim(dim, first.dim()), first._packing
    if dim not in packing.outer_dims:
        values = func(unwrap(first), unwrap(second), packing.values_dim(dim), eps)
        return wrap(values, packing.without([dim]))
    return (F.normalize(first, dim=dim, eps=eps) * F.normalize(second, dim=dim, eps=eps)).sum(dim)


@rule(F.pairwise_distance)
def _pairwise_distance(
    func: Any, x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Any:
    return torch.linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim)


def _standardized(x: Tensor, dims: list[int], eps: float) -> Tensor:
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + eps)


@rule(F.layer_norm, torch.layer_norm, F.rms_norm, torch.rms_norm)
def _layer_norm(
    func: Any, x: NestedTensor, normalized_shape: Sequence[Any], *args: Any, **kwargs: Any
) -> Tensor:
    require_dense(func, *args, *kwargs.values())
    count = len(normalized_shape)
    if ends_dense(x, count) and not any(map(is_ragged, normalized_shape)):
        return wrap(func(unwrap(x), normalized_shape, *args, **kwargs), x._packing)
    if tuple(normalized_shape) != x._shape[-count:] or x._packing.batch_dim >= x.dim() - count:
        raise ShapeError(f"cannot normalise {tuple(x.shape)} over {tuple(normalized_shape)}")
    if args or kwargs.get("weight") is not None or kwargs.get("bias") is not None:
        raise unsupported(f"{name_of(func)} over a ragged dimension with weights", "Scale after it")
    dims, wide, eps = list(range(-count, 0)), widened(x), kwargs.get("eps")
    if name_of(func) == "layer_norm":
        dtype = autocast_result(F.layer_norm, x._values, (2,))
        return _standardized(wide, dims, 1e-5 if eps is None else eps).to(dtype)
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    return (wide * torch.rsqrt(wide.square().mean(dims, keepdim=True) + eps)).to(x.dtype)


def _channels_first(func: Any, x: Tensor, *parameters: Any) -> Tensor:
    """The values of a `(batch, channels, ...)` tensor, which are `(items, channels, ...)`."""
    require_dense(func, *parameters)
    assert isinstance(x, NestedTensor)
    if x._packing.batch_dim or 1 in x._packing.ragged_dims:
        raise unsupported(
            f"{name_of(func)} unless the shape is (batch, channels, ragged)", "Use transpose(1, 2)"
        )
    return unwrap(x)


@rule(F.batch_norm)
def _batch_norm(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Tensor:
    """The statistics are over all items of all rows, as they are for a dense batch."""
    values = _channels_first(func, x, *args, *kwargs.values())
    if not has_free_unbacked_symbols(values.shape[0]):
        return wrap(func(values, *args, **kwargs), x._packing)
    return wrap(_batch_norm_of_any_size(values, *args, **kwargs), x._packing)


def _batch_norm_of_any_size(
    values: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """For a number of items that depends on data, of which torch's own asks whether it is 0."""
    wide, mean, variance = widened(values).movedim(1, -1), running_mean, running_var
    if training:
        dims = list(range(wide.dim() - 1))
        count = wide.new_ones(wide.shape[:-1]).sum()
        require(count != 1, ShapeError, "batch_norm needs more than one value for each channel")
        mean = wide.sum(dims) / count
        variance = (wide - mean).square().sum(dims) / count
        with torch.no_grad():
            unbiased = variance * count / (count - 1)
            for running, seen in ((running_mean, mean), (running_var, unbiased)):
                if running is not None:
                    running.lerp_(torch.where(count > 0, seen.to(running.dtype), running), momentum)
    if mean is None or variance is None:
        raise ShapeError("outside training, batch_norm needs running statistics")
    result = (wide - mean) * torch.rsqrt(variance + eps)
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).movedim(-1, 1).to(values.dtype)


@rule(F.group_norm)
def _group_norm(
    func: Any,
    x: NestedTensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    values = _channels_first(func, x, weight, bias)
    if values.shape[1] % num_groups:
        raise ShapeError(f"{values.shape[1]} channels do not divide into {num_groups} groups")
    segments = Segments.of_rows(x._packing.cells(values.shape[0]))
    width = math.prod(values.shape[1:]) // num_groups
    groups = widened(values).reshape(values.shape[0], num_groups, width)
    centred = groups - segments.spread(segments.mean(groups.mean(2, keepdim=True)))
    variance = segments.mean(centred.square().mean(2, keepdim=True))
    result = (centred * torch.rsqrt(segments.spread(variance) + eps)).reshape(values.shape)
    per_channel = (-1, *[1] * (values.dim() - 2))
    if weight is not None:
        result = result * weight.reshape(per_channel)
    if bias is not None:
        result = result + bias.reshape(per_channel)
    return wrap(result.to(autocast_result(F.group_norm, values, 1)), x._packing)


@rule(F.instance_norm)
def _instance_norm(
    func: Any,
    x: NestedTensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    if running_mean is not None and running_var is not None:
        _channels_first(func, x)
        with torch.no_grad():
            of_rows = torch.var_mean(x, list(range(2, x.dim())))
            for running, seen in zip((running_var, running_mean), of_rows, strict=True):
                running.lerp_(seen.mean(0).to(running.dtype), momentum)
    if 1 in x._packing.ragged_dims and weight is None and bias is None:
        return _standardized(widened(x), list(range(2, x.dim())), eps).to(x.dtype)
    return _group_norm(func, x, x._shape[1], weight, bias, eps).to(x.dtype)


@rule("prelu")
def _prelu(func: Any, x: NestedTensor, weight: Tensor) -> Tensor:
    require_dense(func, weight)
    values = unwrap(x) if weight.numel() == 1 else _channels_first(func, x)
    return wrap(func(values, weight), x._packing)


@rule(F.dropout1d)
def _channel_dropout(
    func: Any, x: NestedTensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    values = _channels_first(func, x)
    if x.dim() != 3:
        raise ShapeError(f"dropout1d takes (batch, channels, ragged), not {tuple(x.shape)}")
    scales = func(values.new_ones(x._packing.batch, values.shape[1], 1), p, training)
    return in_place(Tensor.mul_, x, scales) if inplace else elementwise(torch.mul, x, scales)
