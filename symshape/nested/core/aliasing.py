"""Views and in-place operations.

Views share memory through their values, but autograd sees only unrelated wrappers. So a view
remembers its base and how to derive it again. A write goes to the values of the root, where dense
autograd records it, and then every wrapper of that memory takes on the new history.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from symshape.bridge.internals import compiled_writes, subclass
from symshape.bridge.internals.subclass import shares_storage, without_torch_function
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import name_of, unsupported
from symshape.nested.core.tensor import (
    OFFSET_NAMES,
    NestedTensor,
    gradient_values,
    read_values,
    unwrap,
    wrap,
)
from symshape.nested.core.watching import CopyOf, Watch, is_trainable_leaf

View = Callable[[Tensor], Tensor]


class ViewOf:
    """Some values are `view` of the values of `base`, which is jagged or a user's dense tensor."""

    __slots__ = ("base", "history", "view")

    def __init__(self, base: Tensor, view: View) -> None:
        self.base, self.view = base, view
        self.history = None if isinstance(base, NestedTensor) else base.grad_fn

    def catch_up(self, tensor: NestedTensor) -> None:
        """Notices a write to a dense base, which does not pass through this module."""
        base = self.base
        if isinstance(base, NestedTensor):
            if base._origin is not None:
                base._origin.catch_up(base)
        elif base.grad_fn is not self.history and not is_trainable_leaf(tensor):
            self.history = base.grad_fn
            _rebase(tensor, self.view(base))


def keep_in_step(copy: Tensor, source: NestedTensor, select: Any, put: Any = None) -> None:
    """`copy` is `select(source)`. A jagged one needs `put`, which writes it back."""
    link, watch = CopyOf(copy, source, select, put), watch_of(source)
    watch.link(link)
    if isinstance(copy, NestedTensor):
        copy._origin, copy._source, copy._watch = None, link, watch
    else:
        watch.keep(link, copy)
        watch.add(copy)


def detached(tensor: NestedTensor, detach: Callable[[Any], Any]) -> NestedTensor:
    """`detach(tensor)`, which passes writes on as `tensor` does, and keeps no history alive."""
    with without_torch_function():
        result: NestedTensor = detach(tensor)
    if name_of(detach) == "detach":
        # As in torch, it shares the version counter. Below autograd it got one of its own.
        result._values = tensor._values.detach()
    origin, link, result._watch = tensor._origin, tensor._source, watch_of(tensor)
    if link is not None:
        keep_in_step(result, detached(link.source, Tensor.detach), link.select, link.put)
    elif origin is not None and is_kept_in_step(tensor):
        assert isinstance(origin.base, NestedTensor)
        result._origin = ViewOf(detached(origin.base, detach), origin.view)
    return result


def is_tied(tensor: NestedTensor) -> bool:
    """Whether a write to `tensor` has to do more than change its values and its own history."""
    watch = tensor._watch
    copied = watch is not None and (watch.links() or watch.memories())
    return bool(tensor._origin or tensor._views or copied)


def is_behind(tensor: NestedTensor) -> bool:
    """Whether `tensor` has yet to catch up with a write to a plain tensor."""
    if tensor._watch and any(link.is_stale() for link in tensor._watch.links()):
        return True
    origin = _root(tensor)._origin
    return origin is not None and origin.base.grad_fn is not origin.history


def is_kept_in_step(tensor: NestedTensor) -> bool:
    return _root(tensor)._source is not None


def watch_of(tensor: NestedTensor) -> Watch:
    """One serves a tensor and all its views and slices, since any of them would miss a write."""
    if tensor._watch is None:
        tensor._watch = Watch()
    return tensor._watch


def derive(
    base: NestedTensor, compute: Callable[[Tensor], Any], packing: Packing, same_ok: bool = False
) -> Any:
    """Wraps `compute(values)`, which is a tensor or a tuple of them, and may be a view.

    With `same_ok`, gives `base` itself where torch gives back the very values.
    """
    values = unwrap(base)
    result = compute(values)
    if same_ok and result is values:
        return base
    if isinstance(result, Tensor):
        return _adopt(base, result, compute, packing)
    parts = [
        _adopt(base, part, lambda v, i=i: compute(v)[i], packing)  # type: ignore[misc]
        for i, part in enumerate(result)
    ]
    return type(result)(parts)


def _adopt(base: NestedTensor, values: Tensor, view: View, packing: Packing) -> NestedTensor:
    tensor = wrap(values, packing)
    if shares_storage(values, base._values):
        tensor._origin, tensor._watch = ViewOf(base, view), watch_of(base)
        if base._views is None:
            base._views = WeakValueDictionary()
        base._views[id(tensor)] = tensor
    return tensor


