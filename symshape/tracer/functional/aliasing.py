"""Who shares memory with whom in a traced graph, and when each is read and written."""

from __future__ import annotations

import operator
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple, cast

import torch
from torch import fx

from symshape.bridge.internals.tracing import OpOverload, functional_form, schema_of
from symshape.errors import DataDependentError
from symshape.shapes.sizes import known
from symshape.shapes.strides import view_strides
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.info import info_of, tensor_of
from symshape.tracer.ir.layouts import dense_in, format_order
from symshape.tracer.ir.meta import Meta, Sharing

aten = torch.ops.aten

# These take only a shape from their other tensors, and a chain of views must hold no tensor.
_BY_SHAPE = {
    aten.view_as.default: aten.view.default,
    aten.reshape_as.default: aten.reshape.default,
    aten.expand_as.default: aten.expand.default,
    aten.broadcast_tensors.default: aten.expand.default,
}
_RESHAPES = (aten.reshape.default, aten.flatten.using_ints)
# These show each element once. The first kind keeps their order too.
_KEEP_ORDER = frozenset(
    {*_RESHAPES, aten.view.default, aten.unflatten.int, aten.contiguous.default, aten.alias.default}
    | {aten.unsqueeze.default, aten.squeeze.dim}
)
_REARRANGE = _KEEP_ORDER | {aten.transpose.int, aten.permute.default, aten.t.default}
_WITHOUT_PURE_FORM = {
    aten.requires_grad_.default: "it calls requires_grad_",
    runtime.without_grad: "a view that it takes under no_grad requires grad",
    runtime.deep_copy: "it makes a deep copy of a tensor that may be a part of its storage",
}


class Impure(Exception):
    """No pure graph is sure to do what this graph does. The message says why."""


class ViewStep(NamedTuple):
    """How a view comes about: `op(tensor, *args, **kwargs)`, or the given `part` of that."""

    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    part: int | None = None


@dataclass(eq=False)
class Handle:
    """A tensor with fixed metadata. Most are a `step` away from a `parent`."""

    node: fx.Node  # that gave it
    parent: Handle | None = None
    step: ViewStep | None = None  # None for a view that cannot be replayed
    shares: bool = False  # whether it is sure to share its parent's memory
    born: float = 0
    given: int | None = None  # its position among the graph's inputs and tensors
    split: fx.Node | None = None  # the call that gave it, along with other parts
    same_as: Handle | None = None  # an ancestor that its chain of views only leads back to
    children: list[Handle] = field(default_factory=list)
    last_read: float = -1
    writes: list[int] = field(default_factory=list)

    @property
    def meta(self) -> Meta:
        return tensor_of(self.node)

    @property
    def source(self) -> Handle:
        """What the pure graph takes a view from."""
        return cast(Handle, self.same_as or self.parent)

    @property
    def how(self) -> ViewStep:
        """The step from the `source` of a view that can be replayed."""
        return ViewStep(aten.alias.default, (), {}) if self.same_as else cast(ViewStep, self.step)

    def lineage(self) -> Iterator[Handle]:
        handle: Handle | None = self
        while handle is not None:
            yield handle
            handle = handle.same_as or handle.parent

    @property
    def root(self) -> Handle:
        """The first tensor that is sure to have this one's memory."""
        return next(handle for handle in self.lineage() if not handle.shares)

    def views(self) -> list[Handle]:
        """The chain from this tensor up to its `root`, which is left out."""
        return list(takewhile(lambda handle: handle.shares, self.lineage()))

    def family(self, sure: bool = False) -> list[Handle]:
        """Itself, and all that may share memory with it by descent, or that `sure`ly do."""
        found = [self]
        for handle in found:
            found += [child for child in handle.children if child.shares or not sure]
        return found

    @property
    def escapes(self) -> bool:
        return self.last_read == inf


class Operation(NamedTuple):
    """A node that is no view, with a `Handle` for each tensor that it takes."""

    node: fx.Node
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: list[Handle]
    resized: Handle | None  # what the one written tensor is afterwards, if it has a new shape


