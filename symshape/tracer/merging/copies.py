"""Settles, once a graph is whole, whether a copy may stand for the tensor that a path passed on.

A pad of 0 copies, where skipping it gave the tensor itself. Only a later write can tell, or a
caller who gets a tensor that it also has by another way. There the graph picks between them.
"""

from collections.abc import Collection

import torch
from torch import fx

from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.families import families_of
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS
from symshape.tracer.ir.info import describe, info_of
from symshape.tracer.ir.reads import Read


def settle_copies(graph: fx.Graph, read: Collection[Read]) -> None:
    nodes = list(graph.nodes)
    times, families = {node.name: time for time, node in enumerate(nodes)}, families_of(nodes)
    last_writes = {name: times[node.name] for node in nodes for name in info_of(node).writes}
    returned = set(graph.output_node().all_input_nodes)

    def can_tell(family: list[fx.Node], since: int) -> bool:
        results = len(returned.intersection(family))
        return (
            any(last_writes.get(member.name, 0) > since for member in family)
            or any(call_of(member)[0] is torch.ops.aten.as_strided.default for member in family)
            or (results > 0 and results + sum(m.op != "call_function" for m in family) > 1)
        )

    for node in nodes:
        target, args = call_of(node)
        if target is not runtime.unless_skipped:
            continue
        if not (Read.OFFSET in read or can_tell(families[node], times[node.name])):
            _replace(node, args[-2])
        elif node.target is runtime.when:
            node.update_arg(1, runtime.choose.__name__)
        else:
            node.target = runtime.choose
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
