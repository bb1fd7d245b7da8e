"""The private parts of `nn.Module` that tracing relies on."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._dynamo import guards as dynamo_guards
from torch.nn.modules import module as every_module

from symshape.bridge.internals.undo import Undo

_GLOBAL_BACKWARD_HOOKS = (
    every_module._global_backward_hooks,
    every_module._global_backward_pre_hooks,
)
GLOBAL_HOOKS: tuple[dict[int, Any], ...] = (
    every_module._global_forward_hooks,
    every_module._global_forward_pre_hooks,
    *_GLOBAL_BACKWARD_HOOKS,
)
# A number that changes with each write to a dict. From Python 3.12 on, it misses the `update` of an
# empty one. Moving a key of an `OrderedDict` is no write.
dict_version: Callable[[dict[Any, Any]], int] = dynamo_guards.dict_version
# Where a module keeps its parameters, buffers and submodules, which `__getattr__` serves.
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Each call looks these up. What they do follows from the hooks and `forward`.
CALL_MACHINERY = frozenset(
    {
        *("_call_impl", "_wrapped_call_impl", "_compiled_call_impl", "_slow_forward"),
        *("_forward_hooks_with_kwargs", "_forward_pre_hooks_with_kwargs"),
        *("_forward_hooks_always_called", *HOOK_TABLES),
    }
)


def hook_all_modules(before: Callable[..., None], after: Callable[..., None], undo: Undo) -> None:
    """Like the two `register_module_forward` functions, whose handles Ctrl-C could lose."""
    key = -id(undo)  # torch's own are positive
    for table, hook in (
        (every_module._global_forward_pre_hooks, before),
        (every_module._global_forward_hooks, after),
        (every_module._global_forward_hooks_always_called, True),
    ):
        undo.put_back(table, key)
        table[key] = hook  # type: ignore[assignment]


def global_hooks() -> list[int]:
    """The ids of the hooks on all modules, less those of traces that are running in any thread."""
    return [key for table in GLOBAL_HOOKS if table for key in list(table) if key >= 0]


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks or any(_GLOBAL_BACKWARD_HOOKS))


def unchanged_test(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A fast test of whether tensors have all the metadata that these have now."""
    guards = dynamo_guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    return guards.check
