"""The private torch names that tracing relies on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._dispatch.python import enable_python_dispatcher
from torch._library import fake_impl, simple_registry
from torch._ops import OpOverload
from torch.fx.experimental.sym_node import SymNode
from torch.utils import _python_dispatch
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode_temporarily

__all__ = ["OpOverload", "SymNode", "enable_python_dispatcher"]

T = TypeVar("T", bound=torch.Tensor)
Kernel = Callable[..., Any]

no_torch_function: Any = torch._C._disabled_torch_function_impl
# A trace watches the public names of these two, which makes them slow.
is_grad_enabled = torch._C.is_grad_enabled
is_inference_mode_enabled = torch._C.is_inference_mode_enabled
is_transforming = torch._C._are_functorch_transforms_active  # those of `torch.func`
CHECK_FUNCTION = "torch._check"
ASSERT = torch._assert
SET_GRAD_ENABLED = torch._C._set_grad_enabled
PACK_SEQUENCE = torch._pack_padded_sequence
# Attributes that tell how a tensor came about, which no guard can cover.
HISTORY_GETTERS = (torch.Tensor._base.__get__, torch.Tensor._version.__get__)  # type: ignore[union-attr, attr-defined]
IS_VIEW = torch.Tensor._is_view
PARAMETER_MARK = "_is_param"  # `isinstance(x, Parameter)` looks for it on a tensor of another class


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that needs no Dynamo."""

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


def wrapper_like(wrapper: T) -> T:
    """Another tensor with the metadata of one from `make_wrapper`, in a quarter of the time."""
    with torch._C._DisableTorchDispatch():
        return torch.Tensor._make_subclass(  # type: ignore[call-arg]
            type(wrapper), wrapper, False, dispatch_sizes_strides_policy="strides"
        )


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


def modes_restorer() -> Callable[[], None]:
    """A function that drops the modes which this thread enters from now on."""
    functions, operators = (
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
    )

    def restore() -> None:
        while torch._C._len_torch_function_stack() > functions:
            torch._C._pop_torch_function_stack()
        while torch._C._len_torch_dispatch_stack() > operators:
            torch._C._pop_torch_dispatch_stack(None)

    return restore


def mode_flags_restorer() -> Callable[[], None]:
    """All threads share the flags that say whether a dispatch mode is on, and can leave one set."""
    flags = vars(_python_dispatch)
    saved = {name: flag for name, flag in flags.items() if name.startswith("_is_in_")}

    def restore() -> None:
        flags.update(saved)
        seen_by_dynamo = _python_dispatch.is_in_any_mode_without_ignore_compile_internals()
        _python_dispatch.set_is_in_mode_without_ignore_compile_internals(seen_by_dynamo)  # type: ignore[attr-defined]

    return restore


def without_autocast() -> AbstractContextManager[Any]:
    return torch._C._DisableAutocast()


def without_torch_function() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()


def without_dispatch_modes() -> AbstractContextManager[Any]:
    return torch._C._DisableTorchDispatch()


def as_the_caller() -> AbstractContextManager[Any]:
    """Inside a dispatch mode autocast is off. This brings back the state that the caller had."""
    return torch.overrides.enable_reentrant_dispatch()


@contextmanager
def as_a_dispatch_mode() -> Iterator[None]:
    """The state in which the innermost dispatch mode is called."""
    with _pop_mode_temporarily(), without_torch_function(), without_autocast():
        yield


_AUTOCAST_KEYS = {
    name.lower(): f"Autocast{name}" for name in ("CPU", "CUDA", "MPS", "XPU", "HPU", "IPU")
} | {"privateuseone": "AutocastPrivateUse1"}
AUTOCAST_DEVICES = tuple(_AUTOCAST_KEYS)


