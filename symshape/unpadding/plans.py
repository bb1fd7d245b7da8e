"""One trace of a row, made ready to run on all the rows that its guards accept."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals.tracing import without_autocast
from symshape.display.sources import place
from symshape.ledger.entries import Role
from symshape.ledger.values import SymInt
from symshape.tracer.calls.results import From
from symshape.tracer.functional import Impure, functionalize
from symshape.tracer.functional.program import Take
from symshape.tracer.guarding.guards import Guards
from symshape.tracer.ir.info import NodeInfo, describe, info_of
from symshape.tracer.ir.reads import Read
from symshape.tracer.recording.capture import Capture
from symshape.unpadding.batches import Batch, Dim
from symshape.unpadding.operations import GraphReader, NoPlan, RowValue, Varies
from symshape.unpadding.pieces import Coverage, Division, run_steps
from symshape.unpadding.planning import ROWS, Planner
from symshape.unpadding.results import Column, PartialResult

aten = torch.ops.aten

_SHORT = 2  # a length up to this often has a branch to itself


class SharedWrite(Exception):
    """The name of a tensor that all rows share, and that the model writes to."""


class Plan:
    """The steps that run one trace on many rows. Making it may raise `NoPlan` or `SharedWrite`.

    `columns` says which leaves of the trace are which of a batch, and `symbols` where each name is.
    """

    def __init__(
        self,
        guards: Guards,
        captured: Capture,
        examples: Sequence[Any],
        columns: Mapping[int, int],
        symbols: Mapping[str, Dim],
        batch: Batch,
    ) -> None:
        self._layout = batch.tree, list(batch.columns)
        self.guards, self._results = guards, captured.results
        self._columns, self._symbols = columns, symbols
        self._tensors = list(guards.state.tensors.values())
        _require_rows_apart(guards, captured, columns, self._tensors)
        graph, sources, attributes = _pure_graph(guards, captured)
        guards.seal(examples)
        reader, planner = GraphReader(guards.env._ledger), Planner()
        held = [len(examples) + at for at in range(len(self._tensors))]
        places = [*guards.signature.graph_inputs(), *held]
        self._inputs: list[tuple[int, int]] = []  # a slot, and a position in the leaves and tensors
        for node in graph.nodes:
            if node in sources:
                at = places[sources[node]]
                value = reader.add_input(node, Varies.BY_ROW if at in columns else Varies.NEVER)
                self._inputs.append((planner.add_input(value), at))
            elif node.op == "get_attr":
                reader.known[node] = attributes[node.target]
            elif node.op == "call_function":
                reader.read(node)
        for operation in reader.operations:
            planner.add(operation)
        outputs: Any = graph.output_node().args[0]
        found = {x: _output(x, reader, planner) for x in outputs}
        self._outputs = [found[x] for x in outputs]
        self._steps = planner.finish([slot for slots, _, _ in self._outputs for slot in slots])
        self._slots = planner.slots

    def suits(self, batch: Batch) -> bool:
        """Whether it takes the same arguments by row. The guards see only the rows themselves."""
        return self._layout == (batch.tree, list(batch.columns))

    def run(
        self, batch: Batch, groups: Sequence[Sequence[int]], values: Sequence[Any]
    ) -> PartialResult:
        """`values` has the trace's leaves for any one of the rows."""
        rows = sorted(row for group in groups for row in group)
        places = {row: at for at, row in enumerate(rows)}
        sizes = [
            {name: batch.columns[at][g[0]].shape[dim] for name, (at, dim) in self._symbols.items()}
            for g in groups
        ]
        division = Division([[places[row] for row in group] for group in groups], sizes)
        given = [[value] for value in (*values, *self._tensors)]
        for leaf, position in self._columns.items():
            given[leaf] = [batch.columns[position][row] for row in rows]
        slots: list[Any] = list(self._slots)
        for slot, at in self._inputs:
            slots[slot] = given[at]
        with without_autocast() if self.guards.autocasts else nullcontext():  # it has its own casts
            run_steps(self._steps, slots, division)
        made = {
            own: Column(slots[own[0]], ragged, axis, slots[own[-1]])
            for own, ragged, axis in self._outputs
        }
        arguments = list(values)
        for leaf, position in self._columns.items():
            arguments[leaf] = Column(given[leaf], [d for at, d in batch.ragged if at == position])
        outputs = [made[own] for own, _, _ in self._outputs]
        return PartialResult(
            rows, self._results.tree, list(self._results.leaves(outputs, arguments, []))
        )


