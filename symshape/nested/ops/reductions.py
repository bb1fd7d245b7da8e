"""Reductions over dense dimensions, over each row, and over the whole batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from symshape.errors import ShapeError
from symshape.nested.core.packing import Packing, canonical_dims
from symshape.nested.core.registry import function_named, name_of, rule, unsupported
from symshape.nested.core.tensor import NestedTensor, unwrap, wrap
from symshape.nested.kernels.arguments import block_dim, by_name, call_by_length
from symshape.nested.kernels.buckets import Operand
from symshape.nested.kernels.precision import widened
from symshape.nested.kernels.results import in_form_of, map_parts, parts_of
from symshape.nested.kernels.rowwise import by_rows
from symshape.nested.kernels.segments import Segments
from symshape.nested.ops.pointwise import elementwise

Options = dict[str, Any]


def _root(squares: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0, as in torch's `std` and `norm`."""
    zero = squares == 0
    return squares.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def _variance(values: Tensor, segments: Segments, options: Options) -> Tensor:
    correction = options.get("correction")
    if correction is None:
        correction = int(options.get("unbiased", True))
    deviations = values - segments.spread(segments.mean(values))
    squares = segments.sum(deviations.square())
    return squares / (segments.counts(values).to(squares.dtype) - correction).clamp(min=0)


def _norm(values: Tensor, segments: Segments, options: Options) -> Tensor:
    if options["ord"] == 1:
        return segments.sum(values.abs())
    return _root(segments.sum(values.square()))


def _mean_of_numbers(values: Tensor, segments: Segments, options: Options) -> Tensor:
    total = segments.sum(values.nan_to_num(0, math.inf, -math.inf))
    return total / _count(~values.isnan(), segments)


def _place(which: str) -> Callable[..., Tensor]:
    return lambda values, segments, _: segments.places()[segments.first_extreme(values, which)]