def autocasts() -> bool:
    """Whether autocast is on for any device. torch's own test leaves MPS out."""
    return bool(torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps"))


def default_device() -> str:
    """That of `torch.set_default_device`, or of a `with torch.device(...)` around the caller."""
    position = torch._C._len_torch_function_stack()
    while position:
        position -= 1
        if type(mode := torch._C._get_function_stack_at(position)) is DeviceContext:
            return str(mode.device)
    return "cpu"


def attention_kernels() -> tuple[str, ...]:
    """The names of those that `sdpa_kernel` allows now, the preferred one first."""
    return tuple([name for n in torch._C._get_sdp_priority_order() for name in _allowed(n)])


def _allowed(number: int) -> list[str]:
    name, is_enabled = _ATTENTION_KERNELS.get(number, ("", bool))
    return [name] if is_enabled() else []


_ATTENTION_KERNELS = {
    int(getattr(torch._C._SDPBackend, name)): (name, getattr(torch._C, f"_get_{flag}_sdp_enabled"))
    for name, flag in {
        **{"MATH": "math", "FLASH_ATTENTION": "flash", "EFFICIENT_ATTENTION": "mem_efficient"},
        **{"CUDNN_ATTENTION": "cudnn", "OVERRIDEABLE": "overrideable"},
    }.items()
}


def caller_autocasts() -> bool:
    with suppress(RuntimeError), as_the_caller():
        return autocasts()
    return False  # the call did not come through the dispatcher, so autocast never saw it


class Schema(NamedTuple):
    """What an operator declares about its arguments and results."""

    names: tuple[str, ...]
    written: tuple[str, ...]  # the arguments that it changes
    outs: tuple[str, ...]  # those of them that it only fills
    returned: tuple[str | None, ...]  # for each result, the argument that it may alias
    makes_tensor: bool  # whether it takes a device
    composite: bool  # whether torch defines it through other operators
    autocast: frozenset[str]  # the devices on which autocast has a policy for it
    random: bool
    restrides: bool  # whether it changes the metadata of its first argument, not the values
    sized: frozenset[str]  # the arguments in which a size may stand, as it may not for a dimension
    defaults: tuple[Any, ...]  # for each argument, or Ellipsis if it has none

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that a call gives. Defaults are not filled in."""
        return dict(zip(self.names, args, strict=False), **kwargs)


def _takes_sizes(kind: Any) -> bool:
    while kind.kind() in ("ListType", "OptionalType"):
        kind = kind.getElementType()
    return kind.kind() in ("SymIntType", "NumberType", "TensorType")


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
        outs=tuple(a.name for a in arguments if a.is_out),
        returned=tuple(map(source, op._schema.returns)),
        makes_tensor=any(a.name == "device" and a.kwarg_only for a in arguments),
        composite=known and op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd),
        autocast=frozenset(
            device
            for device, key in _AUTOCAST_KEYS.items()
            if known and op.has_kernel_for_dispatch_key(getattr(DispatchKey, key))
        ),
        random=torch.Tag.nondeterministic_seeded in op.tags,
        restrides=torch.Tag.inplace_view in op.tags,
        sized=frozenset(a.name for a in arguments if _takes_sizes(a.real_type)),
        defaults=tuple(a.default_value if a.has_default_value() else ... for a in arguments),
    )


@cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """The operator that returns what `op` writes: `add.Tensor` for `add_.Tensor` and `add.out`."""
    name = op.overloadpacket.__name__
    if name.endswith("__"):
        name = name.replace("__i", "__", 1)
    elif name.endswith("_"):
        name = name[:-1]
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    types = [(a.name, str(a.type)) for a in op._schema.arguments if not a.is_out]
    for overload in packet.overloads() if packet else ():
        candidate: OpOverload = getattr(packet, overload)
        same = [(a.name, str(a.type)) for a in candidate._schema.arguments] == types
        if same and not schema_of(candidate).written:
            return candidate if torch._C._dispatch_has_kernel(candidate.name()) else None
    return None


def python_kernels(op: OpOverload) -> list[Kernel]:
    """torch's own Python descriptions of an operator, which work on any tensor subclass."""
    from torch._decomp import decomposition_table, meta_table

    found = (meta_table.get(op), decomposition_table.get(op), getattr(op, "prim_meta_impl", None))
    return [kernel for kernel in found if kernel is not None]


def registered_fake_kernel(op: OpOverload) -> Kernel | None:
    """What `torch.library.register_fake` was given for a custom operator."""
    kernel = simple_registry.singleton.find(op.name()).fake_impl.kernel
    return None if kernel is None else kernel.func


def fake_kernel_context(context: object) -> AbstractContextManager[Any]:
    """Inside, `torch.library.get_ctx()` gives `context`."""
    manager: AbstractContextManager[Any] = fake_impl.set_ctx_getter(lambda: context)
    return manager


def positional_names(op: OpOverload) -> list[str]:
    return [a.name for a in op._schema.arguments if not a.kwarg_only]


def list_parameters(op: OpOverload) -> set[str]:
    return {a.name for a in op._schema.arguments if isinstance(a.type, torch.ListType)}


def find_operator(name: str) -> OpOverload | None:
    """The dispatcher's operator that prints as `name`, such as `aten.add.Tensor`."""
    found: Any = torch.ops
    for part in name.split("."):
        found = getattr(found, part, None)
    known = isinstance(found, OpOverload) and str(found) == name
    return found if known and torch._C._dispatch_has_kernel(found.name()) else None


def same_generator(first: torch.Generator, second: torch.Generator) -> bool:
    """A generator that has passed through the dispatcher comes back as another Python object."""
    return bool(first._cdata == second._cdata)  # type: ignore[attr-defined]


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether a transform of `torch.func` has wrapped `tensor`."""
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor))
