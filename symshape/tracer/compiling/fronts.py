"""Objects that stand in for a function or for a module, as those of `jit` and `unpadded` do."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper, wraps
from inspect import getattr_static
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from torch import nn


class Front:
    """An object that stands in for a function, and passes its calls to a dispatcher.

    A copy, or one that was pickled, starts without traces.
    """

    __slots__ = ("__dict__", "__weakref__", "_dispatcher")
    _dispatcher: Any
    _title: str

    def __init__(self, dispatcher: Any) -> None:
        update_wrapper(self, dispatcher.model, updated=())
        self._dispatcher = dispatcher

    def _recipe(self) -> tuple[Any, ...]:
        """The function that makes another like it, and the arguments."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and hasattr(self._dispatcher.model, "__get__")
        return MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return f"{type(self)._title}({self._dispatcher.name}, {self._dispatcher.stats})"

    def __reduce_ex__(self, protocol: object) -> Any:
        model = self._dispatcher.model
        with suppress(AttributeError, ImportError, ValueError):
            # As a decorator it has taken the name under which pickle would look for the function.
            if pkgutil.resolve_name(f"{model.__module__}:{model.__qualname__}") is self:
                return model.__qualname__
        return type(self)._recipe(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """That of a module has the module's attributes."""


class ModuleFront(Front, nn.Module):
    """A second face of a module: the same attributes and methods, with calls that run from traces.

    It shares the module's own `__dict__`, so the names of its parameters are the module's.
    """

    __slots__ = ("_own_forward",)
    _of_functions: type[Front]

    def __init__(self, dispatcher: Any) -> None:
        module: Any = dispatcher.model
        forward = type(self)._of_functions(dispatcher.for_model(_class_member(module, "forward")))
        own = {"__dict__": vars(module), "_dispatcher": dispatcher, "_own_forward": forward}
        for name, value in own.items():
            object.__setattr__(self, name, value)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN_NAMES:
            return object.__getattribute__(self, name)
        module = self._dispatcher.model
        if name == "__wrapped__":
            return module
        if name in ("forward", "stats") and name not in vars(module):
            return (
                self._own_forward
                if name == "forward"
                else getattr(module, name, self._dispatcher.stats)
            )
        value = getattr(module, name)
        if type(value) is not MethodType or value.__self__ is not module or name in vars(module):
            return value

        # A method runs on the module itself, since it may ask for the class of its `self`.
        @wraps(value.__func__)
        def method(stand_in: Front, /, *args: Any, **kwargs: Any) -> Any:
            result = value(*args, **kwargs)
            return stand_in if result is module else result  # as that of `eval` is

        return MethodType(method, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher.model, name)  # for the module's own error

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dispatcher.model, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._dispatcher.model, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._dispatcher.model), "stats"]

    def __bool__(self) -> bool:
        return bool(self._dispatcher.model)


def _class_member(module: nn.Module, name: str) -> Any:
    member = getattr_static(type(module), name)
    return MethodType(member, module) if type(member) is FunctionType else getattr(module, name)


def _passed_on(name: str) -> Callable[..., Any]:
    def method(self: Front, *args: Any) -> Any:
        module = self._dispatcher.model
        if not hasattr(type(module), name):
            raise TypeError(f"a {type(module).__name__} is no container")
        return getattr(module, name)(*args)

    return method


_OWN_NAMES = frozenset({"_dispatcher", "_own_forward", "__call__", "__reduce_ex__", "__dict__"})
# Python looks these up on the class, for a container of modules.
for _name in ("__len__", "__iter__", "__contains__", "__getitem__", "__setitem__", "__delitem__"):
    setattr(ModuleFront, _name, _passed_on(_name))
