"""Operators that rearrange, repeat, join or cut tensors."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

import symshape as ss
from symshape.onnx.calls import OnnxCall, rule, with_size
from symshape.onnx.numbers import WIDE_INTEGERS
from symshape.onnx.rules.creation import sizes_in
from symshape.onnx.rules.elementwise import spread
from symshape.onnx.spans import hull, require_between, span_of
from symshape.onnx.values import Shape, Value, has_few_items, key, plain

_FAR = 2**31 - 1  # an index that far out is taken for the end of any axis


def moved(
    call: OnnxCall, shape: Shape, move: Callable[[Any], Any], keeps_all: bool = False
) -> Value:
    """`move` does to an array of the places of the first input's items what the operator does."""
    source = call.value(0)
    result = Value(shape)
    if source.items is not None and has_few_items(shape):
        places = move(np.arange(len(source.items)).reshape(call[0]))
        result.items = [source.items[place] for place in np.ravel(places)]
    else:
        result.span = span_of(source) if keeps_all else hull([source])
    return result


@rule("Reshape")
def _reshape(call: OnnxCall) -> Value:
    shape, target = call[0], list(call.numbers(1))
    if call.value(1).items is None:  # each may be a size, a 0 or a -1
        sizes = [call.env.fresh() for _ in target]
        call.require(prod(sizes) == prod(shape))
        return call.rearranged(sizes)
    for dim, size in enumerate(target):
        if dim < len(shape) and not call.get("allowzero"):
            target[dim] = size = call.choose(size == 0, shape[dim], size)
        elif not call.get("allowzero"):
            call.require(size != 0)
        if type(size) is not int and call.env.decide(size == -1) is None:
            call.scope.doubt(f"the size {size} was taken not to be -1")
    return call.rearranged(ss.shapes.reshape(shape, target))


@rule("Flatten")
def _flatten(call: OnnxCall) -> Value:
    shape, axis = call[0], call.get("axis", 1)
    call.require(-len(shape) <= axis <= len(shape))
    return call.rearranged((prod(shape[:axis]), prod(shape[axis:])))


@rule("Squeeze")
def _squeeze(call: OnnxCall) -> Value:
    return call.rearranged(ss.shapes.squeeze(call[0], call.constants(1, "axes") or None))


@rule("Unsqueeze")
def _unsqueeze(call: OnnxCall) -> Value:
    shape, given = list(call[0]), call.constants(1, "axes") or []
    axes = sorted({call.axis(axis, len(shape) + len(given)) for axis in given})
    call.require(len(axes) == len(given))
    for axis in axes:
        shape.insert(axis, 1)
    return call.rearranged(shape)


@rule("Transpose")
def _transpose(call: OnnxCall) -> Value:
    order = call.get("perm", list(range(len(call[0])))[::-1])
    return moved(call, ss.shapes.permute(call[0], order), lambda x: x.transpose(order), True)


@rule("Expand")
def _expand(call: OnnxCall) -> Value:
    source, shape = call.value(0), ss.shapes.broadcast(call[0], sizes_in(call, 1), exact=True)
    if list(map(key, shape)) == list(map(key, call[0])):
        return source
    has_items = source.items is not None and has_few_items(shape)
    return (
        Value(shape, items=spread(source, shape))
        if has_items
        else Value(shape, span=span_of(source))
    )


@rule("Tile")
def _tile(call: OnnxCall) -> Value:
    counts = sizes_in(call, 1)
    call.require(len(counts) == len(call[0]))
    shape = tuple([plain(size * count) for size, count in zip(call[0], counts, strict=True)])
    return moved(call, shape, lambda x: np.tile(x, counts) if x.size else x, True)


@rule("Concat")
def _concat(call: OnnxCall) -> Value:
    axis, shapes = call.attribute("axis"), call.shapes
    lists = [value.items for value in call.inputs if value]
    if None not in lists and all(len(shape) == 1 for shape in shapes) and axis in (0, -1):
        items = [item for each in lists for item in each or ()]
        return Value((len(items),), items=items if has_few_items((len(items),)) else None)
    others = {tuple(map(key, with_size(own, call.axis(axis, len(own))))) for own in shapes}
    if len(others) > 1 and not all(call.knows(size > 0) for own in shapes for size in own):
        call.scope.remark("onnxruntime does not check the shape of an operand that is empty")
    result = Value(shape := ss.shapes.concatenate(shapes, axis))
    if None not in lists and has_few_items(shape):
        items, parts = list[Any](), []
        for each, own in zip(lists, shapes, strict=True):
            parts.append(np.arange(len(items), len(items) + prod(own)).reshape(own))
            items += each or ()
        result.items = [items[place] for place in np.concatenate(parts, axis).flat]
    else:
        joined = [value for value in call.inputs if value]
        result.span = hull(joined)
        if axis in (-1, len(shape) - 1) and all(key(own[-1]) == 1 for own in shapes):
            result.columns = joined
    return result


