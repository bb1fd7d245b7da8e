"""One holder of state as a run found it, and what the run did with it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, repeat
from operator import is_not
from types import CellType
from typing import Any

from symshape.bridge.internals.modules import dict_version
from symshape.tracer.calls.holders import MISSING, Holder, same, table_of
from symshape.tracer.fakes.bytecode import only_adds_to
from symshape.tracer.state.attributes import HOOKS
from symshape.tracer.state.mentions import APPENDS, Site

# Python and symshape put these on a class as they go.
PASSING = frozenset({*HOOKS, "__slotnames__", "__annotations__", "__annotations_cache__"})

# How a value was come by: a name, or the key at which a table holds it.
Route = str | tuple["Table", Any]


def entry_name(holder: str, dotted: bool, key: Any) -> str:
    if dotted:
        return f"{holder}.{key}" if holder else str(key)
    return holder if key is None else f"{holder}[{key!r}]"


def route_name(route: Route) -> str:
    return route if isinstance(route, str) else route[0].name_of(route[1])


def is_installed(module_globals: dict[str, Any]) -> bool:
    return "-packages" in str(module_globals.get("__file__"))


def is_in_a_package(route: Route) -> bool:
    """Whether it starts at the globals of an installed package."""
    while not isinstance(route, str):
        table, route = route[0], route[0].route
        if "__spec__" in table.before:
            return is_installed(table.before)
    return False


class Table:
    """The entries that a `Holder` had when a run could first reach it, and those that it read.

    An argument's tables are not `guarded`, since each call brings its own.
    """

    members: Sequence[Table] = ()  # for the attributes of a module, its tables of members
    whole = False  # whether the run may have seen every entry, and their order
    is_open = False  # whether an entry can be sought unseen, by a name that the code has
    sites: frozenset[Site | None] = frozenset()  # where code got the container. None is elsewhere.
    foreign: frozenset[Any] = frozenset()  # the keys that other threads assigned to
    version: int | None = None  # that of a plain dict when it had the entries `before`

    def __init__(
        self, owner: Any, attribute: bool, route: Route, guarded: bool, dotted: bool
    ) -> None:
        self.owner, self.attribute, self.route, self.guarded = owner, attribute, route, guarded
        self.dotted = dotted or attribute  # whether a key is written as an attribute
        self.read: dict[Any, None] = {}
        self.live = live = table_of(owner, attribute)
        if type(live) is dict:
            self.version = dict_version(live) if live else None
            self.before = live.copy()
        else:
            self.before = self.holder.entries() if live is None or len(live) else {}

    def was_empty(self) -> None:
        """It is made late, for a container that the run found empty."""
        self.before, self.whole, self.version = {}, True, None

    @property
    def holder(self) -> Holder:
        return Holder(self.owner, self.attribute)

    @property
    def name(self) -> str:
        return route_name(self.route)

    def name_of(self, key: Any) -> str:
        return entry_name(self.name, self.dotted, key)

    @property
    def is_log(self) -> bool:
        """Whether code only adds to the container, and so cannot tell what it held."""
        return bool(self.sites) and all(
            site and (site is APPENDS or only_adds_to(*site)) for site in self.sites
        )

    @property
    def may_grow(self) -> bool:
        """Whether it is a global of an installed package, such as a registry."""
        if isinstance(self.route, str) or "__spec__" not in self.route[0].before:
            return False
        return is_installed(self.route[0].before) and isinstance(self.owner, (dict, set))

    @property
    def is_outside(self) -> bool:
        """Whether code names it as a variable, and so it is no part of the model."""
        if isinstance(self.route, str):
            return True
        parent = self.route[0]
        return type(parent.owner) is CellType or "__spec__" in parent.before

    def has_own_write(self, key: Any) -> bool:
        live = self.holder.entries() if self.live is None else self.live
        is_other = live.get(key, MISSING) is not self.before.get(key, MISSING)
        return is_other and key not in self.foreign

    def is_untouched(self) -> bool:
        live, before = self.live, self.before
        if live is None:
            if type(self.owner) is CellType and before:  # most are cells, so they go first
                try:
                    return self.owner.cell_contents is before[None]
                except ValueError:
                    return False
            live = self.holder.entries()
        elif self.version and self.version == dict_version(live):
            return True
        elif not before:
            return not live
        return [*live] == [*before] and not any(map(is_not, live.values(), before.values()))

    def changed_keys(self, now: dict[Any, Any]) -> list[Any]:
        before, keys = self.before, self.before | now
        replaced = map(is_not, *(map(side.get, keys, repeat(MISSING)) for side in (before, now)))
        passing = PASSING if isinstance(self.owner, type) else ()
        return [
            key
            for key in compress(keys, replaced)
            if not same(before.get(key, MISSING), now.get(key, MISSING))
            and not (key in self.foreign or key in passing)
        ]

    def needs_filling(self, now: dict[Any, Any]) -> bool:
        """Whether setting keys one by one would not turn `before` into `now`."""
        if self.dotted or not self.whole:
            return False
        if isinstance(self.owner, dict):
            return [key for key in self.before | now if key in now] != list(now)
        return self.before.keys() != now.keys() and type(self.owner) is not CellType
