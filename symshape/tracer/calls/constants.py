"""Fingerprints of constant arguments, which stay as they are when the object is changed later."""

import copy
from collections.abc import Hashable
from enum import Enum
from typing import Any

import torch

from symshape.errors import LimitError
from symshape.tracer.calls.trees import ATOMS, MAX_DEPTH, is_record, parts, same_class

TORCH_NAMES = (torch.dtype, torch.device, torch.layout, torch.memory_format)


class OfClass:
    """Stands for a class in a fingerprint."""

    def __init__(self, cls: type) -> None:
        self.cls = cls

    def __eq__(self, other: object) -> bool:
        return type(other) is OfClass and same_class(other.cls, self.cls)


class Opaque:
    """A value that cannot be looked into: a copy if its class defines equality, else itself."""

    def __init__(self, value: Any) -> None:
        mutable = not isinstance(value, Hashable)
        self.value = copy.deepcopy(value) if mutable else value

    def __eq__(self, other: object) -> bool:
        if type(other) is not Opaque or type(other.value) is not type(self.value):
            return False
        return self.value is other.value or (self.value == other.value) is True


def fingerprint(value: Any, above: tuple[int, ...] = ()) -> Any:
    """Nested tuples that are equal just when no program can tell the values apart by content."""
    cls = type(value)
    if cls in ATOMS or cls in TORCH_NAMES or cls is range or value is ...:
        # As text, NaN equals itself, and -0.0 differs from 0.0.
        return cls.__name__, value if cls in (bool, int, str) else repr(value)
    if id(value) in above:
        return "cycle", above.index(id(value))
    if len(above) >= MAX_DEPTH:
        raise LimitError(f"a constant argument is nested more than {MAX_DEPTH} deep")
    above = (*above, id(value))
    if isinstance(value, Enum):
        return OfClass(cls), fingerprint(value.value, above)
    if cls.__module__ == "numpy" and hasattr(value, "tobytes"):
        data = (
            fingerprint(value.tolist(), above) if value.dtype.hasobject else value.tobytes().hex()
        )
        return cls.__name__, str(value.dtype), value.shape, data
    if cls in (set, frozenset):
        return cls.__name__, *[fingerprint(item, above) for item in value]
    if isinstance(value, (tuple, list, dict)) or is_record(cls):
        found = [
            (fingerprint(k.name, above), fingerprint(v, above)) for k, v in parts(value).items()
        ]
        # An object without state, such as a sentinel, is nothing but its identity.
        defines_equality = any("__eq__" in vars(base) for base in cls.__mro__[:-1])
        if found or defines_equality:
            return OfClass(cls), *found
    return (Opaque(value),)
