"""The entries of Python state that a graph is right for, and a quick test that they still hold."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import attrgetter, is_not
from types import CellType
from typing import Any

from symshape.bridge.internals.modules import dict_version
from symshape.tracer.calls.holders import MISSING, Holder, same
from symshape.tracer.state.effects import Edit
from symshape.tracer.state.surroundings import Surroundings
from symshape.tracer.state.tables import Table, entry_name

_contents, _code = attrgetter("cell_contents"), attrgetter("__code__")


@dataclass(slots=True)
class Reliance:
    """The entries of one holder that a graph is right for."""

    owner: Any
    attribute: bool
    name: str
    dotted: bool
    values: dict[Any, Any]
    keys: tuple[Any, ...] | None  # all of them in order, if the run could tell
    is_open: bool = False  # whether others may add entries that the run has no name for

    @property
    def holder(self) -> Holder:
        return Holder(self.owner, self.attribute)

    def name_of(self, key: Any) -> str:
        return entry_name(self.name, self.dotted, key)


def reliances(
    around: Surroundings, edits: Sequence[Edit], exempt: Collection[tuple[Table, Any]]
) -> list[Reliance]:
    """`exempt` are the entries that a graph takes as inputs, or keeps as a cache."""
    found, logs = [], {edit.table: edit for edit in edits if edit.is_log}
    excused, edited = {table for table, _ in exempt}, {edit.table for edit in edits}
    for table in around.tables.values():
        if not (table.guarded and (table.whole or table.read or table.is_open)):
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
        if table.is_open and not table.whole and table not in edited:
            keys = tuple(table.holder.keys)  # with those that an import has added meanwhile
        holder = table.owner, table.attribute, table.name, table.dotted
        found.append(Reliance(*holder, values, keys, table.is_open))
    return found


class QuickCheck:
    """The objects that some reliances, functions and empty containers have now.

    Each call compares them again, so they lie in flat lists, which Python walks in C. The entries
    of dicts are compared only after a write to one of them.
    """

    def __init__(
        self, relied_on: Iterable[Reliance], functions: Iterable[Any], empty: Iterable[Any]
    ) -> None:
        self._empty, self._functions = list(empty), list(functions)
        self._objects: list[Any] = []
        self._tables: list[dict[Any, Any]] = []  # one for each of the keys
        self._keys: list[Any] = []
        self._whole_dicts: list[Any] = []
        self._sequences: list[Any] = []  # lists, sets, and the keys of other kinds of dict
        self._cells: list[CellType] = []
        self._others: list[Reliance] = []
        for reliance in relied_on:
            self._add(reliance)
        self._dicts = list({id(t): t for t in self._tables + self._whole_dicts}.values())
        self._versions: list[int] | None = None
        self._classes = list(map(type, self._objects))
        self._codes = list(map(_code, self._functions))
        self._entries, self._items = list(self._entries_now()), list(self._items_now())
        self._sizes = list(map(len, self._whole_dicts))
        self._lengths = list(map(len, self._sequences))

    def _add(self, reliance: Reliance) -> None:
        owner, values, keys = reliance.owner, reliance.values, reliance.keys
        table = reliance.holder.table
        self._objects += [owner] if reliance.attribute else []
        if table is not None:
            whole = table if type(table) is dict else reliance.holder.keys
            if not whole:
                return self._empty.append(whole)
            self._tables += [table] * len(values)
            self._keys += values
            if keys is not None:
                (self._whole_dicts if whole is table else self._sequences).append(whole)
        elif type(owner) is CellType and values.get(None, MISSING) is not MISSING:
            self._cells.append(owner)
        elif type(owner) in (list, set) and keys is not None:
            (self._sequences if keys else self._empty).append(owner)
        elif values or keys is not None:
            self._others.append(reliance)

    def holds(self) -> bool:
        """False may also mean that an equal number or text has taken the place of another."""
        try:
            if self._dicts and (versions := [*map(dict_version, self._dicts)]) != self._versions:
                if _differ(self._entries_now(), self._entries, self._whole_dicts, self._sizes):
                    return False
                self._versions = versions if all(map(dict.__len__, self._dicts)) else None
            return not (
                any(self._empty)
                or (self._objects and [*map(type, self._objects)] != self._classes)
                or (self._functions and [*map(_code, self._functions)] != self._codes)
                or (
                    self._items
                    and _differ(self._items_now(), self._items, self._sequences, self._lengths)
                )
                or (self._others and not all(map(_holds, self._others)))
            )
        except (ValueError, RuntimeError):  # a cell is empty, or another thread adds an item
            return False

    def _entries_now(self) -> Iterable[Any]:
        return chain(map(dict.get, self._tables, self._keys, repeat(MISSING)), *self._whole_dicts)

    def _items_now(self) -> Iterable[Any]:
        return chain(map(_contents, self._cells), *self._sequences)


def _differ(now: Iterable[Any], then: list[Any], containers: list[Any], sizes: list[int]) -> bool:
    return any(map(is_not, now, then)) or [*map(len, containers)] != sizes


def _holds(reliance: Reliance) -> bool:
    now, values, keys = reliance.holder.entries(), reliance.values, reliance.keys
    if keys is not None and tuple(now) != keys:
        return False
    return all(map(same, values.values(), map(now.get, values, repeat(MISSING))))
