"""Operators that torch's ONNX exporter translates rightly for some sizes alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx_ir import DataType, tensor
from onnxscript import opset18

from symshape.bridge.internals.exporting.programs import ADAPTIVE_AVERAGE

aten = torch.ops.aten
op: Any = opset18

_INT, _FLOAT, _DOUBLE = DataType.INT64, DataType.FLOAT, DataType.DOUBLE


def _int(number: Any) -> Any:
    return op.Constant(value_int=number) if isinstance(number, int) else number


def _real(number: Any, dtype: DataType) -> Any:
    if isinstance(number, (int, float)):
        return op.Constant(value=tensor(float(number), dtype=dtype))
    return op.Cast(number, to=dtype)


def _length(x: Any, axis: int) -> Any:
    return op.Gather(op.Shape(x), _int(axis))


def _averages(x: Any, axis: int, count: Any) -> Any:
    """The matrix whose row `i` averages from floor(i*n / count) to ceil((i + 1)*n / count)."""
    count, n, zero, one = _int(count), _length(x, axis), _int(0), _int(1)
    rows = op.Unsqueeze(op.Range(zero, count, one), op.Constant(value_ints=[1]))
    start = op.Div(op.Mul(rows, n), count)
    end = op.Div(op.Add(op.Mul(op.Add(rows, one), n), op.Sub(count, one)), count)
    places = op.Range(zero, n, one)
    inside = op.And(op.GreaterOrEqual(places, start), op.Less(places, end))
    return op.Div(op.CastLike(inside, x), op.CastLike(op.Sub(end, start), x))


def _adaptive_average(x: Any, sizes: Sequence[Any]) -> Any:
    rank = len(x.shape)
    columns = op.Transpose(_averages(x, rank - 1, sizes[1]), perm=[1, 0])
    return op.MatMul(_averages(x, rank - 2, sizes[0]), op.MatMul(x, columns))


def _take(x: Any, axis: int, count: Any, source: Callable[[Any], Any]) -> Any:
    """Item `i` of the result, which has `count`, is item `source(i)` of `x`."""
    return op.Gather(x, source(op.Range(_int(0), _int(count), _int(1))), axis=axis)


def _roll(x: Any, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    if not dims:
        return op.Reshape(_roll(op.Reshape(x, [-1]), shifts, [0]), op.Shape(x))
    for shift, axis in zip(shifts, dims, strict=True):
        n = _length(x, axis)
        x = _take(x, axis, n, lambda i: op.Mod(op.Sub(i, _int(shift)), n))  # noqa: B023
    return x


def _scaled(x: Any, axis: int, factor: float) -> Any:
    return op.Cast(op.Mul(_real(_length(x, axis), _DOUBLE), _real(factor, _DOUBLE)), to=_INT)


def _nearest(x: Any, sizes: Sequence[Any] | None, factors: Sequence[float] | None) -> Any:
    """Eager multiplies by a step of 32 bits. ONNX divides, and at some sizes takes another item."""
    for axis, given in enumerate(sizes or factors or (), 2):
        n = _length(x, axis)
        count = _int(given) if sizes else _scaled(x, axis, given)
        step = op.Div(_real(n, _FLOAT), _real(count, _FLOAT)) if sizes else _real(1 / given, _FLOAT)
        last = op.Sub(n, _int(1))

        def source(i: Any, step: Any = step, last: Any = last) -> Any:
            return op.Min(op.Cast(op.Mul(_real(i, _FLOAT), step), to=_INT), last)

        x = _take(x, axis, count, source)
    return x


def _smooth(mode: str) -> Callable[..., Any]:
    def resize(x: Any, sizes: Any, align_corners: bool, factors: Sequence[float] | None) -> Any:
        counts = sizes or [_scaled(x, axis, f) for axis, f in enumerate(factors or (), 2)]
        vectors = [op.Reshape(_int(count), [1]) for count in counts]
        shape = op.Concat(op.Shape(x, end=2), *vectors, axis=0)
        grid = "align_corners" if align_corners else "half_pixel"
        options = {"mode": mode, "coordinate_transformation_mode": grid}
        if align_corners or not factors:
            return op.Resize(x, None, None, shape, **options)
        # ONNX finds the sizes in 32 bits. With each factor rounded up, none falls short.
        scales = op.Constant(value_floats=[1.0, 1.0, *map(_rounded_up, factors)])
        return op.Slice(op.Resize(x, None, scales, **options), [0] * (2 + len(factors)), shape)

    return resize


def _rounded_up(factor: float) -> float:
    near = torch.tensor(factor, dtype=torch.float32)
    return float(near if float(near) >= factor else near.nextafter(2 * near))


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    ADAPTIVE_AVERAGE: _adaptive_average,
    aten.roll.default: _roll,
    **{getattr(aten, f"upsample_nearest{rank}d").vec: _nearest for rank in (1, 2, 3)},
    aten.upsample_linear1d.vec: _smooth("linear"),
    aten.upsample_bilinear2d.vec: _smooth("linear"),
    aten.upsample_trilinear3d.vec: _smooth("linear"),
    aten.upsample_bicubic2d.vec: _smooth("cubic"),
}
