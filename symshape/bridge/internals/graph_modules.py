"""Makes an `fx.GraphModule` in little memory, and leaves nothing of it behind."""

import linecache
import weakref
from typing import Any

from torch import fx
from torch.fx.graph_module import _assign_attr, _loader

from symshape.bridge.internals.sections import compile_in_sections


def append_node(
    graph: fx.Graph, name: str | None, op: str, target: Any, args: Any, kwargs: Any
) -> fx.Node:
    """`graph.create_node` without its search of the arguments, a twentieth of a trace's time."""
    name = graph._graph_namespace.create_name(name or graph._target_to_str(target), None)
    node = fx.Node(graph, name, op, target, args, kwargs, None)
    graph._graph_namespace.associate_name_with_obj(name, node)
    graph._insert(node)
    graph._find_nodes_lookup_table.insert(node)
    graph._len += 1
    return node


def graph_module(attributes: dict[str, Any], graph: fx.Graph) -> fx.GraphModule:
    """Like `fx.GraphModule(attributes, graph)`, for a graph that symshape has built."""
    module = fx.GraphModule({}, fx.Graph())  # with the graph, it would compile all of it at once
    targets = [str(node.target) for node in graph.nodes if node.op in ("get_attr", "call_module")]
    for target in targets:
        _assign_attr(attributes[target], module, target)
    module._graph, graph.owning_module = graph, module
    code = graph.python_code("self")
    module._code, module._lineno_map = code.src, code._lineno_map
    filename = type(module).forward.__code__.co_filename
    _loader.eval_cache[filename] = code.src
    weakref.finalize(module, _forget_source, filename)  # fx would keep it for good
    type(module).forward = compile_in_sections(graph, code, filename)
    return module


def _forget_source(filename: str) -> None:
    _loader.eval_cache.pop(filename, None)
    linecache.cache.pop(filename, None)
