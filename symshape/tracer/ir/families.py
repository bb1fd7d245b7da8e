"""Which nodes of a graph may share memory."""

from collections.abc import Sequence

from torch import fx

from symshape.tracer.ir.info import info_of
from symshape.tracer.ir.meta import Sharing


def families_of(nodes: Sequence[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    """For each node, all whose memory it may have."""
    families, named = {node: [node] for node in nodes}, {node.name: node for node in nodes}
    for node in nodes:
        info = info_of(node)
        operands = node.all_input_nodes if info.sharing is Sharing.UNKNOWN else []
        for other in [named[info.alias]] if info.alias else operands:
            if info_of(other).tensor and families[other] is not families[node]:
                families[other] += families[node]
                families |= dict.fromkeys(families[node], families[other])
    return families