def wrap_shared(dense: Tensor, view: View, packing: Packing) -> NestedTensor:
    """A jagged tensor over a view of a user's tensor."""
    values = view(dense)
    # An alias of our own, so that the user's requires_grad_() or t_() cannot reach it.
    if not values.requires_grad and not torch.compiler.is_exporting():
        values = values.detach()
    tensor = wrap(values, packing)
    if torch.is_grad_enabled():
        tensor._origin = ViewOf(dense, view)
    return tensor


def expose(tensor: NestedTensor) -> Tensor:
    """The values of `tensor` for a user, who may write to them or keep them across a write."""
    values = unwrap(tensor)
    if torch.compiler.is_exporting():
        return values
    if values.requires_grad:
        guarded: Tensor = _ReadOnlyView.apply(values)
        return guarded
    if not torch.is_grad_enabled():
        return values.detach()
    # No history yet. One dense tensor becomes the root, to collect what a later write brings.
    origin = tensor._origin
    if origin is None:
        origin = tensor._origin = ViewOf(values.detach(), lambda root: root)
    root = expose(origin.base) if isinstance(origin.base, NestedTensor) else origin.base
    return values.detach() if root.requires_grad else origin.view(root.view_as(root))


def expose_parts(tensor: NestedTensor, split: Callable[[Tensor], Any]) -> Any:
    """Views of `expose(tensor)`. In torch, the row of a slice is a view of the source too."""
    values = expose(tensor)
    parts = split(values)
    if is_kept_in_step(tensor):
        watch_of(tensor).add(values)
        for part in [parts] if isinstance(parts, Tensor) else parts:
            watch_of(tensor).keep(tensor, part)
    return parts


def mutate(tensor: NestedTensor, write: Callable[[Tensor], object], *sources: Any) -> NestedTensor:
    """Runs `write`, which reads `sources`, on the values of `tensor`, and gives `tensor` back."""
    if tensor._watch:
        tensor._watch.catch_up()
        with tensor._watch.paused():
            return mutate(tensor, write, *sources)
    origin = tensor._origin
    with without_torch_function():
        tracked = any(getattr(item, "requires_grad", False) for item in (tensor, *sources))
    recording = torch.is_grad_enabled() and not torch.compiler.is_exporting()
    if subclass.is_symbolic(tensor._values):
        compiled_writes.prepare_for_changed_inputs(OFFSET_NAMES)
    if not recording or (origin is None and not tracked):
        write(tensor._values)
        _pass_on(tensor)
    elif is_trainable_leaf(tensor):
        raise unsupported(
            "an in-place operation on a leaf that requires grad, or on a view of one",
            "Use the out-of-place operation, or torch.no_grad()",
        )
    elif origin is not None and isinstance(origin.base, NestedTensor):
        mutate(origin.base, lambda values: write(origin.view(values)), *sources)
    else:
        if origin is None:
            values = unwrap(tensor)
            values = values if values.requires_grad else values.detach()
            write(values)
            if values.requires_grad:
                _rebase(tensor, values)
        else:
            write(origin.view(origin.base))
            origin.catch_up(tensor)
        _pass_on(tensor)
    torch.autograd.graph.increment_version(tensor)
    return tensor


def rebind(tensor: NestedTensor, other: NestedTensor) -> None:
    """Gives `tensor` the memory of `other`. Its views and slices stay with the old memory."""
    for view in list((tensor._views or {}).values()):
        view._origin = None
    for link in watch_of(tensor).links():
        if link.source is tensor:
            link.source = detached(tensor, Tensor.detach)
    tensor._origin = tensor._views = tensor._source = None
    tensor._values, tensor._watch = read_values(other), None


def _root(tensor: NestedTensor) -> NestedTensor:
    while tensor._origin is not None and isinstance(tensor._origin.base, NestedTensor):
        tensor = tensor._origin.base
    return tensor


def _pass_on(tensor: NestedTensor) -> None:
    """Takes a write to what `tensor` was copied from, and to what was copied from it."""
    root = _root(tensor)
    if root._source is not None:
        root._source.write_back()
    for link in root._watch.links() if root._watch is not None else ():
        if shares_storage(link.source._values, root._values):
            link.refresh()


def _rebase(tensor: NestedTensor, values: Tensor) -> None:
    """Gives `tensor` the history of `values`, and its views the history of `tensor`."""
    _Rebase.apply(tensor, values)
    for view in list((tensor._views or {}).values()):
        assert view._origin is not None
        if not is_trainable_leaf(view):
            _rebase(view, view._origin.view(unwrap(tensor)))


class _Rebase(torch.autograd.Function):
    """An in-place step that gives a jagged tensor the history of its new values."""

    @staticmethod
    def forward(ctx: Any, tensor: NestedTensor, values: Tensor) -> NestedTensor:
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(tensor)
        ctx.packing = tensor._packing
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: NestedTensor | None) -> tuple[None, Tensor | None]:
        return None, gradient_values(gradient, ctx.packing)


class _ReadOnlyView(torch.autograd.Function):
    """A view that cannot be written to.

    Torch refuses writes to a view made here, and its use after a write to the same memory.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient
