"""The arguments of a traced program: their structure, their specs, and the guards on them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from symshape.env.shape_env import ShapeEnv
from symshape.errors import GuardError, InputError, ShapeError
from symshape.shapes import ShapePattern
from symshape.tracer.layouts import meta_like
from symshape.tracer.meta import Meta
from symshape.tracer.mode import require_ordinary
from symshape.tracer.trees import Key, Tree

_EVERY_DIMENSION = object()
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass
class Leaf:
    """A tensor, a symbolic int or a constant, somewhere in one argument."""

    argument: str
    path: tuple[Key, ...]
    label: str
    sized: bool  # whether the shape pattern covers it
    constant: Any = None
    meta: Meta | None = None
    requires_grad: bool = False


class Inputs:
    def __init__(
        self,
        env: ShapeEnv,
        model: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shapes: Any,
        assume: Sequence[str],
    ) -> None:
        self._parameters = _positional_names(model)
        named = self._by_name(args, kwargs)
        self.positional_count = len(args)
        self.trees: dict[str, Tree] = {}
        self.leaves: list[Leaf] = []
        specs, examples, values, assume = dict[str, Any](), {}, list[Any](), list(assume)
        for position, (name, spec) in enumerate(self._specs(list(named), shapes).items()):
            start = len(values)
            tree = self.trees[name] = Tree.of(named[name], values)
            for path, value in zip(tree.paths(), values[start:], strict=True):
                place = name + "".join(map(str, path))
                label = f"argument {place}"
                if position < len(args):
                    nameless = position >= len(self._parameters) and not path
                    label = f"argument {position}" + ("" if nameless else f" ({place})")
                leaf_spec = _spec_at(spec, tree, path, label)
                tensor = isinstance(value, torch.Tensor)
                if tensor:
                    require_ordinary(value)
                if leaf_spec is _EVERY_DIMENSION:
                    leaf_spec = _default_spec(place, value, specs, assume) if tensor else None
                if leaf_spec is not None and not tensor and type(value) is not int:
                    raise InputError(
                        f"{label} is a {type(value).__name__}, so its spec must be None"
                    )
                sized = tensor or leaf_spec is not None
                self.leaves.append(Leaf(name, path, label, sized, None if sized else value))
                if sized:
                    specs[label], examples[label] = leaf_spec, _sizes(value)
        self.pattern = ShapePattern(env, specs, examples, assume)
        for leaf, value in zip(self.leaves, values, strict=True):
            if isinstance(value, torch.Tensor):
                leaf.meta = meta_like(value, self.pattern.shapes[leaf.label])
                leaf.requires_grad = value.requires_grad

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self._parameters
        named = {names[i] if i < len(names) else f"arg{i}": arg for i, arg in enumerate(args)}
        if repeated := named.keys() & kwargs.keys():
            raise InputError(f"the argument {min(repeated)} is given by position and by keyword")
        return named | dict(kwargs)

    def _specs(self, names: list[str], shapes: Any) -> dict[str, Any]:
        if shapes is None:
            return dict.fromkeys(names, _EVERY_DIMENSION)
        if isinstance(shapes, Mapping):
            if unknown := [name for name in shapes if name not in names]:
                raise InputError(f"shapes names {unknown[0]!r}, but the arguments are {names}")
            return {name: shapes.get(name) for name in names}
        shapes = (shapes,) if isinstance(shapes, str) else shapes
        if not isinstance(shapes, (tuple, list)):
            raise InputError(
                f"shapes must be a tuple, a dict or a spec, got {type(shapes).__name__}"
            )
        if len(shapes) not in (self.positional_count, len(names)):
            raise InputError(
                f"shapes has {len(shapes)} entries, for {len(names)} argument(s): {names}"
            )
        return dict.fromkeys(names) | dict(zip(names, shapes, strict=False))

    def match(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], list[Any], dict[str, int]]:
        """The arguments in traced order, their leaves, and the symbols' values; or `GuardError`."""
        named = self._by_name(args, kwargs)
        if named.keys() != self.trees.keys():
            raise GuardError(f"the trace takes the arguments {list(self.trees)}, got {list(named)}")
        values: list[Any] = []
        for name, tree in self.trees.items():
            if problem := tree.extract(named[name], values, f"argument {name}"):
                raise GuardError(problem)
        shapes = {}
        for leaf, value in zip(self.leaves, values, strict=True):
            if problem := _mismatch(leaf, value):
                raise GuardError(f"{leaf.label} {problem}")
            if leaf.sized:
                shapes[leaf.label] = _sizes(value)
        try:
            return [named[name] for name in self.trees], values, self.pattern.bind(shapes)
        except ShapeError as error:
            raise GuardError(str(error)) from None


def _positional_names(model: Any) -> list[str]:
    try:
        signature = inspect.signature(
            model.forward if isinstance(model, torch.nn.Module) else model
        )
    except (TypeError, ValueError):  # a built-in function
        return []
    return [name for name, p in signature.parameters.items() if p.kind in _POSITIONAL]


def _sizes(value: Any) -> Sequence[int]:
    return value.shape if isinstance(value, torch.Tensor) else (value,)


def _spec_at(spec: Any, tree: Tree, path: tuple[Key, ...], label: str) -> Any:
    """Follows `path` through the nested specs. A key that a dict of specs lacks stays static."""
    for key in path:
        if spec is None or spec is _EVERY_DIMENSION:
            break
        names = [other.name for other, _ in tree.children]
        if isinstance(spec, Mapping) and all(name in names for name in spec):
            spec = spec.get(key.name)
        elif isinstance(spec, (tuple, list)) and list(range(len(spec))) == names:
            spec = spec[key.name]
        else:
            raise InputError(f"the spec {spec!r} does not mirror the container around {label}")
        tree = dict(tree.children)[key]
    return spec


def _default_spec(
    place: str, tensor: torch.Tensor, specs: Mapping[str, Any], assume: list[str]
) -> str:
    stem = re.sub(r"\W+", "_", place, flags=re.ASCII).strip("_")
    stem = stem if stem[:1].isalpha() else f"arg{stem}"
    taken: Collection[str] = {name for spec in specs.values() for name in spec.split(", ")}
    while f"{stem}_0" in taken:
        stem += "_"
    names = [f"{stem}_{dim}" for dim in range(tensor.dim())]
    assume += [f"{name} >= 0" for name, size in zip(names, tensor.shape, strict=True) if not size]
    return ", ".join(names)


def _mismatch(leaf: Leaf, value: Any) -> str | None:
    meta = leaf.meta
    if meta is not None:
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            return f"is a {type(value).__name__}, not a plain tensor"
        if value.layout != torch.strided or value.is_nested:
            return "is not a dense tensor"
        if value.dtype != meta.dtype:
            return f"has the dtype {value.dtype}, not {meta.dtype}"
        return None if value.device == meta.device else f"is on {value.device}, not {meta.device}"
    if leaf.sized:
        return None if type(value) is int else f"is a {type(value).__name__}, not an int"
    return None if _same_constant(value, leaf.constant) else f"is {value!r}, not {leaf.constant!r}"


def _same_constant(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, (float, complex)):
        return repr(a) == repr(b)  # NaN equals itself here, and -0.0 differs from 0.0
    equal = a == b
    return bool(equal.all() and a.shape == b.shape if hasattr(equal, "all") else equal)
