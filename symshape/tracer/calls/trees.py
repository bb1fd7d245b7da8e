"""Takes nested arguments and results apart, and puts them together again."""

from __future__ import annotations

import inspect
import sys
import types
from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import InputError, LimitError
from symshape.tracer.fakes import subclasses

MAX_DEPTH = 100
ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})
DICT_VALUES: type = type({}.values())
DICT_ITEMS: type = type({}.items())

_SEQUENCES = (tuple, list, deque, DICT_VALUES, DICT_ITEMS)
_CONTAINERS = (*_SEQUENCES, dict, UserDict, slice)
_OPAQUE = (torch.Tensor, torch.nn.Module, type, types.ModuleType, Enum, *TORCH_SCALARS)
_KNOWN_BASES = (object, tuple, list, dict, deque, OrderedDict, defaultdict, types.SimpleNamespace)
_OPEN_MODULES = ("torch.distributions.", "torch.nn.attention.")


class Key(NamedTuple):
    """One step into a container: an index or key, or the name of an attribute."""

    name: Any
    attribute: bool = False

    def __str__(self) -> str:
        return f".{self.name}" if self.attribute else f"[{self.name!r}]"


class StandIn:
    """The base of a class that a loaded trace made, because the class itself was not imported."""

    __slots__ = ()


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def same_class(actual: type, expected: type) -> bool:
    if actual is expected:
        return True
    by_name = issubclass(expected, StandIn) or issubclass(actual, StandIn)
    return by_name and qualified_name(actual) == qualified_name(expected)


def _is_record(cls: type) -> bool:
    """Whether `cls` is a class of the user's, all of whose state is in its items and attributes."""
    if issubclass(cls, _OPAQUE):
        return False
    module = str(cls.__module__)
    package = module.partition(".")[0]
    foreign = package in sys.stdlib_module_names or package in ("torch", "numpy", "symshape")
    if foreign and not module.startswith(_OPEN_MODULES):
        return cls is types.SimpleNamespace
    return all(base in _KNOWN_BASES or _is_written_in_python(base) for base in cls.__mro__)


is_record: Callable[[type], bool] = lru_cache(maxsize=1024)(_is_record)


def _is_written_in_python(cls: type) -> bool:
    if isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType):
        return False
    own_state = "__dict__" in vars(cls) or "__slots__" in vars(cls)
    return own_state or cls.__basicsize__ <= max(base.__basicsize__ for base in cls.__bases__)


def has_parts(cls: type) -> bool:
    """Whether a `Tree` can take values of this class apart, and build them again."""
    wrapper = issubclass(cls, torch.Tensor) and hasattr(cls, "__tensor_unflatten__")
    return wrapper or issubclass(cls, _CONTAINERS) or is_record(cls)


def parts(value: Any, differentiable: bool = False) -> dict[Key, Any]:
    """The items and attributes of a container or record; the tensors and sizes of a subclass."""
    cls = type(value)
    found: dict[Key, Any] = {}
    if subclasses.is_wrapper(value):
        inner = subclasses.take_apart(value, differentiable)
        found = {Key(name, True): part for name, part in inner.items()}
        return found | {Key(d): size for d, size in enumerate(subclasses.outer_sizes(value))}
    if issubclass(cls, (dict, UserDict)):
        items = value.data.items() if issubclass(cls, UserDict) else value.items()
        found = {Key(name): item for name, item in items}
    elif issubclass(cls, _CONTAINERS):
        items = (value.start, value.stop, value.step) if cls is slice else value
        found = {Key(position): item for position, item in enumerate(items)}
    if is_record(cls):
        slots = (
            name
            for base in cls.__mro__
            for name, member in vars(base).items()
            if type(member) is types.MemberDescriptorType and "__slots__" in vars(base)
        )
        attributes = getattr(value, "__dict__", {})
        attributes = attributes | {n: getattr(value, n) for n in slots if hasattr(value, n)}
        if issubclass(cls, UserDict):
            # A tokenizer's output privately keeps the texts, which differ with every batch.
            attributes = {n: v for n, v in attributes.items() if n != "data" and n[:1] != "_"}
        found |= {Key(name, True): item for name, item in attributes.items()}
    return found


def walk(
    roots: Iterable[Any], held_by: Callable[[Any], Iterable[Any]], seen: dict[int, Any]
) -> Iterator[Any]:
    """Each object that `roots` lead to and that is not yet `seen`, nearest first, less atoms."""
    pending = list(roots)
    for value in pending:
        if type(value) not in ATOMS and id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += held_by(value)


def contents(value: Any) -> Iterator[Any]:
    """`value` and the data in it, through `parts` and sets. A `Reach` also follows code."""
    return walk([value], lambda v: v if type(v) in (set, frozenset) else parts(v).values(), {})


def _holds_tensors(value: Any) -> bool:
    return any(issubclass(type(item), (torch.Tensor, *TORCH_SCALARS)) for item in contents(value))


