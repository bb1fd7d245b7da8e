"""Catches the calls that would read or change a tensor without going through an operator."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import takewhile
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.undo import Undo, with_undo
from symshape.bridge.internals.wrappers import TORCH_JAGGED_MODULE
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer.fakes import subscripts
from symshape.tracer.fakes.fake import FakeTensor, read_values
from symshape.tracer.fakes.mode import ORDINARY_TYPES, FakeMode, LastingState
from symshape.tracer.fakes.numbers import as_traced
from symshape.tracer.fakes.subclasses import inner_tensors

Tensor: Any = torch.Tensor
aten = torch.ops.aten

_NO_HISTORY = "no guard covers how a tensor came about"
_REFUSED = {
    **dict.fromkeys(
        (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.apply_, Tensor.map_),
        "it takes values out of torch, where the graph cannot follow them",
    ),
    **dict.fromkeys(
        (
            *(Tensor.backward, torch.autograd.backward, torch.autograd.grad, Tensor.register_hook),
            *(Tensor.retain_grad, Tensor.grad.__get__, Tensor.grad.__set__),
        ),
        "a trace covers the forward pass; differentiate its results instead",
    ),
    **dict.fromkeys(internals.HISTORY_GETTERS, _NO_HISTORY),
    internals.PACK_SEQUENCE: (
        "a packed sequence needs its lengths as Python ints. Pass the padded tensor, or a "
        "symshape.nested tensor"
    ),
}
_NO_MEMORY = "a traced tensor has no memory"
_FOR_REAL_TENSORS_ONLY = {
    **{
        getattr(Tensor, name): _NO_MEMORY
        for name in ("data_ptr", "const_data_ptr", "untyped_storage", "storage", "is_shared")
        if hasattr(Tensor, name)
    },
    **dict.fromkeys(
        (
            *(internals.IS_VIEW, Tensor.is_inference, torch.is_inference),
            *(Tensor.is_neg, torch.is_neg, Tensor.is_conj, torch.is_conj),
        ),
        _NO_HISTORY,
    ),
}
_FROM_DATA = frozenset({torch.tensor, torch.as_tensor, torch.asarray})
_SAMPLES = ((torch.SymInt, 1), (torch.SymFloat, 1.0), (torch.SymBool, True))
# torch would fix a symbolic number on the way to these operators, whose rules do not need that.
_TAKE_PLAIN_NUMBERS = {
    F.scaled_dot_product_attention: aten.scaled_dot_product_attention.default,
    torch.dropout: aten.dropout.default,
    F.one_hot: aten.one_hot.default,
    torch.linspace: aten.linspace.default,
    torch.logspace: aten.logspace.default,
    Tensor.unfold: aten.unfold.default,
    **{
        getattr(F, name): getattr(aten, name).default
        for name in (f"{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3))
    },
}
# torch would ask for the answer on the way back from these.
_COMPARISONS = {
    getattr(owner, name): getattr(aten, name).default
    for owner in (torch, Tensor)
    for name in ("equal", "allclose")
}


class FunctionMode(TorchFunctionMode):
    """The torch function mode of a trace, for the calls that reach no operator."""

    def __init__(self, mode: FakeMode) -> None:
        super().__init__()
        self._mode = mode
        self._handlers: dict[Any, Callable[..., Any]] = {
            **dict.fromkeys(_REFUSED, self._refuse),
            **dict.fromkeys(_FOR_REAL_TENSORS_ONLY, self._refuse_if_fake),
            **dict.fromkeys(_FROM_DATA, self._from_data),
            **dict.fromkeys(_TAKE_PLAIN_NUMBERS, self._keep_symbolic),
            **dict.fromkeys(_COMPARISONS, self._compare),
            **dict.fromkeys((Tensor.is_conj, torch.is_conj), self._is_conj),
            Tensor.nbytes.__get__: lambda func, tensor: as_traced(tensor.numel()) * tensor.itemsize,
            Tensor.untyped_storage: self._storage,
            Tensor.__deepcopy__: self._deep_copy,
            Tensor.data.__set__: self._set_data,
            F.dropout: self._dropout,
            Tensor.new_tensor: self._new_tensor,
            Tensor.tolist: lambda func, tensor: read_values(tensor),
            Tensor.data.__get__: lambda func, tensor: tensor.detach(),
            Tensor.__bool__: lambda func, tensor: bool(as_traced(tensor.item())),
            Tensor.__getitem__: lambda func, *args: subscripts.get_item(*args),
            Tensor.__setitem__: lambda func, *args: subscripts.set_item(*args),
            Tensor.storage_offset: self._fake_method,
            Tensor.contiguous: self._fake_method,
            Tensor.requires_grad.__get__: self._requires_grad,
            Tensor.requires_grad.__set__: self._set_requires_grad,
            Tensor.requires_grad_: self._set_requires_grad,
            Tensor.grad_fn.__get__: self._ask_autograd,
            Tensor.is_leaf.__get__: self._ask_autograd,
            internals.SET_GRAD_ENABLED: lambda func, enabled: mode.switch_grad_mode(enabled),
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        mode, kwargs, result = self._mode, kwargs or {}, None
        operators, handler = mode.operators, self._handlers.get(func)
        try:
            result = func(*args, **kwargs) if handler is None else handler(func, *args, **kwargs)
        finally:
            if mode.on_call:
                mode.on_call(func, args, kwargs, result if mode.operators == operators else None)
        return as_traced(result) if type(result) in TORCH_SCALARS else result

    def _refuse(self, func: Any, *args: Any, **kwargs: Any) -> None:
        reason = _REFUSED.get(func) or _FOR_REAL_TENSORS_ONLY[func]
        raise self._mode.refusal(f"cannot trace {name_of(func)}: {reason}")

    def _refuse_if_fake(self, func: Any, tensor: torch.Tensor) -> Any:
        return self._refuse(func) if type(tensor) is FakeTensor else func(tensor)

    def _storage(self, func: Any, tensor: torch.Tensor) -> Any:
        """A jagged tensor of torch's copies the size of its storage, and never uses that."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        if type(tensor) is FakeTensor and frame.f_globals.get("__name__") == TORCH_JAGGED_MODULE:
            self._mode.require_untracked_jagged([tensor])
            return torch.UntypedStorage(0)
        return self._refuse_if_fake(func, tensor)

    def _deep_copy(self, func: Any, tensor: torch.Tensor, memo: dict[int, Any]) -> Any:
        """torch would copy the storage of a real tensor, which a graph cannot hold."""
        if type(tensor) is not Tensor or not tensor.is_leaf:
            return func(tensor, memo)
        alias = tensor.detach()
        vars(alias).update(vars(tensor))
        copy = deepcopy(alias, memo)
        return copy.requires_grad_() if self._mode.requires_grad(tensor) else copy

    def _is_conj(self, func: Any, tensor: torch.Tensor) -> Any:
        return tensor.is_complex() and self._refuse_if_fake(func, tensor)

    def _fake_method(self, func: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        method = getattr(FakeTensor, func.__name__) if type(tensor) is FakeTensor else func
        return method(tensor, *args, **kwargs)

    def _requires_grad(self, func: Any, tensor: torch.Tensor) -> bool:
        return any(map(self._mode.requires_grad, [tensor, *inner_tensors(tensor)]))

    def _set_requires_grad(self, func: Any, tensor: Any, requires_grad: bool = True) -> Any:
        if type(tensor) is FakeTensor:
            return tensor.requires_grad_(requires_grad)
        if internals.is_transformed(tensor):
            self._refuse(torch.autograd.grad)
        if self._requires_grad(func, tensor) != requires_grad:
            raise self._mode.refusal(
                "cannot trace a change of requires_grad on a tensor that outlives the call. Make "
                "the change before tracing, or use detach()",
                LastingState,
            )
        return tensor

    def _set_data(self, func: Any, *args: Any) -> None:
        problem = "assigning to .data rebinds a tensor's memory; use copy_"
        raise self._mode.refusal(f"cannot trace {name_of(func)}: {problem}", LastingState)

    def _ask_autograd(self, func: Any, tensor: torch.Tensor) -> Any:
        if type(tensor) is FakeTensor and internals.PARAMETER_MARK in vars(tensor):
            problem = "it makes a parameter. Run the model once before tracing, or use jit"
            raise self._mode.refusal(problem, LastingState)
        if self._requires_grad(func, tensor) and type(tensor) is not torch.nn.Parameter:
            raise self._mode.refusal(
                f"cannot trace {name_of(func)} of a tensor that requires grad: a traced tensor "
                "has no autograd history"
            )
        return func(tensor)

    def _keep_symbolic(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        op = _TAKE_PLAIN_NUMBERS[func]
        schema = internals.schema_of(op)
        named = schema.by_name(args, kwargs)
        given = {k: v for k, v in named.items() if v is not None and (k in schema.names or v)}
        numbers = [value for value in given.values() if not isinstance(value, torch.Tensor)]
        tensors = [value for value in given.values() if isinstance(value, torch.Tensor)]
        if (
            not _is_symbolic(numbers)
            or not given.keys() <= set(schema.names)
            or len(args) > len(schema.names)
            or any(type(tensor) is not FakeTensor for tensor in tensors[:1])
            or (schema.makes_tensor and tensors)
            or (internals.autocasts() and not schema.makes_tensor)
        ):
            return func(*args, **kwargs)
        for name in internals.list_parameters(op) & given.keys():
            value = given[name]
            given[name] = list(value) if isinstance(value, (list, tuple)) else [value]
        given = {k: bool(v) if isinstance(v, torch.SymBool) else v for k, v in given.items()}
        if schema.makes_tensor:
            given["device"] = torch.device(given.get("device", internals.default_device()))
        required = takewhile(given.__contains__, internals.positional_names(op))
        leading = [given.pop(name) for name in list(required)]
        with internals.as_a_dispatch_mode():
            return self._mode.run(op, leading, given)

    def _dropout(self, func: Any, x: Any, p: Any, training: bool, inplace: bool) -> Any:
        if inplace or not (isinstance(p, torch.SymFloat) and 0 <= p <= 1):
            return func(x, p, training, inplace)
        return self._keep_symbolic(torch.dropout, x, p, training)

    def _compare(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        plain = [type(value) in (FakeTensor, *ORDINARY_TYPES) for value in args[:2]]
        if plain != [True, True]:
            return func(*args, **kwargs)
        with internals.as_a_dispatch_mode():
            return self._mode.run(_COMPARISONS[func], args, kwargs)

    def _new_tensor(self, func: Any, tensor: torch.Tensor, data: Any, **options: Any) -> Any:
        defaults = {"dtype": tensor.dtype, "device": tensor.device}
        given = {name: value for name, value in options.items() if value is not None}
        return self._from_data(torch.tensor, data, **defaults | given)

    def _from_data(self, func: Any, *args: Any, **options: Any) -> Any:
        """`torch.tensor([n, m])` would fix both sizes, so build it from scalars instead."""
        if len(args) != 1 or isinstance(args[0], torch.Tensor) or not _is_symbolic(args[0]):
            return func(*args, **options)
        with internals.without_dispatch_modes():
            sample = func(_map_data(_sample, args[0]), **options)

        def build(data: Any) -> torch.Tensor:
            if isinstance(data, (list, tuple)):
                return torch.stack([build(item) for item in data])
            if isinstance(data, torch.Tensor):
                return data.detach().reshape(()).to(sample.device, sample.dtype, copy=True)
            return torch.scalar_tensor(data, dtype=sample.dtype, device=sample.device)

        result = build(args[0])
        return result.requires_grad_() if sample.requires_grad else result


def enter(mode: FakeMode, undo: Undo) -> None:
    """Until `undo` unwinds, torch's functions work on the fake tensors of `mode`."""
    below_autograd, inside = internals.below_autograd(), ExitStack()
    undo += [
        torch.clear_autocast_cache,
        partial(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled()),
        partial(internals.SET_GRAD_ENABLED, torch.is_grad_enabled()),
        partial(setattr, mode.scalars, "active", mode.scalars.active),
        partial(below_autograd.__exit__, None, None, None),
        internals.mode_flags_restorer(),
        internals.modes_restorer(),
        inside.close,
    ]
    # Autocast's cache would keep fake copies of the weights, and hide real ones from the graph.
    torch.set_autocast_cache_enabled(False)
    mode.scalars.active = True
    below_autograd.__enter__()
    inside.enter_context(FunctionMode(mode))
    inside.enter_context(mode)


def run_in(mode: FakeMode, work: Callable[[], Any]) -> Any:
    """Unlike a `with` block, it leaves `mode` wherever Ctrl-C arrives."""

    def entered(undo: Undo) -> Any:
        enter(mode, undo)
        return work()

    return with_undo(entered)


def name_of(func: Any) -> str:
    name = torch.overrides.resolve_name(func) or f"{func.__module__}.{func.__name__}"
    return name.removesuffix(".__get__").removesuffix(".__set__")


def _is_symbolic(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return any(map(_is_symbolic, data))
    return isinstance(data, (torch.Tensor, *TORCH_SCALARS))


def _map_data(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, (list, tuple)):
        return [_map_data(function, item) for item in data]
    return function(data)


def _sample(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.ones((), dtype=value.dtype)
    if getattr(value, "is_numpy", False):
        return value._plain_type()(1)
    return next((sample for kind, sample in _SAMPLES if isinstance(value, kind)), value)
