"""Notices a write to a dense selection that is a copy here, where torch gives a view.

No strides describe `x[:, 0]`, and a write to a plain tensor cannot be intercepted. But it moves
the tensor's version counter, so the next use of `x`, which would miss the write, can raise.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor

from symshape.bridge.internals.subclass import is_symbolic, version_of
from symshape.errors import UnsupportedError


class LostWriteError(UnsupportedError):
    """A jagged tensor is used after a write that should have reached it."""


class _Copy(NamedTuple):
    """One dense copy that is being watched for writes."""

    # Shares the copy's version counter, and outlives it: `x[:, 0].zero_()` leaves no tensor behind.
    counter: Tensor
    version: int
    # Gives None once the memory is freed, and no more writes can come.
    memory: Callable[[], object]

    def renewed(self) -> _Copy:
        return self._replace(version=version_of(self.counter))


class Watch(dict[int, _Copy]):
    """The dense copies out of a jagged tensor and its views and slices, by their memory's id."""

    def add(self, dense: Tensor) -> None:
        if is_symbolic(dense):
            self[id(dense)] = _Copy(dense, version_of(dense), lambda: dense)
        elif type(dense) is Tensor and not dense.is_inference():  # those count no versions
            counter, memory = dense.detach(), dense.untyped_storage()
            counter.data = dense.new_empty(0)
            self[id(memory)] = _Copy(counter, version_of(counter), weakref.ref(memory))

    def check(self) -> None:
        for key, copy in list(self.items()):
            if version_of(copy.counter) != copy.version:
                raise LostWriteError(
                    "this jagged tensor has missed an in-place change to a dense selection such as "
                    "x[:, 0] or x[1:][0], which is a copy. Assign instead, as in x[:, 0] = 0 or "
                    "x[:, 0] += 1, or change a clone() of the selection"
                )
            if copy.memory() is None:
                self.pop(key, None)

    def excuse(self, value: Tensor) -> None:
        """For a value that is being assigned: `x[:, 0] += 1` changes a copy, and puts it back."""
        key = id(value.untyped_storage() if type(value) is Tensor else value)
        if key in self and self[key].memory() is not None:
            self[key] = self[key].renewed()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Around a jagged write. It reaches the slices, and so the rows that were taken of them."""
        self.check()
        copies = dict(self)
        self.clear()
        try:
            yield
        finally:
            self.update({key: copy.renewed() for key, copy in copies.items()})
