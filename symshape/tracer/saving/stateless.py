"""A trace without its writes to Python state, since a loaded one has no model to write to."""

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
    results, signature, outlook = captured.results, guards.signature, captured.outlook
    if not (results.changes_state or signature.held):
        return guards, captured
    tree = results.tree.children[0][1] if results.changes_state else results.tree
    sources = results.sources[: len(list(tree.paths()))]
    count = sum(len(list(argument.paths())) for argument in signature.trees.values())
    kept = sum(leaf.in_graph for leaf in signature.leaves[:count])
    state = set(captured.graph.find_nodes(op="placeholder")[kept:])
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    *body, output = captured.graph.nodes
    for node in body:
        if node in state or not state.isdisjoint(node.all_input_nodes):
            state.add(node)
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].name = node.name
    outputs: list[Any] = list(output.args[0])
    returned, stored = (
        sum(s.kind is From.GRAPH for s in some) for some in (sources, results.sources)
    )
    outputs[returned:stored] = []
    symbols = sum(n._node.symbols for leaf in signature.leaves[count:] for n in _numbers(leaf))
    if (
        outlook.outdated
        or outlook.changed_arguments
        or any(source.kind is From.MADE for source in sources)
        or any(node in outputs or info_of(node).writes or not _gives_value(node) for node in state)
        or any(entry.predicate.symbols & symbols for entry in guards.env._ledger.entries)
    ):
        names = [*outlook.outdated, *(entry.name for entry in signature.held)] or ["its arguments"]
        raise UnsupportedError(
            f"cannot save this trace: the model keeps state between calls in {names[0]}, which a "
            "file cannot follow. Make it a buffer that the model updates in place"
        )
    describe(graph.output(tuple(fx.map_arg(outputs, copies.__getitem__))), NodeInfo())
    plain = replace(signature, leaves=signature.leaves[:count], held=())
    results = Results(tree, sources, results.no_backward, results.written)
    return replace(guards, signature=plain), replace(captured, graph=graph, results=results)


def _numbers(leaf: Any) -> list[Any]:
    return [n for n in (*(leaf.shape or ()), leaf.real) if n is not None and type(n) is not int]


def _gives_value(node: fx.Node) -> bool:
    return bool(node.users) or info_of(node).tensor is not None or info_of(node).number is not None
