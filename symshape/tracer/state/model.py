"""Guards on the Python state that a run read, and on the tensors that its graph holds."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, repeat
from operator import attrgetter, getitem, is_not
from typing import Any, NamedTuple

import torch

from symshape.bridge.internals import modules as internals
from symshape.tracer.calls.holders import MISSING, Holder, same
from symshape.tracer.calls.trees import ATOMS
from symshape.tracer.state.effects import Edit
from symshape.tracer.state.surroundings import Surroundings
from symshape.tracer.state.tables import Table, entry_name

_code = attrgetter("__code__")


@dataclass(slots=True)
class Reliance:
    """The entries of one holder that a graph is right for."""

    owner: Any
    attribute: bool
    name: str
    dotted: bool
    values: dict[Any, Any]
    keys: tuple[Any, ...] | None  # all of them in order, if the run could tell

    @property
    def holder(self) -> Holder:
        return Holder(self.owner, self.attribute)

    def name_of(self, key: Any) -> str:
        return entry_name(self.name, self.dotted, key)


class Difference(NamedTuple):
    """An entry that no longer is what a trace relies on."""

    name: str
    then: Any
    now: Any


def reliances(
    around: Surroundings, edits: Sequence[Edit], exempt: Collection[tuple[Table, Any]]
) -> list[Reliance]:
    """`exempt` are the entries that a graph takes as inputs, or keeps as a cache."""
    found, logs = [], {edit.table: edit for edit in edits if edit.is_log}
    excused = {table for table, _ in exempt}
    for table in around.tables.values():
        if not (table.guarded and (table.whole or table.read)):
            continue
        before, whole = table.before, table.whole and not table.may_grow
        values = before if table.whole else {key: before.get(key, MISSING) for key in table.read}
        if log := logs.get(table):
            # A key that was set to the value that it had shows no change to repeat.
            unseen = {} if log.fills else values
            values, whole = {k: v for k, v in unseen.items() if k not in log.keys}, False
        elif table in excused:
            values = {key: v for key, v in values.items() if (table, key) not in exempt}
            whole = whole and all(key in before for t, key in exempt if t is table)
        keys = tuple(before) if whole else None
        found.append(Reliance(table.owner, table.attribute, table.name, table.dotted, values, keys))
    return found


class ModelState:
    """What a trace relies on besides its arguments.

    Checking it is a few passes over flat lists, since that happens in every call.
    """

    def __init__(
        self,
        tensors: Mapping[str, torch.Tensor],
        relied_on: Sequence[Reliance] = (),
        codes: Mapping[Any, Any] | None = None,
        empty: Sequence[Any] = (),
        named: Collection[str] = (),
    ) -> None:
        """`empty` are the tables of hooks and of members that modules must not fill.

        Others mark tensors as they go, so a new attribute counts there only if it is `named`.
        """
        self._empty, self._named = empty, named
        self.tensors, self.relied_on, self._codes = dict(tensors), relied_on, dict(codes or {})
        self.problem: str | None = None  # why no call can be served
        self._tensors = tuple(tensors.values())
        self._described = list(map(_describe, self._tensors))
        self._tracked = [tensor.requires_grad for tensor in self._tensors]
        self._unchanged = internals.unchanged_test(self._tensors)
        self._strides = [tensor.stride() for tensor in self._tensors]
        self._offsets = [tensor.storage_offset() for tensor in self._tensors]
        self._objects = [r.owner for r in relied_on if r.attribute]
        self._classes = list(map(type, self._objects))
        has_modules = any(issubclass(cls, torch.nn.Module) for cls in set(self._classes))
        self._global_hooks = internals.global_hooks() if has_modules else None
        self._flat: _Flat | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> ModelState:
        """It watches the copies of the modules, which have the copies of the graph's weights."""
        copy.deepcopy([o for o in self._objects if isinstance(o, torch.nn.Module)], memo)
        tensors = copy.deepcopy(self.tensors, memo)

        def copied(value: Any) -> Any:
            return memo.get(id(value), value)

        relied_on = [
            replace(r, owner=copied(r.owner), values={k: copied(v) for k, v in r.values.items()})
            if id(r.owner) in memo
            else r
            for r in self.relied_on
        ]
        duplicate = ModelState(
            tensors, relied_on, self._codes, list(map(copied, self._empty)), self._named
        )
        duplicate.problem = self.problem
        return duplicate

    def refusal(self, requires_grad: bool, layout: bool, offsets: bool) -> str | None:
        """The flags say which properties of the tensors matter to the graph."""
        if problem := self.problem or self.changed_state():
            return problem
        if offsets and [tensor.storage_offset() for tensor in self._tensors] != self._offsets:
            return "a tensor of the model has changed its storage offset since tracing"
        if self._unchanged(*self._tensors):
            return None
        for index, (name, tensor) in enumerate(self.tensors.items()):
            if _describe(tensor) != self._described[index]:
                return f"{name} has changed its shape, dtype or device since tracing"
            if requires_grad and tensor.requires_grad != self._tracked[index]:
                return f"{name} has changed requires_grad since tracing"
            if layout and tensor.stride() != self._strides[index]:
                return f"{name} has changed its strides since tracing"
        self._unchanged = internals.unchanged_test(self._tensors)  # the change does not matter
        return None

    def changed_state(self) -> str | None:
        flat = self._flat = self._flat or _Flat(self.relied_on)
        if not flat.holds():
            for difference in self.differences():
                return _in_words(*difference)
            for r in self.relied_on:
                if r.keys is None or (keys := tuple(r.holder.entries())) == r.keys:
                    continue
                is_tensor = isinstance(r.owner, torch.Tensor)
                if is_tensor and not any(key in self._named for key in set(keys) ^ set(r.keys)):
                    r.keys, self._flat = keys, None
                else:
                    return (
                        f"{r.name or 'the model'} has gained, lost or moved an item since tracing"
                    )
            flat.accept_equal_values()
        if any(self._empty):
            filled = next(filter(None, self._empty))
            found = ((r, k) for r in self.relied_on for k, v in r.values.items() if v is filled)
            name = next((r.name_of(key) for r, key in found), "a module")
            return f"{name} has gained a member or a hook since tracing"
        if (classes := list(map(type, self._objects))) != self._classes:
            owner = next(compress(self._objects, map(is_not, classes, self._classes)))
            name = next(r.name for r in self.relied_on if r.owner is owner)
            return f"{name or 'the model'} has changed its class since tracing"
        for function in compress(
            self._codes, map(is_not, map(_code, self._codes), self._codes.values())
        ):
            return f"the code of {function.__qualname__} has changed since tracing"
        hooks = self._global_hooks
        if hooks is not None and (hooks or any(internals.GLOBAL_HOOKS)):  # noqa: SIM102
            if internals.global_hooks() != hooks:
                return "a hook on all modules has been added or removed since tracing"
        return None

    def differences(self) -> Iterator[Difference]:
        for r in self.relied_on:
            now = r.holder.table if r.holder.table is not None else r.holder.entries()
            for key, then in r.values.items():
                if not same(then, dict.get(now, key, MISSING)) and (r.keys is None or key in now):
                    yield Difference(r.name_of(key), then, now.get(key, MISSING))


