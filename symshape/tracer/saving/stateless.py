"""A trace without its writes to Python state, since a loaded one has no model to write to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import fx

from symshape.errors import UnsupportedError
from symshape.tracer.calls.results import From, Results
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.ir.info import NodeInfo, describe, info_of
from symshape.tracer.recording.capture import Capture


def without_state(guards: Guards, captured: Capture) -> tuple[Guards, Capture]:
    """Raises `UnsupportedError` if a later call could tell that the writes are missing."""
    results, signature = captured.results, guards.signature
    if not (results.changes_state or signature.held):
        return guards, captured
    tree = results.tree.children[0][1] if results.changes_state else results.tree
    sources = results.sources[: len(list(tree.paths()))]
    *body, output = captured.graph.nodes
    outputs: list[Any] = list(output.args[0])
    returned, stored = (
        sum(s.kind is From.GRAPH for s in some) for some in (sources, results.sources)
    )
    outputs[returned:stored] = []
    try:
        state = nodes_for_state(guards, captured, outputs, "a file")
        if captured.outlook.changed_arguments or any(s.kind is From.MADE for s in sources):
            raise _lasting_state([*captured.outlook.outdated, "its arguments"][0], "a file")
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot save this trace: {error}") from None
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in body:
        if node not in state:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].name = node.name
    describe(graph.output(tuple(fx.map_arg(outputs, copies.__getitem__))), NodeInfo())
    plain = replace(signature, leaves=signature.leaves[: signature.argument_leaves], held=())
    results = Results(tree, sources, results.no_backward, results.written)
    return replace(guards, signature=plain), replace(captured, graph=graph, results=results)


def nodes_for_state(
    guards: Guards, captured: Capture, outputs: Sequence[Any], holder: str
) -> set[fx.Node]:
    """The nodes that depend on the model's Python state. Raises if `outputs` do."""
    signature, count = guards.signature, guards.signature.argument_leaves
    kept = sum(leaf.in_graph for leaf in signature.leaves[:count])
    state = set(captured.graph.find_nodes(op="placeholder")[kept:])
    for node in captured.graph.nodes if state else ():
        if node.op != "output" and not state.isdisjoint(node.all_input_nodes):
            state.add(node)
    symbols = sum(n._node.symbols for leaf in signature.leaves[count:] for n in _numbers(leaf))
    names = [*captured.outlook.outdated_state, *(entry.name for entry in signature.held)]
    if (
        captured.outlook.outdated_state
        or any(node in outputs or info_of(node).writes or not _gives_value(node) for node in state)
        or any(entry.predicate.symbols & symbols for entry in guards.env._ledger.entries)
    ):
        raise _lasting_state(names[0], holder)
    return state


def _lasting_state(name: str, holder: str) -> UnsupportedError:
    return UnsupportedError(
        f"the model keeps state between calls in {name}, which {holder} cannot follow. Make it a "
        "buffer that the model updates in place"
    )


def _numbers(leaf: Any) -> list[Any]:
    return [n for n in (*(leaf.shape or ()), leaf.real) if n is not None and type(n) is not int]


def _gives_value(node: fx.Node) -> bool:
    return bool(node.users) or info_of(node).tensor is not None or info_of(node).number is not None
