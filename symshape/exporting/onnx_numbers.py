"""Arithmetic on sizes in ONNX, as Python does it.

torch's exporter rounds a quotient towards zero and computes floats in 32 bits, in which
`int(100 * 0.29)` is 29 and not 28. It also insists that a float has 32 bits. So each float here is
such a value with a *twin* of 64 bits, and all arithmetic is on the twins.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from onnx_ir import DataType, Value, tensor
from onnxscript import opset18

op: Any = opset18


def _is_float(number: Any) -> bool:
    if isinstance(number, Value):
        return number.dtype is not None and number.dtype.is_floating_point()
    return isinstance(number, float)


def _twin(number: Any) -> Any:
    if not isinstance(number, Value):
        return op.Constant(value=tensor(float(number), dtype=DataType.DOUBLE))
    return number.meta["twin"] if "twin" in number.meta else op.Cast(number, to=DataType.DOUBLE)


def _float(twin: Any) -> Any:
    number = op.Cast(twin, to=DataType.FLOAT)
    number.meta["twin"] = twin
    return number


def _int(twin: Any) -> Any:
    return op.Cast(twin, to=DataType.INT64)


def _binary(on_ints: Any, on_floats: Any = None, gives: Any = _float) -> Callable[..., Any]:
    def translate(a: Any, b: Any) -> Any:
        if on_ints is not None and not (_is_float(a) or _is_float(b)):
            return on_ints(a, b)
        return gives((on_floats or on_ints)(_twin(a), _twin(b)))

    return translate


def _floor_of_quotient(a: Any, b: Any) -> Any:
    return op.Floor(op.Div(a, b))


_COMPARISONS = {
    operator.eq: op.Equal,
    operator.ne: lambda a, b: op.Not(op.Equal(a, b)),
    **{operator.ge: op.GreaterOrEqual, operator.gt: op.Greater},
    **{operator.le: op.LessOrEqual, operator.lt: op.Less},
}

TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **{name: _binary(test, gives=lambda truth: truth) for name, test in _COMPARISONS.items()},
    operator.add: _binary(op.Add),
    operator.sub: _binary(op.Sub),
    operator.mul: _binary(op.Mul),
    operator.pow: _binary(op.Pow),
    operator.truediv: _binary(None, op.Div),
    # ONNX's Mod has the sign of the divisor, as Python's has.
    operator.floordiv: _binary(lambda a, b: op.Div(op.Sub(a, op.Mod(a, b)), b), _floor_of_quotient),
    operator.mod: _binary(op.Mod, lambda a, b: op.Sub(a, op.Mul(b, _floor_of_quotient(a, b)))),
    torch.sym_max: _binary(op.Max),
    torch.sym_min: _binary(op.Min),
    operator.neg: lambda x: _float(op.Neg(_twin(x))) if _is_float(x) else op.Neg(x),
    torch.sym_float: lambda x: _float(_twin(x)),
    torch.sym_sqrt: lambda x: _float(op.Sqrt(_twin(x))),
    math.trunc: lambda x: _int(_twin(x)),
    math.floor: lambda x: _int(op.Floor(_twin(x))),
    math.ceil: lambda x: _int(op.Ceil(_twin(x))),
}
