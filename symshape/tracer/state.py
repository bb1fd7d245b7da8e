"""Guards on the model itself: its modules' modes and members, and the tensors of a graph."""

import operator
from collections.abc import Mapping
from itertools import compress
from typing import Any

import torch

from symshape.bridge.internals import modules as internals
from symshape.tracer.isolation import Surroundings


class ModelState:
    """Checking it is a few passes over flat lists, since that happens in every call."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], around: Surroundings | None) -> None:
        self.tensors = dict(tensors)
        self._tensors = tuple(tensors.values())
        self._described = list(map(_describe, self._tensors))
        self._tracked = [tensor.requires_grad for tensor in self._tensors]
        self._unchanged = internals.unchanged_test(self._tensors)
        self._strides = [tensor.stride() for tensor in self._tensors]
        self._offsets = [tensor.storage_offset() for tensor in self._tensors]
        # Each entry: a table, a key in it, and how to name it.
        modes: list[tuple[dict[str, Any], str, str]] = []
        members: list[tuple[dict[str, Any], str, str]] = []
        self._growing: list[dict[Any, Any]] = []
        for path, module in around.modules.values() if around else ():
            modes.append((vars(module), "training", path or "the model"))
            for table in internals.member_tables(module):
                members += [(table, name, f"{path}.{name}".lstrip(".")) for name in table]
            self._growing += internals.growing_tables(module)
        known = {(id(table), key) for table, key, _ in members}
        for tensor in self._tensors:
            name, places = around.tensors.get(id(tensor), ("", [])) if around else ("", [])
            members += [
                (table, key, name) for table, key in places if (id(table), key) not in known
            ]
        self._modes, self._members = _Entries(modes), _Entries(members)
        self._sizes = list(map(len, self._growing))
        self.has_modules = bool(modes)

    def refusal(self, requires_grad: bool, layout: bool, offsets: bool) -> str | None:
        """The flags say which properties of the tensors matter to the graph."""
        if name := self._modes.first_changed():
            return f"{name} has switched between train() and eval() since tracing"
        if problem := self.replacement():
            return problem
        if offsets and [tensor.storage_offset() for tensor in self._tensors] != self._offsets:
            return "a tensor of the model has changed its storage offset since tracing"
        if self._unchanged(*self._tensors):
            return None
        for index, (name, tensor) in enumerate(self.tensors.items()):
            if _describe(tensor) != self._described[index]:
                return f"{name} has changed its shape, dtype or device since tracing"
            if requires_grad and tensor.requires_grad != self._tracked[index]:
                return f"{name} has changed requires_grad since tracing"
            if layout and tensor.stride() != self._strides[index]:
                return f"{name} has changed its strides since tracing"
        self._unchanged = internals.unchanged_test(self._tensors)  # the change does not matter
        return None

    def replacement(self) -> str | None:
        if name := self._members.first_changed():
            return f"{name} has been replaced by another object since tracing"
        if list(map(len, self._growing)) != self._sizes:
            return "a module has gained or lost a submodule or a forward hook since tracing"
        return None


class _Entries:
    def __init__(self, entries: list[tuple[dict[str, Any], str, str]]) -> None:
        self._tables, self._keys, self._names = ([entry[i] for entry in entries] for i in range(3))
        self._values = list(map(dict.get, self._tables, self._keys))  # type: ignore[arg-type]

    def first_changed(self) -> str | None:
        now = map(dict.get, self._tables, self._keys)  # type: ignore[arg-type]
        return next(compress(self._names, map(operator.is_not, now, self._values)), None)  # type: ignore[return-value]


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
