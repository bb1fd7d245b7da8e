"""The value that each tensor has at the point of the pure graph that is being built."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import torch
from torch import fx

from symshape.ledger.functions import sym_max, sym_sum
from symshape.ledger.values import Symbolic
from symshape.tracer import runtime
from symshape.tracer.functional import inverses
from symshape.tracer.functional.aliasing import Handle, Impure, is_strided
from symshape.tracer.functional.inverses import INVERSES, Emit
from symshape.tracer.ir.meta import Meta

aten = torch.ops.aten

# Takes a new node, the traced node whose value it has, and the new node that it is a view of.
StandsFor = Callable[[fx.Node, fx.Node, fx.Node], None]

NEED_A_LAYOUT = (aten.view.default, aten._unsafe_view.default)
_CHANGE_VALUES = ("conj", "neg_view")


class Memory:
    """One block of memory, whose `value` is that of its first tensor, the `root`."""

    def __init__(
        self, root: Handle, emit: Emit, stands_for: StandsFor, first: Callable[[], fx.Node]
    ) -> None:
        self.root, self._emit, self._stands_for, self._first = root, emit, stands_for, first
        self.is_written = False
        self.is_hidden = True  # whether every write so far went through a `detach`
        self._values: dict[Handle, fx.Node] = {}
        self._splits: dict[fx.Node | None, fx.Node] = {}

    def result(self) -> fx.Node:
        """What the graph returns for this memory."""
        return self.read(self.root)

    def read(self, handle: Handle) -> fx.Node:
        unknown = takewhile(lambda other: other not in self._values, [*handle.views(), self.root])
        for other in reversed(list(unknown)):
            self._values[other] = self._compute(other)
        return self._values[handle]

    def _compute(self, handle: Handle) -> fx.Node:
        if handle is self.root:
            return self._first()
        (op, args, kwargs, part), source = handle.how, self._values[handle.source]
        value = self._splits.get(handle.split) or self._emit(op, source, *args, **kwargs)
        if part is not None:
            self._splits[handle.split], value = value, self._emit(operator.getitem, value, part)
        self._stands_for(value, handle.node, source)
        return value

    def write(self, handle: Handle, new: fx.Node, keeps_layout: bool, history: bool) -> None:
        """`history` says whether autograd may be recording."""
        views = handle.views()
        self._note_write(views)
        irregular = [i for i, view in enumerate(views) if view.how.op not in INVERSES]
        if irregular:
            new = self._through_positions(views[: irregular[-1] + 1], new, history)
            views = views[irregular[-1] + 1 :]
        for view in views:
            old = partial(self.read, view.source)
            new = INVERSES[view.how.op](self._emit, view, old, new)
            if history and view.how.op is aten.detach.default:
                new = self._emit(runtime.keep_history, old(), new)
        new = new if keeps_layout else laid_out(self._emit, new, self.root.meta)
        self._values, self._splits = {self.root: new}, {}

    def _note_write(self, views: list[Handle]) -> None:
        for view in views:
            dtypes, name = (view.meta.dtype, view.source.meta.dtype), view.how.op.__name__
            changes = dtypes[0] != dtypes[1] or any(word in name for word in _CHANGE_VALUES)
            conjugates = dtypes[0].is_complex and name.startswith(("mH", "matrix_H", "adjoint"))
            if view.how.op not in inverses.CASTS and (changes or conjugates):
                raise Impure(f"it writes through {view.how.op}")
        self.is_written = True
        self.is_hidden &= is_detached(views)

    def _through_positions(self, views: list[Handle], new: fx.Node, history: bool) -> fx.Node:
        """Any views can be undone by applying them to the positions of their base's elements."""
        base, emit = views[-1].source, self._emit
        require_distinct_elements(views[0].meta)
        if any(view.how.op in inverses.CASTS for view in views):
            raise Impure("it writes through a view of complex numbers")
        count = emit(aten.arange.default, base.meta.numel, device=base.meta.device)
        positions = emit(aten.reshape.default, count, list(base.meta.shape))
        for view in reversed(views):
            op, args, kwargs, part = view.how
            op = aten.reshape.default if op in NEED_A_LAYOUT else op
            positions = emit(op, positions, *args, **kwargs)
            positions = positions if part is None else emit(operator.getitem, positions, part)
        flat = inverses.put(emit, emit(aten.reshape.default, self.read(base), [-1]), positions, new)
        new = emit(aten.reshape.default, flat, list(base.meta.shape))
        hidden = history and is_detached(views)
        return emit(runtime.keep_history, self.read(base), new) if hidden else new


