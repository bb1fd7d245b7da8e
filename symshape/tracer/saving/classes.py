"""Classes by name. A name is looked up among the modules that are already imported."""

import sys
from collections import OrderedDict, UserDict, defaultdict, deque
from importlib import import_module
from operator import itemgetter
from typing import Any

import torch

from symshape.errors import InputError
from symshape.tracer.calls.trees import DICT_ITEMS, DICT_VALUES, StandIn, qualified_name

_BASES = (torch.Tensor, OrderedDict, defaultdict, dict, UserDict, deque, list, tuple, object)
_UNLISTED = {qualified_name(cls): cls for cls in (DICT_ITEMS, DICT_VALUES, type(None))}


def describe_class(cls: type) -> list[Any]:
    """Its name, and enough about it to make a stand-in."""
    base = next(base for base in _BASES if issubclass(cls, base))
    return [qualified_name(cls), base.__name__, *getattr(cls, "_fields", ())]


def imported_class(name: str) -> type | None:
    module, _, path = name.partition(":")
    if module.startswith("symshape.nested.") and path == "NestedTensor":
        return import_module("symshape.nested").NestedTensor  # type: ignore[no-any-return]
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` could import, or compute
    matches = isinstance(found, type) and qualified_name(found) == name
    return found if matches else _UNLISTED.get(name)


def find_class(name: str, base_name: str, *fields: str) -> type:
    """The class itself, or one that holds the same items and attributes and has no methods."""
    found = imported_class(name)
    if found is not None and not hasattr(found, "__del__"):  # dropping an instance would run that
        return found
    (base,) = [base for base in _BASES if base.__name__ == base_name]
    if base is torch.Tensor:
        raise not_imported(name)
    module, _, path = name.partition(":")
    members: dict[str, Any] = {"__module__": module, "__qualname__": path}
    if base is tuple:
        named = [(i, field) for i, field in enumerate(fields) if not field.startswith("_")]
        members |= {field: property(itemgetter(i)) for i, field in named} | {"_fields": fields}
    return type(path.rpartition(".")[2], (StandIn, base), members)


def not_imported(name: str) -> InputError:
    module, _, path = name.partition(":")
    return InputError(f"it needs the class {path} of the module {module}; import that first")
