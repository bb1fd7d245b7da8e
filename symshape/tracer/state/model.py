"""Guards on the model itself: its modules' modes and members, and the tensors of a graph."""

import operator
from collections.abc import Mapping
from itertools import compress
from typing import Any

import torch

from symshape.bridge.internals import modules as internals
from symshape.tracer.state.isolation import Surroundings, global_hooks

_training = operator.itemgetter("training")


class ModelState:
    """What a trace relies on in its model.

    Checking it is a few passes over flat lists, since that happens in every call.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor], around: Surroundings | None) -> None:
        self.tensors = dict(tensors)
        self._tensors = tuple(tensors.values())
        self._described = list(map(_describe, self._tensors))
        self._tracked = [tensor.requires_grad for tensor in self._tensors]
        self._unchanged = internals.unchanged_test(self._tensors)
        self._strides = [tensor.stride() for tensor in self._tensors]
        self._offsets = [tensor.storage_offset() for tensor in self._tensors]
        modules = list(around.modules.values()) if around else []
        self._paths = [path or "the model" for path, _ in modules]
        self._modules = [module for _, module in modules]
        self._classes = list(map(type, self._modules))
        self._namespaces = list(map(vars, self._modules))
        self._modes = list(map(_training, self._namespaces))
        # Each member: a table, a key in it, and how to name it.
        members: list[tuple[dict[str, Any], str, str]] = []
        growing: list[dict[Any, Any]] = []
        for path, module in modules:
            tables = internals.growing_tables(module)
            growing += tables.values()
            slots = [(table, name) for table in internals.member_tables(module) for name in table]
            slots += internals.unset_buffers(module)
            slots += [(vars(module), name) for name in ("forward", *filter(tables.get, tables))]
            members += [(table, name, f"{path}.{name}".lstrip(".")) for table, name in slots]
        known = {(id(table), key) for table, key, _ in members}
        for tensor in self._tensors:
            name, places = around.tensors.get(id(tensor), ("", [])) if around else ("", [])
            members += [
                (table, key, name) for table, key in places if (id(table), key) not in known
            ]
        self._tables: list[Any] = [table for table, _, _ in members]
        self._keys, self._names = [key for _, key, _ in members], [name for _, _, name in members]
        self._members = list(map(dict.get, self._tables, self._keys))
        self._empty, self._filled = [t for t in growing if not t], [t for t in growing if t]
        self._entries, self._global_hooks = list(map(tuple, self._filled)), global_hooks()
        self.has_modules = bool(modules)

    def refusal(self, requires_grad: bool, layout: bool, offsets: bool) -> str | None:
        """The flags say which properties of the tensors matter to the graph."""
        if (modes := list(map(_training, self._namespaces))) != self._modes:
            name = next(compress(self._paths, map(operator.ne, modes, self._modes)))
            return f"{name} has switched between train() and eval() since tracing"
        replaced = map(operator.is_not, map(dict.get, self._tables, self._keys), self._members)
        for name in compress(self._names, replaced):
            return f"{name} has been replaced by another object since tracing"
        if (classes := list(map(type, self._modules))) != self._classes:
            name = next(compress(self._paths, map(operator.ne, classes, self._classes)))
            return f"{name} has changed its class since tracing"
        if any(self._empty) or list(map(tuple, self._filled)) != self._entries:
            return "a module has gained, lost or moved a member or a hook since tracing"
        hooked = self.has_modules and (self._global_hooks or any(internals.GLOBAL_HOOKS))
        if hooked and global_hooks() != self._global_hooks:
            return "a hook on all modules has been added or removed since tracing"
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


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device
