"""The private parts of `nn.Module` that tracing relies on."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from torch._C._dynamo import guards as dynamo_guards
from torch.nn.modules import module as every_module

from symshape.bridge.internals.undo import Undo, replace

# It gets the module, what runs that with its hooks (None if there are none), and the arguments.
ModuleListener = Callable[[torch.nn.Module, Any, Any, Any], Any]

_GLOBAL_BACKWARD_HOOKS = (
    every_module._global_backward_hooks,
    every_module._global_backward_pre_hooks,
)
GLOBAL_HOOKS: tuple[dict[int, Any], ...] = (
    every_module._global_forward_hooks,
    every_module._global_forward_pre_hooks,
    *_GLOBAL_BACKWARD_HOOKS,
)
_NEW_NUMBERS = count(1)
# A number that changes with each write to a dict. Moving a key of an `OrderedDict` is no write.
# From Python 3.12 on, the real one misses writes, such as those to an object's attributes. So there
# it changes each time that it is asked for, and the entries themselves are compared.
dict_version: Callable[[dict[Any, Any]], int] = (
    dynamo_guards.dict_version if sys.version_info < (3, 12) else partial(next, _NEW_NUMBERS)
)
# Where a module keeps its parameters, buffers and submodules, which `__getattr__` serves.
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
COMPILED_CALL = "_compiled_call_impl"  # what `Module.compile` sets
# Each call looks these up. What they do follows from the hooks and `forward`.
CALL_MACHINERY = frozenset(
    {
        *("_call_impl", "_wrapped_call_impl", COMPILED_CALL, "_slow_forward"),
        *("_forward_hooks_with_kwargs", "_forward_pre_hooks_with_kwargs"),
        *("_forward_hooks_always_called", *HOOK_TABLES),
    }
)


def report_calls(listener: Callable[[], ModuleListener | None], undo: Undo) -> None:
    """Until `undo` unwinds, each call of a module goes through `listener()`, if there is one.

    A hook on all modules would make every thread take torch's slow way through each call.
    """
    original: Any = torch.nn.Module._call_impl

    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if (around := listener()) is None:
            return original(module, *args, **kwargs)
        own = object.__getattribute__(module, "__dict__")
        has_hooks = any(map(own.get, HOOK_TABLES)) or any(GLOBAL_HOOKS)
        return around(module, partial(original, module) if has_hooks else None, args, kwargs)

    replace(torch.nn.Module, "_call_impl", call, undo)


def global_hooks() -> list[int]:
    """The ids of the hooks on all modules."""
    return [key for table in GLOBAL_HOOKS for key in list(table)]


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks or any(_GLOBAL_BACKWARD_HOOKS))


def unchanged_test(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A fast test of whether tensors have all the metadata that these have now."""
    guards = dynamo_guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    return guards.check
