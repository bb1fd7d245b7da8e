"""What a traced program gets for the built-ins that would need a guard, or would see a fake."""

import sys
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import torch

from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.numbers import Traced, TracedInt, as_traced


@wraps(len)
def _length(value: Any, /) -> Any:
    return value.shape[0] if type(value) is FakeTensor and value.shape else len(value)


def _extremum(builtin: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(builtin)
    def pick(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and not options:
            args = (tuple(args[0]),)
        items = args[0] if len(args) == 1 and not options else args
        # With a float among them, the type of the result would depend on which one wins.
        traced = [issubclass(type(item), TracedInt) for item in items if type(item) is not int]
        if options or not (traced and all(traced)):
            return builtin(*args, **options)
        return as_traced(reduce(symbolic, items))

    return pick


class _LikeType(type):
    """The class of the stand-in for `type`, which is a function and a class at once."""

    def __call__(cls, /, *args: Any, **options: Any) -> Any:
        if cls is not _Type:  # a metaclass that was derived from it
            return super().__call__(*args, **options)
        if len(args) == 3:  # `type` would take this module for the home of the new class
            home = {"__module__": sys._getframe(1).f_globals.get("__name__")}
            return type(*args[:2], home | args[2], **options)
        found = type(*args, **options)
        if found is FakeTensor:
            return torch.nn.Parameter if isinstance(args[0], torch.nn.Parameter) else torch.Tensor
        return (
            args[0]._plain_type()
            if issubclass(found, Traced)
            else _Type
            if found is type
            else found
        )

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type) if cls is _Type else super().__instancecheck__(value)

    def __subclasscheck__(cls, other: Any) -> bool:
        return issubclass(other, type) if cls is _Type else super().__subclasscheck__(other)


_Type: Any = _LikeType("type", (type,), {"__module__": "builtins"})

SUBSTITUTES = {
    "type": _Type,
    "len": _length,
    "min": _extremum(min, torch.sym_min),
    "max": _extremum(max, torch.sym_max),
}
