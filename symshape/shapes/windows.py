"""Result shapes of sliding windows: convolution and pooling, channels first."""

from collections.abc import Sequence
from typing import Any, Literal

from symshape.errors import InputError
from symshape.ledger.functions import sym_min
from symshape.shapes.arguments import as_shape, as_size, as_sizes, atomic
from symshape.shapes.sizes import Shape, Size, require, simplified_shape

PerAxis = Size | Sequence[Size]
Padding = PerAxis | Sequence[Size | Sequence[Size]] | Literal["same"]


def per_axis(value: PerAxis, count: int) -> tuple[Size, ...]:
    values = as_sizes(value if isinstance(value, (tuple, list)) else (value,), "a window's setting")
    problem = "expected one value, or one for each of the {} axes, got {}"
    require(len(values) in (1, count), problem, count, values)
    return values * count if len(values) == 1 else values


def _margins(padding: Padding, count: int) -> Sequence[Sequence[Size] | None]:
    """For each axis, the padding before and after. None stands for "same"."""
    if isinstance(padding, str):
        if padding != "same":
            raise InputError(f'padding takes sizes or "same", got {padding!r}')
        return [None] * count
    entries: Any = padding if isinstance(padding, (tuple, list)) else [padding]
    problem = "expected one value, or one for each of the {} axes, got {}"
    require(len(entries) in (1, count), problem, count, tuple(entries))
    return [per_axis(entry, 2) for entry in entries] * (count // len(entries))


def window_count(
    size: Size,
    kernel: Size,
    stride: Size,
    margins: Sequence[Size] | None,
    dilation: Size,
    ceil_mode: bool = False,
) -> Size:
    """How many windows fit along one axis."""
    _require_window(kernel, stride, margins, dilation)
    if margins is None:
        return (size + stride - 1) // stride
    before, after = margins
    slack = size + before + after - (dilation * (kernel - 1) + 1)
    if ceil_mode:
        slack += stride - 1
    padding = before if before is after else margins
    require(
        slack >= 0, "a window of {} does not fit the size {} padded by {}", kernel, size, padding
    )
    if ceil_mode:
        slack = sym_min(slack, size + before - 1)  # no window may start in the right padding
    return slack // stride + 1


def _require_window(
    kernel: Size, stride: Size, margins: Sequence[Size] | None, dilation: Size
) -> None:
    for name, value in (("kernel size", kernel), ("stride", stride), ("dilation", dilation)):
        require(value >= 1, "the {} must be positive, got {}", name, value)
    for padding in margins or ():
        require(padding >= 0, "the padding cannot be negative, got {}", padding)


@atomic
def convolution(
    shape: Shape,
    weight: Shape,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: Size = 1,
    *,
    transposed: bool = False,
    output_padding: PerAxis = 0,
) -> tuple[Size, ...]:
    """For `([batch,] channels, *axes)` and a weight of `(out, channels // groups, *kernel)`.

    A transposed convolution has a weight of `(channels, out // groups, *kernel)`. An axis's
    `padding` may be a pair, before and after. "same" leaves the sizes to the stride alone.
    """
    shape, weight, groups = as_shape(shape), as_shape(weight), as_size(groups, "groups")
    problem = "cannot convolve the shape {} with a weight of shape {} in {} group(s)"
    details, count = (shape, weight, groups), len(weight) - 2
    require(count >= 1 and len(shape) - count in (1, 2), problem, *details)
    require(groups >= 1, problem, *details)
    require(weight[0] % groups == 0, problem, *details)
    taken, made = (weight[0], weight[1] * groups) if transposed else (weight[1] * groups, weight[0])
    require(shape[-count - 1] == taken, problem, *details)
    settings = per_axis(stride, count), _margins(padding, count), per_axis(dilation, count)
    axes = zip(shape[-count:], weight[2:], *settings, strict=True)
    if transposed:
        extras = per_axis(output_padding, count)
        sizes = [_spread(extra, *axis) for extra, axis in zip(extras, axes, strict=True)]
    else:
        sizes = [window_count(*axis) for axis in axes]
    return simplified_shape((*shape[: -count - 1], made, *sizes))


def _spread(
    extra: Size,
    size: Size,
    kernel: Size,
    stride: Size,
    margins: Sequence[Size] | None,
    dilation: Size,
) -> Size:
    _require_window(kernel, stride, margins, dilation)
    if margins is None:
        return size * stride
    fits = (extra >= 0) & ((extra < stride) | (extra < dilation))
    require(fits, "the output padding {} must be below the stride or the dilation", extra)
    result = (size - 1) * stride - margins[0] - margins[1] + dilation * (kernel - 1) + extra + 1
    require(result >= 1, "a transposed convolution of the size {} would be empty", size)
    return result


@atomic
def pooling(
    shape: Shape,
    kernel: Sequence[Size],
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> tuple[Size, ...]:
    """Pools the last `len(kernel)` dimensions. The stride defaults to the kernel size."""
    shape, kernel = as_shape(shape), as_sizes(kernel, "the kernel")
    count = len(kernel)
    require(1 <= count <= len(shape), "cannot pool the shape {} with the kernel {}", shape, kernel)
    strides, margins = (
        per_axis(kernel if stride is None else stride, count),
        _margins(padding, count),
    )
    axes = zip(shape[-count:], kernel, strides, margins, per_axis(dilation, count), strict=True)
    sizes = [window_count(n, k, s, p, d, ceil_mode) for n, k, s, p, d in axes]
    return simplified_shape((*shape[:-count], *sizes))