@rule("Split")
def _split(call: OnnxCall) -> list[Value]:
    shape = call[0]
    axis, count = call.axis(call.get("axis", 0), len(shape)), call.outputs
    parts = call.numbers(1) if call.has(1) else call.get("split")
    if not parts and "num_outputs" in call.attributes:  # the last may be shorter
        length = -(-shape[axis] // count)
        parts = [*[length] * (count - 1), shape[axis] - (count - 1) * length]
    results = []
    start: Any = 0
    for part in ss.shapes.split(shape, parts or count, axis):
        end = start + part[axis]
        if type(start) is int and type(end) is int:
            results.append(
                moved(call, part, partial(np.take, indices=range(start, end), axis=axis))
            )
        else:
            results.append(Value(part))
        start = end
    return results


@rule("Slice")
def _slice(call: OnnxCall) -> Value:
    shape = list(call[0])
    starts = call.numbers(1) if call.has(1) else call.attribute("starts")
    ends = call.numbers(2) if call.has(2) else call.attribute("ends")
    axes = call.constants(3, "axes") or range(len(starts))
    steps = call.numbers(4) if call.has(4) else [1] * len(starts)
    index: list[Any] | None = [slice(None)] * len(shape)
    for start, end, given, step in zip(starts, ends, axes, steps, strict=True):
        axis = call.axis(given, len(shape))
        size = shape[axis]
        if not (call.knows(step > 0) or call.knows(step < 0)):
            shape[axis], index = call.fresh(0, size, source=4), None
            continue
        if type(end) is int and end in (2**31 - 1, 2**63 - 1) and call.knows(step < 0):
            call.runtimes_differ("a backward slice to the largest integer")
        for bound in (start, end):
            if type(bound) is int and _FAR <= abs(bound) < 2**62:
                call.scope.hold_while(size, _FAR)
        # Unlike Python, a backward slice that starts before the tensor still has its first item.
        start = call.choose(start < -size, 0, start) if call.knows(step < 0) else start
        first, shape[axis] = ss.shapes.slice_extent(
            size, _open(start, step, True), _open(end, step, False), step
        )
        if index is not None and all(type(n) is int for n in (first, shape[axis], step)):
            stop = first + shape[axis] * step
            index[axis] = (
                slice(first, None if stop < 0 else stop, step) if shape[axis] else slice(0)
            )
        else:
            index = None
    if index is None:
        return Value(tuple(shape), span=hull([call.value(0)]))
    return moved(call, tuple(shape), lambda x: x[tuple(index)])


def _open(end: Any, step: Any, is_start: bool) -> Any:
    """Exporters write the largest or the least integer for an end that is left out."""
    if type(end) is not int or type(step) is not int or abs(end) < _FAR:
        return end
    return None if (end > 0) == ((step > 0) != is_start) else end


@rule("Pad")
def _pad(call: OnnxCall) -> Value:
    shape, mode = call[0], call.get("mode", "constant")
    amounts = call.numbers(1) if call.has(1) else call.attribute("pads")
    axes = [call.axis(axis, len(shape)) for axis in call.constants(3) or range(len(shape))]
    call.require(len(amounts) == 2 * len(axes))
    pairs = [(0, 0)] * len(shape)
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        pairs[axis] = before, after
        for amount in (before, after) if mode != "constant" else ():
            kept = shape[axis] + ss.sym_min(before, 0) + ss.sym_min(after, 0)
            least = ss.sym_max(amount, 0) if mode == "reflect" else 0
            call.require((amount == 0) | (kept > least))
    result, source = Value(ss.shapes.pad(shape, pairs)), call.value(0)
    fill = call.value(2).items if call.has(2) else [0] if source.dtype in WIDE_INTEGERS else None
    is_plain = mode == "constant" and all(type(n) is int and n >= 0 for n in amounts)
    if is_plain and fill and source.items is not None and has_few_items(result.shape or ()):
        places = np.pad(np.arange(len(source.items)).reshape(shape), pairs, constant_values=-1)
        result.items = [[*source.items, *fill][place] for place in places.flat]
    return result


@rule("CenterCropPad")
def _crop_or_pad(call: OnnxCall) -> Shape:
    shape = list(call[0])
    for axis, size in zip(call.get("axes", range(len(shape))), sizes_in(call, 1), strict=True):
        shape[axis] = size
    return tuple(shape)


@rule("DepthToSpace")
def _depth_to_space(call: OnnxCall) -> Shape:
    (batch, channels, height, width), block = call.rank(0, 4), call.attribute("blocksize")
    call.require(channels % block**2 == 0)
    return batch, channels // block**2, height * block, width * block


@rule("SpaceToDepth")
def _space_to_depth(call: OnnxCall) -> Shape:
    (batch, channels, height, width), block = call.rank(0, 4), call.attribute("blocksize")
    call.require(height % block == 0)
    call.require(width % block == 0)
    return batch, channels * block**2, height // block, width // block


@rule("ReverseSequence")
def _reversed(call: OnnxCall) -> Shape:
    call.require_same(call[1], [call[0][call.get("batch_axis", 1)]])
    require_between(call, 1, 0, call[0][call.get("time_axis", 0)])
    return call[0]


@rule("DequantizePacked")
def _unpacked(call: OnnxCall) -> Shape:
    return tuple(call.attribute("shape"))
