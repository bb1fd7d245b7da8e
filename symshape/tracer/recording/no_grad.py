"""Views that a program takes under `torch.no_grad()`, and then uses outside it.

The graph runs such a block on detached tensors. That is exact for new tensors and for writes. But a
view still requires grad if its base does, and `contiguous` may return the very tensor with its
history. So a call whose view leaves the block is changed to run under `no_grad` itself.
"""

from operator import getitem
from typing import Any, NamedTuple

from torch import fx

from symshape.tracer import runtime
from symshape.tracer.fakes.fake import FakeTensor, History
from symshape.tracer.ir.info import describe, info_of
from symshape.tracer.ir.meta import Sharing
from symshape.tracer.ir.reads import Read


class _DetachedView(NamedTuple):
    """A view of a detached operand."""

    detached: fx.Node  # the operand that stands for its source
    source: fx.Node
    tracked: bool  # whether the example's source requires grad
    sure: bool  # whether it is a view for every layout


def _call_of(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0] if node.target is getitem else node


class NoGradViews:
    """The views that one run has taken under `no_grad`."""

    def __init__(self) -> None:
        self.is_in_use = False  # until then, nothing has run under `no_grad`
        self._views: dict[fx.Node, _DetachedView] = {}
        self._new: set[fx.Node] = set()  # tensors that require no grad, whatever the inputs do
        self._released_unsure = False

    def note_new(self, tensor: FakeTensor) -> None:
        self.is_in_use = True
        self._new.add(tensor._source)

    def note_view(self, tensor: FakeTensor, sharing: Sharing, tracked: bool) -> None:
        """`tensor` comes from a detached operand. `tracked` is for the tensor behind that."""
        alias = info_of(tensor._source).alias
        detached = next(n for n in _call_of(tensor._source).all_input_nodes if n.name == alias)
        source = detached.all_input_nodes[0]
        if source in self._new and not tracked:
            return self.note_new(tensor)
        self.is_in_use, parent = True, self._views.get(source)
        sure = sharing is Sharing.VIEW and (parent is None or parent.sure)
        self._views[tensor._source] = _DetachedView(detached, source, tracked, sure)
        if tracked and sharing is not Sharing.VIEW:
            tensor._history = History(True)  # a gradient may pass through it

    def release(self, node: fx.Node, read: set[Read]) -> None:
        """`node` is used where autograd records, or returned."""
        self._new.discard(node)  # a write may now give it a history
        while view := self._views.get(node):
            if not view.tracked:
                read.add(Read.REQUIRES_GRAD)
                return
            self._released_unsure |= not view.sure
            call = _call_of(node)
            call.replace_input_with(view.detached, view.source)
            for given in (call, *call.users):  # each part of a `split` has lost that operand
                if info_of(given).alias == view.detached.name:
                    describe(given, alias=view.source.name)
            if call.target is not runtime.without_grad:
                op: Any = call.target
                call.target, call.args = runtime.without_grad, (op, *call.args)
            node = view.source

    def holds(self, node: fx.Node) -> bool:
        """Whether it is a view that has not been released."""
        return node in self._views

    def is_in_doubt(self, tensor: FakeTensor) -> bool:
        """Whether a tensor that seems to require grad may owe that to what is in fact a copy."""
        view = self._views.get(tensor._source)
        if view is not None and not view.sure:
            return True
        return self._released_unsure and tensor._source.op != "placeholder"
