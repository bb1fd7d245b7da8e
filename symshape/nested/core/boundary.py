"""Keeps views and slices tied to their sources across the edge of a compiled graph.

The ties are Python state (see `aliasing`), and a compiled graph takes and gives bare values. But
Dynamo's graph is still a program of torch calls, which means in eager what the user wrote. So:

- An output that is tied to an input or to another output is derived again after the compiled call.
- A call that writes to a tied input runs the graph uncompiled.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from symshape.bridge.internals import compiled_writes
from symshape.bridge.internals.compiled_writes import example_of, has_ragged_symbol
from symshape.bridge.internals.subclass import has_memory, version_of
from symshape.nested.core.aliasing import is_behind, is_tied
from symshape.nested.core.registry import TRACE_HOOKS
from symshape.nested.core.tensor import NestedTensor
from symshape.nested.core.watching import memory_of

Run = Callable[..., Any]


def _marks(value: Any) -> Iterator[int]:
    """Two tensors are tied if they have one of these in common."""
    if isinstance(value, NestedTensor):
        yield id(memory_of(value._values))
        if value._watch is not None:
            yield from map(id, (value._watch, *value._watch.memories()))
    elif isinstance(value, Tensor) and has_memory(value):
        yield id(memory_of(value))


def _families(nodes: Iterable[Node]) -> dict[Node, int]:
    """For each node that gives a tensor, a number that it shares with those that it is tied to."""
    leaders: dict[int, int] = {}

    def leader(mark: int) -> int:
        while leaders.setdefault(mark, mark) != mark:
            mark = leaders[mark]
        return mark

    marks = {node: found for node in nodes if (found := list(_marks(example_of(node))))}
    for first, *others in marks.values():
        for other in others:
            leaders[leader(other)] = leader(first)
    return {node: leader(found[0]) for node, found in marks.items()}


def _is_written(value: Tensor) -> bool:
    return bool(version_of(value._values if isinstance(value, NestedTensor) else value))


class _NotCompilableError(Exception):
    """No compiled graph with steps after it has the meaning of this one."""


class _Edge:
    """The inputs and outputs of one of Dynamo's graphs, and the ties between them."""

    def __init__(self, graph: Graph) -> None:
        self.inputs = list(graph.find_nodes(op="placeholder"))
        self.outputs: list[Node] = list(graph.output_node().args[0])  # type: ignore[arg-type]
        self.family = _families(graph.nodes)
        # An in-place call gives a tensor that an earlier node has made.
        makers: dict[int, Node] = {}
        self.maker = {node: makers.setdefault(id(example_of(node)), node) for node in self.family}
        self.jagged = {f for n, f in self.family.items() if isinstance(example_of(n), NestedTensor)}
        written = {f for node, f in self.family.items() if _is_written(example_of(node))}
        self.written = [i for i, node in enumerate(self.inputs) if self.family.get(node) in written]
        seen = Counter(self.family.get(node) for node in {*self.inputs, *self.outputs})
        self.tied = {family for family in self.jagged if seen[family] > 1}
        # What the compiled graph gives, and the nodes that run after it.
        self.computed: dict[Node, None] = {}
        self.replayed: set[Node] = set()

    def divide(self) -> None:
        families = [self.family[self.inputs[index]] for index in self.written]
        if any(count > 1 and f in self.jagged for f, count in Counter(families).items()):
            raise _NotCompilableError
        for node in (*self.inputs, *self.outputs):
            watch = getattr(example_of(node), "_watch", None)
            if watch is not None and watch.has_missed_a_write():
                raise _NotCompilableError
        map_arg(self.outputs, self._provide)
        roots = Counter(self.family.get(node) for node in self.computed)
        roots.update({self.family.get(node) for node in self.inputs})
        if any(roots[family] > 1 for family in self.tied):
            raise _NotCompilableError

    def _provide(self, node: Node) -> None:
        if node.op == "placeholder" or node in self.replayed:
            return
        if not self._is_derived(node):
            self.computed[node] = None
            return
        self.replayed.add(node)
        if self.maker.get(node, node) is not node:
            self._provide(self.maker[node])
        elif compiled_writes.runs_a_subgraph(node):
            raise _NotCompilableError
        else:
            for operand in node.all_input_nodes:
                self._provide(operand)

    def _is_derived(self, node: Node) -> bool:
        value = example_of(node)
        if not isinstance(value, Tensor):
            # Nor can a compiled graph give a ragged size, or a tuple.
            return has_ragged_symbol(value) or isinstance(value, (list, tuple))
        if self.family.get(node) not in self.tied:
            return False
        operands = node.all_input_nodes
        if node.target is operator.getitem and operands[0] not in self.family:
            operands = operands[0].all_input_nodes
        return any(self.family.get(operand) == self.family[node] for operand in operands)


class _Epilogue:
    """Makes the outputs of a graph from its inputs and from what its compiled part gives."""

    def __init__(self, edge: _Edge, twins: dict[Node, Node]) -> None:
        self.given = [twins[node] for node in (*edge.inputs, *edge.computed)]
        self.outputs = map_arg(tuple(edge.outputs), twins.__getitem__)
        self.steps = [
            (twins[node], twins[edge.maker.get(node, node)], recording)
            for node, recording in compiled_writes.with_grad_modes(twins)
            if node in edge.replayed
        ]

    def __call__(self, *given: Any) -> Any:
        values = dict(zip(self.given, given, strict=True))
        for node, maker, recording in self.steps:
            if maker is not node:
                values[node] = values[maker]
                continue
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            target: Any = node.target
            if node.op == "call_method":
                target, args = getattr(args[0], target), args[1:]
            with torch.set_grad_enabled(recording):
                values[node] = target(*args, **kwargs)
        return map_arg(self.outputs, values.__getitem__)


def _is_entangled(inputs: Sequence[Any], index: int) -> bool:
    """Whether a write to this input has to reach more than its own values."""
    written = inputs[index]
    if isinstance(written, NestedTensor) and is_tied(written):
        return True
    own = set(_marks(written))
    return any(
        isinstance(written, NestedTensor) or isinstance(other, NestedTensor)
        for place, other in enumerate(inputs)
        if place != index and not own.isdisjoint(_marks(other))
    )


def _compile(backend: Run, module: GraphModule, examples: Sequence[Any]) -> Run:
    edge, program, twins = _Edge(module.graph), Graph(), dict[Node, Node]()
    # A copy, since the backend may change the graph. Its metadata would keep fake tensors alive.
    program.output(program.graph_copy(module.graph, twins))
    for twin in program.nodes:
        twin.meta = {}
    uncompiled = GraphModule(module, program).forward
    try:
        edge.divide()
    except _NotCompilableError:
        return uncompiled
    epilogue = None
    if edge.replayed:
        epilogue = _Epilogue(edge, twins)
        module.graph.output_node().args = (tuple(edge.computed),)
        module.recompile()
    jagged = [i for i, node in enumerate(edge.inputs) if isinstance(example_of(node), NestedTensor)]
    written, compiled = edge.written, backend(module, examples)

    def run(*inputs: Any) -> Any:
        if any(is_behind(inputs[i]) for i in jagged) or any(
            _is_entangled(inputs, i) for i in written
        ):
            return uncompiled(*inputs)
        results = compiled(*inputs)
        return results if epilogue is None else epilogue(*inputs, *results)

    return run


TRACE_HOOKS.append(lambda: compiled_writes.wrap_compiler(_compile))
