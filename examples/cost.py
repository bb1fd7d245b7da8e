"""A model's FLOPs and peak activation memory as formulas of its sizes, read from its graph."""

from math import prod
from typing import Any

import torch
from torch import fx, nn

import symshape as ss

UNCOUNTED = ("einsum", "tensordot", "bilinear", "lstm", "gru", "rnn", "convolu", "apply_", "when")


def flops(trace: ss.Trace) -> Any:
    """Two for each multiply-add in a matrix product, a convolution or attention."""
    now, total = {}, 0  # each node's shape, which an operator such as `t_` can change
    for node in trace.graph.graph.nodes:
        info, name = node.meta["info"], getattr(node.target, "__name__", "").partition(".")[0]
        shapes = [now.get(arg.name) for arg in node.args if isinstance(arg, fx.Node)]
        now[node.name] = result = node.meta.get("shape")
        now |= {info.alias: result} if info.sharing is ss.tracer.Sharing.SELF else {}
        if name in ("linear", "matmul", "linalg_matmul", "mm", "bmm", "addmm", "baddbmm"):
            total += 2 * prod(result) * shapes[name in ("addmm", "baddbmm")][-1]
        elif name.startswith(UNCOUNTED):
            raise NotImplementedError(f"this example has no formula for {name}")
        elif name.startswith("conv"):
            total += 2 * prod(shapes[0] if "transpose" in name else result) * prod(shapes[1][1:])
        elif name == "scaled_dot_product_attention":
            query, key, value = shapes[:3]
            total += 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return total


def peak_bytes(trace: ss.Trace) -> Any:
    """The most that results hold at once, if whatever may copy does. Kernels need some more."""
    owner, size, born, dies = {}, {}, {}, {}
    for time, node in enumerate(trace.graph.graph.nodes):
        info = node.meta["info"]
        dies |= {owner[used.name]: time for used in node.all_input_nodes}
        shares = info.sharing in (ss.tracer.Sharing.VIEW, ss.tracer.Sharing.SELF)
        owner[node.name] = first = owner[info.alias] if shares else node.name
        if node.op == "call_function" and info.tensor and (info.resizes or not shares):
            needed = info.tensor.numel * info.tensor.dtype.itemsize
            size[first] = ss.sym_max(size.get(first, 0), needed)
            born[first], dies[first] = born.get(first, time), time
    held = [ss.sym_sum(size[n] for n in size if born[n] <= t <= dies[n]) for t in born.values()]
    return trace.env.simplify(ss.sym_max(0, 0, *held))


if __name__ == "__main__":
    model = nn.Sequential(nn.Conv1d(8, 64, 5), nn.ReLU(inplace=True), nn.Conv1d(64, 16, 3, 2))
    trace = ss.trace(model, (torch.randn(2, 8, 50),), shapes="b, 8, n")
    print("FLOPs:", flops(trace))
    print("bytes:", peak_bytes(trace))
