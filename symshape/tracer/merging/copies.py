"""Settles, once a graph is whole, whether a copy may stand for the tensor that a path passed on.

A pad of 0 copies, where skipping it gave the tensor itself. Only a later write can tell, or a
caller who gets a tensor that it also has by another way. There the graph picks between them.
"""

from collections.abc import Collection

import torch
from torch import fx

from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS
from symshape.tracer.ir.info import describe, info_of
from symshape.tracer.ir.meta import Sharing
from symshape.tracer.ir.reads import Read
from symshape.tracer.merging.segments import unless_skipped


def settle_copies(graph: fx.Graph, read: Collection[Read]) -> None:
    nodes = list(graph.nodes)
    family, named = {node: [node] for node in nodes}, {node.name: node for node in nodes}
    for node in nodes:
        info = info_of(node)
        operands = node.all_input_nodes if info.sharing is Sharing.UNKNOWN else []
        for other in [named[info.alias]] if info.alias else operands:
            if info_of(other).tensor and family[other] is not family[node]:
                family[other] += family[node]
                family |= dict.fromkeys(family[node], family[other])
    last_write = {
        id(family[named[name]]): time
        for time, node in enumerate(nodes)
        for name in info_of(node).writes
    }
    returned = set(graph.output_node().all_input_nodes)
    for time, node in enumerate(nodes):
        if node.target is unless_skipped:
            members = family[node]
            seen = [m for m in members if m in returned]
            is_shared = seen and len(seen) + sum(m.op != "call_function" for m in members) > 1
            by_address = any(call_of(m)[0] is torch.ops.aten.as_strided.default for m in members)
            if (
                last_write.get(id(members), 0) > time
                or is_shared
                or by_address
                or Read.OFFSET in read
            ):
                node.target = runtime.choose
            else:
                _replace(node, node.args[1])
    for node in reversed(graph.nodes):  # the conditions that nothing asks about any more
        if node.target in NUMBER_FUNCTIONS and not node.users:
            graph.erase_node(node)


def _replace(node: fx.Node, copy: fx.Node) -> None:
    for user in node.replace_all_uses_with(copy):
        for other in (user, *user.users):  # the parts of a split name its operand
            info = info_of(other)
            writes = tuple(copy.name if name == node.name else name for name in info.writes)
            describe(
                other, alias=copy.name if info.alias == node.name else info.alias, writes=writes
            )
    node.graph.erase_node(node)