class Aliasing:
    """The handles and operations of one traced graph.

    Settling whether a `reshape` copies may add guards, and then sets `needs_layouts`.
    """

    def __init__(self, graph: fx.Graph, tensor_names: Sequence[str]) -> None:
        self.operations: list[Operation] = []
        self.made: dict[fx.Node, Handle] = {}  # the tensor that each node gave
        self.given: dict[fx.Node, int] = {}
        # What given tensors become by in-place views, each with the operator that did it.
        self.restrides: dict[Handle, OpOverload] = {}
        self.needs_layouts = False
        self._now: dict[fx.Node, Handle] = {}  # in-place views give a node another handle
        self._named: dict[str, fx.Node] = {node.name: node for node in graph.nodes}
        self._tied: list[tuple[Handle, Handle]] = []  # that share memory at some sizes
        placeholders = graph.find_nodes(op="placeholder")
        self.given.update({node: position for position, node in enumerate(placeholders)})
        positions = {name: len(placeholders) + i for i, name in enumerate(tensor_names)}
        self._times = {node: time for time, node in enumerate(graph.nodes)}
        for node, time in self._times.items():
            if node.op == "get_attr" and node.target in positions:
                self.given[node] = positions[node.target]
            if node.op != "output":
                self._visit(node, time)
        self.outputs: list[Any] = list(self._operands(graph.output_node().args[0], inf))
        for handle in list(self.made.values()):
            if handle.parent is None and handle.children:
                self._settle(handle.family())
        self._require_ties_not_to_matter()

    def _require_ties_not_to_matter(self) -> None:
        """A merged graph may pass on either of two tensors, which a later write would reveal."""
        for handle, source in self._tied:
            family = [h for side in (handle, source) for h in [*side.lineage()][-1].family()]
            # An argument gets its new values only after the graph, so earlier writes count too.
            is_given = any(h.given is not None for h in family)
            born = 0 if is_given else self._times[handle.node]
            if any(is_strided(h) or max(h.writes, default=0) > born for h in family):
                raise Impure("it writes to memory that a tensor shares at some sizes only")

    def _operands(self, value: Any, time: float) -> Any:
        def handle_of(node: fx.Node) -> Any:
            if (handle := self._now.get(node)) is None:
                return node
            handle.last_read = max(handle.last_read, time)
            return handle

        return fx.node.map_arg(value, handle_of)

    def _visit(self, node: fx.Node, time: int) -> None:
        target, info = node.target, info_of(node)
        if info.redundant:
            return
        if problem := _WITHOUT_PURE_FORM.get(call_of(node)[0]):
            raise Impure(problem)
        if target is runtime.when and info.writes:
            raise Impure(f"it writes to a tensor at some sizes only, at {info.location}")
        if info.sharing not in (None, Sharing.SELF, Sharing.UNKNOWN) and target is not runtime.when:
            return self._view(node, time)
        if isinstance(target, OpOverload) and schema_of(target).restrides:
            return self._view_in_place(node, target, time)
        if self._only_gives_views(node):
            return
        read_at = -1 if target is aten.sym_size.int else time  # a size shows no write
        args, kwargs = self._operands((node.args, node.kwargs), read_at)
        written, resized = [self._now[self._named[name]] for name in info.writes], None
        for handle in written:
            handle.writes.append(time)
        if info.resizes:
            resized = self._resize(node, written)
        elif info.tensor is not None and not (written and not node.users):
            handle = self._now[node] = self.made[node] = Handle(node, given=self.given.get(node))
            handle.last_read = inf if node in self.given else -1
        if info.sharing and (target is runtime.when or info.sharing is Sharing.UNKNOWN):
            sources = [self._source(node)] if info.alias else node.all_input_nodes
            self._tied += [(self._now[node], self._now[n]) for n in sources if n in self._now]
        self.operations.append(Operation(node, args, dict(kwargs), written, resized))

    def _resize(self, node: fx.Node, written: list[Handle]) -> Handle:
        target = written[0]
        alone = target.parent is None and target.given is None and not target.children
        if len(written) > 1 or not alone or not known(target.meta.numel == 0):
            raise Impure(f"{node.target} resizes a tensor that is in use")
        resized = self._now[node] = self.made[node] = Handle(node)
        self._now[self._named[info_of(node).writes[0]]] = resized
        return resized

    def _child(
        self, parent: Handle, node: fx.Node, step: ViewStep | None, sure: bool, time: int
    ) -> Any:
        child = Handle(node, parent, step, sure and step is not None, time)
        parent.children.append(child)
        self.made[node] = child
        return child

    def _view(self, node: fx.Node, time: int) -> None:
        parent, sure = self._operands(self._source(node), time), _is_sure_view(node)
        child = self._now[node] = self._child(parent, node, self._step(node), sure, time)
        child.split = node.all_input_nodes[0] if node.target is operator.getitem else None
        if not child.shares:  # if it is a copy, it has the values of this moment
            args, kwargs = self._operands((node.args, node.kwargs), time)
            self.operations.append(Operation(node, args, dict(kwargs), [], None))

    def _source(self, view: fx.Node) -> fx.Node:
        return self._named[str(info_of(view).alias)]

    def _step(self, view: fx.Node) -> ViewStep | None:
        call, part = view.args if view.target is operator.getitem else (view, None)
        assert isinstance(call, fx.Node) and isinstance(part, int | None)
        op, source, used = call.target, self._source(view), list[fx.Node]()
        if op in _BY_SHAPE:
            return ViewStep(_BY_SHAPE[op], (list(tensor_of(view).shape),), {})
        if not isinstance(op, OpOverload) or op.namespace != "aten" or call.args[0] is not source:
            return None
        fx.node.map_arg((call.args[1:], call.kwargs), used.append)
        if any(info_of(other).tensor for other in used):
            return None
        return ViewStep(op, call.args[1:], dict(call.kwargs), part)

    def _only_gives_views(self, node: fx.Node) -> bool:
        """Whether it returns several tensors, each of which a step of its own makes again."""
        return bool(node.users) and all(
            user.target is operator.getitem and _is_sure_view(user) and self._step(user)
            for user in node.users
        )

    def _view_in_place(self, node: fx.Node, op: OpOverload, time: int) -> None:
        view, (source, *args) = functional_form(op), node.args
        if view is None or not any(schema_of(view).returned):
            raise Impure(f"it calls {op}")
        assert isinstance(source, fx.Node)
        unchanged = info_of(node).tensor is self._now[source].meta
        if unchanged and view not in (aten.detach.default, aten.as_strided.default):
            return
        step = ViewStep(view, tuple(args), dict(node.kwargs))
        self._now[source] = self._child(self._operands(source, time), node, step, True, time)
        if source in self.given:
            self.restrides[self._now[source]] = op

    def _settle(self, family: list[Handle]) -> None:
        """Where a tensor may be a view or a copy, find out which, if the program can tell."""
        if not any(handle.writes or is_strided(handle) for handle in family):
            return
        writes = sorted(time for handle in family for time in handle.writes)
        uses = _uses_below(family)
        read_elsewhere = _last_reads_elsewhere(family, uses)
        for handle in family[1:]:
            if handle.shares:
                continue
            below = uses[handle]
            # A write is a read too, so all of its own lie in this span.
            meanwhile = bisect(writes, below.last_read) - bisect(writes, handle.born)
            sees = meanwhile > below.writes
            is_seen = below.writes and below.first_write <= read_elsewhere[handle]
            if sees or is_seen or (handle.source.meta.certain and below.is_strided):
                handle.shares = self._is_view(handle)
        for handle in family:
            handle.same_as = _earliest_equal(handle)

    def _is_view(self, handle: Handle) -> bool:
        source, step = handle.source.meta, handle.step
        self.needs_layouts = True
        try:
            if step and source.certain and step.op is aten.contiguous.default:
                order = format_order(step.kwargs.get("memory_format"), source.rank)
                return bool(dense_in(source, order))
            if step and source.certain and step.op in _RESHAPES:
                strides = view_strides(source.shape, source.strides, handle.meta.shape, bool)
                return strides is not None
        except DataDependentError:
            pass
        raise Impure(
            f"it writes to memory that the result of {step.op if step else 'an operation'} may or "
            "may not share"
        )


