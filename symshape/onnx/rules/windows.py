"""Convolution, pooling, resampling and spectra."""

from math import prod
from typing import Any

import symshape as ss
from symshape.onnx import numbers
from symshape.onnx.calls import OnnxCall, rule, with_size
from symshape.onnx.rules.creation import sizes_in
from symshape.onnx.values import Shape, Value, key, plain

# By mode and rank: onnxruntime resizes only if one of these sets of axes stays as it is.
_NOT_INTERPOLATED: dict[tuple[str, int], list[tuple[int, ...]]] = {
    **{("linear", 2): [()], ("linear", 3): [()], ("linear", 4): [(0, 1), (0, 3)]},
    **{("linear", 5): [(0, 1)], ("cubic", 2): [()], ("cubic", 4): [(0, 1)]},
}
# Their positions among the inputs.
_WEIGHT_AND_BIAS = {
    "Conv": (1, 2),
    "ConvInteger": (1, None),
    "QLinearConv": (3, 8),
    "DeformConv": (1, 3),
}


def _settings(call: OnnxCall, count: int) -> dict[str, Any]:
    mode, pads = call.get("auto_pad", "NOTSET"), call.get("pads")
    pairs = list(zip(pads[:count], pads[count:], strict=True)) if pads and mode == "NOTSET" else 0
    if mode.startswith("SAME") and max(call.get("dilations") or [1]) > 1:
        call.runtimes_differ("SAME padding with dilation")
    return {
        "stride": call.get("strides") or 1,
        "padding": "same" if mode.startswith("SAME") else pairs,
        "dilation": call.get("dilations") or 1,
    }


def _doubt_gaps(call: OnnxCall, kernel: Shape) -> None:
    pairs = zip(call.get("strides", ()), kernel, strict=False)
    if call.get("auto_pad", "").startswith("SAME") and not all(
        call.knows(s <= k) for s, k in pairs
    ):
        call.runtimes_differ("SAME padding with a stride larger than the kernel")


def convolved(call: OnnxCall, weight: Shape, bias: int | None, **options: Any) -> Shape:
    call.require(len(call[0]) == len(weight))
    for size in call[0][2:]:
        call.require((size >= 1) | (call[0][0] == 0))
    call.require_same(call.get("kernel_shape", weight[2:]), weight[2:])
    settings = _settings(call, len(weight) - 2) | options
    shape = ss.shapes.convolution(call[0], weight, groups=call.get("group", 1), **settings)
    if bias is not None and call.has(bias):
        call.require_same(call[bias], shape[1:2])
    return shape


@rule("Conv ConvInteger QLinearConv DeformConv")
def _convolution(call: OnnxCall) -> Shape:
    weight, bias = _WEIGHT_AND_BIAS[call.kind]
    shape = convolved(call, call[weight], bias)
    if call.kind == "DeformConv":
        offsets = call.get("offset_group", 1) * prod(call[1][2:]) * (len(shape) - 2)
        call.require_same(call[2], with_size(shape, 1, offsets))
    return shape


@rule("ConvTranspose")
def _transposed_convolution(call: OnnxCall) -> Shape:
    options = {"transposed": True, "output_padding": call.get("output_padding") or 0}
    _doubt_gaps(call, call[1][2:])
    if (sizes := call.get("output_shape")) is None:
        return convolved(call, call[1], 2, **options)
    shape = convolved(call, call[1], 2, **options, padding=0)
    call.scope.doubt("runtimes differ on which sizes suit a fixed output_shape")
    return (*shape[:2], *sizes[2 - len(shape) :])


