"""Keeps tracing from changing a model: notes the Python state of each module, and puts it back."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from symshape.bridge.internals.tracing import own_tensors
from symshape.errors import UnsupportedError
from symshape.tracer.trees import is_record

_ATOMS = frozenset({bool, int, float, str, type(None)})


class Snapshot:
    """A shallow copy of every list, set and dict, attribute tables included, below some objects."""

    def __init__(self, into_modules: bool) -> None:
        self._into_modules = into_modules
        self._seen: dict[int, Any] = {}
        self._copies: list[tuple[Any, list[Any]]] = []

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    def add(self, root: object) -> None:
        pending = [root]
        while pending:
            value = pending.pop()
            if type(value) in _ATOMS or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if isinstance(value, (dict, list, set)):
                self._copies.append((value, _contents(value)))
            if isinstance(value, (dict, list, set, tuple)):
                pending += dict.values(value) if isinstance(value, dict) else value
            elif self._into_modules if isinstance(value, torch.nn.Module) else is_record(value):
                pending.append(getattr(value, "__dict__", None))

    def restore(self) -> list[Any]:
        """Undo the changes. Returns, for each changed container, what it lost."""
        losses = []
        for container, contents in self._copies:
            now = _contents(container)
            if len(now) != len(contents) or any(
                a is not b for a, b in zip(now, contents, strict=True)
            ):
                kept = set(map(id, now))
                losses.append([item for item in contents if id(item) not in kept])
                container.clear()
                if isinstance(container, dict):
                    for key, value in zip(contents[::2], contents[1::2], strict=True):
                        container[key] = value
                elif isinstance(container, set):
                    container.update(contents)
                else:
                    container.extend(contents)
        return losses


def _contents(container: Any) -> list[Any]:
    if container and isinstance(container, dict):
        return [part for item in container.items() for part in item]
    return list(container)


class Modules:
    """The modules that a trace meets, with the names of their tensors."""

    def __init__(self, model: object) -> None:
        self._snapshot = Snapshot(into_modules=True)
        self._names: dict[int, str] = {}
        self._rebound: list[Any] = []
        for module in _modules_behind(model):
            self._add(module)

    def name_of(self, tensor: torch.Tensor) -> str | None:
        return self._names.get(id(tensor))

    def _add(self, root: torch.nn.Module) -> None:
        if root not in self._snapshot:
            self._snapshot.add(root)
            for prefix, module in root.named_modules():
                if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
                    _require_initialized(module)
                for name, tensor in own_tensors(module):
                    self._names.setdefault(id(tensor), f"{prefix}.{name}" if prefix else name)

    @contextmanager
    def protected(self) -> Iterator[None]:
        thread = threading.get_ident()

        def meet(module: torch.nn.Module, args: object) -> None:
            if threading.get_ident() == thread:
                self._add(module)

        try:
            with register_module_forward_pre_hook(meet):
                yield
        finally:
            self._rebound = [item for lost in self._snapshot.restore() for item in lost]

    def require_stateless(self, captured: Iterable[object]) -> None:
        """A tensor that the model read and then replaced would be stale on the second run."""
        rebound = set(map(id, self._rebound))
        for tensor in captured:
            if id(tensor) in rebound:
                raise UnsupportedError(
                    f"the model reads {self._names.get(id(tensor), 'a tensor attribute')} and "
                    "replaces it with another tensor, which a graph cannot do. Update it in place, "
                    "with copy_"
                )


def _require_initialized(module: Any) -> None:
    if module.has_uninitialized_params():
        raise UnsupportedError(
            f"{type(module).__name__} is lazy: run the model once before tracing"
        )


def _modules_behind(model: Any) -> Iterator[torch.nn.Module]:
    """The modules that a callable is known to use. Others are found when they are called."""
    candidates = [model, getattr(model, "__self__", None)]
    if isinstance(model, partial):
        yield from _modules_behind(model.func)
        candidates += [*model.args, *model.keywords.values()]
    for cell in getattr(model, "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            candidates.append(cell.cell_contents)
    if hasattr(model, "__code__") and hasattr(model, "__globals__"):
        candidates += map(model.__globals__.get, model.__code__.co_names)
    yield from (value for value in candidates if isinstance(value, torch.nn.Module))
