"""What a trace does about the calls that `interception` reports."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import torch

from symshape.algebra.calls import MATH_FUNCTIONS
from symshape.bridge.internals.interception import DEVICE_SEEDING, MATH_NAMES
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer import runtime
from symshape.tracer.calls.trees import contents
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.numbers import Traced, as_traced, numpy_product
from symshape.tracer.ir.info import describe
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.custom_functions import CustomFunctions
from symshape.tracer.recording.recorder import Recorder
from symshape.tracer.state.generators import SEEDING


def handlers(recorder: Recorder, functions: CustomFunctions) -> dict[str, Callable[..., Any]]:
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
        node = recorder.builder.call(runtime.get_rng_state)
        states[id(state)] = state, describe(node, tensor=recorder.meta_of(state))
        return state

    def set_rng_state(original: Any, new_state: torch.Tensor) -> None:
        if id(new_state) not in states:
            refuse_seeding()
        recorder.builder.call(runtime.set_rng_state, states[id(new_state)][1])

    return {
        **{name: partial(_math_function, recorder, name) for name in MATH_NAMES},
        **dict.fromkeys(("is_grad_enabled", "is_inference_mode_enabled"), read_grad_mode),
        **{handler.__name__: handler for handler in (manual_seed, get_rng_state, set_rng_state)},
        **dict.fromkeys(DEVICE_SEEDING, refuse_seeding),
        "compiler.is_compiling": lambda original: recorder.is_compiling,
        "prod": numpy_product,
        "memoized": partial(_memoized, recorder),
        "cond": partial(_cond, recorder),
        "apply": functions.apply,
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


def _memoized(recorder: Recorder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A size would be fixed to serve as the key of an `lru_cache`, so the function itself runs."""
    if not any(isinstance(part, Traced) for part in contents((args, kwargs))):
        return original(*args, **kwargs)
    mark = recorder.builder.last
    result = original.__wrapped__(*args, **kwargs)
    if not any(type(part) is FakeTensor and part._memory.varies for part in contents(result)):
        return result
    recorder.builder.rewind(mark)  # a later call would get these very values
    return original(*args, **kwargs)


def _cond(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    def choose(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
        if isinstance(pred, torch.Tensor):
            raise recorder.refusal(
                "cannot trace torch.cond on a tensor: a trace follows one branch. Compute both "
                "and choose with torch.where"
            )
        return (true_fn if pred else false_fn)(*operands)

    return choose(*args, **kwargs)
