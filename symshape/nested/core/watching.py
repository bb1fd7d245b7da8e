"""Keeps track of the selections that are copies here, where torch gives views.

No strides describe `x[:, 1:]` or `x[:, 0]`. A `CopyOf` takes writes between such a copy and its
source. A write to a plain tensor cannot be intercepted, but it moves the tensor's version counter.
So the next use of a copy can catch up with its source, and that of a source which missed a write
can raise.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from symshape.bridge.internals.subclass import (
    base_of,
    is_symbolic,
    version_of,
    without_torch_function,
)
from symshape.errors import UnsupportedError

_kept_by = WeakIdKeyDictionary()


class LostWriteError(UnsupportedError):
    """A jagged tensor is used after a write that should have reached it."""


def memory_of(dense: Tensor) -> object:
    with without_torch_function():
        return dense.untyped_storage()


def is_trainable_leaf(tensor: Tensor) -> bool:
    with without_torch_function():
        return tensor.requires_grad and tensor.is_leaf


class CopyOf:
    """Some tensor is a copy of `select(source)`, and `put(source, select, copy)` writes it back."""

    def __init__(self, copy: Tensor, source: Any, select: Callable[[Any], Any], put: Any) -> None:
        self.copy, self.source, self.select, self.put = weakref.ref(copy), source, select, put
        self.busy, self.version = False, self._version()

    def _version(self) -> int | None:
        values = self.source._values
        return None if values.is_inference() else version_of(values)  # those count no versions

    def is_stale(self) -> bool:
        return not self.busy and self.version != self._version()

    @contextmanager
    def _passing_a_write(self) -> Iterator[None]:
        """The write must not come back the way that it went."""
        self.busy = True
        try:
            yield
        finally:
            self.busy, self.version = False, self._version()

    def refresh(self) -> None:
        copy = self.copy()
        if copy is not None and not self.busy:
            recording = torch.is_grad_enabled() and not is_trainable_leaf(copy)
            with self._passing_a_write(), torch.set_grad_enabled(recording):
                copy.copy_(self.select(self.source))

    def write_back(self) -> None:
        if not self.busy:
            with self._passing_a_write():
                self.put(self.source, self.select, self.copy())


class _Copy(NamedTuple):
    """One dense copy that is being watched for writes."""

    # Shares the copy's version counter, and outlives it: `x[:, 0].zero_()` leaves no tensor behind.
    counter: Tensor
    version: int
    # Gives None once the memory is freed, and no more writes can come.
    memory: Callable[[], object]

    def renewed(self) -> _Copy:
        return self._replace(version=version_of(self.counter))


class Watch:
    """The copies out of a jagged tensor and its views and slices. False if there are none."""

    def __init__(self) -> None:
        self._dense: dict[int, _Copy] = {}
        self._links: list[weakref.ref[CopyOf]] = []
        self._traced: list[object] = []
        self._paused = False

    def __bool__(self) -> bool:
        return not self._paused and bool(self._dense or self._links)

    def add(self, dense: Tensor) -> None:
        if is_symbolic(dense):
            self._dense[id(dense)] = _Copy(dense, version_of(dense), lambda: memory_of(dense))
        elif type(dense) is Tensor and not dense.is_inference():
            counter, memory = dense.detach(), memory_of(dense)
            counter.data = dense.new_empty(0)
            self._dense[id(memory)] = _Copy(counter, version_of(counter), weakref.ref(memory))

    def keep(self, needed: object, dense: Tensor) -> None:
        """Keeps what `dense` needs to follow its source, for as long as it lives."""
        if is_symbolic(dense):
            self._traced.append(needed)  # `add` holds these, so a global table would never let go
        elif (base := base_of(dense)) is not None:
            # Its views keep only this alive. A slice may hold it too, so the table would leak.
            base._needed = needed
        else:
            _kept_by[dense] = needed

    def link(self, link: CopyOf) -> None:
        self._links.append(weakref.ref(link))

    def links(self) -> list[CopyOf]:
        """Those that are alive, oldest first."""
        alive = [link for reference in self._links if (link := reference()) is not None]
        if len(alive) < len(self._links):
            self._links = [*map(weakref.ref, alive)]
        return alive

    def memories(self) -> list[object]:
        """Those of the dense copies."""
        return [memory for copy in self._dense.values() if (memory := copy.memory()) is not None]

    def has_missed_a_write(self) -> bool:
        for key, copy in list(self._dense.items()):
            if version_of(copy.counter) != copy.version:
                return True
            if copy.memory() is None:
                self._dense.pop(key, None)
        return False

    def check(self) -> None:
        if self.has_missed_a_write():
            raise LostWriteError(
                "this jagged tensor has missed an in-place change to a dense selection such as "
                "x[:, 0], x[1:][0] or x[1:].values(), which is a copy. Assign instead, as in "
                "x[:, 0] = 0 or x[:, 0] += 1, or change a clone() of the selection"
            )

    def catch_up(self) -> None:
        """Before a use of the values: makes up for writes to plain tensors, or raises."""
        self.check()
        if any(link.is_stale() for link in self.links()):
            with self.paused():
                for link in self.links():
                    if link.is_stale():
                        link.refresh()

    def excuse(self, value: Tensor) -> None:
        """For a value that is being assigned: `x[:, 0] += 1` changes a copy, and puts it back."""
        key = id(memory_of(value) if type(value) is Tensor else value)
        if key in self._dense and self._dense[key].memory() is not None:
            self._dense[key] = self._dense[key].renewed()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Around a jagged write. It reaches the copies, and the rows that were taken of them."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self._dense = {key: copy.renewed() for key, copy in self._dense.items()}
