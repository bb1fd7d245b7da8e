"""Which numbers and tensors vary from call to call, so that a trace should take them as inputs."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from symshape.bridge.scalars import TORCH_SCALARS
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.holders import same
from symshape.tracer.calls.signature import Leaf
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.mode import ORDINARY_TYPES

_NUMBERS = (int, float)


class Varying(dict[str, frozenset[int]]):
    """The name of each value that has been seen to change, with the dimensions that did."""

    def note(self, name: str, then: Any, now: Any) -> None:
        self.add(dict(_changes(name, then, now)))

    def add(self, others: Mapping[str, frozenset[int]]) -> None:
        for place, dims in others.items():
            self[place] = self.get(place, frozenset()) | dims

    def note_leaf(self, leaf: Leaf, value: Any) -> None:
        """Compares an input with what a trace took for constant in it."""
        if type(value) in _NUMBERS and leaf.constant and leaf.constant[0] == type(value).__name__:
            self.update({} if fingerprint(value) == leaf.constant else {leaf.place: frozenset()})
        elif leaf.meta and leaf.label == leaf.place and type(value) in ORDINARY_TYPES:
            sizes = enumerate(zip(leaf.meta.shape, value.shape, strict=False))
            dims = {dim for dim, (then, now) in sizes if type(then) is not int or then != now}
            self.add({leaf.place: frozenset(dims)})

    def covers(self, name: str, value: Any) -> bool:
        """Whether `value` can be an input, and some part of it varies."""
        if isinstance(value, tuple):
            return any(self.covers(f"{name}[{i}]", item) for i, item in enumerate(value))
        return name in self and type(value) in (*_NUMBERS, *ORDINARY_TYPES)


def _changes(name: str, then: Any, now: Any) -> Iterator[tuple[str, frozenset[int]]]:
    old, new = type(then), type(now)
    if same(then, now):
        return
    if old is new and issubclass(old, tuple) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from _changes(f"{name}[{index}]", *pair)
    elif old in _NUMBERS and (new in _NUMBERS or issubclass(new, TORCH_SCALARS)):
        yield name, frozenset()
    elif old in ORDINARY_TYPES and new in (*ORDINARY_TYPES, FakeTensor):
        yield name, frozenset(_other_sizes(then, now))


def _other_sizes(then: torch.Tensor, now: torch.Tensor) -> list[int]:
    if then.dim() != len(now.shape):
        return list(range(max(then.dim(), len(now.shape))))
    return [d for d, size in enumerate(now.shape) if type(size) is not int or size != then.shape[d]]
