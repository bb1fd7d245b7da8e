"""Lets a trace see calls that pass no hook of torch's, such as `torch.is_grad_enabled()`.

While a trace runs, a few modules get a class whose properties see the look-up, and only the tracing
thread is ever handed a substitute.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial, update_wrapper
from types import ModuleType
from typing import Any

import numpy
import torch

from symshape.bridge.internals import custom_functions, modules
from symshape.bridge.internals.tracing import mode_flags_restorer
from symshape.bridge.internals.undo import Undo, replace
from symshape.ledger.location import Modules

MATH_NAMES = ("sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos", "tan", "tanh")
_SEEDING = ("manual_seed", "seed", "set_rng_state")
_WATCHED: dict[ModuleType, tuple[str, ...]] = {
    math: MATH_NAMES,
    numpy: ("prod",),
    torch: (
        *("is_grad_enabled", "is_inference_mode_enabled", "cond"),
        *("manual_seed", "get_rng_state", "set_rng_state"),
    ),
    # Under any other name, `torch.manual_seed` comes here before it touches a generator.
    torch.cuda: ("manual_seed_all", *_SEEDING),
    **dict.fromkeys((torch.mps, torch.xpu), _SEEDING),
    torch.compiler: ("is_compiling",),  # torch's own flag is one for all threads
}
DEVICE_SEEDING = (
    "cuda.manual_seed_all",
    *(f"{device}.{name}" for device in ("cuda", "mps", "xpu") for name in _SEEDING),
)
# These ask on their own behalf, or keep tables of the very function objects.
_INSIDERS = Modules(
    *("symshape", "torch._*", "torch.autograd", "torch.amp", "torch.fx", "sympy"),
    but=("symshape.tracer.state.attributes",),  # it has the stand-in for a program's `getattr`
)

# By name, what to call instead. Each gets the original first; "apply" is for autograd functions.
# "module" is a `ModuleListener`.
# A function of a module inside torch has that before its name: "cuda.seed".
Handlers = Mapping[str, Callable[..., Any]]


class _Current(threading.local):
    """The handlers of the trace that this thread is running."""

    handlers: Handlers | None = None


_current = _Current()
_lock = threading.RLock()
_running: dict[object, int] = {}  # the thread of each trace
_undo = Undo()
_patched: set[tuple[int, str]] = set()


def is_tracing() -> bool:
    return _current.handlers is not None


def intercept(handlers: Handlers, undo: Undo) -> None:
    token = object()
    undo.append(partial(setattr, _current, "handlers", _current.handlers))
    undo.append(partial(_leave, token))
    with _lock:
        _running[token] = threading.get_ident()
        if not _undo:
            _install()
    _current.handlers = handlers


def patch(owner: type | dict[str, Any], name: str, value: object) -> None:
    """Gives a class or a namespace this member until no trace runs, unless it has got one."""
    with _lock:
        if (key := (id(owner), name)) not in _patched:
            _undo.append(partial(_patched.discard, key))
            replace(owner, name, value, _undo)
            _patched.add(key)


@lru_cache(maxsize=256)
def reported(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for `original`, which calls the handler of this name in a tracing thread."""
    substitute = partial(_call, name, original)
    vars(substitute).update({n: getattr(original, n) for n in dir(original) if n[0] != "_"})
    vars(substitute)["original"] = original
    return update_wrapper(substitute, original)


def _leave(token: object) -> None:
    with _lock:
        _running.pop(token, None)
        if not _running:
            _undo.unwind()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    for token in [key for key, thread in _running.items() if thread != threading.get_ident()]:
        _leave(token)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def _install() -> None:
    _undo.append(mode_flags_restorer())
    for module, names in _WATCHED.items():
        base: type = type(module)
        _undo.append(partial(setattr, module, "__class__", base))
        prefix = module.__name__.partition(".")[2]
        module.__class__ = _watching(base, f"{prefix}." if prefix else "", names)
    custom_functions.report_calls(partial(_call, "apply"), is_tracing, _undo)
    modules.report_calls(lambda: (_current.handlers or {}).get("module"), _undo)


@cache
def _watching(base: type, prefix: str, names: tuple[str, ...]) -> type:
    def look_up_again(module: ModuleType, name: str) -> Any:
        return ModuleType.__getattribute__(module, name)

    # From Python 3.14, hot code reads a module's dict directly unless its class has such a hook.
    members = {"__getattr__": getattr(base, "__getattr__", look_up_again)}
    return type(base.__name__, (base,), members | {name: _watcher(prefix, name) for name in names})


def _watcher(prefix: str, name: str) -> property:
    def look_up(module: ModuleType) -> Any:
        original, handlers = vars(module)[name], _current.handlers
        if handlers is None:
            return original
        frame = sys._getframe(1)
        if (not prefix and _INSIDERS.run(frame)) or frame.f_code.co_name == "<module>":
            return original
        return partial(_call, prefix + name, original)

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
        if type(module) is ModuleType and name.partition(".")[0] not in ("torch", "symshape")
    )