class _Flat:
    """Reliances in the form in which Python can compare them without a loop of its own."""

    def __init__(self, relied_on: Sequence[Reliance]) -> None:
        self._empty: list[Any] = []
        self._ordered: list[Any] = []
        self._orders: list[tuple[Any, ...]] = []
        self._others: list[Reliance] = []
        self._lists: list[list[Any]] = []
        by_key, by_index = list[tuple[Any, Any, Any]](), list[tuple[Any, Any, Any]]()
        for reliance in relied_on:
            owner, values, keys = reliance.owner, reliance.values, reliance.keys
            table = reliance.holder.table
            if table is None and (reliance.attribute or type(owner) is not list):
                self._others.append(reliance)
            elif keys == () and not values:
                self._empty.append(owner if table is None else table)
            elif table is None:
                self._lists += [] if keys is None else [owner]
                by_index += [(owner, index, value) for index, value in values.items()]
            else:
                by_key += [(table, key, value) for key, value in values.items()]
                if keys is not None:
                    self._ordered.append(table)
                    self._orders.append(keys)
        lengths = {id(r.owner): len(r.keys) for r in relied_on if r.keys}
        self._lengths = [lengths[id(items)] for items in self._lists]
        self._tables, self._keys, self._values = (
            map(list, zip(*by_key, strict=True)) if by_key else ([], [], [])
        )
        self._sequences, self._indices, self._items = (
            map(list, zip(*by_index, strict=True)) if by_index else ([], [], [])
        )

    def holds(self) -> bool:
        """False may also mean that an equal number or text has taken the place of another."""
        return not (
            any(self._empty)
            or any(map(is_not, self._values_now(), self._values))
            or list(map(tuple, self._ordered)) != self._orders
            or list(map(len, self._lists)) != self._lengths
            or any(map(is_not, map(getitem, self._sequences, self._indices), self._items))
            or not all(map(_holds, self._others))
        )

    def accept_equal_values(self) -> None:
        found = zip(self._values, self._values_now(), strict=True)
        self._values = [now if same(then, now) else then for then, now in found]

    def _values_now(self) -> Iterator[Any]:
        return map(dict.get, self._tables, self._keys, repeat(MISSING))


def _holds(reliance: Reliance) -> bool:
    now, values, keys = reliance.holder.entries(), reliance.values, reliance.keys
    if keys is not None and tuple(now) != keys:
        return False
    return all(map(same, values.values(), map(now.get, values, repeat(MISSING))))


def _in_words(name: str, then: Any, now: Any) -> str:
    module, _, attribute = name.rpartition(".")
    if attribute == "training":
        return f"{module or 'the model'} has switched between train() and eval() since tracing"
    if then is MISSING or now is MISSING:
        return f"{name} has been {'set' if then is MISSING else 'deleted'} since tracing"
    if {type(then), type(now)} <= ATOMS - {bytes}:
        return f"{name} is {reprlib.repr(now)}, but was {reprlib.repr(then)} while tracing"
    if isinstance(then, (bytes, tuple)):
        return f"{name} has changed since tracing"
    return f"{name} has been replaced by another object since tracing"


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
