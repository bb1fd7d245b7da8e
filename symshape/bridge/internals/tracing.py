"""The private torch names that tracing relies on."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.fx.experimental.sym_node import SymNode
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["OpOverload", "SymNode", "enable_python_dispatcher"]

T = TypeVar("T", bound=torch.Tensor)
Kernel = Callable[..., Any]

no_torch_function: Any = torch._C._disabled_torch_function_impl
CHECK_FUNCTION = "torch._check"
SET_GRAD_ENABLED = torch._C._set_grad_enabled


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default wraps every call, and imports all of Dynamo to do so


def make_wrapper(cls: type[T], shape: Sequence[Any], dtype: torch.dtype, device: torch.device) -> T:
    """A tensor without memory. Questions about its strides go to the dispatch mode."""
    tensor: T = torch.Tensor._make_wrapper_subclass(
        cls,
        shape,
        strides=(0,) * len(shape),
        dtype=dtype,
        device=device,
        storage_size=0,
        dispatch_sizes_strides_policy="strides",
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


def take_metadata(target: torch.Tensor, source: torch.Tensor) -> None:
    """Give `target` the sizes of `source`, as an in-place view operation does."""
    with torch._C.DisableTorchFunction():
        torch._C.TensorBase.data.__set__(target, source)  # type: ignore[attr-defined]


def storage_identity(tensor: torch.Tensor) -> int:
    """Equal for real tensors that share memory, for as long as one of them lives."""
    return int(tensor.untyped_storage()._cdata)


_AUTOGRAD = (
    DispatchKeySet(DispatchKey.AutogradFunctionality)
    | DispatchKeySet(DispatchKey.AutogradOther)
    | DispatchKeySet(DispatchKey.AutogradNestedTensor)
    | DispatchKeySet(DispatchKey.ADInplaceOrView)
)


def below_autograd() -> AbstractContextManager[Any]:
    """Inside, composite operations such as `linear` and `reshape` reach a dispatch mode whole."""
    return torch._C._ExcludeDispatchKeyGuard(_AUTOGRAD)


def without_autocast() -> AbstractContextManager[Any]:
    return torch._C._DisableAutocast()


def without_torch_function() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()


def without_dispatch_modes() -> AbstractContextManager[Any]:
    return torch._C._DisableTorchDispatch()


def as_the_caller() -> AbstractContextManager[Any]:
    """Inside a dispatch mode autocast is off. This brings back the state that the caller had."""
    return torch.overrides.enable_reentrant_dispatch()


def caller_autocasts() -> bool:
    with as_the_caller():
        return bool(torch._C._is_any_autocast_enabled())


def inside_custom_function() -> bool:
    """Whether the forward of a `torch.autograd.Function` is running."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


_flag_lock = threading.Lock()
_flag_holders: list[bool] = []  # the flag's earlier value, once for each running trace


@contextmanager
def announced_as_compiling() -> Iterator[None]:
    """Libraries skip their value-dependent shortcuts while `torch.compiler.is_compiling()`."""
    with _flag_lock:
        _flag_holders.append(torch.compiler._is_compiling_flag)
        torch.compiler._is_compiling_flag = True
    try:
        yield
    finally:
        with _flag_lock:
            torch.compiler._is_compiling_flag = _flag_holders.pop()


class Schema(NamedTuple):
    """What an operator declares about its arguments and results."""

    names: tuple[str, ...]
    written: tuple[str, ...]  # the arguments that it changes
    returned: tuple[str | None, ...]  # for each result, the argument that it may alias
    makes_tensor: bool  # whether it takes a device
    composite: bool  # whether torch defines it through other operators
    autocast: bool  # whether autocast has a policy for it


@cache
def schema_of(op: OpOverload) -> Schema:
    arguments = op._schema.arguments
    aliased = [(a.name, a.alias_info) for a in arguments if a.alias_info]

    def source(result: Any) -> str | None:
        if not result.alias_info:
            return None
        shared = (n for n, info in aliased if info.before_set & result.alias_info.before_set)
        return next(shared, aliased[0][0] if aliased else None)

    known = torch._C._dispatch_has_kernel(op.name())
    return Schema(
        names=tuple(a.name for a in arguments),
        written=tuple(name for name, info in aliased if info.is_write),
        returned=tuple(map(source, op._schema.returns)),
        makes_tensor=any(a.name == "device" and a.kwarg_only for a in arguments),
        composite=known and op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd),
        autocast=known and op.has_kernel_for_dispatch_key(DispatchKey.AutocastCPU),
    )


@cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """The operator that returns what an in-place one writes: `add.Tensor` for `add_.Tensor`."""
    name = op.overloadpacket.__name__
    packet = getattr(getattr(torch.ops, op.namespace), name[:-1], None) if name[-1] == "_" else None
    types = [(a.name, str(a.type)) for a in op._schema.arguments]
    for overload in packet.overloads() if packet else ():
        candidate: OpOverload = getattr(packet, overload)
        if [(a.name, str(a.type)) for a in candidate._schema.arguments] == types:
            return candidate
    return None


def python_kernels(op: OpOverload) -> list[Kernel]:
    """torch's own Python descriptions of an operator, which work on any tensor subclass."""
    from torch._decomp import decomposition_table, meta_table

    found = (meta_table.get(op), decomposition_table.get(op), getattr(op, "prim_meta_impl", None))
    return [kernel for kernel in found if kernel is not None]


def own_tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Parameters, buffers and plain tensor attributes, without those of submodules."""
    for table in (module._parameters, module._buffers, vars(module)):
        for name, value in table.items():
            if isinstance(value, torch.Tensor):
                yield name, value
