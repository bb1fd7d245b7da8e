"""What one run read from the Python state around it, and what it changed there."""

from collections.abc import Collection
from itertools import filterfalse
from typing import Any, NamedTuple

from symshape.tracer.calls.holders import MISSING
from symshape.tracer.calls.trees import contents
from symshape.tracer.calls.writes import Change
from symshape.tracer.fakes.fake import TRACED_TYPES
from symshape.tracer.state.surroundings import Surroundings
from symshape.tracer.state.tables import Table


class Edit(NamedTuple):
    """A table that the run changed, with its entries now and the keys that differ."""

    table: Table
    now: dict[Any, Any]
    keys: list[Any]
    fills: bool

    @property
    def is_log(self) -> bool:
        return self.table.is_log and (not self.fills or self._appends)

    @property
    def _appends(self) -> bool:
        before = self.table.before
        return type(self.table.owner) is list and before.keys().isdisjoint(self.keys)

    @property
    def outdated(self) -> list[Any]:
        """The changed keys that the run may have read first, and so a later run may read too."""
        table = self.table
        return [] if self.is_log else [k for k in self.keys if table.whole or k in table.read]

    def rows(self, cached: Collection[tuple[Table, Any]]) -> list[tuple[Any, ...]]:
        table, now = self.table, self.now
        if self.fills and self.is_log:
            return [(Change.EXTEND, *table.holder, [now[key] for key in self.keys])]
        if self.fills:
            return [(Change.FILL, *table.holder, list(now.items()))]
        return [
            (
                Change.CACHE,
                *table.holder,
                key,
                value,
                table.before.get(key, MISSING),
                table.name_of(key),
            )
            if (table, key) in cached
            else (Change.SET, *table.holder, key, value)
            for key in self.keys
            for value in [now.get(key, MISSING)]
        ]


def edits_in(around: Surroundings) -> list[Edit]:
    edits = []
    around.wake_filled()
    for table in filterfalse(Table.is_untouched, list(around.tables.values())):
        now = table.holder.entries()
        keys = table.changed_keys(now)
        keys = [key for key in keys if around.may_write(table, key) or _is_traced(now.get(key))]
        if (
            keys
            and table.may_grow
            and not any(k in table.before or _is_traced(now[k]) for k in keys)
        ):
            continue
        fills = bool(keys or len(now) > 1) and table.needs_filling(now)
        if keys or fills:
            edits.append(Edit(table, now, keys, fills))
    return edits


def restore(around: Surroundings, keeps_logs: bool) -> None:
    """Takes back what the run changed. The writes of other threads stay.

    With `keeps_logs`, so does what it only added to a list or a dict outside the model.
    """
    for edit in edits_in(around) if around.may_differ else ():
        if not (keeps_logs and edit.is_log and edit.table.is_outside):
            put_back(edit, edit.table.before)


def put_back(edit: Edit, entries: dict[Any, Any]) -> None:
    table = edit.table
    if edit.fills or (isinstance(table.owner, dict) and table.whole and not table.dotted):
        table.holder.fill(entries.items())
    else:
        for key in edit.keys:
            if table.holder.get(key) is not entries.get(key, MISSING):
                table.holder.put(key, entries.get(key, MISSING))


def _is_traced(value: Any) -> bool:
    return any(issubclass(type(item), TRACED_TYPES) for item in contents(value))
