"""The operators of a custom autograd function. A trace keeps only the call of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.bridge.internals.tracing import without_autocast
from symshape.errors import UnsupportedError
from symshape.ledger.ledger import Ledger
from symshape.tracer import runtime
from symshape.tracer.fakes.functions import run_in
from symshape.tracer.ir.info import describe, info_of
from symshape.tracer.recording.recorder import Recorder


class Forward(NamedTuple):
    """The `nodes` of one call. Those in `given` stand for nodes of the traced graph."""

    nodes: list[fx.Node]
    given: dict[fx.Node, fx.Node]
    attributes: dict[str, Any]
    result: Any


def is_custom_call(node: fx.Node, attributes: Mapping[str, Any]) -> bool:
    """The same target also makes the sequences that such a call takes."""
    return node.target is runtime.apply_function and not isinstance(_held(node, attributes), type)


def _held(node: fx.Node, attributes: Mapping[str, Any]) -> Any:
    return attributes[str(node.all_input_nodes[0].target)]


def forward_of(call: fx.Node, attributes: Mapping[str, Any], ledger: Ledger) -> Forward:
    recorder, given = Recorder(ledger, lambda tensor: None), dict[fx.Node, fx.Node]()
    builder, fakes = recorder.builder, dict[fx.Node, Any]()
    recorder.began_with_grad = False
    for symbol in ledger.symbols.values():
        builder.bind(symbol.expr, builder.placeholder("size"))
    builder.flush_asserts()  # the traced graph has these
    start = builder.last

    def operand(node: fx.Node) -> Any:
        info = info_of(node)
        if info.number is not None:
            return recorder.scalars.to_torch(info.number)
        if info.tensor is None and node.op == "get_attr":
            return attributes[str(node.target)]
        if info.tensor is None:
            return _held(node, attributes)(fx.map_arg(node.args[1], operand))
        if node not in fakes:
            fake = fakes[node] = recorder.fake(info.tensor)
            fake._source = describe(builder.placeholder("tensor"), tensor=info.tensor)
            fake._memory.varies, given[fake._source] = True, node
        return fakes[node]

    apply, *args = list[Any](fx.map_arg(call.args, operand))
    kwargs = fx.map_arg(call.kwargs, operand)
    try:
        with torch.no_grad(), without_autocast():
            result = run_in(recorder, lambda: apply(*args, **kwargs))
    except Exception as error:
        raise UnsupportedError(
            f"the custom autograd function {apply.__self__.__name__} cannot be followed by itself "
            f"({error}). Trace under torch.no_grad()"
        ) from error
    parts = result if type(result) is tuple else (result,)
    nodes = [recorder.value(p) if isinstance(p, torch.Tensor) else None for p in parts]
    outcome = nodes if type(result) is tuple else nodes[0]
    return Forward(builder.after(start)[::-1], given, builder.attributes, outcome)
