"""Operations that work element by element. Torch's `pointwise` tag finds most of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.errors import RaggedError, ShapeError
from symshape.nested.core.aliasing import mutate
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import (
    KERNELS,
    RULES,
    name_of,
    rule,
    spellings_of,
    unsupported,
)
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.broadcasting import align, pack_like

aten = torch.ops.aten

# Tagged, but with forms that do not give an element for each element. Other rules have them.
_NOT_ELEMENTWISE = {"equal", "max", "min", "conj_physical", "positive"}

# Aliases, composites and random operations, which torch leaves untagged.
_UNTAGGED = """
    absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh clip divide multiply subtract
    negative fix floor_divide true_divide greater greater_equal less less_equal not_equal isclose
    isreal isfinite heaviside float_power complex polar square masked_fill fill copy where ldexp
    relu6 elu selu celu gelu silu mish leaky_relu rrelu hardtanh hardswish hardsigmoid hardshrink
    softshrink tanhshrink softsign softplus logsigmoid threshold dropout alpha_dropout mvlgamma
    multigammaln polygamma psi digamma gammaln gammainc gammaincc expit logit erf erfc erfinv exp2
    expm1 log1p i0 ndtr round sinc xlogy bernoulli poisson normal uniform random exponential
    geometric cauchy log_normal nan_to_num
"""
_BINARY = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs invert"


def _tagged(name: str) -> list[Any]:
    packet = getattr(aten, name, None)
    overloads = [getattr(packet, kind) for kind in getattr(packet, "overloads", list)()]
    return [op for op in overloads if torch.Tag.pointwise in op.tags]


def _tagged_names() -> Iterator[str]:
    for name in sorted({*dir(torch), *dir(Tensor), *dir(F), *dir(torch.special)}):
        plain = not name.startswith("_") and not name.endswith("_")
        if plain and name not in _NOT_ELEMENTWISE and (_tagged(name) or _tagged(f"special_{name}")):
            yield name


def _wrap_result(result: Any, packing: Packing) -> Any:
    if isinstance(result, Tensor):
        return wrap(result, packing)
    if isinstance(result, tuple):
        return type(result)([wrap(part, packing) for part in result])
    return result


def _call(func: Any, packed: list[Any], count: int, keywords: Any) -> Any:
    return func(*packed[:count], **dict(zip(keywords, packed[count:], strict=True)))


def elementwise(func: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("inplace"):
        return in_place(func, *args, **kwargs)
    packed, packing = align((*args, *kwargs.values()) if kwargs else args)
    result = _call(func, packed, len(args), kwargs) if kwargs else func(*packed)
    # Dropout hands back its input when it has nothing to do.
    if result is packed[0] and isinstance(args[0], NestedTensor):
        return args[0]
    return _wrap_result(result, packing)


def in_place(func: Any, target: Any, *args: Any, **kwargs: Any) -> NestedTensor:
    if not isinstance(target, NestedTensor):
        raise ShapeError(f"{name_of(func)} cannot write a jagged result into a dense tensor")
    operands = [pack_like(operand, target) for operand in (*args, *kwargs.values())]
    return mutate(
        target, lambda values: _call(func, [values, *operands], len(args) + 1, kwargs), *operands
    )


@rule(aten.copy_.default, aten.fill_.Scalar, aten.zero_.default, table=KERNELS)
def _kernel(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Below autograd, as when the engine adds up two gradients."""
    if "out" in kwargs:
        raise unsupported(op)
    with torch.no_grad(), subclass.lazy_signs_inside_kernel():
        if not subclass.is_mutating(op):
            return elementwise(op, *args, **kwargs)
        target = in_place(op, *args, **kwargs)
    # Autograd saves the values, not the wrapper, and it is switched off here.
    torch.autograd.graph.increment_version(target._values)
    return target


def _register() -> None:
    for name in (*_tagged_names(), *_UNTAGGED.split()):
        if not any(spellings_of(name)):
            rule(f"{name}_")(in_place)  # as `uniform_`, or else the name is mistyped
        for spelling, handler in ((name, elementwise), (f"{name}_", in_place)):
            for function in spellings_of(spelling):
                RULES.setdefault(function, handler)
            for op in _tagged(spelling):
                RULES[op], KERNELS[op] = handler, _kernel
    for name in _BINARY.split():
        rule(f"__{name}__ __r{name}__")(elementwise)
        rule(f"__i{name}__")(in_place)
    rule("conj_physical_")(in_place)
    rule(*(f"__{name}__" for name in _OTHER_OPERATORS.split()))(elementwise)


_register()


@rule("where")
def _where(func: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) + len(kwargs) == 1:
        return torch.nonzero(*args, *kwargs.values(), as_tuple=True)
    return elementwise(func, *args, **kwargs)


@rule("equal allclose")
def _compare_whole(func: Any, first: Tensor, other: Tensor, *args: Any, **kwargs: Any) -> bool:
    if func in (torch.equal, Tensor.equal):
        if first.shape != other.shape:
            return False
        if not isinstance(first, NestedTensor) or not isinstance(other, NestedTensor):
            return False
    packed, _ = align((first, other))
    return func(*packed, *args, **kwargs)  # type: ignore[no-any-return]


@rule("isin bucketize")
def _look_up(func: Any, x: Tensor, table: Any, *args: Any, **kwargs: Any) -> NestedTensor:
    if not isinstance(x, NestedTensor) or isinstance(table, NestedTensor):
        raise unsupported(f"{name_of(func)} with a jagged table")
    return wrap(func(unwrap(x), table, *args, **kwargs), x._packing)


@rule("broadcast_tensors")
def _broadcast(func: Any, *tensors: Any) -> tuple[NestedTensor, ...]:
    if not any(isinstance(tensor, NestedTensor) for tensor in tensors):
        raise RaggedError("broadcast_tensors takes the tensors as separate arguments")
    packed, packing = align(tensors)
    return tuple(wrap(values, packing) for values in torch.broadcast_tensors(*packed))
