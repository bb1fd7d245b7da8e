"""The private parts of `nn.Module` that tracing relies on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.nn.modules import module as every_module

_GLOBAL_BACKWARD_HOOKS = (
    every_module._global_backward_hooks,
    every_module._global_backward_pre_hooks,
)
GLOBAL_HOOKS: tuple[dict[int, Any], ...] = (
    every_module._global_forward_hooks,
    every_module._global_forward_pre_hooks,
    *_GLOBAL_BACKWARD_HOOKS,
)
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def member_tables(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    """Where a module keeps its submodules and parameters, by name."""
    return module._modules, module._parameters


def tensor_tables(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    return module._parameters, module._buffers, vars(module)


def own_tensors(module: torch.nn.Module) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
    """Parameters, buffers and plain tensor attributes, each with its table and name."""
    for table in tensor_tables(module):
        for name, value in table.items():
            if issubclass(type(value), torch.Tensor):
                yield table, name, value


def unset_buffers(module: torch.nn.Module) -> list[tuple[dict[str, Any], str]]:
    return [(module._buffers, name) for name, value in module._buffers.items() if value is None]


def growing_tables(module: torch.nn.Module) -> dict[str, dict[Any, Any]]:
    """By attribute, the tables whose keys, and their order, decide what a call does."""
    names = ["_modules", *_HOOK_TABLES]
    if isinstance(module, (torch.nn.ParameterList, torch.nn.ParameterDict)):
        names.append("_parameters")
    return {name: getattr(module, name) for name in names}


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks or any(_GLOBAL_BACKWARD_HOOKS))


def unchanged_test(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A fast test of whether tensors have all the metadata that these have now."""
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check
