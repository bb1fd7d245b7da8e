"""Catches the calls that would read or change a tensor without going through an operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from symshape.bridge.internals import tracing as internals
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import UnsupportedError
from symshape.tracer.fake import FakeTensor, read_values
from symshape.tracer.recorder import Recorder

Tensor: Any = torch.Tensor

_REFUSED = {
    **dict.fromkeys(
        (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.apply_, Tensor.map_),
        "it takes values out of torch, where the graph cannot follow them",
    ),
    **dict.fromkeys(
        (Tensor.backward, torch.autograd.backward, torch.autograd.grad, Tensor.register_hook),
        "a trace covers the forward pass; differentiate its results instead",
    ),
    Tensor.data.__set__: "assigning to .data rebinds a tensor's memory; use copy_",
}
_FOR_REAL_TENSORS_ONLY = frozenset({Tensor.data_ptr, Tensor.untyped_storage, Tensor.storage})
_FROM_DATA = frozenset({torch.tensor, torch.as_tensor, torch.asarray})
_SAMPLES = dict(zip(TORCH_SCALARS, (1, 1.0, True), strict=True))


class FunctionMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._handlers: dict[Any, Callable[..., Any]] = {
            **dict.fromkeys(_REFUSED, self._refuse),
            **dict.fromkeys(_FOR_REAL_TENSORS_ONLY, self._refuse_if_fake),
            **dict.fromkeys(_FROM_DATA, self._from_data),
            Tensor.new_tensor: self._new_tensor,
            Tensor.tolist: lambda func, tensor: read_values(tensor),
            Tensor.data.__get__: lambda func, tensor: tensor.detach(),
            Tensor.__bool__: lambda func, tensor: bool(tensor.item()),
            Tensor.storage_offset: self._fake_method,
            Tensor.contiguous: self._fake_method,
            internals.SET_GRAD_ENABLED: self._set_grad_enabled,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = self._handlers.get(func)
        if handler is None:
            return func(*args, **kwargs) if kwargs else func(*args)
        return handler(func, *args, **kwargs or {})

    def _refuse(self, func: Any, *args: Any, **kwargs: Any) -> None:
        reason = _REFUSED.get(func, "a traced tensor has no memory")
        error = UnsupportedError(f"cannot trace {torch.overrides.resolve_name(func)}: {reason}")
        self._recorder.scalars.refusals.append(error)
        raise error

    def _refuse_if_fake(self, func: Any, tensor: torch.Tensor) -> Any:
        return self._refuse(func) if type(tensor) is FakeTensor else func(tensor)

    def _fake_method(self, func: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        method = getattr(FakeTensor, func.__name__) if type(tensor) is FakeTensor else func
        return method(tensor, *args, **kwargs)

    def _set_grad_enabled(self, func: Any, enabled: bool) -> None:
        if not self._recorder.began_with_grad:
            # Switching off what is already off leaves no mark on the operators.
            self._recorder.no_backward = (
                "it was traced with gradients off, and switches them itself"
            )
        func(enabled)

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
    return _SAMPLES.get(type(value), value)
