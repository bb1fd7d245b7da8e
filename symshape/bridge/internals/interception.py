"""Lets a trace see calls that pass no hook of torch's, such as `torch.is_grad_enabled()`.

No function is replaced. While a trace runs, a few modules get a class whose properties see the
look-up, and only the tracing thread is ever handed a substitute.
"""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch

from symshape.bridge.internals import custom_functions
from symshape.ledger.location import Modules

MATH_NAMES = ("sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos", "tan", "tanh")
_WATCHED: dict[ModuleType, tuple[str, ...]] = {
    math: MATH_NAMES,
    torch: (
        *("is_grad_enabled", "is_inference_mode_enabled", "cond"),
        *("manual_seed", "get_rng_state", "set_rng_state"),
    ),
    # Under any other name, `torch.manual_seed` comes here before it touches a generator.
    torch.cuda: ("manual_seed_all",),
}
# These ask on their own behalf, or keep tables of the very function objects.
_INSIDERS = Modules("symshape", "torch._*", "torch.autograd", "torch.amp", "torch.fx", "sympy")

# By name, what to call instead. Each gets the original first; "apply" is for autograd functions.
Handlers = Mapping[str, Callable[..., Any]]


class _Current(threading.local):
    """The handlers of the trace that this thread is running."""

    handlers: Handlers | None = None


_current = _Current()
_lock = threading.Lock()
_running: set[object] = set()
_undo = ExitStack()


def is_tracing() -> bool:
    return _current.handlers is not None


@contextmanager
def intercepting(handlers: Handlers) -> Iterator[None]:
    """Also makes `torch.compiler.is_compiling()` true, so libraries skip data-dependent paths."""
    token, outer = object(), _current.handlers
    try:
        with _lock:
            _running.add(token)
            if len(_running) == 1:
                _install()
        _current.handlers = handlers
        with torch.compiler._compile_session_context():
            yield
    finally:
        _current.handlers = outer
        with _lock:
            _running.discard(token)
            if not _running:
                _undo.close()


def _install() -> None:
    # Where threads share the flag, as in torch 2.13, it must outlast the last of their sessions.
    flags, name = vars(torch.compiler), "_is_compiling_flag"
    if name in flags:
        _undo.callback(flags.update, {name: flags[name]})
        flags[name] = True
    for module, names in _WATCHED.items():
        _undo.callback(setattr, module, "__class__", type(module))
        base: type = type(module)
        module.__class__ = _watching(base, names)
    custom_functions.report_calls(partial(_call, "apply"), is_tracing, _undo)


@cache
def _watching(base: type, names: tuple[str, ...]) -> type:
    return type(base.__name__, (base,), {name: _watcher(name) for name in names})


def _watcher(name: str) -> property:
    def look_up(module: ModuleType) -> Any:
        original, handlers = vars(module)[name], _current.handlers
        if handlers is None:
            return original
        frame = sys._getframe(1)
        if frame.f_code.co_name == "<module>" or _INSIDERS.run(frame):
            return original
        return partial(_call, name, original)

    return property(look_up, lambda module, value: vars(module).update({name: value}))


def _call(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    handlers = _current.handlers  # the program may have kept this substitute past its trace
    if handlers is None:
        return original(*args, **kwargs)
    return handlers[name](original, *args, **kwargs)


def has_own_name_for_grad_mode() -> bool:
    """Whether some module did `from torch import is_grad_enabled`, and so can ask unseen."""
    readers = {id(torch._C.is_grad_enabled), id(torch._C.is_inference_mode_enabled)}
    return any(
        not readers.isdisjoint(map(id, list(vars(module).values())))
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and name.partition(".")[0] != "torch"
    )
