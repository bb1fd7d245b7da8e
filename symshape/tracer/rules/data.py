"""Operators whose result, or its size, depends on the values in a tensor."""

from typing import Any

import torch

from symshape import shapes
from symshape.algebra.calls import call as apply
from symshape.errors import UnsupportedError
from symshape.ledger.entries import Role
from symshape.ledger.functions import sym_min
from symshape.ledger.values import SymFloat
from symshape.shapes.sizes import Size, follow, require, simplified, with_size, wrap_dim
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule


@rule("_local_scalar_dense item")
def item(call: Call, x: Meta) -> Any:
    require(x.numel == 1, "only a tensor of one element is a number, got {}", x)
    if x.dtype.is_complex:
        raise UnsupportedError("cannot trace reading a complex number from a tensor")
    if x.dtype.is_floating_point:
        identity = call.unknown(None)
        return SymFloat(identity._ledger, apply("unknown_float", identity._node))
    if x.dtype == torch.bool:
        return call.unknown(0, 1) == 1
    if x.dtype.itemsize >= 4:
        return call.unknown(None if x.dtype.is_signed else 0)
    return call.unknown(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)


@rule("is_nonzero")
def is_nonzero(call: Call, x: Meta) -> Any:
    require(x.numel == 1, "only a tensor of one element has a truth value, got {}", x)
    return call.unknown(0, 1) == 1


@rule("equal allclose")
def compare(call: Call, a: Meta, b: Meta, *args: Any, **tolerances: Any) -> Any:
    if call.op is torch.ops.aten.allclose.default:
        call.require_alike(a, b)
        shapes.broadcast(a.shape, b.shape)
    return call.unknown(0, 1) == 1


@rule("nonzero argwhere")
def nonzero(call: Call, x: Meta) -> Meta:
    return x.new((call.unknown(0, x.numel), x.rank), torch.int64, certain=False)


@rule("masked_select")
def masked_select(call: Call, x: Meta, mask: Meta) -> Meta:
    require(mask.dtype == torch.bool, "a mask must have the dtype bool, got {}", mask)
    return x.new([call.unknown(0, x.new(shapes.broadcast(x.shape, mask.shape)).numel)])


@rule("_unique2 unique_dim unique_consecutive unique_dim_consecutive")
def unique(call: Call, x: Meta, *args: Any) -> tuple[Meta, Meta, Meta]:
    named = call.named
    dim = None if named.get("dim") is None else wrap_dim(named["dim"], x.rank)
    if dim is not None and not x.rank:
        raise UnsupportedError("cannot trace unique along a dimension of a scalar")
    total = x.numel if dim is None else x.shape[dim]
    for size in () if dim is None else with_size(x.shape, dim):
        require(size >= 1, "unique cannot compare the empty parts of {}", x)
    count = call.unknown(0, total)
    call.ledger.assume((count >= simplified(sym_min(total, 1)))._node, Role.INVARIANT)
    values = x.new([count] if dim is None else with_size(x.shape, dim, count), certain=False)
    # Along a dimension, torch computes the extra results whether or not they were asked for.
    inverse = x.shape if dim is None else [total]
    wanted = {key: dim is not None or named.get(key) for key in ("return_inverse", "return_counts")}
    return (
        values,
        x.new(inverse if wanted["return_inverse"] else [0], torch.int64),
        x.new([count] if wanted["return_counts"] else [0], torch.int64),
    )


@rule("repeat_interleave.Tensor")
def repeated_positions(call: Call, counts: Meta, output_size: Size | None = None) -> Meta:
    require(counts.rank == 1, "the repeats must be a vector, got {}", counts)
    return counts.new([call.unknown() if output_size is None else output_size])


@rule("repeat_interleave.self_Tensor repeat_interleave.self_int")
def repeat_interleave(
    call: Call, x: Meta, counts: Any, dim: int | None = None, output_size: Size | None = None
) -> Meta:
    shape = (x.numel,) if dim is None else x.shape
    dim = wrap_dim(dim or 0, len(shape))
    require(bool(shape), "cannot repeat along a dimension of a scalar")
    problem = "cannot repeat dimension {} of {} by {}"
    if isinstance(counts, Meta):
        require(counts.rank <= 1, problem, dim, x, counts)
        require((counts.numel == 1) | (counts.numel == shape[dim]), problem, dim, x, counts)
        total = (
            0 if follow(shape[dim] == 0) else call.unknown() if output_size is None else output_size
        )
    else:
        require(counts >= 0, problem, dim, x, counts)
        total = simplified(shape[dim] * counts)
        require(output_size is None or output_size == total, problem, dim, x, counts)
    return x.new(with_size(shape, dim, total))


@rule("bincount")
def bincount(call: Call, x: Meta, weights: Meta | None = None, minlength: Size = 0) -> Meta:
    require(x.rank == 1, "bincount needs a vector, got {}", x)
    if weights is not None:
        fits = weights.rank == 1 and weights.shape[0] == x.shape[0]
        require(fits | (x.numel == 0), "the weights {} do not fit {}", weights, x)
    count = call.unknown()
    call.ledger.assume((count >= minlength)._node, Role.INVARIANT)
    dtype = torch.float32 if weights and weights.dtype == torch.float32 else torch.float64
    weighted = weights and not follow(x.numel == 0)  # torch ignores the weights of no items
    return x.new([count], dtype if weighted else torch.int64)


@rule("multinomial")
def multinomial(
    call: Call, x: Meta, count: Size, replacement: bool = False, **options: Any
) -> Meta:
    problem = "cannot draw {} from the distributions {}"
    require(x.rank in (1, 2) and x.dtype.is_floating_point, problem, count, x)
    require((count >= 1) & (x.shape[-1] >= (1 if replacement else count)), problem, count, x)
    return x.new((*x.shape[:-1], count), torch.int64)


@rule("one_hot")
def one_hot(call: Call, x: Meta, classes: Size = -1) -> Meta:
    require(x.dtype == torch.int64, "one_hot needs int64 indices, got {}", x)
    require(classes != -1 or x.numel >= 1, "one_hot cannot count the classes of the empty {}", x)
    return x.new((*x.shape, call.unknown(1) if classes == -1 else classes))