def _value_and_place(which: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def reduce(values: Tensor, segments: Segments, options: Options) -> tuple[Tensor, Tensor]:
        items = segments.first_extreme(values, which)
        return values.gather(0, items), segments.places()[items]

    return reduce


def _count(flags: Tensor, segments: Segments) -> Tensor:
    return segments.sum(flags.long())


class _Reduction(NamedTuple):
    """How one reduction takes its arguments, and runs over each row."""

    # The order of its positional arguments.
    parameters: str
    # Of values, segments and options. Without one, the reduction runs on buckets of equal length.
    over_segments: Callable[..., Any] | None = None
    needs_items: bool = False


_PLAIN, _SPREAD = "dim keepdim", "dim unbiased keepdim"
_REDUCTIONS = {
    "sum": _Reduction(_PLAIN, lambda v, s, _: s.sum(v)),
    "nansum": _Reduction(_PLAIN, lambda v, s, _: s.sum(v.masked_fill(v.isnan(), 0))),
    "mean": _Reduction(_PLAIN, lambda v, s, _: s.mean(v)),
    "nanmean": _Reduction(_PLAIN, _mean_of_numbers),
    "prod": _Reduction(_PLAIN),
    "any": _Reduction(_PLAIN, lambda v, s, _: _count(v != 0, s) > 0),
    "all": _Reduction(_PLAIN, lambda v, s, _: _count(v == 0, s) == 0),
    "count_nonzero": _Reduction("dim", lambda v, s, _: _count(v != 0, s)),
    "logsumexp": _Reduction(_PLAIN, lambda v, s, _: s.logsumexp(v)),
    "var": _Reduction(_SPREAD, _variance),
    "std": _Reduction(_SPREAD, lambda v, s, o: _root(_variance(v, s, o))),
    "var_mean": _Reduction(_SPREAD, lambda v, s, o: (_variance(v, s, o), s.mean(v))),
    "std_mean": _Reduction(_SPREAD, lambda v, s, o: (_root(_variance(v, s, o)), s.mean(v))),
    "vector_norm": _Reduction("ord dim keepdim", _norm),
    "amax": _Reduction(_PLAIN, lambda v, s, _: s.extreme(v, "amax"), True),
    "amin": _Reduction(_PLAIN, lambda v, s, _: s.extreme(v, "amin"), True),
    "aminmax": _Reduction("", lambda v, s, _: (s.extreme(v, "amin"), s.extreme(v, "amax")), True),
    "argmax": _Reduction(_PLAIN, _place("amax"), True),
    "argmin": _Reduction(_PLAIN, _place("amin"), True),
    "max": _Reduction(_PLAIN, _value_and_place("amax"), True),
    "min": _Reduction(_PLAIN, _value_and_place("amin"), True),
    "median": _Reduction(_PLAIN, None, True),
    "nanmedian": _Reduction(_PLAIN, None, True),
    "mode": _Reduction(_PLAIN, None, True),
    "kthvalue": _Reduction("k dim keepdim", None, True),
    "quantile": _Reduction("q dim keepdim", None, True),
    "nanquantile": _Reduction("q dim keepdim", None, True),
}


@rule(*_REDUCTIONS)
def _reduction(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    name = name_of(func)
    if name in ("max", "min") and ("other" in kwargs or (args and isinstance(args[0], Tensor))):
        return elementwise(func, x, *args, **kwargs)
    if _REDUCTIONS[name].parameters == _SPREAD and args and isinstance(args[0], bool):
        args = (None, *args)  # as in x.var(False), where the flag is `unbiased`
    return _reduce(name, x, by_name(func, _REDUCTIONS[name].parameters, args, kwargs))


def _reduce(name: str, x: NestedTensor, options: Options) -> Any:
    func, packing = function_named(name), x._packing
    dim = options.pop("dim", -1 if name in ("mode", "kthvalue") else None)
    keepdim = options.pop("keepdim", False)
    if isinstance(options.get("q"), Tensor) and options["q"].dim():
        options |= {"dim": dim, "keepdim": keepdim}
        return torch.stack([_reduce(name, x, options | {"q": q}) for q in options["q"].tolist()])
    several = isinstance(dim, (list, tuple))
    whole = dim is None or (several and not dim and name not in ("any", "all"))
    dims = list(range(x.dim())) if whole else sorted(canonical_dims(dim, x.dim()))
    ragged = [d for d in dims if d in packing.ragged_dims]
    dense = [packing.values_dim(d) for d in dims if d not in packing.outer_dims]
    remaining: Packing | None = None
    if whole:
        if name in ("argmax", "argmin") and packing.outer_dims != (0, 1):
            raise unsupported(f"{name} of a whole tensor in this order", "Give a dimension")
        result = func(unwrap(x), **options, **({} if dim is None else {"dim": dim}))
    elif packing.batch_dim in dims:
        if len(ragged) != len(packing.rows):
            raise unsupported(
                f"{name} over the batch alone: rows of different lengths do not line up",
                "Reduce the ragged dimension too, or use to_padded_tensor()",
            )
        result = func(unwrap(x), dim=[0, *dense], **options)
    elif not ragged:
        result = func(unwrap(x), dim=dense if several else dense[0], **options)
        remaining = packing.without(dims)
    else:
        result = _reduce_rows(name, x, dims, several, options)
        kept = [axis for axis, d in enumerate(packing.ragged_dims) if d not in dims]
        rows, kept_dims = [packing.rows[a] for a in kept], [packing.ragged_dims[a] for a in kept]
        remaining = Packing(tuple(rows), packing.batch_dim, tuple(kept_dims)).without(dims)
    return map_parts(result, lambda values: _restored(values, remaining, dims if keepdim else []))


def _restored(values: Tensor, packing: Packing | None, new_dims: list[int]) -> Tensor:
    """Reduced values as a tensor, with a size of 1 at each of the ascending `new_dims`."""
    if packing is not None and packing.rows:
        for dim in new_dims:
            values, packing = values.unsqueeze(packing.values_dim(dim)), packing.inserting(dim)
        return wrap(values, packing)
    if packing is not None and packing.batch_dim:
        values = values.movedim(0, packing.batch_dim)
    for dim in new_dims:
        values = values.unsqueeze(dim)
    return values


def _reduce_rows(
    name: str, x: NestedTensor, dims: list[int], several: bool, options: Options
) -> Any:
    reduction, packing, values = _REDUCTIONS[name], x._packing, unwrap(x)
    axes = [axis for axis, dim in enumerate(packing.ragged_dims) if dim in dims]
    least = options.get("k", int(reduction.needs_items))
    if least:
        need = f"{name} along a ragged dimension needs rows of length {least} or more"
        for axis in axes:
            packing.rows[axis].require_length(least, ShapeError, need)
    # Torch checks the options, and shows the dtypes and the kind of tuple that it gives.
    sample = function_named(name)(values.new_ones(max(least, 8)), dim=0, **options)
    samples = parts_of(sample)
    values = values.to(options.pop("dtype", None) or values.dtype)
    if name in ("sum", "nansum", "prod", "logsumexp"):
        values = values.to(sample.dtype)
    if (
        reduction.over_segments is None
        or values.is_complex()
        or options.get("ord", 1) not in (1, 2)
    ):
        kept = tuple(rows for axis, rows in enumerate(packing.rows) if axis not in axes)
        places = [block_dim(x, dim) for dim in dims]
        options["dim"] = places if several else places[0]
        operand = Operand(values, packing.rows)
        results = call_by_length(name, operand, [kept] * len(samples), options, max(least, 2))
    else:
        total = values.shape[0]
        if len(axes) == 2:
            segments = Segments.of_rows(packing.cells(total))
        else:
            segments = Segments.along_dim(packing, packing.ragged_dims[axes[0]], total)
        if dense := [packing.values_dim(dim) for dim in dims if dim not in packing.outer_dims]:
            segments = segments.repeated(math.prod(values.shape[dim] for dim in dense))
            values = values.movedim(dense, list(range(1, len(dense) + 1))).flatten(0, len(dense))
        found = reduction.over_segments(widened(values), segments, {"ord": 2} | options)
        results = [*parts_of(found)]
    results = [result.to(like.dtype) for result, like in zip(results, samples, strict=True)]
    return in_form_of(sample, results)


@rule(torch.norm, Tensor.norm, torch.linalg.norm)
def _any_norm(func: Any, x: NestedTensor, *args: Any, **kwargs: Any) -> Any:
    options = by_name(func, "ord dim keepdim", args, kwargs)
    order = options.pop("p", options.pop("ord", None))
    one_dim = options.get("dim") is not None and len(canonical_dims(options["dim"], x.dim())) == 1
    if order in (None, "fro"):
        order = 2
    elif order == "nuc" or (func is torch.linalg.norm and not one_dim):
        dims = options.get("dim")
        if dims is None or x._packing.batch_dim in canonical_dims(dims, x.dim()):
            raise unsupported("a matrix norm over the batch", "Name two other dimensions")
        return by_rows(torch.linalg.matrix_norm, x, order, **options)
    return _reduce("vector_norm", x, options | {"ord": order})
