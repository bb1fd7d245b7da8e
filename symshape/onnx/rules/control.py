"""`If`, `Loop` and `Scan`. What a body requires counts only where it runs."""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import TensorProto

import symshape as ss
from symshape.onnx.calls import OnnxCall, rule, with_size
from symshape.onnx.numbers import WIDE_INTEGERS
from symshape.onnx.scopes import FAILURES
from symshape.onnx.values import CannotTell, Span, Value, is_static, key, plain


def _where(call: OnnxCall, condition: Any, run: Callable[[], Any]) -> Any:
    """What `run` gives where `condition` holds. None if it fails there, which is then refused."""
    if call.knows(condition):
        return run()
    if call.knows(condition == 0):
        return None
    try:
        with call.env.assuming(condition, conditional=True):
            return run()
    except FAILURES:
        call.require(~condition)
        return None


def _truth(call: OnnxCall, value: Value) -> Any:
    if value.items:
        return value.items[0]
    if not value.on_data:
        call.scope.doubt("its condition was not worked out")
    return call.env.fresh(0, 1) == 1


def _either(call: OnnxCall, condition: Any, then: Value, otherwise: Value) -> Value:
    def pick(ours: Sequence[Any], theirs: Sequence[Any]) -> list[Any]:
        pairs = zip(ours, theirs, strict=True)
        return [a if key(a) == key(b) else plain(ss.sym_ite(condition, a, b)) for a, b in pairs]

    result = Value(dtype=then.dtype, on_data=then.on_data or otherwise.on_data)
    if then.members is not None and len(then.members) == len(otherwise.members or ()):
        pairs = zip(then.members, otherwise.members or (), strict=True)
        result.members = [_either(call, condition, *pair) for pair in pairs]
    elif then.shape is None or otherwise.shape is None or len(then.shape) != len(otherwise.shape):
        call.scope.doubt("its two sides give different ranks, or one that is not known")
    else:
        result.shape = tuple(pick(then.shape, otherwise.shape))
        has_items = then.items and otherwise.items and then.shape == otherwise.shape
        if has_items and then.dtype in WIDE_INTEGERS:
            result.items = pick(then.items or (), otherwise.items or ())
    return result


@rule("If")
def _if(call: OnnxCall) -> list[Value]:
    condition = _truth(call, call.value(0))
    opposite = not condition if type(condition) is bool else ~condition
    then, otherwise = (
        _where(call, holds, lambda: call.scope.run_inner(call.attribute(name), []))  # noqa: B023
        for holds, name in ((condition, "then_branch"), (opposite, "else_branch"))
    )
    if then is None or otherwise is None:
        return list(otherwise if then is None else then)
    return [_either(call, condition, *pair) for pair in zip(then, otherwise, strict=True)]


def _carried(
    call: OnnxCall, first: Sequence[Value], trips: Any, step: Callable[[list[Value]], list[Value]]
) -> list[Value]:
    """The carried values after all trips, and then the others that one trip gives.

    A size that a trip changes becomes a symbol, until one more trip changes no other. If each trip
    adds the same to such a size, its formula follows. Otherwise it stays a symbol.
    """
    state = [Value(value.shape, value.dtype, on_data=value.on_data) for value in first]
    loose, older = dict[tuple[int, int], Any](), set(call.env.symbols)
    while True:
        results, count = step(state), len(loose)
        for at, (before, after) in enumerate(zip(state, results, strict=False)):
            if before.shape is None or after.shape is None or len(before.shape) != len(after.shape):
                raise CannotTell("a value that it carries changes its rank, or is no tensor")
            for dim, (a, b) in enumerate(zip(before.shape, after.shape, strict=True)):
                if (at, dim) not in loose and not call.knows(a == b):
                    loose[at, dim] = call.env.fresh()
                    before.shape = with_size(before.shape, dim, loose[at, dim])
        if len(loose) == count:
            break
    final = [
        Value(a.shape, a.dtype, on_data=b.on_data) for a, b in zip(first, results, strict=False)
    ]
    for (at, dim), symbol in loose.items():
        call.scope.doubt("a size changes from trip to trip, so later trips are not checked")
        growth, shape = (results[at].shape or ())[dim] - symbol, final[at].shape or ()
        is_steady = older.issuperset(growth.symbols)
        size = shape[dim] + trips * growth if is_steady else call.env.fresh()
        final[at].shape = with_size(shape, dim, plain(size))
    return [*final, *results[len(first) :]]


