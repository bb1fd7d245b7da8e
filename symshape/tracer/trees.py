"""Takes nested arguments and results apart, and puts them together again."""

from __future__ import annotations

import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import torch

from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import InputError, LimitError

MAX_DEPTH = 100
_CONTAINERS = (tuple, list, dict)
_OPAQUE = (torch.Tensor, torch.nn.Module, type, types.ModuleType, Enum, *TORCH_SCALARS)


class Key(NamedTuple):
    """One step into a container: an index or key, or the name of an attribute."""

    name: Any
    attribute: bool = False

    def __str__(self) -> str:
        return f".{self.name}" if self.attribute else f"[{self.name!r}]"


def is_record(value: object) -> bool:
    """Whether `value` is an object of the user's whose attributes may be looked into."""
    if isinstance(value, _OPAQUE):
        return False
    package = type(value).__module__.partition(".")[0]
    foreign = package in sys.stdlib_module_names or package in ("torch", "numpy", "symshape")
    return not foreign or isinstance(value, types.SimpleNamespace)


def parts(value: Any) -> dict[Key, Any]:
    """The items and attributes of a container or a record."""
    found: dict[Key, Any] = {}
    if isinstance(value, _CONTAINERS):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        found = {Key(name): item for name, item in items}
    if is_record(value):
        slots = (
            name
            for cls in type(value).__mro__
            for name, member in vars(cls).items()
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name)
        )
        attributes = getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in slots}
        found |= {Key(name, True): item for name, item in attributes.items()}
    return found


def _holds_tensors(value: Any) -> bool:
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if isinstance(value, (torch.Tensor, *TORCH_SCALARS)):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            pending += value if isinstance(value, (set, frozenset)) else parts(value).values()
    return False


@dataclass(frozen=True)
class Tree:
    """The structure of a value. A leaf has no `cls`."""

    cls: type | None = None
    children: tuple[tuple[Key, Tree], ...] = ()
    default_factory: Callable[[], Any] | None = None

    @staticmethod
    def of(value: Any, leaves: list[Any], above: tuple[int, ...] = ()) -> Tree:
        """Also appends the leaves of `value` to `leaves`."""
        if not (isinstance(value, _CONTAINERS) or (is_record(value) and _holds_tensors(value))):
            if isinstance(value, (set, frozenset)) and _holds_tensors(value):
                raise InputError("a set of tensors has no order; use a list")
            leaves.append(value)
            return Tree()
        if id(value) in above:
            raise InputError(f"a {type(value).__name__} contains itself")
        if len(above) >= MAX_DEPTH:
            raise LimitError(f"containers are nested more than {MAX_DEPTH} deep")
        above = (*above, id(value))
        children = tuple((key, Tree.of(part, leaves, above)) for key, part in parts(value).items())
        factory = value.default_factory if isinstance(value, defaultdict) else None
        return Tree(type(value), children, factory)

    def paths(self) -> Iterator[tuple[Key, ...]]:
        if self.cls is None:
            yield ()
        for key, child in self.children:
            yield from ((key, *path) for path in child.paths())

    def extract(self, value: Any, leaves: list[Any], label: str) -> str | None:
        """Append the leaves of `value`, or say how its structure differs from this one."""
        if self.cls is None:
            leaves.append(value)
            return None
        if type(value) is not self.cls:
            return f"{label} is a {type(value).__name__}, not a {self.cls.__name__}"
        found, wanted = parts(value), [key for key, _ in self.children]
        if list(found) != wanted:  # the order counts: a program may loop over a dict
            have, want = (", ".join(map(str, keys)) or "nothing" for keys in (found, wanted))
            return f"{label} holds {have}, not {want}"
        for key, child in self.children:
            if problem := child.extract(found[key], leaves, f"{label}{key}"):
                return problem
        return None

    def build(self, leaves: Iterator[Any]) -> Any:
        cls = self.cls
        if cls is None:
            return next(leaves)
        built = [(key, child.build(leaves)) for key, child in self.children]
        items = {key.name: part for key, part in built if not key.attribute}
        # The constructors of subclasses take what they like, so go round them.
        value: Any
        if issubclass(cls, tuple):
            native = hasattr(cls, "n_fields") or cls is torch.Size
            value = cls(items.values()) if native else tuple.__new__(cls, items.values())
        else:
            value = cls.__new__(cls)
        if isinstance(value, list):
            list.extend(value, items.values())
        elif isinstance(value, dict):
            base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
            for name, item in items.items():
                base.__setitem__(value, name, item)
        if isinstance(value, defaultdict):
            value.default_factory = self.default_factory
        for key, part in built:
            if key.attribute:
                object.__setattr__(value, key.name, part)
        return value
