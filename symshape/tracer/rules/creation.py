"""Operators that make a tensor from sizes, or copy one."""

import math
from typing import Any

import torch

from symshape.ledger.functions import sym_max
from symshape.ledger.values import SymBool, SymFloat, SymInt
from symshape.shapes.sizes import Shape, Size, require, simplified, simplified_shape
from symshape.tracer.ir.layouts import format_order
from symshape.tracer.ir.meta import Alias, Meta, Same, Sharing
from symshape.tracer.rules.call import Call, resolved
from symshape.tracer.rules.registry import rule


def _checked(shape: Shape) -> Shape:
    for size in shape:
        require(size >= 0, "cannot make a tensor of the shape {}", shape)
    return simplified_shape(shape)


def _dtype_for(*values: Any) -> torch.dtype:
    """The dtype that torch gives to Python numbers."""
    if any(isinstance(value, complex) for value in values):
        return torch.get_default_dtype().to_complex()
    if any(isinstance(value, (float, SymFloat)) for value in values):
        return torch.get_default_dtype()
    return torch.bool if all(isinstance(v, (bool, SymBool)) for v in values) else torch.int64


def _made(call: Call, shape: Shape, dtype: torch.dtype, strides: Shape | None = None) -> Any:
    options = call.kwargs
    if options.get("layout") not in (None, torch.strided):
        return NotImplemented
    order = format_order(options.get("memory_format"), len(shape))
    dtype = options.get("dtype") or dtype
    return Meta(_checked(shape), dtype, call.device, order=order, strides=strides)


@rule("empty.memory_format zeros ones rand rand.generator randn randn.generator")
def from_shape(call: Call, shape: Shape, **options: Any) -> Any:
    return _made(call, shape, torch.get_default_dtype())


@rule("randint randint.generator randint.low randint.low_generator")
def random_integers(call: Call, *args: Any, **options: Any) -> Any:
    low, high = (0, *args[:-1])[-2:]
    require(low < high, "there is no integer from {} up to {}", low, high)
    return _made(call, args[-1], torch.int64)


@rule("randperm randperm.generator")
def random_permutation(call: Call, count: Size, **options: Any) -> Any:
    return _made(call, [count], torch.int64)


@rule("full")
def full(call: Call, shape: Shape, value: Any, **options: Any) -> Any:
    return _made(call, shape, _dtype_for(value))


@rule("scalar_tensor")
def scalar_tensor(call: Call, value: Any, **options: Any) -> Any:
    return _made(call, (), torch.get_default_dtype())


@rule("eye eye.m")
def eye(call: Call, *sizes: Size, **options: Any) -> Any:
    return _made(call, (sizes[0], sizes[-1]), torch.get_default_dtype())


@rule("linspace logspace")
def spaced(call: Call, start: Any, end: Any, steps: Size, *base: float, **options: Any) -> Any:
    return _made(call, [steps], _dtype_for(start, end, 1.0))


@rule("empty_strided")
def empty_strided(call: Call, shape: Shape, strides: Shape, **options: Any) -> Any:
    return _made(call, shape, torch.get_default_dtype(), strides)


@rule("empty_permuted")
def empty_permuted(call: Call, shape: Shape, order: list[int], **options: Any) -> Meta:
    dtype = options.get("dtype") or torch.get_default_dtype()
    return Meta(_checked(shape), dtype, call.device, order=[dim % len(shape) for dim in order])


@rule("new_empty new_zeros new_ones new_full")
def new(call: Call, x: Meta, shape: Shape, *fill: Any, **options: Any) -> Any:
    return _made(call, shape, x.dtype)


@rule("new_empty_strided")
def new_strided(call: Call, x: Meta, shape: Shape, strides: Shape, **options: Any) -> Any:
    return _made(call, shape, x.dtype, strides)


@rule("arange arange.start arange.start_step")
def arange(call: Call, *bounds: Any, **options: Any) -> Any:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    whole = all(isinstance(bound, (int, SymInt)) for bound in (start, end, step))
    dtype = options.get("dtype") or (torch.int64 if whole else torch.get_default_dtype())
    if not whole and dtype == torch.int64:
        return NotImplemented  # torch's versions differ on whether to round the bounds first
    span, stride = (end - start, step) if step > 0 else (start - end, -step)
    problem = "cannot count from {} to {} in steps of {}"
    require(stride > 0, problem, start, end, step)
    require(span >= 0, problem, start, end, step)
    count = (span + stride - 1) // stride if whole else sym_max(math.ceil(span / stride), 0)
    return _made(call, [simplified(count)], dtype)


def _copy(x: Meta, dtype: Any, device: torch.device, memory_format: Any) -> Meta:
    if memory_format in (None, torch.preserve_format):
        return Meta(x.shape, dtype or x.dtype, device, order=x.order, certain=x.certain and x.dense)
    return Meta(x.shape, dtype or x.dtype, device, order=format_order(memory_format, x.rank))


@rule(
    """clone _to_copy lift_fresh_copy empty_like zeros_like ones_like full_like rand_like
    randn_like randint_like randint_like.low_dtype"""
)
def like(call: Call, x: Meta, *fill: Any, **options: Any) -> Any:
    if options.get("layout") not in (None, torch.strided):
        return NotImplemented
    return _copy(x, options.get("dtype"), call.device, options.get("memory_format"))


@rule("to.dtype to.device to.dtype_layout to.other type_as")
def convert(call: Call, x: Meta, *args: Any, **kwargs: Any) -> Any:
    named = call.named
    if named.get("layout") not in (None, torch.strided):
        return NotImplemented
    other = named.get("other")
    dtype = other.dtype if other else named.get("dtype")
    device = other.device if other else resolved(named.get("device") or x.device)
    memory_format = named.get("memory_format")
    result = _copy(x, dtype, device, memory_format)
    if named.get("copy") or (result.dtype, result.device) != (x.dtype, x.device):
        return result
    if memory_format in (None, torch.preserve_format):
        return Same()
    result.certain = False
    return Alias(result, Sharing.SELF_OR_COPY)
