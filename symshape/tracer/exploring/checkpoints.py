"""The Python state that one call can change, kept so that the call can run again."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextvars import copy_context
from itertools import compress, count, filterfalse, islice
from operator import ne
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.modules import dict_version
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer.calls.holders import MISSING, Holder, has_items, same
from symshape.tracer.calls.trees import ATOMS
from symshape.tracer.fakes.fake import FakeTensor, set_by_program
from symshape.tracer.state.kinds import PARTS, has_attributes
from symshape.tracer.state.surroundings import Surroundings
from symshape.tracer.state.tables import Table

Entries = dict[Any, Any]


def holders_in(value: Any) -> list[Holder]:
    """Where an object that the run has made keeps what can change."""
    cls: Any = type(value)
    if cls is FunctionType:
        return [Holder(cell) for cell in value.__closure__ or ()]
    found = [Holder(value)] if has_items(value) else []
    is_open = has_attributes(cls) and not issubclass(cls, (type, ModuleType))
    return [*found, Holder(value, True)] if is_open else found


def fixed_parts(value: Any) -> Iterable[Any]:
    cls = type(value)
    if issubclass(cls, (tuple, frozenset)):
        return value  # type: ignore[no-any-return]
    if cls is slice:
        return value.start, value.stop, value.step
    return [getattr(value, name) for name in PARTS.get(cls, ())]


class OlderState:
    """The holders that are older than the run, and which of them it has changed."""

    def __init__(self, around: Surroundings) -> None:
        self.around, self._context = around, copy_context()
        self._seen = 0
        self._plain: list[Table] = []  # those that a version vouches for
        self._dicts: list[Entries] = []
        self._versions: list[int] = []
        self._empty: dict[Table, Entries] = {}
        self._others: list[Table] = []

    def holds(self, value: Any) -> bool:
        """A fake is the run's own, even one that stands for an argument."""
        return type(value) is not FakeTensor and self.around.is_older(value)

    def changes(self) -> dict[Table, Entries]:
        """The entries now of each table that differs."""
        around = self.around
        around.wake_filled()
        new = islice(reversed(around.tables.values()), len(around.tables) - self._seen)
        for table in new:
            if table.live is not None and not table.before:
                self._empty[table] = table.live
            elif table.version is None or table.live is None:
                self._others.append(table)
            else:
                self._plain.append(table)
                self._dicts.append(table.live)
                self._versions.append(table.version)
        self._seen = len(around.tables)
        found = {}
        for at in compress(count(), map(ne, map(dict_version, self._dicts), self._versions)):
            table = self._plain[at]
            if not table.is_untouched() and differs(
                entries := self.own_entries(table), table.before
            ):
                found[table] = entries
            elif self._dicts[at]:  # the writes were another's, or have been taken back
                self._versions[at] = dict_version(self._dicts[at])
        filled = compress(self._empty, self._empty.values())
        for table in filterfalse(Table.is_untouched, (*filled, *self._others)):
            if differs(entries := self.own_entries(table), table.before):
                found[table] = entries
        return found

    def own_entries(self, table: Table) -> Entries:
        """Its entries, as far as the run has changed them."""
        now = table.holder.entries()
        if not table.dotted:
            return now
        keys = [key for key in table.changed_keys(now) if self.around.may_write(table, key)]
        entries = table.before | {key: now.get(key, MISSING) for key in keys}
        return {key: value for key, value in entries.items() if value is not MISSING}

    def in_context(self) -> list[tuple[Any, Any]]:
        """The context variables that the run has set, with their values."""
        before = self._context
        found = [item for item in copy_context().items() if before.get(item[0]) is not item[1]]
        return sorted(found, key=lambda item: id(item[0]))


class _Tensor(NamedTuple):
    """All about a fake tensor that can change."""

    tensor: FakeTensor
    attributes: Entries
    writes: list[int]
    tracked: bool

    @classmethod
    def of(cls, tensor: FakeTensor) -> "_Tensor":
        writes = [memory.writes for memory in tensor._memory.candidates()]
        return cls(tensor, dict(vars(tensor)), writes, tensor._history.tracked)

    def restore(self) -> None:
        tensor = self.tensor
        if tensor._meta is not self.attributes["_meta"]:
            tensor._owner.set_meta(tensor, self.attributes["_meta"])
        vars(tensor).clear()
        vars(tensor).update(self.attributes)
        tensor._history.tracked = self.tracked
        for memory, writes in zip(tensor._memory.candidates(), self.writes, strict=True):
            memory.writes = writes


class Checkpoint:
    """The state of the model, and of all that the run has made and that `roots` lead to.

    `objects` has the latter, each with its position in the search.
    """

    def __init__(self, older: OlderState, roots: Iterable[Any]) -> None:
        self._older, self.tables = older, older.changes()
        self._grad_mode, self.environ = internals.is_grad_enabled(), os.environ.copy()
        self.context = copy_context()  # a variable cannot be unset, so a run takes a copy of this
        self.objects: dict[int, tuple[int, Any]] = {}
        self.holders: list[tuple[Holder, Entries]] = []
        self.tensors: list[_Tensor] = []
        self.can_restore = True  # an iterator cannot go back
        pending = [*roots, *[value for _, value in older.in_context()]]
        for table, entries in self.tables.items():
            pending += [v for key, v in entries.items() if table.before.get(key) is not v]
        for value in pending:
            if type(value) not in ATOMS and id(value) not in self.objects:
                pending += self._add(value)

    def _add(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if issubclass(cls, TORCH_SCALARS) or self._older.holds(value):
            return ()
        if issubclass(cls, (tuple, frozenset)):
            return fixed_parts(value)
        self.objects[id(value)] = len(self.objects), value
        if cls is FakeTensor:
            self.tensors.append(_Tensor.of(value))
            return set_by_program(value).values()
        self.can_restore &= not issubclass(cls, Iterator)
        found = [(holder, holder.entries()) for holder in holders_in(value)]
        self.holders += found
        return [*fixed_parts(value), *(item for _, entries in found for item in entries.values())]

    def restore(self) -> None:
        now = self._older.changes()
        for table in now | self.tables:
            entries = now.get(table, table.before)
            _put_back(table.holder, entries, self.tables.get(table, table.before), table.dotted)
        for holder, entries in self.holders:
            _put_back(holder, holder.entries(), entries, holder.attribute)
        for tensor in self.tensors:
            tensor.restore()
        restore_environ(self.environ)
        with internals.without_torch_function():
            internals.SET_GRAD_ENABLED(self._grad_mode)


def restore_environ(saved: Mapping[str, str]) -> None:
    if os.environ != saved:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update(saved)


def differs(now: Entries, then: Entries) -> bool:
    return [*now] != [*then] or not all(map(same, now.values(), then.values()))


def _put_back(holder: Holder, now: Entries, then: Entries, by_name: bool) -> None:
    if not differs(now, then):
        return
    if by_name or (None in now | then and not isinstance(holder.owner, (dict, set))):
        for key in now | then:
            if now.get(key, MISSING) is not then.get(key, MISSING):
                holder.put(key, then.get(key, MISSING))
    else:
        holder.fill(then.items())