@rule("MaxPool AveragePool LpPool")
def _pool(call: OnnxCall) -> list[Shape | Value]:
    """A window that does not fit is no error in onnxruntime, which rounds its count towards 0."""
    kernel = call.attribute("kernel_shape")
    shape, settings = call.rank(0, len(kernel) + 2), _settings(call, len(kernel))
    _doubt_gaps(call, kernel)
    counts = []
    for axis, size in enumerate(shape[2:]):
        call.require((size >= 1) | (shape[0] == 0))
        stride, padding, dilation = (x[axis] if type(x) is list else x for x in settings.values())
        margin = sum(padding) if isinstance(padding, tuple) else 0
        least = 0 if padding == "same" else dilation * (kernel[axis] - 1) + 1 - margin
        call.require(size > least - 2 * stride)
        if (fits := call.knows(size >= least)) or call.get("ceil_mode"):
            whole, own = (
                size if fits else ss.sym_max(size, least),
                padding if padding == "same" else [padding],
            )
            is_up = bool(call.get("ceil_mode"))
            (count,) = ss.shapes.pooling([whole], [kernel[axis]], stride, own, dilation, is_up)
        else:
            count = ss.sym_max((_without_floor(size, least) - least) // stride + 1, 1)
        counts.append(call.choose(size <= least - stride, 0, count))
    return [result := (*shape[:2], *counts), Value(result, is_count=True)]


def _without_floor(size: Any, least: int) -> Any:
    """All sizes up to `least` give one window, so `max(n, 1)` from an earlier pool may be `n`."""
    kind, parts = getattr(size, "structure", ("", ()))
    others = [part for part in parts if type(part) is not int or part > least]
    return others[0] if kind == "max" and len(others) == 1 else size


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(call: OnnxCall) -> Shape:
    for size in call[0][2:]:
        call.require((size >= 1) | (call[0][0] == 0))
    return (*call[0][:2], *[1] * (len(call[0]) - 2))


@rule("MaxUnpool")
def _unpool(call: OnnxCall) -> Shape:
    shape, kernel = call[0], call.attribute("kernel_shape")
    call.require_same(shape, call[1])
    call.scope.doubt("its indices were not worked out, so they may be out of range")
    if call.has(2):
        return sizes_in(call, 2)
    settings = _settings(call, len(kernel))
    return ss.shapes.convolution(shape, (shape[1], shape[1], *kernel), transposed=True, **settings)


@rule("Col2Im")
def _fold(call: OnnxCall) -> Shape:
    (batch, rows, blocks), image, block = call.rank(0, 3), sizes_in(call, 1), sizes_in(call, 2)
    call.require(blocks == prod(ss.shapes.pooling(image, block, **_settings(call, len(image)))))
    call.require(rows % prod(block) == 0)
    return (batch, plain(rows // prod(block)), *image)


@rule("Resize Upsample")
def _resize(call: OnnxCall) -> Shape:
    shape = list(call[0])
    axes = [call.axis(axis, len(shape)) for axis in call.get("axes", range(len(shape)))]
    if call.has(3) and call[3] != (0,):
        sizes = _to_sizes(call, [shape[axis] for axis in axes])
    else:
        at = 1 if call.kind == "Upsample" or call.opset < 11 else 2
        scales: Any = call.value(at).items if call.has(at) else call.attribute("scales")
        is_plain = scales is not None and all(type(scale) is float for scale in scales)
        if is_plain and call.get("coordinate_transformation_mode") != "tf_crop_and_resize":
            pairs = zip(axes, scales, strict=True)
            sizes = tuple(numbers.scaled(call, shape[axis], scale) for axis, scale in pairs)
        else:
            sizes = tuple(call.fresh(source=at) for _ in axes)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    mode = call.get("mode", "nearest")
    kept = {axis for axis, size in enumerate(call[0]) if key(size) == key(shape[axis])}
    options = _NOT_INTERPOLATED.get((mode, len(shape)), [])
    if mode != "nearest" and not any(
        all(axis in kept or call.knows(shape[axis] == call[0][axis]) for axis in option)
        for option in options
    ):
        call.runtimes_differ(f"{mode} interpolation along these axes")
    return tuple(shape)


def _to_sizes(call: OnnxCall, old: list[Any]) -> Shape:
    wanted, policy = sizes_in(call, 3), call.get("keep_aspect_ratio_policy", "stretch")
    for before, after in zip(old, wanted, strict=True):
        call.require((before > 0) | (after == 0))
        call.require((after > 0) | (before == 0))
    if policy == "stretch":
        return wanted
    call.scope.doubt("its sizes are rounded from a ratio in floats")
    is_upper = policy == "not_larger"
    return tuple(call.env.fresh(0, n) if is_upper else call.env.fresh(n) for n in wanted)


@rule("GridSample")
def _sample(call: OnnxCall) -> Shape:
    (batch, channels, *axes), grid = call[0], call[1]
    call.require_same((grid[0], grid[-1], len(grid)), (batch, len(axes), len(axes) + 2))
    return (batch, channels, *grid[1:-1])


@rule("RoiAlign")
def _regions(call: OnnxCall) -> Shape:
    call.require_same(call[1], (*call.rank(2, 1), 4))
    return call[1][0], call.rank(0, 4)[1], call.get("output_height", 1), call.get("output_width", 1)


@rule("MaxRoiPool")
def _pooled_regions(call: OnnxCall) -> Shape:
    return (call.rank(1, 2)[0], call.rank(0, 4)[1], *call.attribute("pooled_shape"))


@rule("DFT")
def _fourier(call: OnnxCall) -> Shape:
    shape, is_half = call[0], call.get("onesided")
    given = call.constants(2) or [call.get("axis", 1 if call.opset < 20 else -2)]
    axis = call.axis(given[0], len(shape))
    call.require((shape[-1] == 1) | (shape[-1] == 2))
    if call.has(1):
        call.require(sizes_in(call, 1)[0] >= 1)
    if is_half and call.get("inverse"):
        (length,) = sizes_in(call, 1) if call.has(1) else (2 * (shape[axis] - 1),)
        return (*with_size(shape, axis, length)[:-1], 1)
    (length,) = sizes_in(call, 1) if call.has(1) else (shape[axis],)
    return (*with_size(shape, axis, length // 2 + 1 if is_half else length)[:-1], 2)


@rule("STFT")
def _short_time_fourier(call: OnnxCall) -> Shape:
    (batch, length, *_), (step,) = call[0], sizes_in(call, 1)
    (frame,) = sizes_in(call, 3) if call.has(3) else call[2] if call.has(2) else (length,)
    if call.has(2):
        call.require_same(call[2], [frame])
    (frames,) = ss.shapes.pooling([length], [frame], step)
    return batch, frames, frame // 2 + 1 if call.get("onesided", 1) else frame, 2