class StridedMemory(Memory):
    """Memory that `as_strided` looks at. It is held as a vector, and read by address.

    So the graph relies on no layout or offset that a compiler chooses for its own tensors.
    """

    _flat: fx.Node | None = None

    def result(self) -> fx.Node:
        return self.flat if self.root.given is not None else self.read(self.root)

    @property
    def flat(self) -> fx.Node:
        if self._flat is None:
            self._flat, root = self._first(), self.root
            if root.given is None:
                ordered = self._emit(aten.permute.default, self._flat, list(root.meta.order))
                self._flat = self._emit(aten.reshape.default, ordered, [-1])
            elif (end := _end(handle.meta for handle in root.family(sure=True))) is not None:
                self._flat = self._emit(aten.slice.Tensor, self._flat, 0, 0, end)
        return self._flat

    def read(self, handle: Handle) -> fx.Node:
        if handle not in self._values:
            emit, meta = self._emit, handle.meta
            positions = emit(aten.reshape.default, inverses.addresses(emit, meta), [-1])
            value = emit(aten.index.Tensor, self.flat, [positions])
            value = laid_out(emit, emit(aten.reshape.default, value, list(meta.shape)), meta)
            if is_detached(handle.views()):
                value = emit(aten.detach.default, value)
            self._values[handle] = value
        return self._values[handle]

    def write(self, handle: Handle, new: fx.Node, keeps_layout: bool, history: bool) -> None:
        self._note_write(handle.views())
        require_distinct_elements(handle.meta)
        positions = inverses.addresses(self._emit, handle.meta)
        self._flat, self._values = inverses.put(self._emit, self.flat, positions, new), {}


def can_be_addressed(root: Handle) -> bool:
    """Whether the metadata says, at every size, which elements each view of `root` shows."""
    return (root.given is not None or (root.meta.dense and root.parent is None)) and all(
        handle.meta.certain
        and handle.meta.dtype is root.meta.dtype
        and not root.meta.dtype.is_complex
        for handle in root.family(sure=True)
    )


def strided_views(root: Handle) -> list[Handle]:
    return list(filter(is_strided, root.family(sure=True)))


def laid_out(emit: Emit, value: fx.Node, meta: Meta) -> fx.Node:
    """The same values, dense in the order of `meta`."""
    order = list(meta.order)
    if order == sorted(order):
        return emit(aten.contiguous.default, value)
    dense = emit(aten.contiguous.default, emit(aten.permute.default, value, order))
    return emit(aten.permute.default, dense, [order.index(dim) for dim in sorted(order)])


def is_detached(views: Iterable[Handle]) -> bool:
    return any(view.how.op is aten.detach.default for view in views)


def require_distinct_elements(meta: Meta) -> None:
    if not inverses.has_distinct_elements(meta):
        raise Impure("it writes to a tensor whose elements may share an address")


def _end(metas: Iterable[Meta]) -> Any:
    """A position in the storage past every element of these tensors, unless data decides that."""
    ends = []
    for meta in metas:
        spans = [sym_max(n - 1, 0) * step for n, step in zip(meta.shape, meta.strides, strict=True)]
        ends.append(meta.offset + 1 + sym_sum(spans))
    end = reduce(sym_max, ends)
    on_data = isinstance(end, Symbolic) and end._node.symbols & end._node.algebra.unbacked
    return None if on_data else end
