"""What Python code that runs after its trace could read: closures, attributes, items, globals."""

import gc
import sys
import weakref
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import torch

from symshape.tracer.calls.holders import attribute_table, same
from symshape.tracer.calls.trees import walk
from symshape.tracer.fakes.fake import TRACED_TYPES, FakeTensor

_MAX_OBJECTS = 200_000
_LIBRARIES = frozenset({*sys.stdlib_module_names, "torch", "numpy", "symshape"}) - {"__main__"}
# These lead to all of the process, or change as they are used, and hold nothing of a program's.
_CLOSED_TYPES = (ModuleType, FrameType, CodeType, type(lru_cache(len)))
_CLOSED_MODULES = ("logging.", "_abc.", "_io.", "symshape.", "torch._", "torch.amp.")
_CACHES_OF_A_CLASS = ("__slotnames__", "__annotations__", "__getattribute__", "__setattr__")


class Reach:
    """The objects that `roots` lead to, each with what it holds now.

    The search stops at the first traced value. `watched` objects are noted, but not searched.
    """

    def __init__(self, roots: Iterable[Any], watched: Iterable[Any] = ()) -> None:
        self.problem: str | None = None  # what was found that cannot outlive the trace
        self.tensors: list[torch.Tensor] = []
        self._held = [(value, _held_by(value)) for value in watched]
        for count, value in enumerate(walk(roots, self._note, {})):
            if issubclass(type(value), TRACED_TYPES):
                self.problem = "a traced tensor" if type(value) is FakeTensor else "a traced size"
            elif count >= _MAX_OBJECTS:
                self.problem = "too many objects to search for traced values"
            if self.problem:
                break

    def _note(self, value: Any) -> list[Any]:
        self.tensors += [value] if issubclass(type(value), torch.Tensor) else []
        self._held.append((value, held := _held_by(value)))
        return held

    def has_changed(self) -> bool:
        return not all(_same(before, _held_by(value)) for value, before in self._held)


def _same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(same, before, now))


def _held_by(value: Any) -> list[Any]:
    cls = type(value)
    if cls is dict:
        return [*value, *value.values()]
    if cls is FunctionType:
        own = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        return own if is_library(value.__module__) else [*own, *_globals_of(value)]
    if issubclass(cls, type):
        if is_library(value.__module__):
            return []
        members = [item for name, item in vars(value).items() if name not in _CACHES_OF_A_CLASS]
        return [*value.__bases__, *members]
    if issubclass(cls, weakref.ref):
        return [weakref.ref.__call__(value)]
    if sys.version_info < (3, 11) and cls is GeneratorType and value.gi_frame:
        return list(value.gi_frame.f_locals.values())  # its frame holds them, and is closed
    attributes = attribute_table(value)  # made when first asked for, which would look like a change
    if issubclass(cls, torch.Tensor):
        return [attributes]
    if issubclass(cls, _CLOSED_TYPES) or f"{cls.__module__}.".startswith(_CLOSED_MODULES):
        return [attributes.get("__wrapped__")]
    return gc.get_referents(value)


def is_library(module: object) -> bool:
    """Whether the module of this name is Python's own, or one that symshape stands on."""
    return str(module).partition(".")[0] in _LIBRARIES


def _globals_of(function: FunctionType) -> Iterator[Any]:
    """Those that it names, less the functions and classes of other modules."""
    home = function.__globals__
    for name in _names_in(function.__code__):
        value = home.get(name)
        value = vars(value).get("original", value) if type(value) is partial else value
        is_definition = issubclass(type(value), (FunctionType, type))
        if value is not None and (not is_definition or value.__module__ == home.get("__name__")):
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _names_in(inner)
