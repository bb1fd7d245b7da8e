"""Writes the `forward` of one of our graphs, in the form that fx would and a third of its time.

fx provides for every kind of node, annotation and argument. Ours only call functions on literals.
"""

import math
import operator
import re
from functools import cache
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.fx.graph import PythonCode, magic_methods

_TEMPLATES = {
    getattr(operator, name): text for name, text in magic_methods.items() if hasattr(operator, name)
}
_GLOBALS = {"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan}


def python_code(graph: fx.Graph) -> PythonCode:
    codegen, nodes = graph._codegen, list(graph.nodes)
    namespace = _GLOBALS | dict(codegen.additional_globals())
    freed: dict[fx.Node, list[str]] = {node: [] for node in nodes}
    last_users = {used: node for node in nodes for used in node._input_nodes}
    for node in nodes:
        freed[last_users.get(node, node)].append(node.name)
    parameters, renamings, lines, positions = [], [], [], []
    for position, node in enumerate(nodes):
        if node.op == "placeholder":
            parameters.append(str(node.target))
            renamings += [f"{node.name} = {node.target}"] * (node.name != node.target)
            continue
        if node.op == "output":
            line = codegen.generate_output(node.args[0])
        else:
            value = _path(str(node.target)) if node.op == "get_attr" else _call(node, namespace)
            line = f"{node.name} = {value}"
            line += f";  {' = '.join(freed[node])} = None" if freed[node] else ""
        lines.append(line)
        positions.append(position)
    head = "\n    ".join([codegen.gen_fn_def(parameters, ""), *renamings])
    source = "\n    ".join([f"\n\n\n{head}", *lines, ""])
    return PythonCode(source, namespace, dict(enumerate(positions, head.count("\n") + 1)))


def _path(target: str) -> str:
    text = "self"
    for part in target.split("."):
        text = f"{text}.{part}" if part.isidentifier() else f'getattr({text}, "{part}")'
    return text


def _call(node: fx.Node, namespace: dict[str, Any]) -> str:
    target, operands = node.target, list(map(_literal, node.args))
    if type(target) is not OpOverload and target in _TEMPLATES:
        return _TEMPLATES[target].format(*operands)
    operands += [f"{name} = {_literal(value)}" for name, value in node.kwargs.items()]
    name = _name(target)
    if "." not in name:
        namespace[name] = target
    return f"{name}({', '.join(operands)})"


@cache
def _name(target: Any) -> str:
    if isinstance(target, OpOverload):
        return f"torch.ops.{target}"
    name, module = target.__name__, target.__module__
    is_torchs = vars(torch).get(name) is target
    return f"torch.{name}" if is_torchs else "_" + re.sub(r"\W", "_", f"{module}.{name}")


def _literal(value: Any) -> str:
    if type(value) is fx.Node:
        return value.name
    if isinstance(value, (list, tuple)):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if type(value) is complex:  # its own text loses the sign of a zero, and may hold `infj`
        return f"complex({value.real!r}, {value.imag!r})"
    return _name(value) if isinstance(value, OpOverload) else repr(value)
