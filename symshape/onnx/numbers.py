"""Arithmetic on the elements of small tensors, as ONNX does it.

An integer is an int or a `SymInt`, and a double a float or a `SymFloat`. A float of 32 bits that
depends on sizes is a `FloatRatio`. Each function raises `CannotTell` where no formula is exact.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

import symshape as ss
from symshape.onnx.calls import OnnxCall
from symshape.onnx.values import INTEGERS, CannotTell, key

WIDE_INTEGERS = (TensorProto.INT64, TensorProto.INT32)
_PLAIN = (bool, int, float)
_MAX_BITS = 4  # of a constant's numerator and denominator, for a result that a float holds exactly
_WHOLE_FLOATS = 2**24  # a float of 32 bits holds every integer up to this


class FloatRatio(NamedTuple):
    """`top / bottom`, with a positive `bottom`.

    If it `is_rounded`, the float is only near that, but lies between the same two integers. All
    this holds while none of the numbers that it `passed` through is too long for a float.
    """

    top: Any
    bottom: Any = 1
    is_rounded: bool = False
    passed: tuple[Any, ...] = ()


class Scaled(NamedTuple):
    """A size times any positive constant, rounded to 32 bits. Only its floor is known."""

    size: FloatRatio
    factor: float


def _exact(number: Any) -> FloatRatio:
    if isinstance(number, FloatRatio) and not number.is_rounded:
        return number
    if isinstance(number, _PLAIN) and math.isfinite(number):
        top, bottom = float(number).as_integer_ratio()
        if bottom <= 2**_MAX_BITS and abs(top) < 2**16:
            return FloatRatio(top, bottom)
    raise CannotTell


def _has_many_bits(factor: float) -> bool:
    return not factor.is_integer() and max(factor.as_integer_ratio()) > 2**_MAX_BITS


def _single(function: Callable[..., Any], call: OnnxCall, a: Any, b: Any) -> Any:
    if isinstance(a, _PLAIN) and isinstance(b, _PLAIN):
        with np.errstate(all="ignore"):
            return function(np.float32(a), np.float32(b)).item()
    for size, factor in ((a, b), (b, a)) if function is operator.mul else ():
        is_size = isinstance(size, FloatRatio) and key(size.bottom) == 1
        if is_size and type(factor) is float and factor > 0 and _has_many_bits(factor):
            if not call.knows(size.top >= 0):
                raise CannotTell
            return Scaled(size, factor)
    (p, q, _, ours), (r, s, _, theirs) = _exact(a), _exact(b)
    passed = (*ours, *theirs)
    if function is operator.mul:
        return FloatRatio(p * r, q * s, passed=(*passed, p * r))
    if function is operator.truediv:
        if not call.knows(r > 0):
            raise CannotTell
        is_rounded = not (type(r) is int and r.bit_count() == 1)
        return FloatRatio(p * s, q * r, is_rounded, (*passed, p * s) if is_rounded else passed)
    result = function(p * s, r * q)
    if function in _COMPARISONS.values():
        _rely_on(call, passed)
        return result
    return FloatRatio(result, q * s, passed=(*passed, result))


def _rely_on(call: OnnxCall, passed: Sequence[Any]) -> None:
    for number in passed:
        call.scope.hold_while(number, _WHOLE_FLOATS)


def scaled(call: OnnxCall, size: Any, factor: float) -> Any:
    """The floor of `size * factor`, where both and their product are floats of 32 bits."""
    call.require(0 < factor < math.inf)
    if type(size) is int:
        return int(np.float32(size) * np.float32(factor))
    exact = Fraction(factor)
    near = exact.limit_denominator(2**_MAX_BITS)
    if near == exact and (odd := near.numerator // (near.numerator & -near.numerator)) < 2**8:
        if factor != 1:  # onnxruntime leaves such an axis alone
            _rely_on(call, [size * odd])
        return size * near.numerator // near.denominator
    if -(2**-25) <= exact / (near or 1) - 1 <= 2**-24 and near.numerator < 2**_MAX_BITS:
        # A whole product is rounded back to itself, and another stays short of the next integer.
        call.scope.hold_while(size * near.numerator, _WHOLE_FLOATS // 4)
        return size * near.numerator // near.denominator
    _rely_on(call, [size * math.ceil(factor)])
    # Veltkamp's split rounds to 24 bits. The nudge sends a tie up to the integer, which is even.
    product = size * factor * (1 + 2**-50)
    spread = product * (2**29 + 1.0)
    return math.trunc(spread - (spread - product))


def floor(call: OnnxCall, number: Any) -> Any:
    if isinstance(number, Scaled):
        return scaled(call, floor(call, number.size), number.factor)
    if isinstance(number, FloatRatio):
        _rely_on(call, number.passed)
        return number.top // number.bottom
    return math.floor(number)


def ceiling(call: OnnxCall, number: Any) -> Any:
    if isinstance(number, Scaled):
        raise CannotTell
    if isinstance(number, FloatRatio):
        return -floor(call, number._replace(top=-number.top))
    return math.ceil(number)


def steps_between(call: OnnxCall, start: Any, limit: Any, step: Any) -> Any:
    """`ceil((limit - start) / step)`, or None if that is not known exactly."""
    if all(isinstance(number, _PLAIN) for number in (start, limit, step)):
        call.require(step != 0)
        return math.ceil((limit - start) / step)
    try:
        return ceiling(
            call, _single(operator.truediv, call, _single(operator.sub, call, limit, start), step)
        )
    except CannotTell:
        return None


def _truncated(call: OnnxCall, top: Any, bottom: Any) -> Any:
    call.require(bottom != 0)
    if call.knows(top >= 0) and call.knows(bottom > 0):
        return top // bottom
    return call.choose((top >= 0) == (bottom > 0), top // bottom, -(-top // bottom))


def cast(call: OnnxCall, number: Any, source: int, target: int) -> Any:
    if isinstance(number, float) and not math.isfinite(number) and target in INTEGERS:
        raise CannotTell
    if source == target:
        return number
    if isinstance(number, FloatRatio):
        _rely_on(call, number.passed)
    if target == TensorProto.BOOL:
        return (_exact(number).top if isinstance(number, (FloatRatio, Scaled)) else number) != 0
    if source == TensorProto.BOOL:
        number = call.choose(number, 1, 0)
    if target in WIDE_INTEGERS:
        if isinstance(number, FloatRatio):
            return _truncated(call, number.top, number.bottom)
        whole = floor(call, number) if isinstance(number, Scaled) else math.trunc(number)
        if target == TensorProto.INT32 and type(whole) is int and not -(2**31) <= whole < 2**31:
            raise CannotTell
        if target == TensorProto.INT32:
            call.scope.hold_while(whole, 2**31 - 1)
        return whole
    if target == TensorProto.DOUBLE:
        is_ours = isinstance(number, (FloatRatio, Scaled))
        return _exact(number).top / _exact(number).bottom if is_ours else number * 1.0
    if target == TensorProto.FLOAT and not isinstance(number, ss.SymFloat):
        is_plain = not isinstance(number, ss.SymInt)
        return float(np.float32(number)) if is_plain else FloatRatio(number, passed=(number,))
    raise CannotTell


_COMPARISONS: dict[str, Callable[..., Any]] = {
    **{"Equal": operator.eq, "Less": operator.lt, "LessOrEqual": operator.le},
    **{"Greater": operator.gt, "GreaterOrEqual": operator.ge},
}
_BINARY: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    **{"Add": operator.add, "Sum": operator.add, "Sub": operator.sub, "Mul": operator.mul},
    **{"Max": ss.sym_max, "Min": ss.sym_min, "Div": operator.truediv},
    **{"And": operator.and_, "Or": operator.or_, "Xor": operator.xor},
}


def binary(call: OnnxCall, kind: str, dtype: int, a: Any, b: Any) -> Any:
    is_integer = dtype in WIDE_INTEGERS
    if is_integer and kind == "Div":
        return _truncated(call, a, b)
    if is_integer and kind == "Mod":
        call.require(b != 0)
        return a - b * _truncated(call, a, b) if call.get("fmod") else a % b
    if is_integer and kind == "Pow" and type(b) is int and 0 <= b <= 8:
        return a**b
    if kind not in _BINARY:
        raise CannotTell
    function = _BINARY[kind]
    is_huge = is_integer and any(type(n) is int and abs(n) >= 2**62 for n in (a, b))
    may_wrap = is_huge and kind in ("Add", "Sum", "Sub", "Mul")
    if may_wrap and not call.knows(abs(function(a, b)) < 2**63):
        raise CannotTell
    if dtype == TensorProto.FLOAT:
        is_extremum = kind in ("Max", "Min") and isinstance(a, _PLAIN) and isinstance(b, _PLAIN)
        result = function(a, b) if is_extremum else _single(function, call, a, b)
    elif is_integer or dtype in (TensorProto.BOOL, TensorProto.DOUBLE):
        if kind == "Div" and not isinstance(b, ss.SymFloat) and not b:
            raise CannotTell
        result = function(a, b)
    else:
        raise CannotTell
    if isinstance(result, ss.SymBool) and (answer := call.env.decide(result)) is not None:
        return answer
    return result


def unary(call: OnnxCall, kind: str, dtype: int, number: Any) -> Any:
    if kind == "Not":
        return not number if type(number) is bool else ~number
    if isinstance(number, float) and not math.isfinite(number):
        raise CannotTell
    if kind in ("Floor", "Ceil") and dtype in (TensorProto.FLOAT, TensorProto.DOUBLE):
        whole = (floor if kind == "Floor" else ceiling)(call, number)
        return (
            FloatRatio(whole)
            if dtype == TensorProto.FLOAT and type(whole) is not int
            else whole * 1.0
        )
    if kind == "Neg" and isinstance(number, FloatRatio):
        return number._replace(top=-number.top)
    if kind in ("Neg", "Abs") and not isinstance(number, (FloatRatio, Scaled)):
        return -number if kind == "Neg" else abs(number)
    if kind == "Sqrt" and type(number) is float and number >= 0 and dtype == TensorProto.FLOAT:
        return float(np.sqrt(np.float32(number)))
    raise CannotTell
