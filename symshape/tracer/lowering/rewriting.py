"""Puts simpler operators in the place of some that torch would trace for the example alone."""

import operator
from typing import Any

import torch
from torch import fx

from symshape.ledger.values import SymInt
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.families import families_of
from symshape.tracer.ir.info import info_of, tensor_of
from symshape.tracer.ir.meta import Sharing

aten = torch.ops.aten

_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.chunk.default)
_SPLITS += (aten.tensor_split.sections,)  # type: ignore[assignment]


def simplified(graph: fx.Graph) -> fx.Graph:
    """The graph itself, or a copy in which the nodes have their names."""
    changes = {node: call for node in graph.nodes for node, call in _changes(node)}
    if not changes:
        return graph
    copy, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in graph.nodes:
        if (call := changes.get(node, ())) is None:
            continue
        target, args = call or (node.target, node.args)
        if call and node.target is runtime.when:
            target, args = runtime.when, (node.args[0], target, *args)
        given: Any = fx.map_arg((args, {} if call else node.kwargs), copies.__getitem__)
        new = copies[node] = copy.create_node(node.op, target, *given)
        new.name, new.meta = node.name, dict(node.meta)
    return copy


def _changes(node: fx.Node) -> list[tuple[fx.Node, Any]]:
    """For some nodes a new target and arguments, or None if it is to go."""
    target, args = call_of(node)
    if target is aten.squeeze.dim:
        # Whether a size is 1 may be known on one side of a branch alone, and ONNX demands that.
        is_kept = tensor_of(node).rank == tensor_of(args[0]).rank
        return [
            (node, (aten.alias.default, args[:1]) if is_kept else (aten.select.int, (*args, 0)))
        ]
    if target not in _SPLITS:
        return []
    x = args[0]
    dim: Any = args[2] if args[2:] else node.kwargs.get("dim", 0)
    calls = [(user, *call_of(user)) for user in node.users]
    parts = {given[1]: user for user, target, given in calls if target is operator.getitem}
    if sorted(parts) != list(range(len(calls))) or type(tensor_of(x).shape[dim]) is not SymInt:
        return []
    changes, start = [(node, None)], 0
    for _, part in sorted(parts.items()):
        end = start + tensor_of(part).shape[dim]
        changes.append((part, (aten.slice.Tensor, (x, dim, start, end))))  # type: ignore[arg-type]
        start = end
    return changes


def writes_through_a_possible_copy(graph: fx.Graph) -> bool:
    """Whether a write may show if a `reshape` or a `contiguous` has made a view."""
    nodes = list(graph.nodes)
    written = {name for node in nodes for name in info_of(node).writes}
    families = families_of(nodes) if written else {}
    return any(
        info_of(node).sharing in (Sharing.VIEW_OR_COPY, Sharing.SELF_OR_COPY)
        and any(member.name in written for member in family)
        for node, family in families.items()
    )
