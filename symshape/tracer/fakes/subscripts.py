"""`x[...]` as operators. torch's own translation compares sizes, and fixes symbolic indices."""

import sys
from numbers import Integral
from typing import Any

import torch

from symshape.bridge.internals.tracing import (
    no_torch_function,
    without_dispatch_modes,
    without_torch_function,
)
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer.ir.meta import MASK_DTYPES

aten = torch.ops.aten


def get_item(tensor: torch.Tensor, subscript: Any) -> Any:
    entries = _entries(tensor, subscript)
    if entries is None:
        return torch.Tensor.__getitem__(tensor, subscript)
    try:
        view, indices = _apply_views(tensor, entries)
    except IndexError as error:
        if "in_eager" in vars(error):  # a subscript has words of its own for what `select` refuses
            _ask_eager(vars(error)["in_eager"], tensor, entries)
        raise
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(view) if view is tensor else view


def _ask_eager(theirs: Exception, tensor: torch.Tensor, entries: list[Any]) -> None:
    plain = [*tensor.shape, *entries]
    plain += [
        end
        for entry in entries
        if type(entry) is slice
        for end in (entry.start, entry.stop, entry.step)
    ]
    if not any(isinstance(item, (torch.Tensor, *TORCH_SCALARS)) for item in plain):
        with without_dispatch_modes(), without_torch_function():
            try:
                torch.empty(tensor.shape, device="meta")[tuple(entries)]
            except IndexError as error:
                theirs.args = error.args


def set_item(tensor: torch.Tensor, subscript: Any, value: Any) -> None:
    entries = _entries(tensor, subscript)
    number = isinstance(value, (int, float, complex, *TORCH_SCALARS))
    dense = isinstance(value, torch.Tensor) and not _has_own_indexing(value)
    if entries is None or not (number or dense):
        return torch.Tensor.__setitem__(tensor, subscript, value)
    view, indices = _apply_views(tensor, entries)
    if indices:
        if number:
            value = aten.scalar_tensor.default(value, dtype=view.dtype, device=view.device)
        aten.index_put_.default(view, indices, _at_most(value, _indexed_rank(view, indices)))
    elif number:
        aten.fill_.Scalar(view, value)
    else:
        aten.copy_.default(view, _at_most(value, view.dim()))


def _at_most(value: torch.Tensor, rank: int) -> torch.Tensor:
    """An assigned value may have more dimensions than its target, if the first have size 1."""
    extra = value.dim() - rank
    return value.view(value.shape[extra:]) if extra > 0 else value


def _indexed_rank(tensor: torch.Tensor, indices: list[Any]) -> int:
    given = [index for index in indices if index is not None]
    picked: int = max(1 if index.dtype in MASK_DTYPES else index.dim() for index in given)
    return tensor.dim() - sum(map(_span, given)) + picked


def _entries(tensor: torch.Tensor, subscript: Any) -> list[Any] | None:
    """Numbers, slices, index tensors, None and `...`; or None for a form that is left to torch."""
    if _has_own_indexing(tensor):
        return None
    entries = []
    for entry in subscript if isinstance(subscript, tuple) else (subscript,):
        if type(entry) is slice:
            entry = slice(_bound(entry.start), _bound(entry.stop), _bound(entry.step))
        elif isinstance(entry, torch.Tensor):
            if _has_own_indexing(entry):
                return None
            if not entry.dim():
                if entry.dtype in MASK_DTYPES or entry.is_floating_point():
                    return None
                entry = entry.item()
        elif type(entry) is list and any(isinstance(item, torch.SymInt) for item in entry):
            if not all(isinstance(item, (int, torch.SymInt)) for item in entry):
                return None
            entry = torch.stack([torch.scalar_tensor(i, dtype=torch.int64) for i in entry])
        elif type(entry) is list and entry and all(type(item) is int for item in entry):
            entry = torch.tensor(entry, device=tensor.device)
        elif isinstance(entry, Integral) and not isinstance(entry, bool):
            entry = int(entry)
        elif not (entry is None or entry is ... or isinstance(entry, torch.SymInt)):
            return None
        entries.append(entry)
    well_formed = sum(entry is ... for entry in entries) <= 1
    return entries if well_formed and sum(map(_span, entries)) <= tensor.dim() else None


def _has_own_indexing(tensor: torch.Tensor) -> bool:
    kind = type(tensor)
    return kind is not torch.Tensor and kind.__torch_function__ is not no_torch_function


def _bound(value: Any) -> Any:
    if value is None or isinstance(value, torch.SymInt):
        return value
    if isinstance(value, torch.Tensor) and not value.is_floating_point():
        return value.item()
    return max(-sys.maxsize, min(range(value).stop, sys.maxsize))  # as Python unpacks a slice


def _span(entry: Any) -> int:
    """How many dimensions an entry uses up."""
    if isinstance(entry, torch.Tensor) and entry.dtype in MASK_DTYPES:
        return entry.dim()
    return 0 if entry is None or entry is ... else 1


def _apply_views(tensor: torch.Tensor, entries: list[Any]) -> tuple[Any, list[Any]]:
    """The view that the basic entries select, and the tensors that index it."""
    indices: list[torch.Tensor | None] = []
    dim, unnamed = 0, tensor.dim() - sum(map(_span, entries))
    for entry in entries:
        if isinstance(entry, torch.Tensor):
            indices.append(entry)
            dim += _span(entry)
            continue
        kept = unnamed if entry is ... else 1
        if entry is None:
            tensor = aten.unsqueeze.default(tensor, dim)
        elif type(entry) is slice:
            if not (entry.start is entry.stop is entry.step is None):
                step = 1 if entry.step is None else entry.step
                tensor = aten.slice.Tensor(tensor, dim, entry.start, entry.stop, step)
        elif entry is not ...:
            tensor, kept = aten.select.int(tensor, dim, entry), 0
        indices += [None] * kept
        dim += kept
    while indices and indices[-1] is None:
        indices.pop()
    return tensor, indices
