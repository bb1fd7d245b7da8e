"""Which tensors overlap in memory. That matters where a program writes to one of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from symshape.bridge.internals.tracing import storage_identity
from symshape.shapes.strides import extent

Pair = tuple[int, int | str]  # the position of a leaf, with another or with an attribute's name


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    count = tensor.numel() if tensor.is_contiguous() else extent(tensor.shape, tensor.stride())
    return start, start + count * tensor.element_size()


def _storage_span(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


class Overlaps:
    """Finds the overlapping pairs of which one is a written tensor, and one an argument."""

    def __init__(
        self,
        leaves: Sequence[int],
        written_leaves: Sequence[int],
        attributes: Mapping[str, torch.Tensor],
        written_attributes: Sequence[str],
        whole_storages: bool,
    ) -> None:
        self._span = _storage_span if whole_storages else _span
        self._leaves, self._attributes = leaves, attributes
        self.written: set[int | str] = {*written_leaves, *written_attributes}
        self._pairs = [(i, j) for i in leaves for j in leaves if i < j and {i, j} & self.written]
        self._by_storage: dict[int, list[str]] = {}
        for name, tensor in attributes.items() if self.written else ():
            self._by_storage.setdefault(storage_identity(tensor), []).append(name)

    def _overlap(self, first: torch.Tensor, second: torch.Tensor) -> bool:
        """Whether the two ranges of addresses meet. Interleaved tensors count as overlapping."""
        (start, end), (other_start, other_end) = self._span(first), self._span(second)
        return max(start, other_start) < min(end, other_end) and not first.is_meta

    def among(self, values: Sequence[Any]) -> list[Pair]:
        overlap = self._overlap
        pairs: list[Pair] = [(i, j) for i, j in self._pairs if overlap(values[i], values[j])]
        for index in self._leaves if self._by_storage else ():
            for name in self._by_storage.get(storage_identity(values[index]), ()):
                if {index, name} & self.written and overlap(values[index], self._attributes[name]):
                    pairs.append((index, name))
        return pairs

    def among_attributes(self) -> bool:
        return any(
            self._overlap(self._attributes[first], self._attributes[second])
            for names in self._by_storage.values()
            for first in self.written.intersection(names)
            for second in names
            if first != second and isinstance(first, str)
        )
