"""What one path through a call leaves behind: a structure, and the sizes that stand in it."""

import os
from collections.abc import Callable
from typing import Any

import torch

from symshape.bridge.internals import tracing as internals
from symshape.bridge.scalars import TORCH_SCALARS, Scalars
from symshape.shapes.sizes import Size
from symshape.tracer.calls.constants import TORCH_NAMES
from symshape.tracer.calls.holders import MISSING, Holder, same
from symshape.tracer.calls.trees import ATOMS
from symshape.tracer.exploring.checkpoints import (
    Checkpoint,
    Entries,
    OlderState,
    differs,
    fixed_parts,
    holders_in,
)
from symshape.tracer.fakes.contents import constant_of, contents_of
from symshape.tracer.fakes.fake import FakeTensor, set_by_program
from symshape.tracer.ir.meta import Meta


class Effects:
    """The result of a call, and what it has changed since `entry`.

    What follows the call cannot tell two paths apart that have the same `structure`, except by the
    `sizes`. With `replace`, each of those is exchanged in place, by its position. `is_final` says
    that the result leaves the graph, so its tensors and ints count for their values alone.
    """

    def __init__(
        self,
        result: Any,
        entry: Checkpoint,
        older: OlderState,
        scalars: Scalars,
        replace: Callable[[int], Size] | None = None,
        is_final: bool = False,
    ) -> None:
        self._entry, self._older, self._scalars, self._replace = entry, older, scalars, replace
        self._tokens: list[Any] = [internals.is_grad_enabled()]
        self._made: dict[int, tuple[int, Any]] = {}
        self._memories: dict[Any, int] = {}
        self.sizes: list[Size] = []
        self.plain: dict[int, int] = {}  # the ints among them that are no part of a tensor
        self.tensors: list[FakeTensor] = []
        self.changed: list[Any] = []  # the keys of the entries of state that it has changed
        self._by_value = is_final
        self.result = self._visit(result)
        self._by_value, self.of_result = False, len(self._tokens)
        now = older.changes()
        for table in sorted(now | entry.tables, key=id):
            then = entry.tables.get(table, table.before)
            self._changes(table, table.holder, then, now.get(table, table.before))
        for position, (holder, then) in enumerate(entry.holders):
            self._changes(position, holder, then, holder.entries())
        for tensor, attributes, writes, tracked in entry.tensors:
            is_written = writes != [m.writes for m in tensor._memory.candidates()]
            if differs(vars(tensor) | _NOTES, attributes | _NOTES) or (
                tracked != tensor._history.tracked or (is_written and tensor._contents)
            ):
                self._tokens.append(entry.objects[id(tensor)][0])
                self._tensor(tensor)
        for variable, value in older.in_context():
            self._tokens.append(id(variable))
            self._visit(value, is_key=True)
        self._tokens.append(frozenset(os.environ.copy().items() ^ entry.environ.items()))
        self.structure = tuple(self._tokens)

    def _changes(self, name: Any, holder: Holder, then: Entries, now: Entries) -> None:
        if not differs(now, then):
            return
        self._tokens.append(("changes", name))
        if not holder.attribute:
            self._keys(now)
        for key in then | now:
            value = now.get(key, MISSING)
            if not same(value, then.get(key, MISSING)):
                self._keys([key])
                self.changed.append(key)
                self._entry_at(holder, key, value)

    def _keys(self, keys: Any) -> None:
        self._tokens.append(len(keys))
        for key in keys:
            if type(key) in ATOMS:
                self._tokens.append((type(key), key))
            else:
                self._visit(key, is_key=True)

    def _entry_at(self, holder: Holder, key: Any, value: Any) -> None:
        other = self._visit(value, is_key=isinstance(holder.owner, set))
        if other is not value:
            holder.put(key, other)

    def _visit(self, value: Any, is_key: bool = False) -> Any:
        """Gives `value`, or the one that replaces it. A key is never replaced."""
        cls, add = type(value), self._tokens.append
        if (cls is int or issubclass(cls, torch.SymInt)) and not is_key:
            add(int)
            if cls is int and not self._by_value:
                self.plain[len(self.sizes)] = value
            own = self._scalars.from_torch(value)
            size = self._size(own)
            return value if size is own else self._scalars.to_torch(size)
        if issubclass(cls, TORCH_SCALARS):
            add(self._scalars.expression(value))
        elif cls in ATOMS or cls is range or cls in TORCH_NAMES:
            add((cls, repr(value)))
        elif self._by_value and cls is FakeTensor and not (is_key or set_by_program(value)):
            return self._as_value(value)
        elif value is MISSING or self._older.holds(value):
            add(("older", id(value)))
        elif issubclass(cls, tuple):
            add((cls, len(value)))
            items = [self._visit(item, is_key) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return cls._make(items) if hasattr(cls, "_make") else cls(items)
        elif known := self._entry.objects.get(id(value)):
            add(("given", known[0]))
        elif known := self._made.get(id(value)):
            add(("again", known[0]))
        else:
            self._made[id(value)] = len(self._made), value
            self._new_object(value)
        return value

    def _as_value(self, tensor: FakeTensor) -> FakeTensor:
        meta = tensor._meta
        self._tokens += [meta.dtype, meta.device, meta.rank]
        shape = list(map(self._size, meta.shape))
        if self._replace:
            source, meta = tensor._source, meta.new(shape, order=meta.order, certain=False)
            with internals.without_dispatch_modes(), internals.without_torch_function():
                tensor = tensor._owner.fake(meta, tensor._memory, tensor._history)
            tensor._source = source
        self.tensors.append(tensor)
        return tensor

    def _new_object(self, value: Any) -> None:
        self._tokens.append(getattr(value, "__code__", None) if callable(value) else None)
        self._tokens.append(type(value))
        if type(value) is FakeTensor:
            return self._tensor(value)
        parts, holders = list(fixed_parts(value)), holders_in(value)
        if isinstance(value, torch.Tensor) or not (parts or holders):  # it equals no other
            self._tokens.append(("older", id(value)) if isinstance(value, type) else object())
        for part in parts:
            self._visit(part, is_key=True)
        for holder in holders:
            self._keys(entries := holder.entries())
            for key, item in entries.items():
                self._entry_at(holder, key, item)

    def _size(self, size: Size) -> Size:
        self.sizes.append(size)
        return self._replace(len(self.sizes) - 1) if self._replace else size

    def _tensor(self, tensor: FakeTensor) -> None:
        meta, contents = tensor._meta, contents_of(tensor)
        self.tensors.append(tensor)
        layout = meta.order if meta.dense else meta.rank
        self._tokens += [meta.dtype, meta.device, layout, meta.certain, tensor._history.tracked]
        shape, offset = list(map(self._size, meta.shape)), self._size(meta.offset)
        strides = None if meta.dense else list(map(self._size, meta.strides))
        extremes, ramp = contents.extremes, contents.ramp
        if extremes or ramp or contents.compute:  # a write through another tensor would end them
            memories = self._memories
            self._tokens.append(memories.setdefault(tensor._memory, len(memories)))
        constant = constant_of(tensor)
        with internals.without_dispatch_modes(), internals.without_torch_function():
            self._tokens.append(None if constant is None else repr(constant.tolist()))
        self._tokens += [bool(extremes), ramp and ramp[1], contents.are_met]
        extremes = extremes and (self._size(extremes[0]), self._size(extremes[1]))
        ramp = ramp and (self._size(ramp[0]), ramp[1])
        if self._replace:
            order = meta.order if meta.dense else None
            options = {
                "order": order,
                "strides": strides,
                "offset": offset,
                "certain": meta.certain,
            }
            tensor._owner.set_meta(tensor, Meta(shape, meta.dtype, meta.device, **options))  # type: ignore[arg-type]
            if extremes or ramp:
                tensor._contents = contents._replace(extremes=extremes, ramp=ramp)
        self._keys(attributes := set_by_program(tensor))
        for key, item in attributes.items():
            self._entry_at(Holder(vars(tensor)), key, item)


_NOTES = {"_twins": None, "_recipe": None}  # what an operator may note on its argument
