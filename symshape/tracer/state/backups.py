"""Notes Python state before a program runs, and puts it back afterwards."""

import functools
import gc
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CellType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from symshape.tracer.calls.trees import contents, is_record, walk
from symshape.tracer.fakes.fake import TRACED_TYPES, FakeTensor

_MUTABLE = (dict, list, set, deque)
_MISSING: Any = object()
# A larger array is taken to be data that the model only reads.
_MAX_ARRAY_BYTES = 2**24


class Change:
    """What one container lost and gained, each with its key if it has one."""

    def __init__(self, before: Iterable[tuple[Any, Any]], now: Iterable[tuple[Any, Any]]) -> None:
        old, new = ({id(item): (key, item) for key, item in side} for side in (before, now))
        self.lost = [entry for identity, entry in old.items() if identity not in new]
        self.gained = [entry for identity, entry in new.items() if identity not in old]


class Backup:
    """A shallow copy of every container, attribute tables included, below some objects."""

    def __init__(self, into_modules: bool) -> None:
        self._into_modules = into_modules
        self._seen: dict[int, Any] = {}
        self._copies: list[tuple[Any, list[Any]]] = []
        self._empty: list[Any] = []
        self._arrays: list[tuple[Any, Any]] = []
        self.generators: list[torch.Generator] = []

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    def add(self, root: object) -> None:
        deque(walk([root], self._note, self._seen), maxlen=0)

    def _note(self, value: Any) -> Any:
        """Copies `value` if it can change, and gives what it holds."""
        cls = type(value)
        if issubclass(cls, _MUTABLE):
            if not value:
                self._empty.append(value)
                return ()
            self._copies.append((value, _contents(value)))
            return dict.values(value) if issubclass(cls, dict) else value
        if issubclass(cls, tuple):
            return value
        if cls is torch.Generator:
            self.generators.append(value)
        elif cls is np.ndarray and value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES:
            self._arrays.append((value, value.copy()))
        is_open = self._into_modules if issubclass(cls, torch.nn.Module) else is_record(cls)
        return [getattr(value, "__dict__", None)] if is_open else ()

    def _changed(self) -> Iterator[tuple[Any, list[Any]]]:
        yield from ((container, []) for container in self._empty if container)
        for container, before in self._copies:
            now = _contents(container)
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                yield container, before

    def changes(self) -> list[Change]:
        return [Change(_keyed(c, was), _keyed(c, _contents(c))) for c, was in self._changed()]

    def restore(self) -> bool:
        """Undo the changes, and tell whether there were any."""
        changed = list(self._changed())
        for container, before in changed:
            container.clear()
            if isinstance(container, dict):
                for key, value in _keyed(container, before):
                    container[key] = value
            elif isinstance(container, set):
                container.update(before)
            else:
                container.extend(before)
        arrays = [(array, was) for array, was in self._arrays if array.tobytes() != was.tobytes()]
        for array, was in arrays:
            array[...] = was
        return bool(changed or arrays)


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [*container.keys(), *container.values()]
    return list(container)


def _keyed(container: Any, items: list[Any]) -> list[tuple[Any, Any]]:
    if isinstance(container, dict):
        half = len(items) // 2
        return list(zip(items[:half], items[half:], strict=True))
    return [("an item of a container", item) for item in items]


class Namespaces:
    """Globals, closure cells, classes and the dicts in them.

    They are not the model's own, so only an entry that came to hold a fake tensor is put back.
    """

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, dict[Any, Any]]] = {}

    def add(self, namespace: Any) -> None:
        """A dict, a class or a cell."""
        if id(namespace) not in self._copies:
            self._copies[id(namespace)] = (namespace, dict(_entries(namespace)))

    def _changed(self) -> Iterator[tuple[Any, Any, Any, Any]]:
        for namespace, before in self._copies.values():
            for key, value in list(_entries(namespace).items()):
                if (was := before.get(key, _MISSING)) is not value and fakes_in(value):
                    yield namespace, key, was, value

    def changes(self) -> list[Change]:
        return [Change([(key, was)], [(key, now)]) for _, key, was, now in self._changed()]

    def restore(self) -> None:
        for namespace, key, was, _ in list(self._changed()):
            if isinstance(namespace, dict) and was is _MISSING:
                del namespace[key]
            elif isinstance(namespace, dict):
                namespace[key] = was
            else:
                name = "cell_contents" if type(namespace) is CellType else key
                delattr(namespace, name) if was is _MISSING else setattr(namespace, name, was)


def _entries(namespace: Any) -> Any:
    if type(namespace) is CellType:
        with suppress(ValueError):  # an empty cell
            return {"a variable of an enclosing function": namespace.cell_contents}
        return {}
    return namespace if isinstance(namespace, dict) else vars(namespace)


def fakes_in(value: Any) -> list[FakeTensor]:
    return [item for item in contents(value) if type(item) is FakeTensor]


# Each cache that was found clean, with its counts of hits and misses at that time.
_clean_caches: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def clear_polluted_caches() -> None:
    """Empties each `functools.lru_cache` that holds something traced. It visits every object."""
    wrapper = type(functools.lru_cache(len))
    for cache in gc.get_referrers(wrapper):
        if type(cache) is wrapper and _clean_caches.get(cache) != cache.cache_info():
            held = gc.get_referents(cache)
            held += [key for table in held if type(table) is dict for key in table]
            is_filled = cache.cache_info().currsize
            if is_filled and any(issubclass(type(item), TRACED_TYPES) for item in contents(held)):
                cache.cache_clear()
            else:
                _clean_caches[cache] = cache.cache_info()
