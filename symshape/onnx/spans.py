"""The range of the elements of an integer tensor, by which indices are checked."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import symshape as ss
from symshape.onnx.calls import OnnxCall
from symshape.onnx.values import INTEGERS, Span, Value, is_static, key


def span_of(value: Value) -> Span | None:
    if value.span or not value.items or value.dtype not in INTEGERS:
        return value.span
    least, most = (min, max) if is_static(value.items) else (ss.sym_min, ss.sym_max)
    return Span(reduce(least, value.items), reduce(most, value.items))


def require_between(
    call: OnnxCall, position: int, low: Any, high: Any, part: Value | None = None
) -> None:
    """That the elements of an input, or of a `part` of it, are in range. Data is taken to be."""
    empty = reduce(or_, [n == 0 for n in call[position] if not call.knows(n > 0)], False)
    if empty is True:
        return
    value = part or call.value(position)
    span = span_of(value)
    ends = [(span.high <= high) | empty, (span.low >= low) | empty] if span else []
    is_exact = span and span.is_reached
    for condition in ends if is_exact else [(low <= high) | empty]:
        call.require(condition)
    if is_exact or (value.on_data and not value.is_count) or (ends and all(map(call.knows, ends))):
        return
    if value.on_data:
        reach = f"reach {span.high}" if span else "grow with the sizes"
        call.scope.doubt(f"its indices count data and may {reach}, but only up to {high} fit")
    else:
        call.scope.doubt("its indices were not worked out, so they may be out of range")


def hull(values: Sequence[Value]) -> Span | None:
    """For a tensor that has some of their elements."""
    spans = list(filter(None, map(span_of, values)))
    if len(spans) < len(values):
        return None
    lows, highs, _ = zip(*spans, strict=True)
    return Span(reduce(ss.sym_min, lows), reduce(ss.sym_max, highs), is_reached=False)


def combined(call: OnnxCall, first: Value, second: Value) -> Span | None:
    """For the result of a binary operator, if it is one that keeps or reverses the order."""
    if not ((a := span_of(first)) and (b := span_of(second))):
        return None
    ends: tuple[Any, Any]
    if call.kind == "Add":
        ends = a.low + b.low, a.high + b.high
    elif call.kind == "Sub":
        ends = a.low - b.high, a.high - b.low
    elif call.kind in ("Min", "Max"):
        pick = ss.sym_min if call.kind == "Min" else ss.sym_max
        ends = pick(a.low, b.low), pick(a.high, b.high)
    elif call.kind == "Mul" and call.knows(a.low >= 0) and call.knows(b.low >= 0):
        ends = a.low * b.low, a.high * b.high
    elif call.kind == "Div" and call.knows((a.low >= 0) & (b.low > 0) & (b.high > 0)):
        ends = a.low // b.high, a.high // b.low
    else:
        return None
    # Each element of one meets each of the other, if they share no axis.
    pairs = zip(reversed(call[0]), reversed(call[1]), strict=False)
    all_meet = all(1 in (key(ours), key(theirs)) for ours, theirs in pairs)
    is_uniform = key(a.low) == key(a.high) or key(b.low) == key(b.high)
    return Span(*ends, a.is_reached and b.is_reached and (all_meet or is_uniform))