def _require_rows_apart(
    guards: Guards, captured: Capture, columns: Mapping[int, int], weights: Sequence[torch.Tensor]
) -> None:
    leaves, outlook, results = guards.signature.leaves, captured.outlook, captured.results
    shared = [leaves[at].label for at in captured.written_leaves if at not in columns]
    for name in [*captured.written_attributes, *shared]:
        raise SharedWrite(name)
    if captured.written_leaves:
        raise NoPlan(f"the model writes to {leaves[captured.written_leaves[0]].label}")
    if problem := outlook.problem or outlook.unseen:
        raise NoPlan(problem)
    if results.changes_state or guards.signature.held or outlook.outdated:
        raise NoPlan(f"the model changes {[*outlook.outdated, 'Python state'][0]}")
    if any(leaf.inner for leaf in leaves) or any(s.kind is From.MADE for s in results.sources):
        raise NoPlan("an argument is a tensor subclass, or a container that the model returns")
    if results.no_backward:
        guards.read.update((Read.REQUIRES_GRAD, Read.GRAD_MODE))
        if _has_history(guards):
            raise NoPlan(f"the model itself must give the gradients, since {results.no_backward}")
    for entry in guards.env._ledger.entries:
        if entry.role is Role.GUARD and entry.advice and entry.kind != "requirement":
            raise NoPlan(f"{place(entry.location)} fixes a size: {entry.advice.rstrip('.')}")
    branches = [guard for guard in guards.env.guards if guard.kind == "branch"]
    for symbol in guards.env.symbols.values():
        if (
            branches
            and (symbol.hint or 0) > _SHORT
            and guards.env.bounds(symbol) == (symbol.hint,) * 2
        ):
            raise NoPlan(f"{place(branches[-1].location)} fixes a size")


def _has_history(guards: Guards) -> bool:
    given = [*guards.signature.leaves, *guards.state.tensors.values()]
    return torch.is_grad_enabled() and any(x.requires_grad for x in given)  # type: ignore[attr-defined]


def _pure_graph(
    guards: Guards, captured: Capture
) -> tuple[fx.Graph, dict[fx.Node, int], dict[str, Any]]:
    """A graph without writes, the source of each input among those given, and its other values.

    The traced graph's inputs are given first, and then the model's tensors.
    """
    graph = captured.graph
    if not any(info_of(node).writes or info_of(node).resizes for node in graph.nodes):
        sources = {node: at for at, node in enumerate(graph.find_nodes(op="placeholder"))}
        held = {name: len(sources) + at for at, name in enumerate(guards.state.tensors)}
        sources |= {n: held[n.target] for n in graph.find_nodes(op="get_attr") if n.target in held}
        return graph, sources, captured.attributes
    # A result that is a view would be made outside the pure graph. A copy is made inside.
    last, copies = graph.output_node(), dict[fx.Node, fx.Node]()
    with graph.inserting_before(last):
        for node in last.all_input_nodes:
            if meta := info_of(node).tensor:
                copy = graph.call_function(aten.clone.default, (node,))
                copies[node] = describe(copy, NodeInfo(tensor=meta.new()))
    last.args = fx.map_arg(last.args, lambda node: copies.get(node, node))
    try:
        program, read = functionalize(captured, guards.env._ledger, _has_history(guards))
    except Impure as reason:
        raise NoPlan(f"the model has no pure form, since {reason}") from None
    if program.views or program.writes or any(x.take is not Take.VALUE for x in program.inputs):
        raise NoPlan("the model relies on the strides of a tensor")
    guards.read |= read
    last = program.graph.output_node()
    results: Any = last.args[0]
    last.args = (tuple(results[position] for _, position in program.outputs),)
    inputs = program.graph.find_nodes(op="placeholder")
    sources = {node: source.given for node, source in zip(inputs, program.inputs, strict=True)}
    return program.graph, sources, program.attributes


def _output(
    node: Any, reader: GraphReader, planner: Planner
) -> tuple[tuple[int, ...], Sequence[int], int | None]:
    """Its slots, its ragged dimensions, and its axis if all rows are in one piece."""
    value = reader.argument(node)
    if not isinstance(value, RowValue):
        return (planner.for_each_row(value),), (), None
    meta = info_of(node).tensor
    ragged = [dim for dim, size in enumerate(meta.shape if meta else ()) if type(size) is SymInt]
    for form, slot in planner.forms[value].items():
        if form.scope is Coverage.ALL and value.shape and form.axis is not None:
            return (slot, planner.sizes(value.shape[form.axis], ROWS)), ragged, form.axis
    return (planner.fetch(value, ROWS),), ragged, None
