"""Reports each call of a custom autograd function, for which torch has no hook.

In torch 2.13 every call passes through Python code that looks for `apply` in a base class. Since
2.14 it goes straight to C++, and after `gelu = Gelu.apply` no look-up is left to see. What C++
still does is to ask the class for `_backward_cls` and then for `forward`. It is handed a `forward`
that makes the whole call again, in the open.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd.function import Function, FunctionMeta, _SingleLevelFunction

from symshape.bridge.internals import different_internals
from symshape.bridge.internals.undo import Undo, replace, with_undo

# Takes torch's own `apply`, bound to the class, and then the arguments.
Report = Callable[..., Any]


class _CallInProgress(threading.local):
    """The call of a custom autograd function that this thread is passing on."""

    reported: type | None = None  # the class whose call is on its way to C++
    unreported: tuple[type, bool] | None = None  # with the grad mode, which C++ then turns off


_calls = _CallInProgress()


def report_calls(report: Report, is_wanted: Callable[[], bool], undo: Undo) -> None:
    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        _calls.reported = cls
        try:
            return report(super(_SingleLevelFunction, cls).apply, *args, **kwargs)
        finally:
            _calls.reported = None

    def call_again(cls: Any, grad_mode: bool, /, *args: Any, **kwargs: Any) -> Any:
        has_context = args and type(args[0]) is type.__getattribute__(cls, "_backward_cls")
        with torch.autograd.set_grad_enabled(grad_mode):
            return apply(cls, *args[1:] if has_context else args, **kwargs)

    def look_up(cls: type, name: str) -> Any:
        if name == "_backward_cls" and is_wanted():
            reported, _calls.reported = _calls.reported, None
            _calls.unreported = None if reported is cls else (cls, torch._C.is_grad_enabled())
        elif name == "forward" and (call := _calls.unreported) and call[0] is cls:
            _calls.unreported = None
            return partial(call_again, *call)
        return type.__getattribute__(cls, name)

    replace(_SingleLevelFunction, "apply", classmethod(apply), undo)
    if not isinstance(direct := vars(Function)["apply"], classmethod):
        undo.append(partial(setattr, Function, "apply", direct))
        del Function.apply
        replace(FunctionMeta, "__getattribute__", look_up, undo)


def _require_visible_calls() -> None:
    """A call that went unseen would lose its backward without a word."""

    class Probe(Function):
        """A function whose calls show whether the reporting works in this torch."""

        forward = staticmethod(lambda ctx, number: number + 1)

    seen, bound_earlier, thread = list[bool](), Probe.apply, threading.get_ident()

    def is_ours() -> bool:
        return threading.get_ident() == thread

    def report(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        seen.extend([torch._C.is_grad_enabled()] if is_ours() else [])
        return original(*args, **kwargs)

    def probe(undo: Undo) -> list[Any]:
        report_calls(report, is_ours, undo)
        return [Probe.apply(1), bound_earlier(2)]

    with torch.inference_mode(False), torch.enable_grad():
        results = with_undo(probe)
    if (results, seen) != ([2, 3], [True, True]):
        raise different_internals("a trace cannot see the calls of custom autograd functions")


_require_visible_calls()
