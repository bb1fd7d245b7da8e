"""`jit`, and what it gives: an object that can stand in for a function or for a module."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, update_wrapper, wraps
from inspect import getattr_static
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypedDict, overload

from torch import nn

from symshape.errors import InputError
from symshape.files.atomic import FilePath
from symshape.shapes.arguments import assumptions
from symshape.tracer.api import require_callable
from symshape.tracer.compiling.backends import Backend
from symshape.tracer.compiling.cache import DEFAULT_MAX_BYTES
from symshape.tracer.compiling.dispatch import Dispatcher, Options
from symshape.tracer.compiling.stats import Stats

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_MAX_TRACES = 32


class Jit:
    """A model that runs from its traces. `jit` makes it.

    A copy, or one that was pickled, starts without traces.
    """

    __slots__ = ("__dict__", "__weakref__", "_dispatcher")
    _dispatcher: Dispatcher

    def __init__(self, dispatcher: Dispatcher) -> None:
        update_wrapper(self, dispatcher.model, updated=())
        self._dispatcher = dispatcher

    @property
    def stats(self) -> Stats:
        """What it has had to do."""
        return self._dispatcher.stats

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and hasattr(self._dispatcher.model, "__get__")
        return MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return f"jit({self._dispatcher.name}, {self._dispatcher.stats})"

    def __reduce_ex__(self, protocol: object) -> Any:
        model = self._dispatcher.model
        with suppress(AttributeError, ImportError, ValueError):
            # As a decorator it has taken the name under which pickle would look for the function.
            if pkgutil.resolve_name(f"{model.__module__}:{model.__qualname__}") is self:
                return model.__qualname__
        return _wrap, (model, self._dispatcher.options)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """That of a module has the module's attributes."""


class _JitModule(Jit, nn.Module):
    """A second face of a module: the same attributes and methods, with calls that run from traces.

    It shares the module's own `__dict__`, so the names of its parameters are the module's.
    """

    __slots__ = ("_jitted_forward",)

    def __init__(self, dispatcher: Dispatcher) -> None:
        module: Any = dispatcher.model
        forward = Jit(
            Dispatcher(_class_member(module, "forward"), dispatcher.options, dispatcher.stats)
        )
        own = {"__dict__": vars(module), "_dispatcher": dispatcher, "_jitted_forward": forward}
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
                self._jitted_forward
                if name == "forward"
                else getattr(module, name, self._dispatcher.stats)
            )
        value = getattr(module, name)
        if type(value) is not MethodType or value.__self__ is not module or name in vars(module):
            return value

        # A method runs on the module itself, since it may ask for the class of its `self`.
        @wraps(value.__func__)
        def method(stand_in: Jit, /, *args: Any, **kwargs: Any) -> Any:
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
    def method(self: Jit, *args: Any) -> Any:
        module = self._dispatcher.model
        if not hasattr(type(module), name):
            raise TypeError(f"a {type(module).__name__} is no container")
        return getattr(module, name)(*args)

    return method


_OWN_NAMES = frozenset({"_dispatcher", "_jitted_forward", "__call__", "__reduce_ex__", "__dict__"})
# Python looks these up on the class, for a container of modules.
for _name in ("__len__", "__iter__", "__contains__", "__getitem__", "__setitem__", "__delitem__"):
    setattr(_JitModule, _name, _passed_on(_name))


class _Options(TypedDict, total=False):
    """The keywords of `jit`."""

    shapes: Any
    assume: Sequence[str] | str | None
    backend: str | Backend
    max_traces: int
    cache_dir: FilePath | None
    cache_max_bytes: int
    strict_cache: bool
    merge_branches: bool


@overload
def jit(model: Callable[..., Any], **options: Unpack[_Options]) -> Jit: ...
@overload
def jit(model: None = None, **options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(
    model: Callable[..., Any] | None = None,
    *,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
    backend: str | Backend = "eager",
    max_traces: int = DEFAULT_MAX_TRACES,
    cache_dir: FilePath | None = None,
    cache_max_bytes: int = DEFAULT_MAX_BYTES,
    strict_cache: bool = False,
    merge_branches: bool = False,
) -> Any:
    """A function that acts as `model` does, and traces it only when no earlier trace covers a call.

    `shapes`, `assume` and `merge_branches` are as for `trace`. `backend` is `"eager"`,
    `"inductor"`, or a function from a pure graph and example inputs to a callable. With
    `cache_dir`, other processes reuse the compiled code; with `strict_cache`, whatever cannot be
    cached is an error.
    """
    if not (callable(backend) or (isinstance(backend, str) and backend in ("eager", "inductor"))):
        raise InputError(f'backend must be "eager", "inductor" or a function, got {backend!r}')
    for name, value in (("max_traces", max_traces), ("cache_max_bytes", cache_max_bytes)):
        if type(value) is not int or value < 1:
            raise InputError(f"{name} must be a positive int, got {value!r}")
    if strict_cache and cache_dir is None:
        raise InputError("strict_cache needs a cache_dir")
    if not isinstance(shapes, (str, tuple, list, Mapping, type(None))):
        raise InputError(f"shapes must be a tuple, a dict or a spec, got {type(shapes).__name__}")
    options = Options(
        shapes,
        assumptions(assume),
        backend,
        max_traces,
        cache_dir,
        cache_max_bytes,
        strict_cache,
        merge_branches,
    )
    return partial(_wrap, options=options) if model is None else _wrap(model, options)


def _wrap(model: Any, options: Options) -> Jit:
    require_callable(model)
    kind = _JitModule if isinstance(model, nn.Module) else Jit
    return kind(Dispatcher(model, options, Stats()))
