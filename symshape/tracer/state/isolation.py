"""Keeps tracing from changing a model: finds the Python state around it, and puts that back."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from symshape.bridge.internals.modules import GLOBAL_HOOKS, has_backward_hooks, own_tensors
from symshape.errors import UnsupportedError
from symshape.tracer.calls.trees import is_record
from symshape.tracer.state.backups import Backup, Change, Namespaces
from symshape.tracer.state.generators import Generators


class Surroundings:
    """The modules that a trace meets, and the other state that its program can reach by name."""

    def __init__(self, model: object) -> None:
        self.modules: dict[int, tuple[str, torch.nn.Module]] = {}  # by id, with their paths
        # By the id of a tensor: its name, and each table and key under which a module holds it.
        self.tensors: dict[int, tuple[str, list[tuple[dict[str, Any], str]]]] = {}
        self.generators = Generators()
        self._owned, self._namespaces = Backup(into_modules=True), Namespaces()
        self._named: dict[int, Any] = {}
        self._add_callable(model)

    def name_of(self, tensor: torch.Tensor) -> str | None:
        return self.tensors[id(tensor)][0] if id(tensor) in self.tensors else None

    def existed(self, value: object) -> bool:
        """Whether `value` is known to be older than the run."""
        return value in self._owned or id(value) in self._named

    def changes(self) -> list[Change]:
        return self._owned.changes() + self._namespaces.changes()

    def _add_callable(self, model: Any) -> None:
        if isinstance(model, partial):
            self._add_callable(model.func)
            for value in (*model.args, *model.keywords.values()):
                self._add_named(value)
            return
        owner = getattr(model, "__self__", model)
        if isinstance(owner, torch.nn.Module):
            self._add_module(owner)
        elif is_record(type(owner)):
            self._add_owned(owner)
            self._add_class(type(owner))
            for value in getattr(owner, "__dict__", {}).values():
                self._add_named(value)
        self._add_function(getattr(model, "__func__", model))

    def _add_function(self, function: Any) -> None:
        if not hasattr(function, "__code__") or not hasattr(function, "__globals__"):
            return
        for cell in function.__closure__ or ():
            self._namespaces.add(cell)
            with suppress(ValueError):  # an empty cell
                self._add_named(cell.cell_contents)
        self._namespaces.add(function.__globals__)
        for name in function.__code__.co_names:
            self._add_named(function.__globals__.get(name), function.__globals__)

    def _add_named(self, value: Any, home: dict[str, Any] | None = None) -> None:
        if id(value) in self._named:
            return
        self._named[id(value)], cls = value, type(value)
        if issubclass(cls, torch.nn.Module):
            self._add_module(value)
        elif cls is torch.Generator:
            self.generators.watch(value)
        elif issubclass(cls, dict):
            self._namespaces.add(value)
        elif is_record(cls) and hasattr(value, "__dict__"):
            self._namespaces.add(vars(value))
        elif cls is type and is_record(value):
            self._add_class(value)
        elif cls is FunctionType and (home is None or value.__globals__ is home):
            self._add_function(value)

    def _add_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if base is object or _is_torch(base):
                continue
            if base not in self._owned:
                self._add_owned(base)
                self._namespaces.add(base)
                for name, value in vars(base).items():
                    if name in ("forward", "__call__"):
                        self._add_function(value)
                    elif type(value) in (dict, list, set) and not name.startswith("__"):
                        self._add_owned(value)

    def _add_owned(self, value: object) -> None:
        self._owned.add(value)
        while self._owned.generators:
            self.generators.watch(self._owned.generators.pop())

    def _add_module(self, root: torch.nn.Module) -> None:
        if id(root) in self.modules:
            return
        self._add_owned(root)
        first, classes = not self.modules, dict[type, None]()
        for path, module in root.named_modules():
            shown = path if first else f"{type(root).__name__}.{path}".rstrip(".")
            self.modules.setdefault(id(module), (shown, module))
            classes[type(module)] = None
            if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
                _require_initialized(module)
            for table, name, tensor in own_tensors(module):
                entry = (f"{path}.{name}" if path else name, list[tuple[dict[str, Any], str]]())
                self.tensors.setdefault(id(tensor), entry)[1].append((table, name))
        for cls in classes:
            self._add_class(cls)

    @contextmanager
    def protected(
        self, enter: Callable[[str], None], leave: Callable[[torch.nn.Module, Any], None]
    ) -> Iterator[None]:
        """Calls `enter` with the path of each module that runs, and `leave` with its result."""
        thread = threading.get_ident()

        def before(module: torch.nn.Module, args: object) -> None:
            if threading.get_ident() == thread:
                self._add_module(module)
                enter(self.modules[id(module)][0])
                if has_backward_hooks(module):
                    raise UnsupportedError(
                        f"cannot trace the backward hook on a {type(module).__name__}: a graph "
                        "has no module boundaries. Remove the hook before tracing"
                    )

        def after(module: torch.nn.Module, args: object, result: object) -> None:
            if threading.get_ident() == thread and id(module) in self.modules:
                leave(module, result)

        try:
            with (
                register_module_forward_pre_hook(before),
                register_module_forward_hook(after, always_call=True),
            ):
                yield
        finally:
            self._owned.restore()
            self._namespaces.restore()

    def require_nothing_replaced(self, changes: list[Change], captured: Collection[int]) -> None:
        """A tensor that the model read and then replaced would be stale on the second run."""
        for key, value in (entry for change in changes for entry in change.lost):
            if id(value) in captured:
                raise stateful(self.name_of(value) or key)


def global_hooks() -> list[int]:
    """The ids of the hooks on all modules, less those of traces that are running in any thread."""
    hooks = [entry for table in GLOBAL_HOOKS if table for entry in list(table.items())]
    return [key for key, hook in hooks if getattr(hook, "__module__", None) != __name__]


def stateful(name: object) -> UnsupportedError:
    return UnsupportedError(
        f"the model keeps state between calls in {name}, by replacing it with another tensor, "
        "which a graph cannot do. Make it a buffer and update that with copy_, or pass it in and "
        "return it"
    )


def _is_torch(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == "torch"


def _require_initialized(module: Any) -> None:
    if module.has_uninitialized_params():
        raise UnsupportedError(
            f"{type(module).__name__} is lazy: run the model once before tracing"
        )
