"""Tells whether a second run of a program, on the state that the first left, computes the same."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import fx

from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.info import info_of


class ValueNumbers:
    """Numbers for the nodes of several runs in one graph. Equal numbers mean equal values."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of_node: dict[str, int] = {}
        self._memory: dict[str, str] = {}  # the first node whose memory a node may have
        self._given: set[str] = set()
        self._last_write: dict[str, int] = {}  # by memory

    def of_run(self, nodes: Sequence[fx.Node], outputs: Sequence[Any]) -> Any:
        """Takes in the nodes of one more run, and gives the numbers of what a caller can see of it.

        Each run finds the arguments and the weights as the first did.
        """
        draws = 0
        for node in nodes:
            info, op = info_of(node), call_of(node)[0]
            is_random = isinstance(op, OpOverload) and schema_of(op).random
            draws += is_random
            key = op, self._operands(node.args), self._operands([*node.kwargs.items()])
            number = self._numbers.setdefault((key, is_random and draws), len(self._numbers))
            self._of_node[node.name] = number
            self._memory[node.name] = self._memory[info.alias] if info.alias else node.name
            self._last_write |= {self._memory[name]: number for name in info.writes}
            self._given |= {node.name} if node.op in ("placeholder", "get_attr") else set()
        seen = self._operands(outputs)
        written = {
            name: self._last_write.pop(name) for name in self._given & self._last_write.keys()
        }
        return seen, written

    def _operands(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return tuple(map(self._operands, value))
        if type(value) is not fx.Node:
            return type(value), value
        return self._of_node[value.name], self._last_write.get(self._memory[value.name])
