"""Convolution, pooling, padding and resampling."""

from collections.abc import Sequence
from typing import Any

import torch

from symshape import shapes
from symshape.ledger.functions import sym_min, sym_sum
from symshape.shapes.sizes import Shape, follow, require, simplified_shape
from symshape.shapes.strides import channels_last_order
from symshape.shapes.windows import per_axis
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules.call import Call
from symshape.tracer.rules.registry import rule


def _each_rank(template: str, ranks: str = "123") -> str:
    return " ".join(template.replace("#", rank) for rank in ranks)


def _axis_count(call: Call) -> int:
    return int(next(char for char in call.op.__name__ if char.isdigit()))


def _image(shape: Shape, x: Meta, *others: Meta, dtype: torch.dtype | None = None) -> Meta:
    """Channels stay last if they were. Whether they do at every size is up to the kernel."""
    sources, order = (x, *others), channels_last_order(len(shape))
    last = len(shape) in (4, 5) and any(meta.order == order for meta in sources)
    certain = all(meta.certain and meta.row_major for meta in sources)
    return x.new(shape, dtype, order=order if last else None, certain=certain)


@rule(_each_rank("conv#d conv#d.padding") + " convolution conv_transpose1d")
@rule(_each_rank("conv_transpose#d.input", "23"))
def convolution(call: Call, x: Meta, weight: Meta, bias: Meta | None = None, *rest: Any) -> Any:
    named, name = call.named, call.op.__name__
    call.require_alike(x, weight, bias)
    if not name.startswith("convolution"):
        require(weight.rank == _axis_count(call) + 2, "{} cannot use the weight {}", name, weight)
    padding = named.get("padding", 0)
    if isinstance(padding, str):
        require(padding in ("same", "valid"), "unknown padding {!r}", padding)
        padding = 0 if padding == "valid" else padding
        strides = per_axis(named.get("stride", 1), weight.rank - 2)
        fits = padding != "same" or set(strides) == {1}
        require(fits, "padding='same' needs a stride of 1, got {}", strides)
    shape = shapes.convolution(
        x.shape,
        weight.shape,
        named.get("stride", 1),
        padding,
        named.get("dilation", 1),
        named.get("groups", 1),
        transposed=named.get("transposed", "transpose" in name),
        output_padding=named.get("output_padding", 0),
    )
    require(weight.shape[0] >= 1, "{} needs a filter, got the weight {}", name, weight)
    if follow(weight.numel == 0):
        return NotImplemented
    batch_is_empty = x.rank == weight.rank and x.shape[0] == 0
    for size in x.shape[2 - weight.rank :]:
        require((size >= 1) | batch_is_empty, "{} cannot take the empty {}", name, x)
    if bias is not None:
        require(bias.numel == shape[1 - weight.rank], "the bias {} does not fit {}", bias, weight)
    return _image(shape, x, weight)


def _pooled(call: Call, x: Meta, shape: Shape) -> Any:
    values, name = _image(shape, x), call.op.__name__
    indexed = "with_indices" in name or "adaptive_max" in name
    return (values, _image(shape, x, dtype=torch.int64)) if indexed else values


def _require_image(call: Call, x: Meta, count: int) -> None:
    require(x.rank - count in (1, 2), "{} cannot take {}", call.op, x)
    for size in x.shape[-count - 1 :]:
        require(size >= 1, "{} cannot take the empty {}", call.op, x)


@rule(_each_rank("max_pool#d max_pool#d_with_indices avg_pool#d"))
def pool(call: Call, x: Meta, kernel: Shape, *rest: Any, **options: Any) -> Any:
    named, count = call.named, _axis_count(call)
    _require_image(call, x, count)
    kernel, padding = per_axis(kernel, count), per_axis(named.get("padding", 0), count)
    for size, margin in zip(kernel, padding, strict=True):
        require(2 * margin <= size, "the padding {} is over half the window {}", margin, size)
    if call.op is torch.ops.aten.avg_pool3d.default:
        for size, window in zip(x.shape[-3:], kernel, strict=True):
            require(size >= window, "avg_pool3d cannot fit the window {} in {}", kernel, x)
    stride, dilation = named.get("stride") or None, named.get("dilation", 1)
    ceil_mode = named.get("ceil_mode", False)
    return _pooled(call, x, shapes.pooling(x.shape, kernel, stride, padding, dilation, ceil_mode))


@rule(_each_rank("adaptive_avg_pool#d adaptive_max_pool#d"))
@rule(_each_rank("_adaptive_avg_pool#d", "23"))
def adaptive_pool(call: Call, x: Meta, sizes: Shape) -> Any:
    count = _axis_count(call)
    require(x.rank - count in (1, 2) and len(sizes) == count, "{} cannot take {}", call.op, x)
    if any(follow(size == 0) for size in x.shape[-count - 1 :]):
        return NotImplemented  # each kernel has its own view of that
    for wanted in sizes:
        require(wanted >= 0, "cannot pool {} to {}", x, sizes)
    return _pooled(call, x, simplified_shape((*x.shape[:-count], *sizes)))


@rule("pad constant_pad_nd " + _each_rank("reflection_pad#d replication_pad#d"))
def pad(call: Call, x: Meta, margins: Shape, *rest: Any) -> Any:
    problem, name = "cannot pad {} by {}", call.op.__name__
    require(len(margins) % 2 == 0 and len(margins) <= 2 * x.rank, problem, x, margins)
    mode = call.named.get("mode", "constant") if name.startswith("pad") else name
    plain = mode.startswith("constant")
    require(plain or x.rank - len(margins) // 2 in (1, 2), problem + " in that mode", x, margins)
    if not plain and any(follow(size == 0) for size in x.shape[-len(margins) // 2 - 1 :]):
        return NotImplemented
    shape = x.shape
    for axis, sides in enumerate(zip(margins[::2], margins[1::2], strict=True), 1):
        for side in sides:
            if mode.startswith("reflect"):
                require(side < shape[-axis], problem, x, margins)
            elif mode == "circular":
                require(side <= shape[-axis], problem, x, margins)
        if plain:  # what is negative is cut off first
            require(
                shape[-axis] + sym_sum(sym_min(side, 0) for side in sides) >= 0, problem, x, margins
            )
        if not plain:
            least = 0 if mode == "circular" else 1
            require(shape[-axis] + sides[0] + sides[1] >= least, problem, x, margins, unless=True)
    pairs = list(zip(margins[::2], margins[1::2], strict=True))
    return _image(shapes.pad(shape, pairs[::-1]), x)


@rule(_each_rank("upsample_nearest#d.vec _upsample_nearest_exact#d.vec"))
@rule("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
@rule("upsample_bicubic2d.vec _upsample_bicubic2d_aa.vec _upsample_bilinear2d_aa.vec")
def resample(call: Call, x: Meta, sizes: Shape | None, *rest: Any) -> Meta:
    count = _axis_count(call)
    scales: Sequence[float] = rest[-1]
    require(x.rank == count + 2 == len(sizes or scales) + 2, "{} cannot take {}", call.op, x)
    if sizes is None:
        sizes = shapes.resize(x.shape[2:], scales)
    for size in (*x.shape[1:], *sizes):
        require(size >= 1, "cannot resample {} to {}", x, sizes)
    return _image(simplified_shape((*x.shape[:2], *sizes)), x)
