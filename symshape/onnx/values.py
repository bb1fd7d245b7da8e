"""What is known about each value of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from onnx import TensorProto, numpy_helper

Shape = tuple[Any, ...]  # of ints and `SymInt`s

MAX_ITEMS = 128  # a shape, a list of pads or the like has no more
_MAX_SCANNED = 2**20
INTEGERS = {
    getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
_READABLE = {
    *INTEGERS,
    TensorProto.BOOL,
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.FLOAT16,
}


class CannotTell(Exception):
    """A rule cannot tell. It has the reason, unless that is just an earlier unknown value."""


class Span(NamedTuple):
    """Bounds on a tensor's elements. If they are reached, they are its least and its greatest."""

    low: Any
    high: Any
    is_reached: bool = True


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, or else a sequence of them.

    Attributes:
        shape: None if even the rank is not known, and for a sequence.
        dtype: ONNX's number for its type, or 0.
        items: All its elements in order, if there are few and they follow from the sizes.
        span: For integers, the range of its elements, if it has any.
        columns: If it was joined from single columns along its last axis, those.
        on_data: Whether its elements depend on those of an input, on chance or on unread weights.
        is_count: Whether they count places in data, and so grow with the sizes.
        members: Those of a sequence, if their number is known.
        like: For another sequence, what each member is. `items` then has their number.
        nonzeros: The symbol for how many of its elements are not 0, once a node has asked.
    """

    shape: Shape | None = None
    dtype: int = 0
    items: list[Any] | None = None
    span: Span | None = None
    on_data: bool = False
    members: list[Value] | None = None
    like: Value | None = None
    nonzeros: Any = None
    columns: list[Value] | None = None
    is_count: bool = False


def key(size: Any) -> Any:
    """Equal for sizes that have one form."""
    return size if type(size) is int else size.key


def plain(size: Any) -> Any:
    """An int for a formula that has no symbol."""
    return size if type(size) is int or size.symbols else int(size)


def is_static(shape: Sequence[Any]) -> bool:
    return all(type(size) is int for size in shape)


def has_few_items(shape: Shape) -> bool:
    return is_static(shape) and prod(shape) <= MAX_ITEMS


def of_tensor(tensor: TensorProto) -> Value:
    """External weights are not read."""
    value = Value(tuple(tensor.dims), tensor.data_type)
    count, is_integer = prod(tensor.dims), tensor.data_type in INTEGERS
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has a negative size")
    if tensor.data_location == TensorProto.EXTERNAL or tensor.data_type not in _READABLE:
        value.on_data = count > MAX_ITEMS or not is_integer
    elif count <= MAX_ITEMS:
        value.items = numpy_helper.to_array(tensor).ravel().tolist()
    elif is_integer and count <= _MAX_SCANNED:
        array = numpy_helper.to_array(tensor)
        value.span = Span(int(array.min()), int(array.max()))
    return value
