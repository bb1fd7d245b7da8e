"""Reports each use of an attribute of a class's instances, for as long as some trace runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from threading import get_ident
from types import FrameType, FunctionType
from typing import Any, Protocol

from torch import nn

from symshape.bridge.internals.interception import patch
from symshape.bridge.internals.modules import CALL_MACHINERY, COMPILED_CALL, MEMBER_TABLES
from symshape.bridge.internals.undo import Undo
from symshape.tracer.calls.holders import Holder

HOOKS = ("__getattribute__", "__setattr__")
_MODULE_CODE = vars(nn.modules.module)
_PLAIN = object.__getattribute__
_UNREMARKABLE = CALL_MACHINERY | {"__class__"}


class Listener(Protocol):
    """What hears of attributes."""

    def note_read(self, owner: Any, name: str, frame: FrameType) -> None:
        """The listening thread is about to look `name` up."""

    def note_name(self, owner: Any, name: str) -> None:
        """The listening thread has given these to `getattr` or `hasattr`."""

    def note_write(self, owner: Any, name: str, is_own: bool) -> None:
        """Some thread is about to assign to `name`."""


_listeners: dict[int, Listener | None] = {}  # by thread


def listen(listener: Listener | None, undo: Undo) -> None:
    thread = get_ident()
    undo.put_back(_listeners, thread)
    _listeners[thread] = listener


@contextmanager
def unheard() -> Iterator[None]:
    """What this thread looks up inside is not the program's doing."""
    thread = get_ident()
    listener, _listeners[thread] = _listeners.get(thread), None
    try:
        yield
    finally:
        _listeners[thread] = listener


def _reporting(builtin: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(builtin)
    def look_up(owner: Any, name: str, /, *default: Any) -> Any:
        try:
            return builtin(owner, name, *default)
        finally:  # by now a lazy module has the member
            if isinstance(name, str) and (listener := _listeners.get(get_ident())):
                listener.note_name(owner, name)

    return look_up


# They stand in for the built-ins, since classes, functions and Python modules cannot be watched.
LOOK_UPS = {builtin.__name__: _reporting(builtin) for builtin in (getattr, hasattr)}


def watch(cls: type) -> bool:
    """Tells whether every read of an instance's attributes will be reported under its own name."""
    try:
        for name, make in zip(HOOKS, (_reading, _writing), strict=True):
            patch(cls, name, make(cls, Holder(cls, True).get(name)))
    except TypeError:  # the class is built in
        return False
    return _has_plain_look_up(cls)


@lru_cache(maxsize=1024)
def _has_plain_look_up(cls: type) -> bool:
    found = (vars(base).get("__getattribute__") for base in cls.__mro__)
    originals = (getattr(f, "original", f) for f in found)
    return not any(type(original) is FunctionType for original in originals)


def _reading(cls: Any, original: Any) -> Callable[..., Any]:
    plain = cls if _has_plain_look_up(cls) and cls.__getattribute__ is _PLAIN else None

    has_members = getattr(cls, "__getattr__", None) is nn.Module.__getattr__

    def look_up(owner: Any, name: str) -> Any:
        if name not in _UNREMARKABLE and (listener := _listeners.get(get_ident())):
            frame = sys._getframe(1)
            # A module looks into its own `__dict__` only to find a member.
            if name != "__dict__" or frame.f_globals is not _MODULE_CODE:
                listener.note_read(owner, name, frame)
        elif name == COMPILED_CALL and _listeners.get(get_ident()):
            return None  # a trace takes the module as it was written
        if type(owner) is plain:
            # The way to a member through a failed look-up and `__getattr__` is five times as long.
            if has_members and name not in _UNREMARKABLE:
                own = _PLAIN(owner, "__dict__")
                for table in () if name in own or hasattr(cls, name) else MEMBER_TABLES:
                    if name in own.get(table, ()):
                        return own[table][name]
            return _PLAIN(owner, name)
        return (
            original(owner, name)
            if callable(original)
            else super(cls, owner).__getattribute__(name)
        )

    vars(look_up)["original"] = original
    return look_up


def _writing(cls: Any, original: Any) -> Callable[..., Any]:
    def assign(owner: Any, name: str, value: Any) -> None:
        for thread, listener in list(_listeners.items()):
            if listener:
                listener.note_write(owner, name, thread == get_ident())
        if callable(original):
            original(owner, name, value)
        else:
            super(cls, owner).__setattr__(name, value)

    return assign
