"""Works out the records of the nodes that a pure graph has and its traced graph has not."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch import fx

from symshape.bridge.internals.tracing import OpOverload, without_torch_function
from symshape.ledger.ledger import Ledger
from symshape.tracer import runtime
from symshape.tracer.fakes.inference import infer
from symshape.tracer.fakes.mode import FakeMode
from symshape.tracer.ir.info import describe, info_of, tensor_of
from symshape.tracer.ir.meta import Alias, Meta, Same, Sharing
from symshape.tracer.rules import Call


class _OnlyRequired(Exception):
    """Takes back what the rules required, which the traced program has already made sure of."""


def describe_new_nodes(nodes: Sequence[fx.Node], ledger: Ledger) -> None:
    """Each gets what the shape rule of its operator says. `nodes` are in the graph's order."""
    if not nodes:
        return
    mode, count = FakeMode(ledger), len(ledger.entries)
    with suppress(_OnlyRequired), ledger.transaction(), without_torch_function():
        for node in nodes:
            if node.target is runtime.keep_history:
                new = node.all_input_nodes[-1]
                _adopt(node, Alias(tensor_of(new).doubted(), Sharing.SELF_OR_COPY), [new])
            elif isinstance(node.target, OpOverload):
                _infer(mode, node.target, node)
        if all(entry.kind == "requirement" for entry in ledger.entries[count:]):
            raise _OnlyRequired


def _infer(mode: FakeMode, op: OpOverload, node: fx.Node) -> None:
    tensors: list[fx.Node] = []

    def operand(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [operand(item) for item in value]
        if type(value) is not fx.Node:
            return value
        tensors.extend([value] if info_of(value).tensor else [])
        return info_of(value).tensor or info_of(value).number

    args, kwargs = operand(node.args), {key: operand(value) for key, value in node.kwargs.items()}
    _adopt(node, infer(mode, Call(mode.ledger, op, args, kwargs)), tensors)


def _adopt(node: fx.Node, result: Any, tensors: list[fx.Node]) -> None:
    for part in node.users if type(result) in (list, tuple) else ():
        _adopt(part, result[part.args[1]], tensors)
    if type(result) is Same:
        result = Alias(tensor_of(tensors[result.source]), Sharing.SELF, result.source)
    if type(result) is Alias:
        describe(
            node, tensor=result.meta, sharing=result.sharing, alias=tensors[result.source].name
        )
    elif type(result) is Meta:
        describe(node, tensor=result)
