"""Sequences of tensors, and optional values."""

from collections.abc import Sequence
from typing import Any

import symshape as ss
from symshape.onnx.calls import OnnxCall, rule, with_size
from symshape.onnx.values import MAX_ITEMS, CannotTell, Shape, Value, plain


def _members(call: OnnxCall) -> list[Value]:
    if (members := call.value(0).members) is None:
        raise CannotTell("the members of the sequence are not known")
    return members


def _position(call: OnnxCall, at: int, default: int, extra: int = 0) -> int:
    (position,), count = call.constants(at) or [default], len(_members(call))
    call.require(-count <= position < count + extra)
    return int(position + count * (position < 0))


def _shapes(members: Sequence[Value]) -> list[Shape]:
    if any(member.shape is None for member in members):
        raise CannotTell
    return [member.shape or () for member in members]


@rule("SequenceEmpty SequenceConstruct")
def _construct(call: OnnxCall) -> Value:
    return Value(members=[value for value in call.inputs if value])


@rule("SequenceInsert")
def _insert(call: OnnxCall) -> Value:
    members = _members(call)
    at = _position(call, 2, len(members), 1)
    return Value(members=[*members[:at], call.value(1), *members[at:]])


@rule("SequenceErase")
def _erase(call: OnnxCall) -> Value:
    members, at = _members(call), _position(call, 1, -1)
    return Value(members=[*members[:at], *members[at + 1 :]])


@rule("SequenceAt")
def _at(call: OnnxCall) -> Value:
    if (like := call.value(0).like) is None:
        return _members(call)[_position(call, 1, 0)]
    (position,), (count,) = call.numbers(1), call.value(0).items or []
    call.require((-count <= position) & (position < count))
    return Value(like.shape, like.dtype)


@rule("SequenceLength")
def _length(call: OnnxCall) -> Value:
    sequence = call.value(0)
    return Value(
        (), items=sequence.items or (None if sequence.members is None else [len(sequence.members)])
    )


@rule("SplitToSequence")
def _split(call: OnnxCall) -> Value:
    shape, dtype = call[0], call.value(0).dtype
    axis = call.axis(call.get("axis", 0), len(shape))
    size = shape[axis]
    if not call.has(1):
        like = Value(with_size(shape, axis, *[1] * call.get("keepdims", 1)), dtype)
        is_few = type(size) is int and size <= MAX_ITEMS
        return Value(members=[like] * size) if is_few else Value(like=like, items=[size])
    parts: Any = call.numbers(1)
    if call[1] == ():  # the last may be shorter
        (length,) = parts
        call.require(length >= 1)
        low, high = call.env.bounds(plain(-(-size // length)))
        if low is None or low != high or low > MAX_ITEMS:
            raise CannotTell("the number of parts depends on sizes")
        parts = [*[length] * (low - 1), size - (low - 1) * length][:low]
    return Value(members=[Value(part, dtype) for part in ss.shapes.split(shape, parts, axis)])


@rule("ConcatFromSequence")
def _join(call: OnnxCall) -> Value:
    sequence, axis, is_new = call.value(0), call.attribute("axis"), call.get("new_axis", 0)
    members = [sequence.like] if sequence.like else _members(call)
    shapes = _shapes(members)
    axis = call.axis(axis, len(shapes[0]) + is_new)
    shapes = [(*shape[:axis], *[1] * is_new, *shape[axis:]) for shape in shapes]
    shape, (count,) = ss.shapes.concatenate(shapes, axis), sequence.items or [1]
    return Value(with_size(shape, axis, shape[axis] * count), members[0].dtype)


@rule("SequenceMap")
def _map(call: OnnxCall) -> list[Value]:
    count, values = len(_members(call)), [value for value in call.inputs if value]
    columns = [value.members or [value] * count for value in values]
    body = call.attribute("body")
    rows = [call.scope.run_inner(body, row) for row in zip(*columns, strict=True)]
    return [Value(members=[row[at] for row in rows]) for at in range(call.outputs)]


@rule("OptionalHasElement")
def _has_element(call: OnnxCall) -> Value:
    return Value((), on_data=True) if call.has(0) else Value((), items=[False])
