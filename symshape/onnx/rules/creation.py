"""Operators that make a tensor from sizes, constants or chance."""

from math import prod
from typing import Any

from onnx import TensorProto

import symshape as ss
from symshape.onnx import numbers
from symshape.onnx.calls import OnnxCall, rule
from symshape.onnx.values import (
    INTEGERS,
    MAX_ITEMS,
    Shape,
    Span,
    Value,
    has_few_items,
    of_tensor,
    plain,
)

_LITERALS = {"int": TensorProto.INT64, "float": TensorProto.FLOAT, "string": TensorProto.STRING}


def sizes_in(call: OnnxCall, position: int) -> Shape:
    sizes = tuple(call.numbers(position))
    for size in sizes:
        call.require(size >= 0)
    return sizes


@rule("Constant")
def _constant(call: OnnxCall) -> Value:
    (name,) = call.attributes
    found = call.get(name)
    if name == "value":
        return of_tensor(found)
    if name == "sparse_value":
        return Value(tuple(found.dims), found.values.data_type)
    dtype = _LITERALS[name.removeprefix("value_").removesuffix("s")]
    shape, items = ((len(found),), found) if name.endswith("s") else ((), [found])
    return Value(shape, dtype, items if dtype != TensorProto.STRING else None)


@rule("Shape")
def _shape(call: OnnxCall) -> Value:
    sizes = list(call[0][call.get("start", 0) : call.get("end")])
    return Value((len(sizes),), items=sizes)


@rule("Size")
def _size(call: OnnxCall) -> Value:
    return Value((), items=[prod(call[0])])


@rule("ConstantOfShape")
def _filled(call: OnnxCall) -> Value:
    shape, fill = sizes_in(call, 0), call.get("value")
    one = Value((), TensorProto.FLOAT, [0.0]) if fill is None else of_tensor(fill)
    result = Value(shape, one.dtype)
    if one.items and has_few_items(shape):
        result.items = one.items * prod(shape)
    elif one.items and one.dtype in INTEGERS:
        result.span = Span(one.items[0], one.items[0])
    return result


@rule("Range")
def _range(call: OnnxCall) -> Value:
    dtype = call.value(0).dtype
    if dtype not in INTEGERS:
        return Value((_float_count(call),))
    (start,), (limit,), (step,) = map(call.numbers, range(3))
    call.require(step != 0)
    count = -((start - limit) // step)
    count = plain(count if call.knows(count >= 0) else ss.sym_max(count, 0))
    result, last = Value((count,)), start + (count - 1) * step
    if type(count) is int and count <= MAX_ITEMS:
        result.items = [start + position * step for position in range(count)]
    elif type(step) is int:
        result.span = Span(start, last) if step > 0 else Span(last, start)
    return result


def _float_count(call: OnnxCall) -> Any:
    items = [call.value(position).items for position in range(3)]
    if all(items) and call.value(0).dtype in (TensorProto.FLOAT, TensorProto.DOUBLE):
        start, limit, step = (each[0] for each in items)  # type: ignore[index]
        if (count := numbers.steps_between(call, start, limit, step)) is not None:
            return ss.sym_max(count, 0)
    return call.fresh()


@rule("RandomNormal RandomUniform")
def _random(call: OnnxCall) -> Value:
    return Value(tuple(call.attribute("shape")), call.get("dtype", TensorProto.FLOAT), on_data=True)


@rule("RandomNormalLike RandomUniformLike Bernoulli EyeLike")
def _like(call: OnnxCall) -> Value:
    shape = call.rank(0, 2) if call.kind == "EyeLike" else call[0]
    return Value(shape, call.get("dtype", call.value(0).dtype), on_data=call.kind != "EyeLike")


@rule("Multinomial")
def _multinomial(call: OnnxCall) -> Value:
    shape = call.rank(0, 2)[0], call.get("sample_size", 1)
    return Value(shape, call.get("dtype", TensorProto.INT32), on_data=True)


@rule("BlackmanWindow HammingWindow HannWindow")
def _window(call: OnnxCall) -> Value:
    return Value(sizes_in(call, 0), call.get("output_datatype", TensorProto.FLOAT))


@rule("MelWeightMatrix")
def _mel_weights(call: OnnxCall) -> Value:
    (bins,), (length,) = sizes_in(call, 0), sizes_in(call, 1)
    return Value((length // 2 + 1, bins), call.get("output_datatype", TensorProto.FLOAT))


@rule("AffineGrid")
def _affine_grid(call: OnnxCall) -> Shape:
    batch, _, *axes = sizes_in(call, 1)
    call.require_same(call[0], (batch, len(axes), len(axes) + 1))
    return (batch, *axes, len(axes))


@rule("OneHot")
def _one_hot(call: OnnxCall) -> Shape:
    shape, depth = call[0], call.value(1)
    axis = call.axis(call.get("axis", -1), len(shape) + 1)
    if depth.dtype in INTEGERS:
        (count,) = sizes_in(call, 1)
    else:
        count = numbers.floor(call, depth.items[0]) if depth.items else call.fresh()
    call.require(count >= 1)
    return (*shape[:axis], count, *shape[axis:])


@rule("ImageDecoder")
def _image(call: OnnxCall) -> Shape:
    return call.fresh(1), call.fresh(1), 1 if call.get("pixel_format") == "Grayscale" else 3
