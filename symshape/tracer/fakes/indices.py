"""Requires the indices that an operator takes to fit, where their values follow from sizes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.display.text import describe_point
from symshape.errors import ShapeError, UnsupportedError
from symshape.shapes.sizes import Size, example, follow, known, require, simplified
from symshape.tracer.fakes.contents import INTEGERS, contents_of, extremes_of
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.inference import MAX_REAL_ELEMENTS, ShapeIndexError
from symshape.tracer.fakes.recipes import samples

aten = torch.ops.aten


class _Indexing(NamedTuple):
    """How an operator treats its indices."""

    error: type[ShapeError]
    from_end: bool = False  # whether a negative one counts from the end


INDEXING = {
    getattr(getattr(aten, packet), overload or "default"): how
    for how, names in {
        _Indexing(ShapeIndexError): """embedding index_select index_copy index_copy_
            cross_entropy_loss nll_loss_nd""",
        _Indexing(ShapeIndexError, True): """index.Tensor index_put index_put_ index_fill.int_Scalar
            index_fill_.int_Scalar index_fill.int_Tensor index_fill_.int_Tensor""",
        _Indexing(ShapeError): """gather one_hot index_add index_add_ scatter.src scatter.value
            scatter_.src scatter_.value scatter_add scatter_add_ scatter_reduce.two
            scatter_reduce_.two index_reduce index_reduce_""",
    }.items()
    for packet, _, overload in (name.partition(".") for name in names.split())
}


def require_indices_to_fit(
    op: OpOverload, named: Any, result: Any, ours: Callable[[Any], Any]
) -> None:
    shape = [ours(size) for size in named.get("self", named.get("weight")).shape] or [1]
    indices = named.get("indices", named.get("index"))
    if "target" in named:
        target, classes = named["target"], named["self"].shape[:2][-1]
        lowest = extremes_of(target) if named.get("ignore_index", -100) < 0 else None
        pairs = (
            [(target, ours(classes))]
            if lowest and known(lowest[0] >= 0) and target.dtype in INTEGERS
            else []
        )
    elif op is aten.one_hot.default:
        pairs = [(named["self"], result._meta.shape[-1])]
    elif isinstance(indices, torch.Tensor):
        pairs = [(indices, shape[named.get("dim", 0)])]
    elif all(index is None or index.dtype in INTEGERS for index in indices):
        pairs = list(zip(indices, shape, strict=False))
    else:
        return
    error, from_end = INDEXING[op]
    for index, size in pairs:
        if type(index) is FakeTensor and not extremes_of(index):
            _try_at_samples(index, size, from_end)
        # Whatever the data, no index fits an empty dimension.
        extremes = extremes_of(index) or (
            None if index is None or example(size) is None else (0, 0)
        )
        if extremes is None:
            continue
        fits: Any = (extremes[0] >= (-size if from_end else 0)) & (extremes[1] < size)
        if known(fits):
            continue
        for used in (result, *(index for index, _ in pairs if index is not None)):
            is_unused = ours(used.numel()) == 0  # eager then looks at no index
            fits |= is_unused & (size > 0) if used is result else is_unused
        if not contents_of(index).are_met:
            if (
                example(fits) is not None
                and not follow(fits)
                and result._owner.ledger.needs_certainty
            ):
                raise UnsupportedError(
                    f"the indices may reach {simplified(extremes[1])}, in a dimension of {size}"
                )
            continue
        try:
            require(fits, "the indices {} to {} do not fit a dimension of {}", *extremes, size)
        except ShapeError as problem:
            refusal = error(*problem.args)
            if not result._owner.ledger.symbols and result.numel() <= MAX_REAL_ELEMENTS:
                stray = extremes[1] if extremes[1] >= size else extremes[0]
                vars(refusal)["in_eager"] = _error_in_eager(op, named, index, stray)
            raise refusal from None


def _try_at_samples(index: FakeTensor, size: Size, from_end: bool) -> None:
    with internals.without_dispatch_modes(), internals.without_torch_function():
        for point, values, length in samples(index, size):
            if ((values >= length) | (values < (-length if from_end else 0))).any():
                raise UnsupportedError(f"the indices may not fit, as at {describe_point(point)}")


def _error_in_eager(
    op: OpOverload, named: Mapping[str, Any], index: torch.Tensor, stray: Any
) -> Exception | None:
    """What the real operator says of `index`, or else of one full of `stray`."""

    def real(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(real, value))
        if not isinstance(value, torch.Tensor):
            return value
        if type(value) is FakeTensor and value is index and (found := samples(value, 0)):
            return found[0][1]
        return torch.tensor(stray if value is index else 0).to(value.dtype).expand(value.shape)

    with internals.without_dispatch_modes(), internals.without_torch_function():
        try:
            op(**{name: real(value) for name, value in named.items()})
        except (IndexError, RuntimeError) as error:
            return error.with_traceback(None)
    return None
