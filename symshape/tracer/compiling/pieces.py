"""Cuts a pure graph into pieces that a compiler can take, with plain Python in between.

What reads data, checks it, or runs a user's code stays outside. So inside a piece every size has a
value, a failed assert is our own error, and no compiled code depends on a function's source.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.ledger.values import SymFloat
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS
from symshape.tracer.ir.info import NodeInfo, describe, info_of

aten = torch.ops.aten

_GIVE_NUMBERS = NUMBER_FUNCTIONS | {aten.sym_size.int, aten.sym_stride.int, runtime.is_contiguous}

# Takes a piece and the nodes that its inputs stand for, and gives a function that runs it.
CompilePiece = Callable[[fx.Graph, Sequence[fx.Node]], Callable[..., Sequence[Any]]]


class Pieces:
    """A graph in compiled pieces. `outer` has the same inputs and outputs, and calls them."""

    def __init__(self, graph: fx.Graph, compile_piece: CompilePiece) -> None:
        self.outer, self._compile_piece = fx.Graph(), compile_piece
        self.callables: dict[str, Any] = {}  # the targets of the outer graph's `get_attr` nodes
        self._outside: dict[fx.Node, fx.Node] = {}
        self._open: dict[fx.Node, None] = {}  # the nodes of the piece that is being gathered
        self._uncompilable: set[fx.Node] = (
            set()
        )  # floats that are no function of sizes, and objects
        for node in graph.nodes:
            if node.target is not operator.getitem:
                self._place(node)

    def _place(self, node: fx.Node) -> None:
        tainted = not self._uncompilable.isdisjoint(node.all_input_nodes)
        info = info_of(node)
        is_given = info.reads_data or node.op == "placeholder"
        if node.op == "get_attr" or (is_given and isinstance(info.number, SymFloat)):
            self._uncompilable.add(node)
        if _is_number(node):
            if tainted:
                self._uncompilable.add(node)
            return  # it is computed wherever it is needed
        if node.target is operator.getitem:
            inside = node.args[0] in self._open
        else:
            inside = not (tainted or _stays_outside(node))
        if inside:
            self._open[node] = None
        else:
            # The graph is pure, so whatever does not depend on the open piece can run before it.
            if node.op == "output" or _has_order(node) or self._needs_open_piece(node):
                self._close()
            self._outside[node] = self.outer.node_copy(node, self._outer_value)
        for user in node.users:  # a list of tensors cannot pass between pieces
            if user.target is operator.getitem:
                self._place(user)

    def _needs_open_piece(self, node: fx.Node) -> bool:
        return not self._open.keys().isdisjoint(_sources([node], self._outside))

    def _outer_value(self, node: fx.Node) -> fx.Node:
        if node not in self._outside:
            self._outside[node] = self.outer.node_copy(node, self._outer_value)
        return self._outside[node]

    def _close(self) -> None:
        members, self._open = self._open, {}
        if not members:
            return
        piece, inputs = fx.Graph(), [n for n in _sources(members, ()) if n not in members]
        values = {node: piece.placeholder(f"input{i}") for i, node in enumerate(inputs)}
        names: dict[str | None, str] = {node.name: new.name for node, new in values.items()}
        for node, placeholder in values.items():
            describe(placeholder, NodeInfo(tensor=info_of(node).tensor))

        def value(node: fx.Node) -> fx.Node:
            if node not in values:
                values[node] = piece.node_copy(node, value)
                names[node.name] = values[node].name
                describe(values[node], alias=names.get(info_of(node).alias))
            return values[node]

        outputs = [node for node in members if _is_used_beyond(node, members)]
        for node in members:
            value(node)
        describe(piece.output(tuple(values[node] for node in outputs)), NodeInfo())
        name = f"piece{len(self.callables)}"
        self.callables[name] = self._compile_piece(piece, inputs)
        arguments = (self.outer.create_node("get_attr", name), *map(self._outer_value, inputs))
        call = self.outer.call_function(runtime.apply_function, arguments)
        for position, node in enumerate(outputs):
            self._outside[node] = self.outer.call_function(operator.getitem, (call, position))


def _is_number(node: fx.Node) -> bool:
    """Whether it computes a number from sizes and other numbers."""
    return node.target in _GIVE_NUMBERS and not info_of(node).reads_data


def _operator(node: fx.Node) -> Any:
    return node.args[0] if node.target is runtime.on_copies else node.target


def _stays_outside(node: fx.Node) -> bool:
    op = _operator(node)
    if node.op != "call_function" or info_of(node).reads_data:
        return True
    if isinstance(op, OpOverload):
        only_checks = not (schema_of(op).returned or schema_of(op).written)
        return op.namespace != "aten" or only_checks
    return op is not runtime.keep_history


def _has_order(node: fx.Node) -> bool:
    """Whether it may draw random numbers, as the open piece may."""
    op = call_of(node)[0] if node.target is runtime.when else _operator(node)
    if isinstance(op, OpOverload):
        return schema_of(op).random or op.namespace != "aten"
    return op in (runtime.apply_function, runtime.attend_with) or op in runtime.GENERATOR_FUNCTIONS


def _sources(nodes: Collection[fx.Node], known: Collection[fx.Node]) -> list[fx.Node]:
    """What `nodes` take, looking through the numbers that are not `known`."""
    found, pending = dict[fx.Node, None](), list(nodes)
    for node in pending:
        for source in node.all_input_nodes:
            if source not in found:
                found[source] = None
                pending += [source] if _is_number(source) and source not in known else []
    return [node for node in found if not _is_number(node)]


def _is_used_beyond(node: fx.Node, members: Collection[fx.Node]) -> bool:
    return any(
        _is_used_beyond(user, members) if _is_number(user) else user not in members
        for user in node.users
    )
