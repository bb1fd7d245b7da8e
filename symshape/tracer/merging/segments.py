"""The nodes that one call adds to a graph, as data that can be compared and added again."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.bridge.internals.tracing import (
    OpOverload,
    schema_of,
    without_dispatch_modes,
    without_torch_function,
)
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of, plain_form
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS
from symshape.tracer.ir.info import NodeInfo, describe, info_of, place_of
from symshape.tracer.ir.meta import Meta, Sharing
from symshape.tracer.recording.recorder import Recorder

aten = torch.ops.aten

Part = tuple[int, ...]  # the indices that lead from what a call returns to one of its results
SLOT: Any = ...  # no graph has this as an operand


class Unmergeable(Exception):
    """Some paths cannot have one graph. The message says why."""


class Made(NamedTuple):
    """A result of an earlier step."""

    step: Step
    part: Part = ()

    @property
    def meta(self) -> Meta | None:
        return self.step.outputs[self.part].info.tensor


@dataclass(frozen=True)
class Given:
    """A tensor that the call found, by its position among those."""

    position: int
    meta: Meta = field(compare=False)


@dataclass(frozen=True)
class GraphAttribute:
    """What the graph module holds: a weight, a constant, a generator or a function."""

    identity: Hashable
    value: Any = field(compare=False, repr=False)
    meta: Meta | None = field(compare=False, repr=False)


Source = Made | Given | GraphAttribute


class Output(NamedTuple):
    """The record of one result, which names its `alias` by the position among the operands."""

    info: NodeInfo
    alias: int | None = None


@dataclass(eq=False)
class Step:
    """One call. `form` has its arguments, with a `SLOT` for each of the `operands`."""

    target: Any
    form: tuple[tuple[Any, ...], Mapping[str, Any]]
    operands: list[Any]  # each a `Source`, or the formula of an int or a bool
    condition: Predicate  # under which it runs
    outputs: dict[Part, Output]
    writes: tuple[int, ...] = ()

    @property
    def info(self) -> NodeInfo:
        return self.outputs[()].info

    def arguments(self, operands: Sequence[Any]) -> Any:
        remaining = iter(operands)
        return fx.node.map_aggregate(self.form, lambda x: next(remaining) if x is SLOT else x)


class Segment(NamedTuple):
    """Some steps, and where each tensor that they leave behind comes from."""

    steps: list[Step]
    results: list[Source]


class _Reader:
    """The steps of one path, as far as its nodes have been read."""

    def __init__(self, recorder: Recorder, given: Mapping[fx.Node, Given]) -> None:
        self._recorder, self._algebra = recorder, recorder.ledger.algebra
        self._sources: dict[fx.Node, Source] = dict(given)
        self._names: dict[Step, dict[str | None, int]] = {}  # the position of each operand
        self._viewed: set[Source] = set()
        self.steps: list[Step] = []

    def add(self, node: fx.Node) -> None:
        (target, args), info = call_of(node), info_of(node)
        is_arithmetic = target in NUMBER_FUNCTIONS and self._sources.keys().isdisjoint(
            node.all_input_nodes
        )
        if node.op == "get_attr" or is_arithmetic:
            return
        if target is operator.getitem:
            whole, index = self.source(args[0]), args[1]
            assert isinstance(whole, Made)
            return self._note(node, Made(whole.step, (*whole.part, index)))
        if target is aten.detach_.default and args[0].target is aten.lift_fresh_copy.default:
            return  # `torch.tensor` ends with this, on a tensor that has no history
        if info.resizes or (isinstance(target, OpOverload) and schema_of(target).restrides):
            raise Unmergeable(f"{target} changes the shape of a tensor in place")
        is_conditional = node.target is runtime.when
        condition = self._formula(node.args[0]) if is_conditional else self._algebra.true
        step = Step(target, ((), {}), [], condition, {})
        self._take_arguments(step, args, node.kwargs)
        step.writes = tuple(self._names[step][name] for name in info.writes)
        self.steps.append(step)
        self._note(node, Made(step))
        if step.writes:
            self._make_pure_if_private(step)

    def _note(self, node: fx.Node, made: Made) -> None:
        info, step = info_of(node), made.step
        alias = self._names[step].get(info.alias)
        self._sources[node], step.outputs[made.part] = made, Output(info, alias)
        if info.sharing is Sharing.UNKNOWN:
            self._viewed.update(step.operands)
        elif alias is not None and info.sharing is not Sharing.SELF:
            self._viewed.add(step.operands[alias])

    def _take_arguments(self, step: Step, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        names = self._names[step] = {}

        def leaf(value: Any, takes_sizes: bool) -> Any:
            if type(value) is fx.Node:
                number = None if value in self._sources else info_of(value).number
                operand: Any = self.source(value, step.target) if number is None else number._node
                if isinstance(operand, GraphAttribute) and operand.meta is None:
                    return operand
                if isinstance(operand, Node) and not isinstance(operand, (Expr, Predicate)):
                    return operand  # a float is part of the form
                names[value.name] = len(step.operands)
            elif takes_sizes and type(value) is int:
                operand = self._algebra.integer(value)
            else:
                return value
            step.operands.append(operand)
            return SLOT

        def argument(name: str | None, value: Any) -> Any:
            takes_sizes = schema is not None and name in schema.sized
            return fx.node.map_aggregate(value, lambda item: leaf(item, takes_sizes))

        schema = schema_of(step.target) if isinstance(step.target, OpOverload) else None
        if schema:  # one path may spell out what another leaves unsaid
            while args and _is_default(args[-1], schema.defaults[len(args) - 1]):
                args = args[:-1]
            defaults = schema.by_name(schema.defaults, {})
            kwargs = {k: v for k, v in kwargs.items() if not _is_default(v, defaults[k])}
        positional = schema.names if schema else [None] * len(args)
        step.form = (
            tuple(map(argument, positional, args)),
            {name: argument(name, value) for name, value in kwargs.items()},
        )

    def _formula(self, value: Any) -> Any:
        if type(value) is bool:
            return self._algebra.truth(value)
        return info_of(value).number._node  # type: ignore[union-attr]

    def source(self, node: fx.Node, user: Any = None) -> Source:
        if node in self._sources:
            return self._sources[node]
        if node.op != "get_attr":
            raise Unmergeable("a tensor reaches the call in a way that cannot be followed")
        value, meta = self._recorder.builder.attributes[str(node.target)], info_of(node).tensor
        if user is aten.lift_fresh_copy.default and meta:  # each run makes its own literals
            return GraphAttribute((meta.key(), _items(value)), value, meta)
        return GraphAttribute(value if callable(value) and not meta else id(value), value, meta)

    def _make_pure_if_private(self, step: Step) -> None:
        """A write that only some sizes do has no pure form, unless nothing else can see it."""
        plain, first = (
            plain_form(step.target) if isinstance(step.target, OpOverload) else None,
            step.operands[0],
        )
        if not (plain and torch.Tag.pointwise in plain.tags and isinstance(first, Made)):
            return
        made, meta = first.step.outputs[first.part].info, first.meta
        dtypes = {x.meta.dtype for x in step.operands if isinstance(x, Source) and x.meta}
        is_private = (
            not (made.sharing or first in self._viewed) and first.step.condition is step.condition
        )
        if (
            is_private
            and meta
            and meta.dense
            and dtypes == {meta.dtype}
            and meta.dtype.is_floating_point
        ):
            step.target, step.writes = plain, ()
            step.outputs[()] = Output(NodeInfo(step.info.module, step.info.location, meta))
            for node, source in self._sources.items():
                if source == first:
                    self._sources[node] = Made(step)


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) is not int and value == default


def _items(tensor: torch.Tensor) -> str:
    with without_dispatch_modes(), without_torch_function():
        return repr(tensor.tolist())


def read_segment(
    recorder: Recorder,
    nodes: Sequence[fx.Node],
    given: Mapping[fx.Node, Given],
    results: Sequence[fx.Node],
) -> Segment:
    if any(map(recorder.may_yet_change, results)):
        raise Unmergeable("a view that it takes under no_grad leaves the call")
    reader = _Reader(recorder, given)
    for node in nodes:
        reader.add(node)
    return Segment(reader.steps, [reader.source(node) for node in results])


def add_segment(recorder: Recorder, segment: Segment, given: Sequence[fx.Node]) -> list[fx.Node]:
    """Adds its steps to the graph, and gives the node of each of its results."""
    builder, nodes = recorder.builder, dict[Made, fx.Node]()

    def value(operand: Any) -> Any:
        if isinstance(operand, Made):
            return nodes[operand]
        if isinstance(operand, Given):
            return given[operand.position]
        if isinstance(operand, GraphAttribute):
            return recorder.value(operand.value)
        return builder.exactly(operand) if isinstance(operand, Node) else operand

    def call(target: Any, condition: Predicate, args: Any, kwargs: Any) -> fx.Node:
        is_operator = isinstance(target, OpOverload)
        if condition is not condition.algebra.true:
            name = target if is_operator else target.__name__
            return builder.call(runtime.when, builder.exactly(condition), name, *args, **kwargs)
        return (
            builder.operator(target, tuple(args), kwargs)
            if is_operator
            else builder.call(target, *args, **kwargs)
        )

    try:
        for step in segment.steps:
            builder.place = NodeInfo(*place_of(step.info))
            operands = list(map(value, step.operands))
            args, kwargs = fx.node.map_aggregate(step.arguments(operands), value)
            for part, (info, alias) in step.outputs.items():
                if part:
                    whole = nodes[Made(step, part[:-1])]
                    node = call(operator.getitem, step.condition, (whole, part[-1]), {})
                else:
                    node = call(step.target, step.condition, args, kwargs)
                writes = () if part else tuple(operands[position].name for position in step.writes)
                name = None if alias is None else operands[alias].name
                nodes[Made(step, part)] = describe(node, info, alias=name, writes=writes)
        return list(map(value, segment.results))
    finally:
        builder.place = None
