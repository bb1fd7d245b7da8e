"""The private parts of `nn.Module` and `fx.GraphModule` that tracing relies on."""

import linecache
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._C._dynamo.guards import TensorGuards
from torch.fx.graph_module import _loader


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


def growing_tables(module: torch.nn.Module) -> tuple[dict[Any, Any], ...]:
    """The tables in which one more entry changes what a call does."""
    return module._modules, module._forward_hooks, module._forward_pre_hooks


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or module._backward_pre_hooks)


def unchanged_test(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A fast test of whether tensors have all the metadata that these have now."""
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check


def graph_module(attributes: dict[str, Any], graph: fx.Graph) -> fx.GraphModule:
    """fx keeps the source of every module for good, so this one takes its source with it."""
    module = fx.GraphModule(attributes, graph)
    weakref.finalize(module, _forget_source, type(module).forward.__code__.co_filename)
    return module


def _forget_source(filename: str) -> None:
    _loader.eval_cache.pop(filename, None)
    linecache.cache.pop(filename, None)
