"""Functions that amount to a few others, which have rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import redispatch_function

from symshape.errors import ShapeError
from symshape.nested.core.aliasing import mutate
from symshape.nested.core.packing import canonical_dim
from symshape.nested.core.registry import name_of, rule, unsupported
from symshape.nested.core.tensor import NestedTensor, unwrap
from symshape.nested.kernels.assignment import assign
from symshape.nested.kernels.broadcasting import is_one, same_size
from symshape.nested.kernels.precision import autocast_dtype, widened

# By the first letter of `vstack`, `hsplit` and their like.
_AXES = {"v": 0, "r": 0, "h": 1, "c": 1, "d": 2}


@rule(F.normalize, F.softmin, F.gumbel_softmax, F.multilabel_soft_margin_loss)
@rule(F.triplet_margin_with_distance_loss)
def _written_in_python(func: Any, *args: Any, **kwargs: Any) -> Any:
    """Torch's own code for these needs only operations that have rules."""
    return redispatch_function(func, (NestedTensor,), args, kwargs)


@rule(F.triplet_margin_loss)
def _triplet_loss(func: Any, *triplet: Tensor, p: float, eps: float, **options: Any) -> Tensor:
    options = {name: value for name, value in options.items() if value is not None}
    if autocast_dtype(triplet[0]) is not None:
        triplet = tuple(map(widened, triplet))
    return F.triplet_margin_with_distance_loss(
        *triplet, distance_function=lambda a, b: F.pairwise_distance(a, b, p, eps), **options
    )


@rule("vstack row_stack hstack column_stack dstack")
def _stack_along(func: Any, tensors: Sequence[Tensor]) -> Tensor:
    dim = _AXES[name_of(func)[0]]
    return torch.cat([x.unsqueeze(-1) if x.dim() == dim == 2 else x for x in tensors], dim)


@rule("vsplit hsplit dsplit")
def _split_along(func: Any, x: NestedTensor, sections: Any) -> Any:
    dim = _AXES[name_of(func)[0]]
    parts = x.tensor_split(sections, dim)
    if isinstance(sections, int) and not same_size(parts[0].shape[dim], parts[-1].shape[dim]):
        raise ShapeError(f"{name_of(func)} cannot cut {tuple(x.shape)} into {sections} equal parts")
    return parts


@rule("fliplr flipud")
def _flip_along(func: Any, x: NestedTensor) -> Tensor:
    return x.flip(int(name_of(func) == "fliplr"))


@rule("narrow_copy expand_copy diagonal_copy permute_copy transpose_copy unfold_copy view_copy")
@rule("squeeze_copy unsqueeze_copy select_copy")
def _copy_of_view(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name_of(func).removesuffix("_copy"))(*args, **kwargs).clone()


@rule("atleast_1d atleast_2d atleast_3d")
def _at_least(func: Any, *tensors: Tensor) -> Any:
    if len(tensors) > 1:
        return tuple(map(func, tensors))
    (x,) = tensors
    return x.unsqueeze(-1) if x.dim() == 2 and func is torch.atleast_3d else x


@rule(torch.linalg.diagonal)
def _matrix_diagonal(
    func: Any, x: NestedTensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1
) -> Tensor:
    return x.diagonal(offset, dim1, dim2)


@rule("masked_scatter")
def _masked_scatter(func: Any, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if not isinstance(source, NestedTensor):
        raise unsupported("masked_scatter from a dense source", "Give each row a source of its own")
    x, mask = torch.broadcast_tensors(x, mask)
    result: Any = x.clone()
    flags = mask.flatten(1)
    taken = source.flatten(1).gather(1, flags.cumsum(1)[flags] - 1)
    assign(result, lambda whole: whole.flatten(1)[flags], taken)
    return result  # type: ignore[no-any-return]


@rule("sum_to_size")
def _sum_to_size(func: Any, x: NestedTensor, *size: Any) -> Tensor:
    shape = size[0] if isinstance(size[0], (list, tuple)) else size
    lead = x.dim() - len(shape)
    dims = [*range(lead), *(lead + dim for dim, own in enumerate(shape) if is_one(own))]
    result = x.sum(dims, keepdim=True).squeeze(tuple(range(lead))) if dims else x
    if lead < 0 or not all(map(same_size, result.shape, shape)):
        raise ShapeError(f"cannot sum {tuple(x.shape)} to {tuple(shape)}")
    return result


@rule("select_scatter")
def _select_scatter(func: Any, x: Tensor, src: Tensor, dim: int, index: int | slice) -> Tensor:
    result = x.clone()
    result[(*[slice(None)] * canonical_dim(dim, x.dim()), index)] = src
    return result


@rule("slice_scatter")
def _slice_scatter(
    func: Any,
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Tensor:
    return _select_scatter(func, x, src, dim, slice(start, end, step))


@rule("cumsum_ cumprod_ index_fill_ index_add_ index_copy_ scatter_ scatter_add_ scatter_reduce_")
@rule("masked_scatter_")
def _in_place_by_copy(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    # A clone, because the backward pass may need the values from before the write.
    result = getattr(x.clone(), name_of(func)[:-1])(*args, **kwargs)
    if not isinstance(x, NestedTensor):
        return x.copy_(result)
    source = unwrap(result)
    return mutate(x, lambda values: values.copy_(source), source)
