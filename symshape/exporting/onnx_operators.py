"""Operators that torch's ONNX exporter translates for the example's sizes alone."""

from collections.abc import Callable, Sequence
from typing import Any

from onnxscript import opset18

from symshape.bridge.internals.exporting.programs import ADAPTIVE_AVERAGE

op: Any = opset18


def _averages(x: Any, axis: int, count: Any) -> Any:
    """The matrix whose row `i` averages from floor(i*n / count) to ceil((i + 1)*n / count)."""
    count = op.Constant(value_int=count) if isinstance(count, int) else count
    n = op.Gather(op.Shape(x), op.Constant(value_int=axis))
    zero, one = op.Constant(value_int=0), op.Constant(value_int=1)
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


TRANSLATIONS: dict[Any, Callable[..., Any]] = {ADAPTIVE_AVERAGE: _adaptive_average}
