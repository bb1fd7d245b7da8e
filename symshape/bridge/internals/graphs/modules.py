"""Makes an `fx.GraphModule` in little memory, and leaves nothing of it behind."""

import linecache
import weakref
from typing import Any

from torch import Tensor, fx, nn
from torch.fx.graph_module import _loader

from symshape.bridge.internals.graphs.sections import compile_in_sections
from symshape.bridge.internals.graphs.source import python_code


def append_node(
    graph: fx.Graph, stem: str | None, op: str, target: Any, args: Any, kwargs: Any
) -> fx.Node:
    """`graph.create_node` without its searches in arguments and names, a tenth of the time."""
    names, stem = graph._graph_namespace, stem or graph._target_to_str(target)
    count = names._base_count.get(stem, -1) + 1
    name = f"{stem}_{count}"
    if count and name not in names._used_names:
        names._used_names.add(name)
        names._base_count[stem] = count
    else:
        name = names.create_name(stem, None)
    node = fx.Node(graph, name, op, target, args, kwargs, None)
    names.associate_name_with_obj(name, node)
    graph._insert(node)
    graph._find_nodes_lookup_table.insert(node)
    graph._len += 1
    return node


def graph_module(attributes: dict[str, Any], graph: fx.Graph) -> fx.GraphModule:
    """Like `fx.GraphModule(attributes, graph)`, for a graph that symshape has built."""
    module = fx.GraphModule({}, fx.Graph())  # with the graph, it would compile all of it at once
    targets = [str(node.target) for node in graph.nodes if node.op in ("get_attr", "call_module")]
    for target in targets:
        *path, name = target.split(".")
        owner: Any = module
        for part in path:
            owner = owner._modules.get(part) or owner._modules.setdefault(part, _container())
        value = attributes[target]
        if isinstance(value, Tensor):  # `setattr` would take three times as long
            (owner._parameters if isinstance(value, nn.Parameter) else owner._buffers)[name] = value
        else:
            setattr(owner, name, value)
    module._graph, graph.owning_module = graph, module
    code = python_code(graph)
    module._code, module._lineno_map = code.src, code._lineno_map
    filename = type(module).forward.__code__.co_filename
    _loader.eval_cache[filename] = code.src
    weakref.finalize(module, _forget_source, filename)  # fx would keep it for good
    type(module).forward = compile_in_sections(graph, code, filename)
    return module


_BLANK = vars(nn.Module())
_TABLES = [(name, type(value)) for name, value in _BLANK.items() if isinstance(value, (dict, set))]


def _container() -> nn.Module:
    """`nn.Module()`, in half the time. A graph has one for each layer of its model."""
    module = object.__new__(nn.Module)
    vars(module).update(_BLANK, **{name: kind() for name, kind in _TABLES})
    return module


def _forget_source(filename: str) -> None:
    _loader.eval_cache.pop(filename, None)
    linecache.cache.pop(filename, None)
