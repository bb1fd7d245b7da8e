"""Finds the shape spec of each tensor in the `shapes` that mirrors a program's arguments."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from symshape.errors import InputError
from symshape.shapes.spec import spec_entries
from symshape.tracer.calls.trees import Key, Tree, parts
from symshape.tracer.fakes import subclasses

EVERY_DIMENSION: Any = object()


class Ragged(NamedTuple):
    """The spec of a ragged size."""

    name: str


def by_argument(
    shapes: Any, names: Sequence[str], positional_count: int, optional: Collection[str]
) -> dict[str, Any]:
    """The part of `shapes` for each of the given arguments. It may also name `optional` ones."""
    if shapes is None:
        return dict.fromkeys(names, EVERY_DIMENSION)
    if isinstance(shapes, Mapping):
        if unknown := [name for name in shapes if name not in names and name not in optional]:
            raise InputError(f"shapes names {unknown[0]!r}, but the arguments are {list(names)}")
        return {name: shapes.get(name) for name in names}
    shapes = (shapes,) if isinstance(shapes, str) else shapes
    if not isinstance(shapes, (tuple, list)):
        raise InputError(f"shapes must be a tuple, a dict or a spec, got {type(shapes).__name__}")
    if len(shapes) not in (positional_count, len(names)):
        raise InputError(f"shapes has {len(shapes)} entries, for {len(names)} argument(s): {names}")
    return dict.fromkeys(names) | dict(zip(names, shapes, strict=False))


class Specs:
    """Gives each leaf a spec, and invents the names that `shapes` leaves open."""

    def __init__(self, shapes: Any, assume: Sequence[str]) -> None:
        self.assume = list(assume)
        self._taken = set(re.findall(r"\w+", repr(shapes)))
        self._totals: dict[tuple[str, str], str] = {}

    def name(self, place: str) -> str:
        """A new symbol name that recalls `place`."""
        name = re.sub(r"[\W_]+", "_", place, flags=re.ASCII).strip("_")
        name = name if name[:1].isalpha() else f"arg{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def of_leaves(self, spec: Any, tree: Tree, value: Any, place: str) -> Iterator[Any]:
        """Text, `Ragged` or None for each leaf of `tree`, in order."""
        if tree.is_tensor:
            yield from self._of_subclass(spec, tree, value, place)
        elif tree.cls is not None:
            found = parts(value)
            for key, child in tree.children:
                part = _part_of(spec, tree, key, found[key], place)
                yield from self.of_leaves(part, child, found[key], f"{place}{key}")
        elif spec is EVERY_DIMENSION:
            tensor = isinstance(value, torch.Tensor)
            yield ", ".join(self._symbolic(place, value.shape)) if tensor else None
        elif spec is None or isinstance(value, torch.Tensor) or type(value) is int:
            yield spec
        elif value is None:
            yield None  # an optional tensor that this call leaves out
        else:
            raise InputError(
                f"argument {place} is a {type(value).__name__}, so its spec must be None"
            )

    def of_dims(self, place: str, shape: Sequence[int], dims: Collection[int]) -> str:
        """A spec in which just `dims` are symbols."""
        sizes = enumerate(shape)
        return ", ".join(
            self._dimension(f"{place}_{d}", not n) if d in dims else str(n) for d, n in sizes
        )

    def _symbolic(self, place: str, shape: Sequence[int | None]) -> list[str]:
        return [self._dimension(f"{place}_{dim}", size == 0) for dim, size in enumerate(shape)]

    def _dimension(self, place: str, may_be_empty: bool) -> str:
        name = self.name(place)
        if may_be_empty:
            self.assume.append(f"{name} >= 0")
        return name

    def _of_subclass(self, spec: Any, tree: Tree, value: Any, place: str) -> Iterator[Any]:
        """A spec describes the outer shape. Inner sizes follow it where the example suggests so."""
        sizes = subclasses.outer_sizes(value)
        if spec is EVERY_DIMENSION:
            entries = self._symbolic(place, sizes)
        else:
            entries = spec_entries(spec, sizes, f"argument {place}")
        outer = list(zip(sizes, entries, strict=True))
        for dim, (size, entry) in enumerate(outer):
            if size is None and not (entry.isidentifier() and entry != "None"):
                if entry != "None":
                    raise InputError(
                        f"dimension {dim} of argument {place} is ragged, so its spec must be a "
                        f"name, got {entry!r}"
                    )
                outer[dim] = (None, self.name(f"{place}_{dim}"))
        found = parts(value)
        for key, child in tree.children:
            if not key.attribute:
                size, entry = outer[key.name]
                yield Ragged(entry) if size is None else entry
                continue
            shape = subclasses.outer_sizes(found[key])
            static = spec is None and None not in sizes
            inner = None if static else ", ".join(self._inner(outer, shape, place, key.name))
            yield from self.of_leaves(inner, child, found[key], f"{place}{key}")

    def _inner(
        self, outer: list[tuple[int | None, str]], shape: list[int], place: str, attribute: str
    ) -> list[str]:
        ragged = [entry for size, entry in outer if size is None]
        dense = [(size, entry) for size, entry in outer if size is not None]
        if not ragged:
            aligned = ([(None, "")] * len(shape) + outer)[len(outer) :]
            return [
                entry if size == own else self._dimension(f"{place}_{attribute}_{dim}", not own)
                for dim, (own, (size, entry)) in enumerate(zip(shape, aligned, strict=True))
            ]
        if "offsets" in attribute and len(shape) == 1:
            batch = [entry for size, entry in dense if size + 1 == shape[0]]
            if batch:
                return [f"({batch[0]}) + 1"]
        # Packed values: all the items, then the dense dimensions but for the batch.
        key = ("_".join(ragged), attribute)
        if key not in self._totals:
            self._totals[key] = self._dimension("_".join(key), may_be_empty=True)
        entries = [self._totals[key]]
        tail = ([(None, "")] * len(shape) + dense)[len(dense) + 1 :]
        for dim, (own, (size, entry)) in enumerate(zip(shape[1:], tail, strict=True), 1):
            entries.append(entry if size == own else self._dimension(f"{key[0]}_{dim}", not own))
        return entries[: len(shape)]


def _part_of(spec: Any, tree: Tree, key: Key, part: Any, place: str) -> Any:
    """A key that a dict of specs lacks stays static. One text serves each tensor but a scalar."""
    if spec is None or spec is EVERY_DIMENSION:
        return spec
    if isinstance(spec, str):
        return spec if (part.dim() if isinstance(part, torch.Tensor) else parts(part)) else None
    names = [other.name for other, _ in tree.children]
    if isinstance(spec, Mapping) and all(name in names for name in spec):
        return spec.get(key.name)
    if isinstance(spec, (tuple, list)) and list(range(len(spec))) == names:
        return spec[key.name]
    raise InputError(f"the spec {spec!r} does not mirror argument {place}, which holds {names}")
