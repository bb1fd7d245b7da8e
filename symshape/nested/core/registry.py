"""The tables from torch's functions to their rules for jagged tensors."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from symshape.bridge.internals import subclass
from symshape.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

# A rule takes the function that was called, and then that function's arguments.
RULES: dict[Any, Callable[..., Any]] = {}
# Rules for what torch calls by itself, below autograd.
KERNELS: dict[Any, Callable[..., Any]] = {}
# Each is called when a jagged tensor is made with lengths that only a graph will know.
TRACE_HOOKS: list[Callable[[], None]] = []

_NAMESPACES = {
    "torch": torch,
    "Tensor": torch.Tensor,
    "F": F,
    "special": torch.special,
    "linalg": torch.linalg,
    "fft": torch.fft,
}


def spellings_of(name: str) -> Iterator[Any]:
    """Each of `torch.name`, `Tensor.name`, `F.name` and so on that exists."""
    for namespace in _NAMESPACES.values():
        found = getattr(namespace, name, None)
        if callable(found):
            yield found
        elif namespace is torch.Tensor and found is not None:
            yield found.__get__


def functions_named(name: str) -> list[Any]:
    """Every public spelling of an operation. A mistyped name would leave its rule unused."""
    if not (found := list(spellings_of(name))):
        raise LookupError(f"no function {name!r} in {', '.join(_NAMESPACES)}")
    return found


def function_named(name: str) -> Any:
    """The first spelling, which is `torch.name` if there is one."""
    return functions_named(name)[0]


def rule(*targets: Any, table: dict[Any, Any] = RULES) -> Callable[[Function], Function]:
    """Registers a rule for functions, and for all spellings of the names in each string."""

    def register(handler: Function) -> Function:
        for target in targets:
            if not isinstance(target, str):
                table[target] = handler
                continue
            for name in target.split():
                table.update(dict.fromkeys(functions_named(name), handler))
        return handler

    return register


def name_of(func: Any) -> str:
    """The name of a function in messages. Text stands for itself."""
    name: str = getattr(func, "__name__", str(func))
    if name == "__get__":
        name = func.__self__.__name__
    return name.removeprefix("special_").removeprefix("linalg_").removeprefix("fft_")


def path_of(func: Any) -> str:
    """A name for a public function by which `function_at` finds it, in any process."""
    name = name_of(func)
    for prefix, namespace in _NAMESPACES.items():
        if getattr(namespace, name, None) == func:
            return f"{prefix}.{name}"
    raise unsupported(func)


def function_at(path: str) -> Any:
    prefix, name = path.split(".")
    return getattr(_NAMESPACES[prefix], name)


def unsupported(what: Any, way_round: str = "") -> UnsupportedError:
    """The error for a function, or a described use of one, that has no rule."""
    way_round = way_round or (
        "Apply it to each row of unbind(), to the packed values(), or to to_padded_tensor(). "
        "ss.unpadded(model) runs a whole model by rows"
    )
    return UnsupportedError(f"jagged tensors do not support {name_of(what)}. {way_round}")


@cache
def source_digest() -> str:
    """Torch's compile caches see a call, not the rule behind it, so this goes into their keys."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def graph_function(function: Function) -> Function:
    """Marks a public function that torch.compile records as one call."""
    return subclass.graph_function(function, source_digest())
