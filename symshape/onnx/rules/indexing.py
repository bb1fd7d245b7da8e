"""Operators that pick or put elements by index. An index that follows from sizes must fit."""

from math import prod

import numpy as np

import symshape as ss
from symshape.onnx.calls import OnnxCall, rule, with_size
from symshape.onnx.rules.creation import sizes_in
from symshape.onnx.rules.layout import moved
from symshape.onnx.spans import hull, require_between
from symshape.onnx.values import CannotTell, Shape, Value, has_few_items, is_static


@rule("Gather")
def _gather(call: OnnxCall) -> Value:
    shape, indices, source = call[0], call.value(1).items, call.value(0).items
    axis = call.axis(call.get("axis", 0), len(shape))
    require_between(call, 1, -shape[axis], shape[axis] - 1)
    result = with_size(shape, axis, *call[1])
    if indices is None or source is None or not is_static(indices):
        return Value(result, span=hull([call.value(0)]))
    if len(shape) == 1:
        return Value(result, items=[source[index] for index in indices])
    return moved(call, result, lambda places: places.take(np.array(indices, int), axis))


def _require_within(call: OnnxCall) -> None:
    shape, indices = call[0], call[1]
    axis = call.axis(call.get("axis", 0), len(shape))
    call.require(len(indices) == len(shape))
    for dim, (size, own) in enumerate(zip(shape, indices, strict=True)):
        call.require(dim == axis or own <= size)
    require_between(call, 1, -shape[axis], shape[axis] - 1)


@rule("GatherElements")
def _gather_elements(call: OnnxCall) -> Value:
    _require_within(call)
    return Value(call[1], span=hull([call.value(0)]))


@rule("ScatterElements Scatter")
def _scatter_elements(call: OnnxCall) -> Shape:
    _require_within(call)
    call.require_same(call[1], call[2])
    return call[0]


def _picked(call: OnnxCall, batch: int) -> Shape:
    shape, (*places, depth) = call[0], call[1]
    if type(depth) is not int:
        raise CannotTell("the rank of its result depends on sizes")
    call.require(1 <= depth <= len(shape) - batch)
    call.require_same(shape[:batch], places[:batch])
    indices = call.value(1)
    for at, size in enumerate(shape[batch : batch + depth]):
        column = Value(
            None,
            indices.dtype,
            on_data=indices.on_data,
            span=hull([indices]),
            is_count=indices.is_count,
        )
        if indices.items:
            column.items, column.span = indices.items[at::depth], None
        elif indices.columns:
            column = indices.columns[at]
        require_between(call, 1, -size, size - 1, indices if depth == 1 else column)
    return (*places, *shape[batch + depth :])


@rule("GatherND")
def _gather_nd(call: OnnxCall) -> Shape:
    return _picked(call, call.get("batch_dims", 0))


@rule("ScatterND")
def _scatter_nd(call: OnnxCall) -> Shape:
    if type(call[1][-1]) is int:
        call.require_same(_picked(call, 0), call[2])
    else:
        call.require(call[1][-1] == len(call[0]) + len(call[1]) - 1 - len(call[2]))
    return call[0]


@rule("TensorScatter")
def _update_cache(call: OnnxCall) -> Shape:
    cache, update = call[0], call[1]
    axis = call.axis(call.get("axis", -2), len(cache))
    call.require_same(with_size(cache, axis), with_size(update, axis))
    call.require(update[axis] <= cache[axis])
    return cache


@rule("NonZero")
def _nonzero(call: OnnxCall) -> Value:
    shape, value = call[0], call.value(0)
    if value.items is not None and all(isinstance(item, (int, float)) for item in value.items):
        places = np.array(np.nonzero(np.reshape(value.items, shape or (1,))))
        items = places.ravel().tolist() if has_few_items(places.shape) else None
        return Value(places.shape, items=items)
    if value.span and call.knows(value.span.low > 0):  # as exporters once wrote a range
        return Value((max(len(shape), 1), prod(shape)))
    if value.nonzeros is None:
        value.nonzeros = call.fresh(0, prod(shape))
    return Value((max(len(shape), 1), value.nonzeros))


@rule("Compress")
def _compress(call: OnnxCall) -> Shape:
    shape, axis = call[0], call.get("axis")
    shape, axis = ((prod(shape),), 0) if axis is None else (shape, call.axis(axis, len(shape)))
    return with_size(
        shape, axis, call.fresh(0, ss.sym_min(shape[axis], call.rank(1, 1)[0]), source=1)
    )


@rule("Unique")
def _unique(call: OnnxCall) -> list[Shape]:
    shape, axis = call[0], call.get("axis")
    shape, axis = ((prod(shape),), 0) if axis is None else (shape, call.axis(axis, len(shape)))
    count = call.fresh(ss.sym_min(shape[axis], 1), shape[axis])
    return [with_size(shape, axis, count), (count,), (shape[axis],), (count,)]


@rule("TopK")
def _top(call: OnnxCall) -> list[Shape]:
    shape = call[0]
    axis = call.axis(call.get("axis", -1), len(shape))
    (count,) = sizes_in(call, 1) if call.has(1) else (call.attribute("k"),)
    call.require(count <= shape[axis])
    return [with_size(shape, axis, count)] * 2


@rule("NonMaxSuppression")
def _suppressed(call: OnnxCall) -> Shape:
    (batch, boxes, corners), scores = call.rank(0, 3), call.rank(1, 3)
    call.require_same((batch, boxes, corners), (scores[0], scores[2], 4))
    return call.fresh(0, prod(scores)), 3


@rule("StringSplit")
def _split_texts(call: OnnxCall) -> list[Shape]:
    return [(*call[0], call.fresh()), call[0]]


@rule("StringNormalizer")
def _normalized_texts(call: OnnxCall) -> Shape:
    shape = call.rank(0, 1, 2)
    return (*shape[:-1], call.fresh(1, shape[-1])) if call.get("stopwords") else shape


@rule("TfIdfVectorizer")
def _frequencies(call: OnnxCall) -> Shape:
    return (*call.rank(0, 1, 2)[:-1], max(call.attribute("ngram_indexes")) + 1)
