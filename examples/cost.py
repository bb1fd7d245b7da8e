"""A model's FLOPs and peak activation memory as formulas of its sizes, read from its graph."""

from math import prod
from typing import Any

import torch
from torch import fx, nn

import symshape as ss

aten = torch.ops.aten


def flops(node: fx.Node) -> Any:
    """Two for each multiply-add in a matrix product, a convolution or attention."""
    op = getattr(node.target, "overloadpacket", None)
    shapes = [arg.meta.get("shape") for arg in node.args if isinstance(arg, fx.Node)]
    if op in (aten.linear, aten.matmul, aten.mm, aten.bmm, aten.addmm, aten.baddbmm):
        left = shapes[1] if op in (aten.addmm, aten.baddbmm) else shapes[0]
        return 2 * prod(node.meta["shape"]) * left[-1]
    if op in (aten.conv1d, aten.conv2d, aten.conv3d):
        return 2 * prod(node.meta["shape"]) * prod(shapes[1][1:])
    if op is aten.scaled_dot_product_attention:
        query, key, value = shapes[:3]
        return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return 0


def peak_bytes(trace: ss.Trace) -> Any:
    """The most that is held at once, if each new tensor is freed after the last use of a view."""
    owner, size, born, dies = {}, {}, {}, {}
    for time, node in enumerate(trace.graph.graph.nodes):
        info = node.meta["info"]
        dies |= {owner[used.name]: time for used in node.all_input_nodes}
        shares = info.sharing in (ss.tracer.Sharing.VIEW, ss.tracer.Sharing.SELF)
        owner[node.name] = owner[info.alias] if shares else node.name
        if node.op == "call_function" and info.tensor and not shares:  # a `reshape` may copy
            size[node.name] = info.tensor.numel * info.tensor.dtype.itemsize
            born[node.name] = dies[node.name] = time
    held = [ss.sym_sum(size[n] for n in size if born[n] <= t <= dies[n]) for t in born.values()]
    return trace.env.simplify(ss.sym_max(0, 0, *held))


if __name__ == "__main__":
    model = nn.Sequential(nn.Conv1d(8, 64, 5), nn.ReLU(inplace=True), nn.Conv1d(64, 16, 3, 2))
    trace = ss.trace(model, (torch.randn(2, 8, 50),), shapes="b, 8, n")
    print("FLOPs:", ss.sym_sum(map(flops, trace.graph.graph.nodes)))
    print("bytes:", peak_bytes(trace))
