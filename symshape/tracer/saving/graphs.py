"""A graph as a list of rows, each of which refers to earlier rows by their positions.

fx turns a graph into Python source. So a graph that is read may call only operators and a fixed
set of functions, and may pass them only nodes and literals.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from torch import fx

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.tracer import runtime
from symshape.tracer.ir.graph import LITERALS, NUMBER_FUNCTIONS, GraphBuilder, describe
from symshape.tracer.ir.meta import Meta
from symshape.tracer.saving.values import Reader, Writer

_OTHER_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(operator.getitem, runtime.require, runtime.is_contiguous),
    *(runtime.apply_function, runtime.keep_history, runtime.on_copies),
    *(runtime.without_grad, runtime.deep_copy, *runtime.GENERATOR_FUNCTIONS),
)
_FLAGS = ("reads_data", "float")


def _function_name(function: Any) -> str:
    return f"{function.__module__.partition('.')[0].lstrip('_')}.{function.__name__}"


_FUNCTIONS = {_function_name(f): f for f in (*NUMBER_FUNCTIONS, *_OTHER_FUNCTIONS)}


def write_graph(graph: fx.Graph, write: Writer) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    write.positions = {node: position for position, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        row: dict[str, Any]
        if node.op == "placeholder":
            row = {"input": node.target}
        elif node.op == "get_attr":
            row = {"attribute": node.target}
        elif node.op == "output":
            row = {"output": write(node.args[0])}
        else:
            target = node.target
            name = write(target) if isinstance(target, OpOverload) else _function_name(target)
            row = {"call": name, "args": write(node.args)}
            if node.kwargs:
                row["kwargs"] = {key: write(value) for key, value in node.kwargs.items()}
        if "tensor" in node.meta:
            row["tensor"] = write(node.meta["tensor"])
        rows.append(row | {flag: node.meta[flag] for flag in _FLAGS if flag in node.meta})
    return rows


def read_graph(rows: list[Any], read: Reader, attributes: Mapping[str, Any]) -> GraphBuilder:
    builder = GraphBuilder(read.env._ledger)
    read.nodes = []
    *body, last = rows
    for row in body:
        if "input" in row:
            node = builder.placeholder(read(row["input"], str))
        elif "attribute" in row:
            node = builder.attribute(attributes[row["attribute"]], read(row["attribute"], str))
        else:
            node = _read_call(row, read, builder)
        if "tensor" in row:
            describe(node, read(row["tensor"], Meta))
        node.meta.update({flag: bool(row[flag]) for flag in _FLAGS if flag in row})
        read.nodes.append(node)
    builder.graph.output(tuple(_operand(read(last["output"], tuple))))
    return builder


def _read_call(row: Any, read: Reader, builder: GraphBuilder) -> fx.Node:
    target = _FUNCTIONS[row["call"]] if type(row["call"]) is str else read(row["call"], OpOverload)
    args = tuple(_operand(read(row["args"], tuple)))
    kwargs = {name: _operand(read(value)) for name, value in row.get("kwargs", {}).items()}
    if not all(name.isidentifier() and name.isascii() for name in kwargs):
        raise ValueError(f"{list(kwargs)} are no keywords")
    if target is runtime.apply_function and not (
        isinstance(args[0], fx.Node) and args[0].op == "get_attr"
    ):
        raise ValueError("only an attribute can be applied")
    if target is runtime.without_grad and not isinstance(args[0], OpOverload):
        raise ValueError("only an operator can run without grad")
    if target is operator.getitem and not (type(args[0]) is fx.Node and type(args[1]) is int):
        raise ValueError("only a result has parts")
    if target in NUMBER_FUNCTIONS and not all(isinstance(a, (fx.Node, int, float)) for a in args):
        raise ValueError("only numbers can be computed with")
    if not isinstance(target, OpOverload):
        return builder.call(target, *args, **kwargs)
    if not kwargs.keys() <= set(schema_of(target).names):
        raise ValueError(f"{target} does not take {list(kwargs)}")
    return builder.operator(target, args, kwargs)


def _operand(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_operand, value))
    if type(value) not in (*LITERALS, fx.Node) and not isinstance(value, OpOverload):
        raise TypeError(f"a graph cannot hold a {type(value).__name__}")
    return value
