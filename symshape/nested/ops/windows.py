"""Convolution and pooling along the ragged dimension of a `(batch, channels, ragged)` tensor."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.aliasing import derive
from symshape.nested.core.packing import canonical_dim
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.rows import Rows, require
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.arguments import by_name
from symshape.nested.kernels.assignment import writing_back
from symshape.nested.kernels.broadcasting import is_ragged, same_size
from symshape.nested.kernels.buckets import Operand, by_length, kernel
from symshape.nested.kernels.results import map_parts
from symshape.nested.kernels.rowwise import by_rows
from symshape.nested.ops.batched import layer_by_rows
from symshape.nested.ops.joining import with_filler
from symshape.nested.ops.layers import ends_dense, require_dense


def _single(option: Any, default: Any = None) -> Any:
    if isinstance(option, (list, tuple)):
        return option[0] if option else default
    return default if option is None else option


class _Windows(NamedTuple):
    """The sliding windows over each row.

    Window `i` of the rows `result` covers `places[i]` of a row whose length is `lengths[i]`.
    """

    source: Rows
    result: Rows
    places: Tensor
    lengths: Tensor

    def inside(self, margin: int = 0) -> Tensor:
        return (self.places >= -margin) & (self.places < self.lengths + margin)

    def gather(self, values: Tensor, fill: float) -> Tensor:
        """`(windows, size, *dense)`, with `fill` where a window reaches past its row."""
        starts = self.source.offsets[self.result.row_ids(), None]
        items = torch.where(self.inside(), starts + self.places, self.source.total)
        patches = with_filler(values, fill).index_select(0, items.flatten())
        return torch.unflatten(patches, 0, items.shape)


def _windows(
    rows: Rows,
    size: int,
    stride: int,
    padding: tuple[int, int],
    dilation: int = 1,
    ceil: bool = False,
) -> _Windows:
    """An empty row has no windows. Any other row must hold one."""
    if min(size, stride, dilation) < 1 or min(padding) < 0:
        raise ShapeError("sizes, strides and dilations must be positive, and padding not negative")
    lengths, slack = rows.each, sum(padding) - dilation * (size - 1) - 1
    result = rows
    if stride != 1 or slack != -1:
        counts = (lengths + slack + (stride - 1) * ceil) // stride + 1
        if ceil:
            counts = counts - 1 * ((counts - 1) * stride >= lengths + padding[0])
        require((counts > 0) | (lengths == 0), ShapeError, "a row is shorter than the window")
        result = rows.resized(counts * (lengths > 0))
    firsts = result.positions() * stride - padding[0]
    places = firsts[:, None] + rows.count_to(size) * dilation
    return _Windows(rows, result, places, rows.lengths()[result.row_ids(), None])


def _sequence_rows(func: Any, x: Tensor) -> Rows:
    if not isinstance(x, NestedTensor) or x.dim() != 3 or x._packing.outer_dims != (0, 2):
        raise unsupported(
            f"{name_of(func)} unless the shape is (batch, channels, ragged)", "Use transpose(1, 2)"
        )
    return x._packing.rows[0]


def _pools_features(x: NestedTensor) -> bool:
    return x.dim() == 3 and ends_dense(x)


def _pool_features(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    result = func(unwrap(x)[:, None], *args, **kwargs)
    return map_parts(result, lambda part: wrap(part[:, 0], x._packing))


@rule(F.conv1d)
def _conv1d(
    func: Any,
    x: NestedTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    require_dense(func, weight, bias)
    rows, stride, dilation = _sequence_rows(func, x), _single(stride), _single(dilation)
    if weight.dim() != 3 or weight.shape[1] * groups != x._shape[1] or weight.shape[0] % groups:
        raise ShapeError(
            f"a weight of shape {tuple(weight.shape)} in {groups} group(s) does not fit "
            f"{x._shape[1]} channels"
        )
    size = weight.shape[2]
    if padding == "same" and stride == 1:
        reach = dilation * (size - 1)
        widths = reach // 2, reach - reach // 2
    elif isinstance(padding, str) and padding != "valid":
        raise ShapeError(f"padding={padding!r} is not possible with a stride of {stride}")
    else:
        widths = (0, 0) if padding == "valid" else (_single(padding), _single(padding))
    windows = _windows(rows, size, stride, widths, dilation)
    patches = windows.gather(unwrap(x), 0)
    if groups == 1:
        result = F.linear(patches.flatten(1), weight.mT.flatten(1), bias)
    else:
        grouped = patches.unflatten(2, (groups, -1)), weight.unflatten(0, (groups, -1))
        result = torch.einsum("tkgc,gock->tgo", *grouped).flatten(1)
        result = result if bias is None else result + bias.to(result.dtype)
    return wrap(result, x._packing.over(windows.result))


def _spans_each_row(x: NestedTensor, options: dict[str, Any]) -> bool:
    """As in `max_pool1d(x, x.size(2))`."""
    plain = _single(options.get("padding"), 0) == 0 and _single(options.get("dilation"), 1) == 1
    size = _single(options["kernel_size"])
    return plain and x.dim() == 3 and is_ragged(size) and same_size(size, x._shape[2])


def _pool_windows(func: Any, x: NestedTensor, options: dict[str, Any]) -> _Windows:
    size, padding = _single(options["kernel_size"]), _single(options.get("padding"), 0)
    if 2 * padding > size:
        raise ShapeError(f"padding of {padding} is more than half of a window of {size}")
    stride, dilation = _single(options.get("stride"), size), _single(options.get("dilation"), 1)
    ceil = options.get("ceil_mode", False)
    return _windows(_sequence_rows(func, x), size, stride, (padding, padding), dilation, ceil)


@rule(F.avg_pool1d)
def _avg_pool1d(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    if _pools_features(x):
        return _pool_features(func, x, *args, **kwargs)
    options = by_name(func, "kernel_size stride padding ceil_mode count_include_pad", args, kwargs)
    if _spans_each_row(x, options):
        return x.mean(2, keepdim=True)
    windows = _pool_windows(func, x, options)
    margin = _single(options.get("padding"), 0) * options.get("count_include_pad", True)
    result = windows.gather(unwrap(x), 0).sum(1) / windows.inside(margin).sum(1, keepdim=True)
    return wrap(result, x._packing.over(windows.result))


@rule("max_pool1d max_pool1d_with_indices")
def _max_pool1d(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    if _pools_features(x):
        return _pool_features(func, x, *args, **kwargs)
    options = by_name(func, "kernel_size stride padding dilation ceil_mode", args, kwargs)
    with_places = options.get("return_indices") or name_of(func).endswith("indices")
    if _spans_each_row(x, options):
        peaks = x.max(2, keepdim=True)
        return tuple(peaks) if with_places else peaks.values
    windows = _pool_windows(func, x, options)
    packing, patches = x._packing.over(windows.result), windows.gather(unwrap(x), -math.inf)
    # In a window of nothing but -inf, the first item of the row wins, not the padding before it.
    first = (windows.places < 0).sum(1, keepdim=True)
    best = torch.maximum(patches.argmax(1), first)
    result = wrap(patches.gather(1, best[:, None])[:, 0], packing)
    if with_places:
        return result, wrap(windows.places.gather(1, best), packing)
    return result


@rule(Tensor.unfold)
def _unfold(func: Any, x: NestedTensor, dimension: int, size: int, step: int) -> Any:
    dim, packing = canonical_dim(dimension, x.dim()), x._packing
    if dim == packing.batch_dim:
        raise unsupported("unfold along the batch")
    if dim not in packing.ragged_dims:
        return derive(x, lambda v: v.unfold(packing.values_dim(dim), size, step), packing)
    if len(packing.rows) > 1:
        result = by_rows(func, x, dim, size, step)
    else:
        windows = _windows(packing.rows[0], size, step, (0, 0))
        result = wrap(windows.gather(unwrap(x), 0).movedim(1, -1), packing.over(windows.result))
    return writing_back(result, x, lambda source: source.unfold(dim, size, step))


@kernel
def _resample(block: Tensor, *weights: Tensor, name: str, options: Any, per_row: bool) -> Tensor:
    result: Tensor = getattr(F, name)(block.mT, *weights, **options)
    return result if per_row else result.mT


def _to_fixed_length(name: str, x: NestedTensor, rows: Rows, options: dict[str, Any]) -> Tensor:
    rows.require_length(1, ShapeError, f"{name} needs an item in every row")
    operands = [Operand(unwrap(x), (rows,))]
    return by_length(_resample, operands, [()], name=name, options=options, per_row=True)[0]


@rule(F.adaptive_avg_pool1d, F.adaptive_max_pool1d, torch.adaptive_max_pool1d)
def _adaptive_pool(
    func: Any, x: NestedTensor, output_size: Any, return_indices: bool = False
) -> Any:
    if _pools_features(x):
        return _pool_features(func, x, output_size)
    rows, name = _sequence_rows(func, x), name_of(func)
    if return_indices or func is torch.adaptive_max_pool1d:
        return layer_by_rows(torch.adaptive_max_pool1d, x, output_size)
    if _single(output_size) != 1:
        return _to_fixed_length(name, x, rows, {"output_size": output_size})
    return x.mean(2, keepdim=True) if "avg" in name else x.max(2, keepdim=True).values


@rule(F.interpolate)
def _interpolate(
    func: Any, x: NestedTensor, size: Any = None, scale_factor: Any = None, **options: Any
) -> Tensor:
    options |= {"size": size, "scale_factor": scale_factor}
    if is_ragged(_single(size)) or x._packing.outer_dims != (0, 2) or x.dim() != 3:
        return layer_by_rows(func, x, **options)  # type: ignore[no-any-return]
    rows = x._packing.rows[0]
    if scale_factor is None:
        return _to_fixed_length("interpolate", x, rows, options)
    scale = float(_single(scale_factor))
    if rows.host is None:
        lengths: Any = (rows.lengths().cpu().double() * scale).long().to(x.device)
    else:
        lengths = (rows.host.each * scale).astype("int64")
    require((lengths > 0) | (rows.each == 0), ShapeError, "a row would shrink to nothing")
    result = rows.resized(lengths)
    operands, probe = [Operand(unwrap(x), (rows,))], {rows: math.ceil(2 / scale)}
    (values,) = by_length(
        _resample, operands, [(result,)], probe, name="interpolate", options=options, per_row=False
    )
    return wrap(values, x._packing.over(result))


@rule(F.conv_transpose1d)
def _conv_transpose1d(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Tensor:
    options = by_name(
        func, "weight bias stride padding output_padding groups dilation", args, kwargs
    )
    weights = [w for w in (options.pop("weight"), options.pop("bias", None)) if w is not None]
    require_dense(func, *weights)
    rows, padding = _sequence_rows(func, x), _single(options.get("padding"), 0)
    reach = _single(options.get("dilation"), 1) * (weights[0].shape[-1] - 1)
    extra = reach + _single(options.get("output_padding"), 0) + 1 - 2 * padding
    lengths = (rows.each - 1) * _single(options.get("stride"), 1) + extra
    require((lengths > 0) | (rows.each == 0), ShapeError, "the padding leaves nothing of a row")
    result = rows.resized(lengths * (rows.each > 0))
    operands = [Operand(unwrap(x), (rows,)), *(Operand(w, shared=True) for w in weights)]
    probe, name = {rows: 2 * padding + 2}, "conv_transpose1d"
    (values,) = by_length(
        _resample, operands, [(result,)], probe, name=name, options=options, per_row=False
    )
    return wrap(values, x._packing.over(result))
