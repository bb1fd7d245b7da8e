"""Makes example arguments for a model from the shape specs on the command line."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)

# isort: split
import torch

from symshape.algebra.parsing import names_in
from symshape.cli.arguments import Spec
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError, LimitError
from symshape.ledger.functions import evaluate
from symshape.tracer.calls.signature import Parameters

_INDICES = re.compile(r"(.*_)?(ids|tokens|labels|attention_mask)")


class Example(NamedTuple):
    """The arguments that a model is traced on, and their specs."""

    args: list[Any]
    kwargs: dict[str, Any]
    shapes: dict[str, str]


def example_call(
    model: Any, specs: Sequence[Spec], sizes: Mapping[str, int], constants: dict[str, Any]
) -> Example:
    env = ShapeEnv()
    for name in sizes:
        env.symbol(name, min=None)
    unnamed = [spec for spec in specs if spec.name is None]
    names = list(Parameters.of(model).by_name(unnamed, {}))
    named = dict(zip(names, unnamed, strict=True))
    for spec in specs:
        if spec.name is not None and named.setdefault(spec.name, spec) is not spec:
            raise InputError(f"the argument {spec.name} has two shapes")
    if both := named.keys() & constants.keys():
        raise InputError(f"the argument {min(both)} has both a shape and a value")
    tensors = {}
    for name, spec in named.items():
        shape = [evaluate(env.parse(dim), sizes) for dim in spec.dims]
        if any(type(size) is not int or size < 0 for size in shape):
            raise InputError(f"the shape of {name} would be {tuple(shape)}")
        dtype = _dtype(spec, name, model)
        try:
            tensors[name] = torch.empty(shape, dtype=dtype)
        except (RuntimeError, TypeError):
            raise LimitError(f"the shape of {name}, {tuple(shape)}, is too large") from None
    args = [tensors.pop(name) for name in names]
    return Example(args, tensors | constants, {name: spec.text for name, spec in named.items()})


def _dtype(spec: Spec, name: str, model: Any) -> torch.dtype:
    if spec.dtype is not None:
        dtype = vars(torch).get(spec.dtype)
        if not isinstance(dtype, torch.dtype):
            raise InputError(f"{spec.dtype!r} is not a dtype such as float32, int64 or bool")
        return dtype
    if _INDICES.fullmatch(name):
        return torch.int64
    weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
    return next((w.dtype for w in weights if w.is_floating_point()), torch.get_default_dtype())


def usual_sizes(
    specs: Sequence[Spec], given: dict[str, int], assume: Sequence[str]
) -> dict[str, int]:
    """A size for each name that `given` lacks: all different, and near ones that meet `assume`."""
    names = names_in(dim for spec in specs for dim in spec.dims)
    leading = {spec.dims[0] for spec in specs if len(spec.dims) > 1}
    batches, lengths = count(2), count(64, 32)
    wanted = {name: next(batches if name in leading else lengths) for name in names} | given
    env = ShapeEnv()
    for name in names:
        env.symbol(name, None, given.get(name, 1), given.get(name))
    for text in assume:
        env.assume(env.parse(text))
    for dim in [dim for spec in specs for dim in spec.dims if not dim.isidentifier()]:
        if set(names_in([dim])) - given.keys():
            env.assume(env.parse(dim) >= 2)  # sizes of 0 and 1 tend to take paths of their own
    nearest = env.nearest(wanted)
    if nearest is None:
        raise InputError("no example meets the assumptions")
    return nearest
