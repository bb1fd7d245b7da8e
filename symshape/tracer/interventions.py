"""What a trace does about the calls that `interception` reports."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from operator import getitem
from types import MethodType
from typing import Any

import torch

from symshape.algebra.calls import MATH_FUNCTIONS
from symshape.bridge.internals.interception import MATH_NAMES
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer import runtime
from symshape.tracer.fake import TRACED_TYPES, FakeTensor, History, Storage, tracks_grad
from symshape.tracer.generators import SEEDING
from symshape.tracer.graph import LITERALS, describe
from symshape.tracer.meta import Sharing
from symshape.tracer.numbers import as_traced
from symshape.tracer.reads import Read
from symshape.tracer.recorder import Recorder
from symshape.tracer.subclasses import dense_tensors, is_wrapper
from symshape.tracer.trees import contents

aten = torch.ops.aten


def handlers(recorder: Recorder) -> dict[str, Callable[..., Any]]:
    def read_grad_mode(original: Callable[[], bool]) -> bool:
        recorder.read.add(Read.GRAD_MODE)
        return original()

    def refuse_seeding(*args: Any, **kwargs: Any) -> None:
        raise recorder.refusal(SEEDING)

    def manual_seed(original: Any, seed: Any) -> torch.Generator:
        if recorder.depth or not isinstance(seed, Integral):
            refuse_seeding()
        recorder.builder.call(runtime.manual_seed, int(seed))
        return torch.default_generator

    states: dict[int, tuple[torch.Tensor, torch.fx.Node]] = {}

    def get_rng_state(original: Callable[[], torch.Tensor]) -> torch.Tensor:
        state = original()
        states[id(state)] = state, recorder.builder.call(runtime.get_rng_state)
        return state

    def set_rng_state(original: Any, new_state: torch.Tensor) -> None:
        if id(new_state) not in states:
            refuse_seeding()
        recorder.builder.call(runtime.set_rng_state, states[id(new_state)][1])

    return {
        **{name: partial(_math_function, recorder, name) for name in MATH_NAMES},
        **dict.fromkeys(("is_grad_enabled", "is_inference_mode_enabled"), read_grad_mode),
        **{handler.__name__: handler for handler in (manual_seed, get_rng_state, set_rng_state)},
        "manual_seed_all": refuse_seeding,
        "cond": partial(_cond, recorder),
        "apply": partial(_custom_function, recorder),
    }


def _math_function(recorder: Recorder, name: str, original: Callable[..., Any], *args: Any) -> Any:
    """`math.sqrt(n)` would fix `n`, since it asks for a float."""
    if not any(isinstance(arg, TORCH_SCALARS) for arg in args) or not all(
        isinstance(arg, (int, float, *TORCH_SCALARS)) for arg in args
    ):
        return original(*args)
    if name == "pow" and len(args) == 2:
        return as_traced(torch.sym_float(args[0])) ** args[1]
    if name == "log" and len(args) == 2:
        return _math_function(recorder, name, original, args[0]) / math.log(args[1])
    (number,) = args
    if name == "sqrt" or name.startswith("log"):
        inside = number >= 0 if name == "sqrt" else number > 0
        if not (recorder.scalars.expect(inside.node.value) if type(inside) is not bool else inside):
            raise ValueError("math domain error")
    scalars = recorder.scalars
    if name in MATH_FUNCTIONS:
        return scalars.number(scalars.unary(name, number.node))
    return original(number)


def _cond(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    def choose(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
        if isinstance(pred, torch.Tensor):
            raise recorder.refusal(
                "cannot trace torch.cond on a tensor: a trace follows one branch. Compute both "
                "and choose with torch.where"
            )
        return (true_fn if pred else false_fn)(*operands)

    return choose(*args, **kwargs)


def _custom_function(recorder: Recorder, apply: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The operators of a forward do not give its backward, so the graph calls the function."""
    given = [*args, *kwargs.values()]
    tensors = dense_tensors(value for value in given if isinstance(value, torch.Tensor))
    if recorder.depth or not (torch.is_grad_enabled() and any(map(tracks_grad, tensors))):
        if torch.is_grad_enabled():
            recorder.read.add(Read.REQUIRES_GRAD)
        elif not recorder.began_with_grad:
            recorder.read.add(Read.GRAD_MODE)
        return apply(*args, **kwargs)
    builder, symbols, written = recorder.builder, len(recorder.ledger.symbols), recorder.written
    builder.flush_asserts()
    mark, recorder.written = builder.last, set()
    try:
        result = apply(*args, **kwargs)
        changes_arguments = any(recorder.memory_of(t) in recorder.written for t in tensors)
    finally:
        recorder.written |= written
    results = result if type(result) is tuple else (result,)
    takes_wrapper, gives_wrapper = any(map(is_wrapper, given)), any(map(is_wrapper, results))
    only_detaches = all(node.target is aten.detach.default for node in builder.after(mark))
    if only_detaches and takes_wrapper != gives_wrapper:
        _undo_detaching(results, tensors)
    elif (
        takes_wrapper
        or gives_wrapper
        or changes_arguments
        or len(recorder.ledger.symbols) > symbols
        or not all(map(_fits_a_graph, given))
    ):
        recorder.no_backward = f"it runs the custom autograd function {apply.__self__.__name__}"
    else:
        builder.rewind(mark)
        return _record_call(recorder, apply.__self__, args, kwargs, result, tensors)
    return result


def _fits_a_graph(value: Any) -> bool:
    if isinstance(value, (torch.Tensor, *TORCH_SCALARS, *LITERALS)):
        return True
    return not any(isinstance(item, TRACED_TYPES) for item in contents(value))


def _undo_detaching(results: tuple[Any, ...], given: list[torch.Tensor]) -> None:
    """A function that only wraps or unwraps a subclass is nothing at all in a dense graph."""
    for tensor in dense_tensors(results):
        for source in given:
            if type(tensor) is type(source) is FakeTensor and tensor._memory is source._memory:
                tensor._source, tensor._history = source._source, source._history
                tensor._has_base = True


def _record_call(
    recorder: Recorder,
    function: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    result: Any,
    given: list[torch.Tensor],
) -> Any:
    named = {name: recorder.value(value) for name, value in kwargs.items()}
    # If the class has an `apply` of its own, the graph already holds what that does.
    apply = MethodType(torch.autograd.Function.apply.__func__, function)  # type: ignore[attr-defined]
    operands = map(recorder.value, (apply, *args))
    call = recorder.builder.call(runtime.apply_function, *operands, **named)

    def adopt(value: Any, node: torch.fx.Node) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        memory, meta = recorder.memory_of(value), recorder.meta_of(value)
        tensor = recorder.fake(meta, Storage(memory), History(True))
        tensor._source, tensor._memory.varies = node, True
        describe(node, meta)
        for source in given:
            if memory.may_be(recorder.memory_of(source)):
                node.meta["alias"] = (recorder.value(source), Sharing.VIEW_OR_COPY)
        return tensor

    if type(result) is not tuple:
        return adopt(result, call)
    return tuple(adopt(r, recorder.builder.call(getitem, call, i)) for i, r in enumerate(result))