def _stacked(value: Value, trips: Any, axis: int = 0) -> Value:
    if value.shape is None:
        return Value(dtype=value.dtype, on_data=value.on_data)
    axis %= len(value.shape) + 1
    shape = (*value.shape[:axis], trips, *value.shape[axis:])
    return Value(shape, value.dtype, on_data=value.on_data)


@rule("Loop")
def _loop(call: OnnxCall) -> list[Value]:
    body, first = call.attribute("body"), [call.value(at) for at in range(2, len(call.inputs))]
    most: Any = None
    if call.has(0):
        (most,) = call.numbers(0)
        most = most if call.knows(most >= 0) else ss.sym_max(most, 0)
    starts = _truth(call, call.value(1)) if call.has(1) else True
    runs = starts & (most is None or most >= 1)
    counter = Value((), TensorProto.INT64, on_data=True)  # until the trips are known
    goes_on: list[Value] = []

    def step(state: list[Value]) -> list[Value]:
        condition, *results = call.scope.run_inner(
            body, [counter, Value((), TensorProto.BOOL, [True]), *state]
        )
        goes_on[:] = [condition]
        return results

    def run() -> tuple[Any, list[Value]]:
        step([Value(value.shape, value.dtype, on_data=True) for value in first])
        counter.on_data = False
        if not call.has(1) and goes_on[0].items != [True]:
            call.runtimes_differ("a loop without a condition, whose body gives one")
        is_counted = most is not None and (not call.has(1) or goes_on[0].items == [True])
        trips = most if is_counted else call.env.fresh(1, most)
        counter.span = None if most is None else Span(0, most - 1, is_counted)
        results = _carried(call, first, trips, step)
        if not (is_counted or goes_on[0].on_data):
            call.scope.doubt("the number of its trips was not worked out")
        return trips, results

    found = _where(call, runs, run)
    if found is None:
        return [*first, *[Value()] * (call.outputs - len(first))]
    trips, results = found
    scanned = [_stacked(value, call.choose(runs, trips, 0)) for value in results[len(first) :]]
    if call.knows(runs):
        return [*results[: len(first)], *scanned]
    if not all(is_static((value.shape or ())[1:]) for value in scanned):
        call.runtimes_differ("the results of a loop that makes no trip")
    return [*[_either(call, runs, *pair) for pair in zip(results, first, strict=False)], *scanned]


@rule("Scan")
def _scan(call: OnnxCall) -> list[Value]:
    if call.opset < 9:
        raise CannotTell("Scan has a batch dimension before opset 9")
    values, count = [value for value in call.inputs if value], call.attribute("num_scan_inputs")
    first, slices, lengths = values[: len(values) - count], [], []
    for at, given in enumerate(call.get("scan_input_axes", [0] * count), len(first)):
        axis = call.axis(given, len(call[at]))
        lengths.append(call[at][axis])
        slices.append(
            Value(with_size(call[at], axis), values[at].dtype, on_data=values[at].on_data)
        )
    call.require_same(lengths, lengths[:1] * count)
    call.require(lengths[0] >= 1)
    body = call.attribute("body")
    results = _carried(call, first, lengths[0], lambda s: call.scope.run_inner(body, [*s, *slices]))
    axes = call.get("scan_output_axes", [0] * (len(results) - len(first)))
    scanned = zip(results[len(first) :], axes, strict=True)
    return [*results[: len(first)], *[_stacked(value, lengths[0], axis) for value, axis in scanned]]
