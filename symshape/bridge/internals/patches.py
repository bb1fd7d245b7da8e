"""Wrappers around torch's functions that are in place only while some thread needs them."""

import inspect
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from symshape.bridge.internals import different_internals

L = TypeVar("L")
T = TypeVar("T")
Function = Callable[..., Any]


def attempt(work: Callable[[], T]) -> T | None:
    """For a listener's work. A fault of ours must not break a trace, or hide torch's own error."""
    try:
        return work()
    except Exception as error:
        warnings.warn(f"symshape failed, and left this to torch: {error!r}", RuntimeWarning, 2)
        return None


class Target(NamedTuple):
    """A function to wrap, and the parameters that the wrapper counts on."""

    module: str
    path: str
    wrap: Callable[[Function], Function]
    leading: tuple[str, ...] = ()  # in this order, from the start
    keywords: tuple[str, ...] = ()

    def locate(self) -> tuple[Any, str]:
        *outer, name = self.path.split(".")
        try:
            owner = import_module(self.module)
            for part in outer:
                owner = getattr(owner, part)
            found = tuple(inspect.signature(getattr(owner, name)).parameters)
        except (ImportError, AttributeError, TypeError):
            raise different_internals(f"{self.module} has no function {self.path}") from None
        if found[: len(self.leading)] != self.leading or not set(self.keywords) <= set(found):
            raise different_internals(f"{self.path} takes ({', '.join(found)})")
        return owner, name


class Patches(Generic[L]):
    """Wrappers around some of torch's functions.

    Threads share the wrappers. Each has listeners of its own, and without any sees no change.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._installed: list[tuple[Any, str, Function, Function]] = []
        self._local = threading.local()

    @property
    def listeners(self) -> list[L]:
        """Those of this thread, outermost first."""
        listeners: list[L] = self._local.__dict__.setdefault("listeners", [])
        return listeners

    @contextmanager
    def applied(self, targets: Sequence[Target], listener: L) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._install(targets)
            self._users += 1
        listeners = self.listeners
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._remove()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """This thread sees torch as it is without any listener."""
        listeners, self._local.listeners = self.listeners, []
        try:
            yield
        finally:
            self._local.listeners = listeners

    def _install(self, targets: Sequence[Target]) -> None:
        places = [target.locate() for target in targets]  # all first: a refusal changes nothing
        for target, (owner, name) in zip(targets, places, strict=True):
            original = getattr(owner, name)
            wrapper = wraps(original)(target.wrap(original))
            setattr(owner, name, wrapper)
            self._installed.append((owner, name, original, wrapper))

    def _remove(self) -> None:
        while self._installed:
            owner, name, original, wrapper = self._installed.pop()
            # If someone has wrapped our wrapper since, it has to stay. It does nothing by itself.
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)
