"""One way to read and change whatever holds Python state: attributes, items and closure cells."""

import gc
import random
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from types import CellType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from symshape.tracer.calls.trees import ATOMS

MISSING: Any = object()  # the value of an entry that does not exist
# A larger array is taken to be data that nobody changes.
_MAX_ARRAY_BYTES = 2**24
_RANDOM = (random.Random, np.random.RandomState, np.random.Generator)


class Holder(NamedTuple):
    """The attributes of `owner`, or else its items.

    A cell, an array and a random generator each have one item, under the key None.
    """

    owner: Any
    attribute: bool = False

    @property
    def table(self) -> dict[Any, Any] | None:
        return table_of(*self)

    @property
    def keys(self) -> Collection[Any]:
        """A view of those of `table`, which follows its changes and runs no code of its class."""
        return _base(self.table).keys(self.table)  # type: ignore[no-any-return]

    def entries(self) -> dict[Any, Any]:
        owner, table = self.owner, self.table
        if table is not None:
            return dict(table if type(table) is dict else _base(table).items(table))
        if self.attribute:
            found = dict(attribute_table(owner))
            for name, slot in _slots(type(owner)).items():
                with suppress(AttributeError):
                    found[name] = slot.__get__(owner)
            return found
        if isinstance(owner, (list, deque)):
            return dict(enumerate(owner))
        if isinstance(owner, set):
            return {item: item for item in owner}
        with suppress(ValueError):  # an empty cell
            return {None: _only_item(owner)}
        return {}

    def get(self, key: Any) -> Any:
        table = self.table
        return dict.get(self.entries() if table is None else table, key, MISSING)

    def put(self, key: Any, value: Any) -> None:
        """Goes round the owner's own methods, whose effects are writes in their own right."""
        owner: Any = self.owner
        if type(owner) is CellType or (self.attribute and issubclass(type(owner), type)):
            base, name = (type, key) if self.attribute else (CellType, "cell_contents")
            if value is MISSING:
                base.__delattr__(owner, name)
            else:
                base.__setattr__(owner, name, value)
        elif self.attribute and (slot := _slots(type(owner)).get(key)):
            slot.__delete__(owner) if value is MISSING else slot.__set__(owner, value)
        elif self.attribute or isinstance(owner, (dict, list, deque)):
            owner = attribute_table(owner) if self.attribute else owner
            if value is MISSING:
                _base(owner).__delitem__(owner, key)
            else:
                _base(owner).__setitem__(owner, key, value)
        elif isinstance(owner, np.ndarray):
            owner[...] = np.frombuffer(value, owner.dtype).reshape(owner.shape)
        elif isinstance(owner, random.Random):
            owner.setstate(value.state)
        else:
            _bit_generator(owner).state = value.state

    def fill(self, entries: Any) -> None:
        """Replace all the items of a container by these pairs of a key and a value."""
        base = _base(self.owner)
        base.clear(self.owner)
        for key, value in entries:
            if issubclass(base, dict):
                base.__setitem__(self.owner, key, value)
            else:
                (base.add if base is set else base.append)(self.owner, value)


class _BitState(bytes):
    """The state of a random generator, which compares as its bytes do."""

    state: Any


def table_of(owner: Any, attribute: bool) -> dict[Any, Any] | None:
    """The dict that has all the entries of a holder, if there is one."""
    cls = type(owner)
    if not attribute:
        return owner if issubclass(cls, dict) else None
    if issubclass(cls, type):  # what `vars` gives is only a view, and slow to read
        return gc.get_referents(vars(owner))[0]  # type: ignore[no-any-return]
    return None if _slots(cls) else attribute_table(owner)


def has_items(value: Any) -> bool:
    """Whether `Holder(value)` means anything."""
    cls = type(value)
    if cls is np.ndarray:
        return value.nbytes <= _MAX_ARRAY_BYTES and not value.dtype.hasobject
    is_random = issubclass(cls, _RANDOM) and cls is not random.SystemRandom
    return is_random or issubclass(cls, (dict, list, deque, set, CellType))


def attribute_table(value: Any) -> dict[str, Any]:
    """`vars`, without running any code of the class."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except (AttributeError, TypeError):
        return {}


def same(first: Any, second: Any) -> bool:
    """Whether one value can stand for the other. Only what cannot change may be another object."""
    cls = type(first)
    if first is second or cls is not type(second):
        return first is second
    if cls in (float, complex):
        return repr(first) == repr(second)  # as text, NaN equals itself, and -0.0 differs from 0.0
    if issubclass(cls, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return (cls in ATOMS or cls in (MethodType, range, _BitState)) and first == second


def _only_item(owner: Any) -> Any:
    if type(owner) is CellType:
        return owner.cell_contents
    if isinstance(owner, np.ndarray):
        return owner.tobytes()
    if isinstance(owner, random.Random):
        state: Any = owner.getstate()
        found = _BitState(repr(state).encode())
    else:
        state = _bit_generator(owner).state
        found = _BitState(b"".join(np.asarray(x).tobytes() for x in state["state"].values()))
    found.state = state
    return found


def _bit_generator(owner: Any) -> Any:
    return getattr(owner, "bit_generator", None) or owner._bit_generator


def _base(container: Any) -> Any:
    """The built-in class that stores its items."""
    return next(c for c in type(container).__mro__ if c.__module__ in ("builtins", "collections"))


def _find_slots(cls: Any) -> dict[str, Any]:
    members = [
        item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items()
    ]
    return {name: member for name, member in members if type(member) is MemberDescriptorType}


_slots: Callable[[Any], dict[str, Any]] = lru_cache(maxsize=1024)(_find_slots)