def is_structure(value: Any) -> bool:
    """Whether a `Tree` takes it apart as a rule. An object without tensors is one constant."""
    cls = type(value)
    is_open = issubclass(cls, _CONTAINERS) or subclasses.is_wrapper(value)
    return is_open or (is_record(cls) and _holds_tensors(value))


def extra_of(value: Any) -> Any:
    """What, besides its parts, it takes to build a value again."""
    if subclasses.is_wrapper(value):
        return subclasses.context_of(value)
    if isinstance(value, defaultdict):
        return value.default_factory
    return value.maxlen if isinstance(value, deque) else None


@dataclass(frozen=True)
class Tree:
    """The structure of a value. A leaf has no `cls`."""

    cls: type | None = None
    children: tuple[tuple[Key, Tree], ...] = ()
    extra: Any = None

    @staticmethod
    def of(
        value: Any,
        leaves: list[Any],
        opens: Callable[[Any], bool] = is_structure,
        made: list[Any] | None = None,
        above: tuple[int, ...] = (),
    ) -> Tree:
        """Also appends the leaves of `value` to `leaves`.

        Here and below, `made` gets each container, after those inside it.
        """
        cls = type(value)
        if not opens(value):
            if issubclass(cls, (set, frozenset)) and _holds_tensors(value):
                raise InputError("a set of tensors has no order; use a list")
            leaves.append(value)
            return Tree()
        if id(value) in above:
            raise InputError(f"a {cls.__name__} contains itself")
        if len(above) >= MAX_DEPTH:
            raise LimitError(f"containers are nested more than {MAX_DEPTH} deep")
        above = (*above, id(value))
        found = parts(value).items()
        children = tuple((key, Tree.of(part, leaves, opens, made, above)) for key, part in found)
        if made is not None:
            made.append(value)
        return Tree(cls, children, extra_of(value))

    @property
    def is_tensor(self) -> bool:
        """Whether this is the inside of a tensor subclass."""
        return self.cls is not None and issubclass(self.cls, torch.Tensor)

    def paths(self) -> Iterator[tuple[Key, ...]]:
        if self.cls is None:
            yield ()
        for key, child in self.children:
            yield from ((key, *path) for path in child.paths())

    def extract(self, value: Any, leaves: list[Any], made: list[Any], label: str) -> str | None:
        """Append the leaves of `value`, or say how its structure differs from this one."""
        if self.cls is None:
            leaves.append(value)
            return None
        if not same_class(type(value), self.cls):
            return f"{label} is a {type(value).__name__}, not a {self.cls.__name__}"
        found, wanted = parts(value, differentiable=True), [key for key, _ in self.children]
        if list(found) != wanted:  # the order counts: a program may loop over a dict
            have, want = (", ".join(map(str, keys)) or "nothing" for keys in (found, wanted))
            return f"{label} holds {have}, not {want}"
        if extra_of(value) != self.extra:
            return f"{label} was made with {extra_of(value)!r}, not {self.extra!r}"
        for key, child in self.children:
            if child.cls is None:
                leaves.append(found[key])
            elif problem := child.extract(found[key], leaves, made, f"{label}{key}"):
                return problem
        made.append(value)
        return None

    def build(self, leaves: Iterator[Any], made: list[Any] | None = None) -> Any:
        if self.cls is None:
            return next(leaves)
        value = self._holding([child.build(leaves, made) for _, child in self.children])
        if made is not None:
            made.append(value)
        return value

    def _holding(self, values: list[Any]) -> Any:
        cls: Any = self.cls
        if cls is tuple or cls is list:
            return cls(values)
        built = [(key, value) for (key, _), value in zip(self.children, values, strict=True)]
        items = {key.name: part for key, part in built if not key.attribute}
        attributes = {key.name: part for key, part in built if key.attribute}
        if self.is_tensor:
            return subclasses.put_together(cls, attributes, self.extra, list(items.values()))
        value = _container(cls, items, self.extra)
        for name, part in attributes.items():
            slot = inspect.getattr_static(cls, name, None) if hasattr(cls, "__slots__") else None
            if type(slot) is types.MemberDescriptorType:
                slot.__set__(value, part)
            else:
                vars(value)[name] = part
        return value


def _container(cls: Any, items: dict[Any, Any], extra: Any) -> Any:
    """The constructors of subclasses take what they like, so this goes round them."""
    if cls is slice:
        return slice(*items.values())
    if cls is DICT_VALUES or cls is DICT_ITEMS:
        return items.values() if cls is DICT_VALUES else dict(items.values()).items()
    if issubclass(cls, tuple):
        native = hasattr(cls, "n_fields") or cls is torch.Size
        return cls(items.values()) if native else tuple.__new__(cls, items.values())
    base: Any = next(base for base in cls.__mro__ if base in _KNOWN_BASES)
    value = base.__new__(cls)
    if base is list:
        list.extend(value, items.values())
    elif base is deque:
        deque.__init__(value, items.values(), extra)
    elif issubclass(base, dict):
        for name, item in items.items():
            base.__setitem__(value, name, item)
    elif issubclass(cls, UserDict):
        value.data = items
    if base is defaultdict:
        value.default_factory = extra
    return value
