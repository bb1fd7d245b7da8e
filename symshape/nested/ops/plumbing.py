"""Metadata, copies, casts and moves between devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from symshape.bridge.internals.subclass import (
    convert_operator,
    is_storing_a_gradient,
    is_symbolic,
    prepare_leaf,
    truth_operators,
    truth_tests,
    without_torch_function,
)
from symshape.nested.core.aliasing import derive, detached, is_kept_in_step, mutate, rebind
from symshape.nested.core.packing import Packing
from symshape.nested.core.registry import KERNELS, RULES, rule, unsupported
from symshape.nested.core.rows import rows_at
from symshape.nested.core.tensor import NestedTensor, assemble, read_values, unwrap, wrap

aten = torch.ops.aten


def _counts_as_contiguous(x: NestedTensor) -> bool:
    """Autograd keeps a contiguous gradient as `grad`, and copies any other.

    It has to copy: the values may be expanded, or belong to another gradient too, and it sees only
    the wrapper.
    """
    return not is_storing_a_gradient()


# Torch's own code asks these. There is no storage to have strides in, so they are all zero.
_METADATA: dict[Any, Callable[[NestedTensor], Any]] = {
    aten.sym_size.default: lambda x: x._shape,
    aten.dim.default: lambda x: len(x._shape),
    aten.sym_stride.default: lambda x: (0,) * len(x._shape),
    aten.stride.default: lambda x: (0,) * len(x._shape),
    aten.sym_storage_offset.default: lambda x: 0,
    aten.sym_numel.default: lambda x: x._values.numel(),
    aten.numel.default: lambda x: x._values.numel(),
    aten.is_non_overlapping_and_dense.default: lambda x: False,
    aten.is_strides_like_format.default: lambda x: False,
    aten.is_contiguous.default: _counts_as_contiguous,
    aten.is_contiguous.memory_format: _counts_as_contiguous,
    aten.sym_is_contiguous.default: _counts_as_contiguous,
}
KERNELS.update(dict.fromkeys(_METADATA, lambda op, x, *args, **kwargs: _METADATA[op](x)))


def _on_device_of(values: Tensor, packing: Packing) -> Packing:
    if values.device == packing.rows[0].offsets.device:
        return packing
    if values.is_meta and not is_symbolic(values):
        raise unsupported("the meta device", "The lengths are data; trace with FakeTensorMode")
    moved = (rows_at(rows.ends, values.device, rows.total) for rows in packing.rows)
    return packing.over(*moved)


@rule(aten.detach.default, aten.alias.default, convert_operator.default, table=KERNELS)
@rule(aten.zeros_like.default, aten.ones_like.default, aten.empty_like.default, table=KERNELS)
def _copy_kernel(op: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> NestedTensor:
    values = op(read_values(x), *args, **kwargs)
    return assemble(values, _on_device_of(values, x._packing))


@rule(aten.view.default, table=KERNELS)
def _view_kernel(op: Any, x: NestedTensor, shape: list[Any]) -> NestedTensor:
    """Autograd takes a view of the same shape when a custom function returns its input."""
    if len(shape) != x.dim() or any(a != b for a, b in zip(shape, x._shape, strict=True)):
        raise unsupported(op)
    return assemble(x._values.view_as(x._values), x._packing)


def _stand_in(argument: Any) -> Any:
    """For an argument that is there only to lend its dtype and device."""
    return argument._values if isinstance(argument, NestedTensor) else argument


@rule("numel nelement is_pinned is_shared data_ptr nbytes record_stream")
def _ask_values(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    return func(x._values, *args, **kwargs)


def _is_in_order(x: NestedTensor) -> bool:
    """A dense batch is not, after a transpose or a slice."""
    outer = x._packing.outer_dims
    return outer == tuple(range(len(outer))) and not is_kept_in_step(x)


@rule("is_contiguous")
def _is_contiguous(func: Any, x: NestedTensor, memory_format: Any = torch.contiguous_format) -> Any:
    plain = memory_format in (torch.contiguous_format, torch.preserve_format)
    return plain and _is_in_order(x) and func(x._values)


@rule(Tensor.to, Tensor.cpu, Tensor.cuda, Tensor.xpu, Tensor.type, Tensor.type_as)
@rule(Tensor.float, Tensor.double, Tensor.half, Tensor.bfloat16, "chalf cfloat cdouble")
@rule(Tensor.bool, Tensor.byte, Tensor.char, Tensor.short, Tensor.int, Tensor.long)
@rule("pin_memory")
def _convert(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    args = tuple(map(_stand_in, args))
    kwargs = {name: _stand_in(value) for name, value in kwargs.items()}
    if not isinstance(x, NestedTensor):
        return func(x, *args, **kwargs)
    if kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d):
        raise unsupported("a channels-last memory format", "Leave memory_format out")
    if not args and not kwargs and func is Tensor.type:
        return x._values.type()
    values = unwrap(x)
    result = func(values, *args, **kwargs)
    return x if result is values else wrap(result, _on_device_of(result, x._packing))


@rule("contiguous")
def _contiguous(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    """It copies where torch would, since code writes to the copy."""
    result = _convert(func, x, *args, **kwargs)
    return x.clone() if result is x and not _is_in_order(x) else result


@rule("real imag conj conj_physical resolve_conj resolve_neg positive view_as_real")
def _maybe_view(func: Any, x: NestedTensor) -> Any:
    return derive(x, func, x._packing, same_ok=True)


@rule("view_as_complex")
def _view_as_complex(func: Any, x: NestedTensor) -> Any:
    if x.dim() - 1 in x._packing.outer_dims:
        raise unsupported("view_as_complex unless the last dimension is dense")
    return derive(x, func, x._packing)


@rule("detach data")
def _detach(func: Any, x: NestedTensor) -> NestedTensor:
    return detached(x, func)


@rule(Tensor.share_memory_)
def _share_memory(func: Any, x: NestedTensor) -> NestedTensor:
    func(x._values)
    return x


@rule(Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
def _set_requires_grad(func: Any, x: NestedTensor, requires_grad: bool = True) -> Any:
    with without_torch_function():
        if requires_grad and not x.requires_grad:
            prepare_leaf(x, x._shape, x._values)
            x._wrapped = False
        return func(x, requires_grad)


@rule(Tensor.data.__set__)  # type: ignore[attr-defined]
def _set_data(func: Any, x: Tensor, data: Tensor) -> None:
    """Torch's own setter changes only the wrapper, and would leave the old values in place."""
    if (
        not isinstance(x, NestedTensor)
        or not isinstance(data, NestedTensor)
        or (x.shape, x.dtype, x.device) != (data.shape, data.dtype, data.device)
        or x._packing.outer_dims != data._packing.outer_dims
    ):
        raise unsupported(
            "assigning data of another shape, dtype or device", "Use the new tensor itself"
        )
    if not x._values.is_set_to(data._values):
        rebind(x, data)


@rule(Tensor.zero_)
def _zero(func: Any, x: NestedTensor) -> NestedTensor:
    return mutate(x, func)


def leaf(values: Tensor, packing: Packing, requires_grad: bool) -> NestedTensor:
    tensor = assemble(values, _on_device_of(values, packing))
    if requires_grad:
        tensor.requires_grad_()
    return tensor


@rule("new_tensor item is_nonzero", Tensor.__bool__, Tensor.__int__, Tensor.__float__)
@rule(*truth_tests)
@rule(*truth_operators, table=KERNELS)
def _on_values(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    return func(read_values(x), *args, **kwargs)


@rule(Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
def _no_array(func: Any, *args: Any, **kwargs: Any) -> Any:
    raise unsupported("conversion to an array", "Convert values(), or to_padded_tensor()")


RULES[Tensor.__len__] = lambda func, x: x._shape[0]
