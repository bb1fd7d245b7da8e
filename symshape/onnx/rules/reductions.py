"""Reductions, products and losses."""

from functools import partial, reduce
from typing import Any

import symshape as ss
from symshape.onnx import numbers
from symshape.onnx.calls import OnnxCall, rule
from symshape.onnx.spans import require_between
from symshape.onnx.values import CannotTell, Shape, Value

_ON_ITEMS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


def _without(call: OnnxCall, axes: Any) -> Shape:
    shape, keeps = call[0], call.get("keepdims", 1)
    gone = {call.axis(axis, max(len(shape), 1)) for axis in axes}
    return tuple([1 if d in gone else n for d, n in enumerate(shape) if keeps or d not in gone])


@rule(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _reduce(call: OnnxCall) -> Value:
    source, axes = call.value(0), call.constants(1, "axes")
    if not axes and call.get("noop_with_empty_axes"):
        return Value(call[0])
    result = Value(shape := _without(call, axes or range(len(call[0]))))
    is_whole = all(type(size) is int and size == 1 for size in shape)
    if is_whole and source.dtype in numbers.WIDE_INTEGERS and call.kind in _ON_ITEMS:
        combine = partial(numbers.binary, call, _ON_ITEMS[call.kind], source.dtype)
        result.items = [reduce(combine, source.items)] if source.items else None
    return result


@rule("ArgMax ArgMin")
def _place_of_extreme(call: OnnxCall) -> Shape:
    axis = call.axis(call.get("axis", 0), len(call[0]))
    call.require(call[0][axis] >= 1)
    return _without(call, [axis])


def product(call: OnnxCall, a: Shape, b: Shape) -> Shape:
    call.require(bool(a and b))
    call.require_same(a[-1:], b[-2:-1] or b)
    batch = ss.shapes.broadcast(a[:-2], b[:-2], exact=True) if b[:-2] else a[:-2]
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@rule("MatMul MatMulInteger")
def _matmul(call: OnnxCall) -> Shape:
    return product(call, call[0], call[1])


@rule("QLinearMatMul")
def _quantized_matmul(call: OnnxCall) -> Shape:
    return product(call, call[0], call[3])


@rule("Gemm")
def _gemm(call: OnnxCall) -> Shape:
    a, b = call[0], call.rank(1, 2)[:: -1 if call.get("transB") else 1]
    a = (*a[:-2], *a[:-3:-1]) if call.get("transA") else a
    shape = product(call, a, b)
    if call.has(2):
        call.require_fit(call[2], shape)
    return shape


@rule("Det")
def _determinant(call: OnnxCall) -> Shape:
    call.require_same(call[0][-1:], call[0][-2:-1])
    return call[0][:-2]


@rule("Einsum")
def _einsum(call: OnnxCall) -> Shape:
    inputs, arrow, output = call.attribute("equation").replace(" ", "").partition("->")
    sizes: dict[str, Any] = {}
    rest: Shape = ()
    for term, shape in zip(inputs.split(","), call.shapes, strict=True):
        before, dots, after = term.partition("...")
        end = len(shape) - len(after)
        call.require(end >= len(before) if dots else len(before) == len(shape))
        rest = ss.shapes.broadcast(rest, shape[len(before) : end], exact=True)
        own: dict[str, Any] = {}
        for label, size in zip(before + after, (*shape[: len(before)], *shape[end:]), strict=True):
            call.require_same([own.setdefault(label, size)], [size])
        for label, size in own.items():
            (sizes[label],) = ss.shapes.broadcast([sizes.get(label, 1)], [size], exact=True)
    if not arrow:
        output = "..." + "".join(sorted(label for label in sizes if inputs.count(label) == 1))
    before, dots, after = output.partition("...")
    if rest and not dots:
        raise CannotTell("it sums over dimensions that have no label")
    return (*map(sizes.__getitem__, before), *rest, *map(sizes.__getitem__, after))


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(call: OnnxCall) -> list[Shape]:
    batch, classes, *others = call[0]
    call.require_same(call[1], (batch, *others))
    if call.has(2):
        call.require_same(call[2], [classes])
    if "ignore_index" not in call.attributes:
        require_between(call, 1, 0, classes - 1)
    return [call[1] if call.get("reduction") == "none" else (), call[0]]
