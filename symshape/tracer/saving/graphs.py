"""A graph as a list of rows, each of which refers to earlier rows by their positions.

fx turns a graph into Python source. So a graph that is read may call only operators and a fixed
set of functions, and may pass them only nodes and literals.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from torch import fx

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.files.documents import Record
from symshape.ledger.location import Location
from symshape.ledger.values import Symbolic
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of, written_arguments
from symshape.tracer.ir.graph import LITERALS, NUMBER_FUNCTIONS, GraphBuilder
from symshape.tracer.ir.info import NodeInfo, describe, info_of
from symshape.tracer.ir.meta import Meta, Sharing
from symshape.tracer.saving.values import Reader, Writer

_OTHER_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(operator.getitem, runtime.require, runtime.is_contiguous),
    *(runtime.apply_function, runtime.keep_history, runtime.on_copies),
    *(runtime.without_grad, runtime.deep_copy, runtime.attend_with, *runtime.GENERATOR_FUNCTIONS),
    *(runtime.when, runtime.choose),
)
_PLAIN_FIELDS: dict[str, type] = {
    **{"tensor": Meta, "number": Symbolic},
    **dict.fromkeys(("tracked", "resizes", "reads_data", "redundant"), bool),
}


def _function_name(function: Any) -> str:
    return f"{function.__module__.partition('.')[0].lstrip('_')}.{function.__name__}"


_FUNCTIONS = {_function_name(f): f for f in (*NUMBER_FUNCTIONS, *_OTHER_FUNCTIONS)}


def write_graph(graph: fx.Graph, write: Writer) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    write.positions = {node.name: position for position, node in enumerate(graph.nodes)}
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
        info = info_of(node)
        for name in _PLAIN_FIELDS:
            if (value := getattr(info, name)) is not None and value is not False:
                row[name] = write(value)
        if info.sharing:
            row["sharing"] = [info.sharing.name, info.alias and write.positions[info.alias]]
        rows.append(row)
    return rows


def write_places(graph: fx.Graph) -> dict[str, Any]:
    """The module and line of each node. They stand apart, since no cache may depend on them."""
    places: dict[Any, int] = {}
    infos = map(info_of, graph.nodes)
    positions = [places.setdefault((i.module, i.location), len(places)) for i in infos]
    return {"places": list(places), "node_places": positions}


def read_places(graph: fx.Graph, document: Record, read: Reader) -> None:
    places = [
        (read(module, str), line and Location(read(line[0], str), read(line[1], int)))
        for module, line in document.get("places", list)
    ]
    for node, position in zip(graph.nodes, document.get("node_places", list), strict=True):
        describe(node, module=places[position][0], location=places[position][1] or None)


def read_graph(rows: list[Any], read: Reader, attributes: Mapping[str, Any]) -> GraphBuilder:
    builder = GraphBuilder(read.env._ledger)
    builder.place, read.nodes = NodeInfo(), []
    *body, last = rows
    for row in body:
        if "input" in row:
            node = builder.placeholder(read(row["input"], str))
        elif "attribute" in row:
            node = builder.attribute(attributes[row["attribute"]], read(row["attribute"], str))
        else:
            node = _read_call(row, read, builder)
        _read_record(node, row, read)
        read.nodes.append(node)
    builder.output(tuple(_operand(read(last["output"], tuple))))
    return builder


def _read_record(node: fx.Node, row: Any, read: Reader) -> None:
    fields = {name: read(row[name], kind) for name, kind in _PLAIN_FIELDS.items() if name in row}
    op, args = call_of(node)
    if isinstance(op, OpOverload):
        written = written_arguments(op, args, node.kwargs)
        fields["writes"] = tuple(other.name for other in written)
    if "sharing" in row:
        name, position = row["sharing"]
        fields["sharing"] = Sharing[name]
        fields["alias"] = None if position is None else read.nodes[position].name
    describe(node, **fields)
    if read.version == 1 and node.op == "call_function":
        _fill_in_version_1(node, row)


def _fill_in_version_1(node: fx.Node, row: Any) -> None:
    """It stored no aliasing, and no tensor for a write to a buffer."""
    info = info_of(describe(node, reads_data=info_of(node).reads_data or "float" in row))
    op, first = node.target, node.args[0] if node.args else None
    in_place = isinstance(op, OpOverload) and schema_of(op).written == ("self",)
    if in_place and isinstance(first, fx.Node):
        tensor = info.tensor or info_of(first).tensor
        describe(node, tensor=tensor, sharing=Sharing.SELF, alias=first.name)
    elif info.tensor:
        describe(node, sharing=Sharing.UNKNOWN)


def _read_call(row: Any, read: Reader, builder: GraphBuilder) -> fx.Node:
    target = _FUNCTIONS[row["call"]] if type(row["call"]) is str else read(row["call"], OpOverload)
    args = tuple(_operand(read(row["args"], tuple)))
    kwargs = {name: _operand(read(value)) for name, value in row.get("kwargs", {}).items()}
    if not all(name.isidentifier() and name.isascii() for name in kwargs):
        raise ValueError(f"{list(kwargs)} are no keywords")
    _check_call(target, args, kwargs)
    if isinstance(target, OpOverload):
        return builder.operator(target, args, kwargs)
    return builder.call(target, *args, **kwargs)


def _check_call(target: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    if target is runtime.when:
        call = args[1] if isinstance(args[1], OpOverload) else runtime.BY_NAME[args[1]]
        _check_call(call, args[2:], kwargs)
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
    if isinstance(target, OpOverload) and not kwargs.keys() <= set(schema_of(target).names):
        raise ValueError(f"{target} does not take {list(kwargs)}")


def _operand(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_operand, value))
    if type(value) not in (*LITERALS, fx.Node) and not isinstance(value, OpOverload):
        raise TypeError(f"a graph cannot hold a {type(value).__name__}")
    return value
