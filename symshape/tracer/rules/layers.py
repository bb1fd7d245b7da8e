"""Matrix products, attention, normalisation and dropout."""

from collections.abc import Sequence
from operator import eq
from typing import Any

import torch

from symshape import shapes
from symshape.shapes.sizes import Shape, follow, known, require, simplified, with_size, wrap_dim
from symshape.tracer.ir.meta import Meta, Same
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule

_PRODUCT_RANKS = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}


def _require_shape(call: Call, tensors: Sequence[Meta | None], shape: Shape) -> None:
    problem = "{} expected the shape {}, got {}"
    for meta in filter(None, tensors):
        require(meta.rank == len(shape), problem, call.op, shape, meta)
        for size, expected in zip(meta.shape, shape, strict=True):
            require(size == expected, problem, call.op, shape, meta)


@rule("matmul linalg_matmul")
def matmul(call: Call, a: Meta, b: Meta) -> Meta:
    call.require_alike(a, b)
    # A matrix times a batch may come out transposed.
    return a.new(shapes.matmul(a.shape, b.shape), certain=a.rank >= b.rank)


@rule("mm bmm addmm baddbmm")
def matrix_product(call: Call, *tensors: Meta, **scales: Any) -> Meta:
    *added, a, b = tensors
    call.require_alike(*tensors)
    rank = _PRODUCT_RANKS[call.op.overloadpacket.__name__]
    require(a.rank == b.rank == rank, "{} needs {} dimensions, got {}", call.op, rank, (a, b))
    require(rank == 2 or a.shape[0] == b.shape[0], "the batch sizes of {} and {} differ", a, b)
    shape = shapes.matmul(a.shape, b.shape)
    for term in added:
        shapes.expand(term.shape, shape)
    return a.new(shape)


@rule("linear")
def linear(call: Call, x: Meta, weight: Meta, bias: Meta | None = None) -> Any:
    call.require_alike(x, weight)
    if weight.rank > 2 or (bias is not None and bias.dtype != x.dtype):
        return NotImplemented
    shape = shapes.matmul(x.shape, weight.shape[::-1])
    if bias is not None:
        shapes.expand(bias.shape, shape)
    return x.new(shape)


@rule("scaled_dot_product_attention")
def attention(
    call: Call, query: Meta, key: Meta, value: Meta, mask: Meta | None = None, *rest: Any, **kw: Any
) -> Any:
    call.require_alike(query, key, value)
    require(min(query.rank, key.rank, value.rank) >= 2, "attention needs at least 2 dimensions")
    keys, values = key.shape, value.shape
    if kw.get("enable_gqa"):
        heads = query.shape[wrap_dim(-3, query.rank)]
        for shape in (keys, values):
            groups = shape[wrap_dim(-3, len(shape))]
            require(heads % groups == 0, "{} heads cannot share {} groups", heads, groups)
        keys, values = (with_size(shape, len(shape) - 3, heads) for shape in (keys, values))
    # A fused kernel does not compare the two lengths.
    require(keys[-2] == values[-2], "there are keys {} but values {}", key, value, unless=True)
    scores = shapes.matmul(query.shape, (*keys[:-2], keys[-1], keys[-2]))
    if mask is not None:
        shapes.expand(mask.shape, scores)
    shape = shapes.matmul(scores, values)
    is_broadcast = len(shape) != query.rank or not all(map(known, map(eq, shape[:-1], query.shape)))
    if is_broadcast and any(follow(n == 0) for x in (query, key, value) for n in x.shape):
        return NotImplemented  # eager may then not broadcast the query
    # The fused kernels lay the result out like the query; the plain one does not.
    fused = len(shape) == query.rank == 4
    return query.new(shape, order=query.order if fused else None, certain=False)


def _require_parameter_dtype(call: Call, x: Meta) -> None:
    """A norm's parameters have the dtype of its input, or float32 beside a narrower float."""
    allowed = (x.dtype, torch.float32) if x.dtype.itemsize == 2 else (x.dtype,)
    for meta in call.metas[1:] if x.device.type == "cpu" else ():
        require(meta.dtype in allowed, "{} cannot apply {} to {}", call.op, meta, x)


@rule("layer_norm rms_norm")
def layer_norm(call: Call, x: Meta, normalized: Shape, *rest: Any) -> Meta:
    require(1 <= len(normalized) <= x.rank, "cannot normalise {} over {}", x, normalized)
    _require_shape(call, [x.new(x.shape[-len(normalized) :]), *call.metas[1:]], normalized)
    if call.op is torch.ops.aten.layer_norm.default:
        _require_parameter_dtype(call, x)
    return x.new(certain=x.certain and x.row_major)


@rule("batch_norm instance_norm group_norm")
def channel_norm(call: Call, x: Meta, *rest: Any) -> Any:
    if any(follow(size == 0) for size in x.shape[1:2] or x.shape):
        return NotImplemented  # eager then checks other things
    require(x.rank >= 2, "{} needs a batch and channels, got {}", call.op, x)
    _require_shape(call, call.metas[1:], x.shape[1:2])
    if call.op is torch.ops.aten.instance_norm.default and call.metas[1:]:
        require(x.shape[0] >= 1, "{} cannot repeat its weights for the empty batch {}", call.op, x)
    _require_parameter_dtype(call, x)
    groups = call.named.get("num_groups", 1)
    require(x.shape[1] % groups == 0, "cannot split the channels of {} in {} groups", x, groups)
    return x.new(order=x.order, certain=x.certain and x.row_major)


@rule("_weight_norm")
def weight_norm(call: Call, direction: Meta, magnitude: Meta, dim: int = 0) -> Any:
    if direction.dtype != magnitude.dtype or magnitude.rank > direction.rank:
        return NotImplemented
    return direction.new(shapes.broadcast(direction.shape, magnitude.shape), certain=False)


@rule("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(call: Call, x: Meta, probability: float, train: bool) -> Meta | Same:
    require(0 <= probability <= 1, "a dropout probability of {} is impossible", probability)
    if not train or probability == 0 or known(x.numel == 0):
        return Same()
    return x.new(order=x.order, certain=x.certain and x.row_major)


@rule("glu")
def glu(call: Call, x: Meta, dim: int = -1) -> Meta:
    require(x.rank >= 1, "glu needs a dimension to halve")
    dim = wrap_dim(dim, x.rank)
    require(x.shape[dim] % 2 == 0, "glu cannot halve dimension {} of {}", dim, x)
    shape = with_size(x.shape, dim, simplified(x.shape[dim] // 2))
    return x.new(shape, order=x.order, certain=x.certain and x.row_major)


@rule("native_dropout")
def dropout_with_mask(call: Call, x: Meta, probability: float, train: Any) -> tuple[Meta, Meta]:
    return x.new(certain=False), x.new(dtype=torch.bool, certain=False)