def is_strided(handle: Handle) -> bool:
    return handle.step is not None and handle.step.op is aten.as_strided.default


def _earliest_equal(view: Handle) -> Handle | None:
    """The first tensor above it that has the same elements in the same places.

    Each write goes up a chain of views, which would grow with every layer that reshapes and writes.
    """
    meta, above, found = view.meta, view, None
    # Only in a layout that is known does the same layout mean the same order.
    harmless = _REARRANGE if meta.certain and meta.dense else _KEEP_ORDER
    while above.shares and above.how.op in harmless:
        above = above.source
        found = above if above.meta is meta and above is not view.parent else found
    return found


class _Uses(NamedTuple):
    """How a tensor and all that descend from it are used."""

    writes: int
    first_write: float
    last_read: float
    is_strided: bool


def _uses_below(family: Sequence[Handle]) -> dict[Handle, _Uses]:
    found: dict[Handle, _Uses] = {}
    for h in reversed(family):
        own = len(h.writes), min(h.writes, default=inf), h.last_read, is_strided(h)
        counts, firsts, lasts, strided = zip(own, *map(found.__getitem__, h.children), strict=True)
        found[h] = _Uses(sum(counts), min(firsts), max(lasts), any(strided))
    return found


def _last_reads_elsewhere(
    family: Sequence[Handle], uses: dict[Handle, _Uses]
) -> dict[Handle, float]:
    """For each, the last read of those in the family that do not descend from it."""
    found: dict[Handle, float] = {family[0]: -1}
    for parent in family:
        latest = nlargest(2, parent.children, key=lambda child: uses[child].last_read)
        for child in parent.children:
            siblings = [uses[other].last_read for other in latest if other is not child]
            found[child] = max(found[parent], parent.last_read, *siblings)
    return found


def _is_sure_view(node: fx.Node) -> bool:
    return info_of(node).sharing is Sharing.VIEW
