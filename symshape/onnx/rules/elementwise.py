"""Operators that work on each element. They follow the elements of small tensors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto

import symshape as ss
from symshape.onnx import numbers
from symshape.onnx.calls import OnnxCall, rule
from symshape.onnx.spans import combined, hull, span_of
from symshape.onnx.values import (
    INTEGERS,
    CannotTell,
    Shape,
    Span,
    Value,
    has_few_items,
    is_static,
    key,
)


def spread(value: Value, shape: Shape) -> list[Any]:
    """Its items, broadcast to a small shape."""
    if value.items is None or value.shape is None:
        raise CannotTell
    if value.shape == shape or len(value.items) == 1:
        return value.items * (prod(shape) if len(value.items) == 1 else 1)
    places = np.broadcast_to(np.arange(len(value.items)).reshape(value.shape), shape)
    return [value.items[place] for place in places.flat]


def _mapped(
    call: OnnxCall, shape: Shape, function: Callable[..., Any], inputs: Sequence[Any]
) -> Value:
    result = Value(shape)
    if all(value.items is not None for value in inputs) and has_few_items(shape):
        with suppress(CannotTell):
            result.items = list(map(function, *[spread(value, shape) for value in inputs]))
    return result


def _broadcast(call: OnnxCall) -> Shape:
    first, *others = call.shapes
    others = [other for other in others if not _plainly_fits(other, first)]
    return ss.shapes.broadcast(first, *others, exact=True) if others else first


def _plainly_fits(shape: Shape, target: Shape) -> bool:
    """Most broadcasts are of this kind, and need no question to the prover."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(key(a) in (1, key(b)) for a, b in pairs)


@rule(
    "Acos Acosh Asin Asinh Atan Atanh BitCast BitwiseNot Celu Cos Cosh CumProd Elu Erf Exp "
    "Expm1 Gelu HardSigmoid HardSwish Hardmax IsInf IsNaN LRN LeakyRelu Log Log1p LogCumSumExp "
    "LogSoftmax LpNormalization MeanVarianceNormalization Mish Reciprocal RegexFullMatch Relu "
    "Round Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Swish Tan Tanh "
    "ThresholdedRelu Trilu"
)
def same_shape(call: OnnxCall) -> Shape:
    return call[0]


@rule("CumSum")
def _running_sum(call: OnnxCall) -> Value:
    """Positions are often made as the running sum of a mask that is all ones."""
    result, span, axes = Value(call[0], is_count=True), span_of(call.value(0)), call.value(1).items
    if span and axes and is_static(axes) and call.knows(span.low >= 0):
        first = 0 if call.get("exclusive") else 1
        last = call[0][call.axis(axes[0], len(call[0]))] - 1 + first
        is_uniform = span.is_reached and key(span.low) == key(span.high)
        result.span = Span(span.low * first, span.high * last, is_uniform)
    return result


@rule("Identity Optional OptionalGetElement")
def _identity(call: OnnxCall) -> Value:
    if not call.has(0):
        raise CannotTell("the optional value is empty")
    return call.value(0)


@rule("Abs Neg Not Floor Ceil Sqrt")
def _unary(call: OnnxCall) -> Value:
    value = call.value(0)
    result = _mapped(call, call[0], partial(numbers.unary, call, call.kind, value.dtype), [value])
    if call.kind == "Neg" and value.span:
        result.span = value.span._replace(low=-value.span.high, high=-value.span.low)
    return result


@rule("Cast CastLike")
def _cast(call: OnnxCall) -> Value:
    value = call.value(0)
    target = call.attribute("to") if call.kind == "Cast" else call.value(1).dtype
    result = _mapped(call, call[0], lambda x: numbers.cast(call, x, value.dtype, target), [value])
    result.dtype = target
    if target in numbers.WIDE_INTEGERS and result.items is None:
        result.span = Span(0, 1, False) if value.dtype == TensorProto.BOOL else value.span
    return result


@rule(
    "Add Sub Mul Div Mod Pow Max Min Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual And Or "
    "Xor BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat"
)
def _binary(call: OnnxCall) -> Value:
    inputs = [call.value(position) for position in range(len(call.inputs))]
    combine = partial(numbers.binary, call, call.kind, inputs[0].dtype)
    result = _mapped(call, _broadcast(call), lambda *items: reduce(combine, items), inputs)
    if result.items is None and len(inputs) == 2 and inputs[0].dtype in numbers.WIDE_INTEGERS:
        result.span = combined(call, *inputs)
    return result


@rule("Where")
def _where(call: OnnxCall) -> Value:
    def pick(condition: Any, then: Any, otherwise: Any) -> Any:
        if type(condition) is not bool and call.value(1).dtype not in INTEGERS:
            raise CannotTell
        return call.choose(condition, then, otherwise)

    result = _mapped(call, _broadcast(call), pick, call.inputs)
    if result.items is None:
        result.span = hull([call.value(1), call.value(2)])
    return result


@rule("Clip")
def _clip(call: OnnxCall) -> Value:
    value, ends = (
        call.value(0),
        [(at, kind) for at, kind in ((1, "Max"), (2, "Min")) if call.has(at)],
    )
    if call.attributes:
        return Value(call[0])
    for at, _ in ends:
        call.require(prod(call[at]) == 1)

    def clip(number: Any, *bounds: Any) -> Any:
        for (_, kind), bound in zip(ends, bounds, strict=True):
            number = numbers.binary(call, kind, value.dtype, number, bound)
        return number

    return _mapped(call, call[0], clip, [value, *[call.value(at) for at, _ in ends]])


@rule("PRelu")
def _with_slope(call: OnnxCall) -> Shape:
    if not _plainly_fits(call[1], call[0]):
        call.scope.remark("onnxruntime also takes a slope that is larger than the input")
    call.require_fit(call[1], call[0])
    return call[0]


@rule("SwiGLU GeGLU")
def _gated(call: OnnxCall) -> Shape:
    return _broadcast(call)


@rule("Dropout")
def _dropout(call: OnnxCall) -> list[Shape]:
    return [call[0], call[0]]


@rule("QuantizeLinear DequantizeLinear")
def _quantized(call: OnnxCall) -> Value:
    shape, scale = call[0], call[1]
    if block := call.get("block_size"):
        axis = call.axis(call.get("axis", 1), len(shape))
        call.require_same(scale, (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]))
    elif len(scale) == 1 and not call.knows(scale[0] == 1):
        call.require_fit(scale, [shape[call.axis(call.get("axis", 1), len(shape))]])
    like = 1 if call.kind == "DequantizeLinear" else 2
    usual = call.value(like).dtype if call.has(like) else TensorProto.UINT8
    return Value(shape, call.get("output_dtype") or usual)


@rule("DynamicQuantizeLinear")
def _dynamically_quantized(call: OnnxCall) -> list[Shape]:
    return [call[0], (), ()]
