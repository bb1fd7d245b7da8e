"""Finds the Python state that a run can read, before the run gets to it.

An object's attributes are found as the program looks them up. A container counts as read whole. A
function leads to the globals and closure variables that its code names, and a class or a Python
module to those of its members whose names some such code takes from any object, or gives `getattr`.
"""

import builtins
import gc
import sys
import weakref
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from importlib.util import resolve_name
from operator import itemgetter
from types import (
    BuiltinMethodType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import torch
from torch import nn

from symshape.bridge.internals.interception import patch, reported
from symshape.bridge.internals.modules import HOOK_TABLES, MEMBER_TABLES
from symshape.tracer.calls.holders import MISSING, attribute_table, has_items
from symshape.tracer.calls.reach import is_library
from symshape.tracer.calls.trees import ATOMS, has_parts
from symshape.tracer.fakes.fake import TRACED_TYPES, FakeTensor
from symshape.tracer.fakes.mode import ORDINARY_TYPES, LastingState
from symshape.tracer.fakes.subclasses import dense_tensors
from symshape.tracer.state import attributes
from symshape.tracer.state.generators import Generators
from symshape.tracer.state.kinds import (
    MEMOIZED,
    PARTS,
    UNSEEN,
    has_attributes,
    is_own_class,
    is_plain_module,
)
from symshape.tracer.state.mentions import APPENDS, Site, Uses, mentions_in
from symshape.tracer.state.names import MemberNames
from symshape.tracer.state.tables import (
    PASSING,
    Route,
    Table,
    is_in_a_package,
    is_installed,
    route_name,
)

_BUILTINS = vars(builtins)
_MODULE_TABLES = (*MEMBER_TABLES, *HOOK_TABLES)
_ELSEWHERE = frozenset({None})
_READ_ALL = frozenset({"__dict__", "__reduce_ex__", "__getstate__"})
# Python calls these only for a class that code names. It may call other special methods any time.
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NEVER_IN_A_RUN = frozenset({*_CONSTRUCTORS, "__init_subclass__", "__setstate__", "__repr__"})
_NEVER_IN_A_RUN |= {"__annotate_func__"}  # from Python 3.14, it holds the class's own dict


class Surroundings:
    """The objects that are older than one run, and a `Table` for each holder among them.

    `substitutes` take the place of built-in functions, in the code that names one.
    """

    def __init__(self, substitutes: Mapping[str, Any]) -> None:
        self.tables: dict[tuple[int, bool], Table] = {}  # by the owner's id and `attribute`
        self.empty: dict[int, tuple[Any, Table, str]] = {}  # each with the module that has it
        self.tensors: dict[int, Route] = {}  # by id, those that are real
        self.assigned: set[tuple[Table, str]] = set()
        self.may_differ = True  # until a comparison has found everything as it was
        self.codes: dict[FunctionType, Any] = {}
        self.generators, self.names = Generators(), MemberNames()
        self.unseen: str | None = None  # state that the run can reach, and that no table covers
        self.needs_to_see_all = False
        self._substitutes = substitutes
        self._stores: dict[Table, set[str]] = {}  # for each table of globals, what code assigns to
        self._attribute_stores: set[str] = set()
        self._imported: set[Table] = set()  # the globals of the Python modules that code holds
        self._found: dict[int, tuple[Any, bool]] = {}  # each object, and whether it is guarded
        self._watched: dict[type, bool] = {}
        self._looked_up: set[tuple[type, str]] = set()
        self._mentioned: set[str] = set()
        self._unmentioned: defaultdict[str, list[Table]] = defaultdict(list)
        self._texts: set[str] = set()
        self._by_class: set[str] = set()
        self._methods: defaultdict[str, list[Table]] = defaultdict(list)
        self._pending: list[tuple[Any, Route, bool, Site | None]] = []
        self._is_busy = False
        self._mention("forward")  # torch takes that

    def add(self, value: Any, name: str, guarded: bool = True) -> None:
        self._pending.append((value, name, guarded, None))
        self._settle()

    def forget(self) -> None:
        self.names.forget_modules()
        kept = id(self.codes), id(self._substitutes)
        for found in vars(self).values():
            if isinstance(found, (dict, set)) and id(found) not in kept:
                found.clear()

    def names_in_code(self) -> frozenset[str]:
        return frozenset(self._mentioned | self._texts).difference(PASSING, self._substitutes)

    def may_write(self, table: Table, key: Any) -> bool:
        """Any code in any thread may change a global, so the run did only if its code says so."""
        if table not in self._stores or key in self._stores[table]:
            return True
        is_attribute = table in self._imported and key in self._attribute_stores
        return is_attribute and key not in self._substitutes

    def existed(self, value: object) -> bool:
        """Whether `value` is known to be older than the run."""
        return id(value) in self._found or (id(value), False) in self.tables

    def is_older(self, value: Any) -> bool:
        """Whether the tables cover all that can change in `value`."""
        is_definition = issubclass(type(value), (type, ModuleType, Enum))
        return is_definition or type(value) in ORDINARY_TYPES or self.existed(value)

    def path_of(self, module: nn.Module) -> str:
        """A module that no search has led to may be new, so it gets a path and nothing else."""
        if type(module) not in self._watched:
            self._watch(type(module))
        self.note_read(module, "training", None)
        return self.names.path_of(module)

    def note_read(self, owner: Any, name: str, frame: FrameType | None) -> None:
        if self._is_busy:
            return
        table = self.tables.get((id(owner), True))
        if table is None:  # it is new, but its class is not
            self._read_from_class(type(owner), name)
            return self._settle() if self._pending else None
        value = table.before.get(name, MISSING)
        if name in _READ_ALL:
            self._read_all(table)
        elif table.has_own_write(name):
            return  # the run reads what it has written
        elif value is not MISSING:
            self._read(table, name, frame and (frame.f_code, frame.f_lasti))
        elif name not in table.read:
            self._read_elsewhere(table, name)
        if self._pending:
            self._settle()

    def note_name(self, owner: Any, name: str) -> None:
        owner = owner.__func__ if type(owner) is MethodType else owner
        if self._is_busy or self._watched.get(cls := type(owner)):
            return
        self._mention(name)
        self._mention_methods([name])
        if issubclass(cls, type):
            self._read_from_class(owner, name)
        elif issubclass(cls, ModuleType):
            self._pending.append((owner, name, True, None))
            self._search_library(owner, [name])
            if name not in (members := attribute_table(owner)):
                self._namespace(members).read[name] = None
        elif cls is FunctionType and self.existed(owner):
            self._pending.append((vars(owner), owner.__name__, True, None))
        self._settle()

    def note_write(self, owner: Any, name: str, is_own: bool) -> None:
        if table := self.tables.get((id(owner), True)):
            for touched in (table, *table.members):
                if is_own:
                    self.assigned.add((touched, name))
                else:
                    touched.foreign |= {name}

    def _settle(self) -> None:
        self._is_busy = True  # what the search itself looks up is not the program's doing
        try:
            for value, route, guarded, site in self._pending:
                known = self._found.get(id(value))
                if known is None or guarded > known[1]:
                    self._found[id(value)] = value, guarded
                    self._search(value, route, guarded)
                is_container = issubclass(type(value), (dict, list))
                if is_container and (table := self.tables.get((id(value), False))):
                    table.sites |= {site}
                    if not table.whole:
                        self._read_all(table)
        finally:
            self._pending, self._is_busy = [], False

    def _read(self, table: Table, key: Any, site: Site | None = None) -> Any:
        table.read[key] = None
        value = table.before.get(key, MISSING)
        if type(value) not in ATOMS and value is not MISSING:
            # An argument's own containers are compared by content, and all else by identity.
            guarded = table.guarded or not has_parts(type(value))
            self._pending.append((value, (table, key), guarded, site))
        return value

    def _read_all(self, table: Table) -> None:
        table.whole = True
        is_set = type(table.owner) is set  # one of classes serves to tell them, not to call them
        for key, value in table.before.items():
            if type(value) not in ATOMS and not (is_set and isinstance(value, type)):
                self._read(table, key)

    def _read_elsewhere(self, table: Table, name: str) -> None:
        """What an object lacks itself comes from its class, or from a module's members."""
        cls = type(table.owner)
        for member in table.members:
            if name in member.before:  # a module lets nothing hide a member
                if name not in member.read and not member.has_own_write(name):
                    member.sites = _ELSEWHERE
                    self._read(member, name)
                return
        table.read[name] = None
        for member in () if hasattr(cls, name) else table.members:
            member.read[name] = None
        self._read_from_class(cls, name)

    def _read_from_class(self, cls: type, name: str) -> None:
        if (cls, name) not in self._looked_up:
            self._looked_up.add((cls, name))
            for base in cls.__mro__:
                inherited = self.tables.get((id(base), True))
                if inherited and self._read(inherited, name) is not MISSING:
                    break

    def _table(
        self, owner: Any, attribute: bool, route: Route, guarded: bool, dotted: bool = False
    ) -> Table:
        table = self.tables.get(key := (id(owner), attribute))
        if table is None:
            table = self.tables[key] = Table(owner, attribute, route, guarded, dotted)
            if not attribute and id(owner) in self.empty:
                _, module, name = self.empty.pop(id(owner))
                table.was_empty()
                table.dotted = name in MEMBER_TABLES
                table.route = module.route if table.dotted else (module, name)
        elif guarded and not table.guarded:  # an argument has turned up in the model too
            table.guarded, table.route = True, route
            for name in list(table.before if table.whole else table.read):
                self._read(table, name)
        return table

    def _search(self, value: Any, route: Route, guarded: bool) -> None:
        cls: Any = type(value)
        if cls in ORDINARY_TYPES:
            self.tensors[id(value)] = route
            self._read_all(table := self._table(value, True, route, guarded))
            table.is_open = True  # others mark tensors as they go
        elif self._watched.get(cls) and is_plain_module(cls):
            self._search_module(self._table(value, True, self.names.path_of(value), guarded))
        elif cls is FunctionType:
            self._search_function(value)
        elif issubclass(cls, type):
            self._search_class(value)
        elif issubclass(cls, ModuleType):
            if not is_library(attribute_table(value).get("__name__")):
                self._imported.add(table := self._namespace(attribute_table(value)))
                self._await_mention(table, not is_installed(table.before))
        elif cls in PARTS:
            site = APPENDS if cls is BuiltinMethodType and value.__name__ == "append" else None
            self._pending += [(getattr(value, name), route, True, site) for name in PARTS[cls]]
        elif cls is torch.Generator:
            self.generators.watch(value)
        elif issubclass(cls, weakref.ref):
            self._pending.append((weakref.ref.__call__(value), route, True, None))
        elif cls in weakref.ProxyTypes:
            with suppress(ReferenceError):
                self._pending.append((value.__reduce_ex__.__self__, route, True, None))
        elif cls is MappingProxyType:
            self._pending.append((gc.get_referents(value)[0], route, guarded, None))
        elif issubclass(cls, Enum):
            self._search_class(cls, is_called=False)
        elif not issubclass(cls, (*TRACED_TYPES, torch.Tensor)):
            self._search_object(value, route, guarded)
        elif issubclass(cls, torch.Tensor) and FakeTensor not in map(type, dense_tensors([value])):
            self.tensors[id(value)] = route

    def _search_object(self, value: Any, route: Route, guarded: bool) -> None:
        cls: Any = type(value)
        if issubclass(cls, (tuple, frozenset)):
            self._pending += [(item, route, guarded, None) for item in value]
        elif has_items(value):
            self._read_all(self._table(value, False, route, guarded))
        elif issubclass(cls, UNSEEN) and not (hasattr(cls, "write") or is_in_a_package(route)):
            name = route_name(route)
            self.unseen = f"it can reach the {cls.__name__} {name}, whose state cannot be seen"
            if self.needs_to_see_all:  # before the run gets to change it
                raise LastingState(self.unseen)
        if cls.__module__.startswith("symshape.") and callable(value):  # it passes a call on
            self._pending.append((getattr(value, "__wrapped__", None), route, True, None))
        elif has_attributes(cls):
            is_module = issubclass(cls, nn.Module)
            route = self.names.path_of(value) if is_module else route
            table = self._table(value, True, route, guarded)
            if is_module:
                self._search_module(table)
            if not (self._watched[cls] if cls in self._watched else self._watch(cls)):
                self._read_all(table)

    def _watch(self, cls: type) -> bool:
        self._search_class(cls, is_called=False)
        self._watched[cls] = attributes.watch(cls)
        return self._watched[cls]

    def _search_module(self, module: Table) -> None:
        """Each call reads the tables of hooks. Most are empty, and those need no `Table` yet."""
        members = []
        for name in _MODULE_TABLES:
            held = module.before.get(name)
            if held is not None and not held:
                module.read[name], self.empty[id(held)] = None, (held, module, name)
            elif name in HOOK_TABLES:
                self._read(module, name)
            elif held:
                members.append(self._table(held, False, module.route, True, dotted=True))
        module.members = members

    def wake_filled(self) -> None:
        """Gives a `Table` to each container that was empty, and is no longer."""
        for held in list(filter(None, map(itemgetter(0), self.empty.values()))):
            self._table(held, False, "", True)

    def _search_function(self, function: FunctionType) -> None:
        code, is_own = function.__code__, not is_library(function.__globals__.get("__name__"))
        cells = {
            name: self._table(cell, False, name, True)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        }
        if not is_own:  # a decorator of torch's leads to the user's function
            for cell in cells.values():
                self._read(cell, None)
            return
        self.codes[function], home = code, self._namespace(function.__globals__)
        for held in (function.__defaults__, function.__kwdefaults__, vars(function)):
            if held:
                self._pending.append((held, function.__name__, True, None))
        named, variables, taken, texts, global_stores, attribute_stores, imports = mentions_in(code)
        for name in imports:
            self._follow_import(name, home.before)
        self._texts |= texts
        self._stores[home] |= global_stores
        self._attribute_stores |= attribute_stores
        for name in filter(variables.__contains__, cells):
            self._follow(cells[name], None, variables[name])
        for name, uses in named.items():
            value, substitute = home.before.get(name, MISSING), self._substitutes.get(name)
            if value is MISSING and name in _BUILTINS:
                if substitute:
                    patch(function.__globals__, name, substitute)
            elif value is not substitute or value is None:
                self._follow(home, name, uses)
                if type(value) is MEMOIZED:
                    patch(function.__globals__, name, reported("memoized", value))
        if "__class__" in cells:  # it calls `super`
            self._mention_methods(taken - self._by_class)
        for name in taken - self._mentioned:
            self._mention(name)

    def _follow_import(self, name: str, importer: dict[str, Any]) -> None:
        """Between installed packages, imports lead to thousands of functions that never run."""
        with suppress(ImportError, KeyError):
            module = sys.modules[resolve_name(name, importer.get("__package__"))]
            if not (is_installed(importer) and is_installed(attribute_table(module))):
                self._pending.append((module, name, True, None))

    def _follow(self, table: Table, key: Any, uses: Uses) -> None:
        cls = type(table.before.get(key))
        if cls is list or issubclass(cls, dict):
            for site in uses.sites:
                self._read(table, key, site)
        elif cls in (type, ABCMeta) and uses.tests == uses.sites:
            table.read[key] = None  # none of the class's code can run for this
        elif key not in table.read or cls in (type, ABCMeta):
            self._read(table, key)
        for chain in filter(None, uses.chains) if issubclass(cls, (type, ModuleType)) else ():
            if issubclass(cls, ModuleType):
                self._search_library(table.before[key], chain)
            self._mention_methods(chain)

    def _search_library(self, module: Any, chain: list[str]) -> None:
        """A function there may be replaced. Of their state, only that of `random` is followed."""
        value: Any = module
        for name in chain:
            if issubclass(type(value), ModuleType):
                members = attribute_table(value)
                if type(value := members.get(name)) in (FunctionType, BuiltinMethodType):
                    self._namespace(members).read[name] = None
        if has_items(owner := getattr(value, "__self__", None)):
            self._pending.append((owner, f"the generator of {value.__name__}()", True, None))

    def _search_class(self, cls: type, is_called: bool = True) -> None:
        for base in cls.__mro__:
            is_own = not is_library(base.__module__)
            if (is_own or issubclass(base, nn.Module)) and (id(base), True) not in self.tables:
                table = self._table(base, True, base.__name__, True)
                self._found.setdefault(id(base), (base, False))
                if is_own:
                    self._await_mention(table, is_own_class(base))
            for name in _CONSTRUCTORS if is_own and is_called else ():
                if name in vars(base):
                    self._read(self.tables[id(base), True], name)

    def _namespace(self, members: dict[str, Any]) -> Table:
        table = self.tables.get((id(members), False))
        if table is None or table not in self._stores:
            name = members.get("__name__")
            table = self._table(members, False, "" if name == "__main__" else str(name), True, True)
            self._stores[table] = set()
        return table

    def _await_mention(self, table: Table, is_open: bool) -> None:
        table.is_open = is_open
        is_module = table.attribute and issubclass(table.owner, nn.Module)
        for name, value in table.before.items():
            if name in _NEVER_IN_A_RUN or getattr(value, "__globals__", None) is vars(attributes):
                continue
            is_special = name[:2] == "__" and type(value) is FunctionType and table.attribute
            if is_module and type(value) is FunctionType and not is_special:
                self._methods[name].append(table)
                if name in self._by_class:
                    self._mention_methods([name])
            elif is_special or (name in self._mentioned and name[:2] != "__"):
                self._read(table, name)
            elif name[:2] != "__":
                self._unmentioned[name].append(table)

    def _mention(self, name: str) -> None:
        self._mentioned.add(name)
        for table in self._unmentioned.pop(name, ()):
            self._read(table, name)

    def _mention_methods(self, names: Iterable[str]) -> None:
        """Those of a module count once they are looked up, or taken from a class."""
        for name in names:
            self._by_class.add(name)
            for table in self._methods.pop(name, ()):
                self._read(table, name)
