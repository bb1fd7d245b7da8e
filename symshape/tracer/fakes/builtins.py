"""What a traced program gets for `len`, `min` and `max`, which would otherwise need a guard."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import torch

from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.numbers import TracedInt, as_traced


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


SUBSTITUTES = {
    "len": _length,
    "min": _extremum(min, torch.sym_min),
    "max": _extremum(max, torch.sym_max),
}
