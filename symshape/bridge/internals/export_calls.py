"""What the arguments of a call to `torch.export` say that torch's `ShapeEnv` is not told."""

from contextlib import suppress
from dataclasses import astuple
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import dynamic_shapes as specs
from torch.utils import _pytree as pytree

from symshape.bridge.internals.records import Declaration, Variable

_SPEC_MODULE = "torch.fx.experimental.dynamic_spec"


class _Argument(NamedTuple):
    """One leaf of the arguments, with torch's name for it and its dynamic shapes."""

    source: str
    value: Any
    spec: Any


class ExportCall:
    """The module, arguments and dynamic shapes of one call to `torch.export`."""

    def __init__(self, module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
        self.module, self.args, self.kwargs, self._shapes = module, args, kwargs, dynamic_shapes

    def complete(self, variable: Variable) -> Variable:
        """With the parameter's name in its source, and the bounds of a `Dim.AUTO(min, max)`.

        torch applies those bounds only after the trace.
        """
        place, sized, index = (variable.source or "").partition(".size()[")
        leaf = self._leaves.get(place)
        if leaf is None:
            return variable
        spec = leaf.spec
        if sized:
            spec = _by_dim(spec).get(int(index[:-1]))
        low, high = variable.bounds
        if isinstance(spec, specs._DimHint):
            low = low if spec.min is None else spec.min
            high = high if spec.max is None else spec.max
        return variable._replace(source=leaf.source + sized + index, bounds=(low, high))

    def declaration(self) -> Declaration | None:
        """None if it is not certain which input each spec is for."""
        leaves: list[Any] = pytree.tree_leaves_with_path((*self.args, *self.kwargs.values()))
        found = Declaration({}, {}, [])
        if self._shapes is None:
            return found
        if type(self._shapes).__module__ == _SPEC_MODULE:
            whole = import_module(_SPEC_MODULE)._coerce_to_shapes_spec(self._shapes)
            bind = import_module("torch.fx.experimental._spec_binding")._bind_spec_to_args
            declared = bind(self.module, self.args, self.kwargs, whole)[0]
            found.assumptions.extend(fact.node.expr for fact in whole._assumptions)
        else:
            flat = [self._leaves.get(f"L['flat_args'][{i}]") for i in range(len(leaves))]
            declared = [leaf.spec for leaf in flat if leaf is not None]
        if len(declared) != len(leaves):
            return None
        for number, ((path, value), spec) in enumerate(zip(leaves, declared, strict=True)):
            dims = [spec]
            if isinstance(value, torch.Tensor):
                by_dim = _by_dim(spec)
                dims = [by_dim.get(dim) for dim in range(value.dim())]
            sizes = [_formula(size, f"n{number}_{d}", found) for d, size in enumerate(dims)]
            if any(size is not None for size in sizes):
                found.sizes[tuple(astuple(key)[0] for key in path)] = sizes
        return found

    @cached_property
    def _leaves(self) -> dict[str, _Argument]:
        """By the source that non-strict export uses, and by the one that strict export does."""
        leaves: list[_Argument] = []
        shapes = self._shapes
        if isinstance(shapes, (specs.ShapesCollection, specs.AdditionalInputs)):
            shapes = shapes.dynamic_shapes(self.module, self.args, self.kwargs)
        if not isinstance(shapes, (dict, tuple, list)):
            return {}

        def note(path: Any, value: Any, spec: Any) -> None:
            leaves.append(_Argument(f"L{pytree.keystr(path)}", value, spec))

        with suppress(torch._dynamo.exc.UserError):  # torch reports a bad spec itself
            named = specs._combine_args(self.module, self.args, self.kwargs)
            if not isinstance(shapes, dict):
                shapes = dict(zip(named, shapes, strict=False))
            specs._tree_map_with_path(note, named, shapes, tree_name="inputs")
        found = {leaf.source: leaf for leaf in leaves}
        for position, value in enumerate(pytree.tree_leaves((self.args, self.kwargs))):
            same = [leaf for leaf in leaves if leaf.value is value]
            if same and all(leaf.spec is same[0].spec for leaf in same):
                found[f"L['flat_args'][{position}]"] = same[0]
        return found


def _by_dim(spec: Any) -> dict[int, Any]:
    return spec if isinstance(spec, dict) else dict(enumerate(spec or ()))


def _formula(size: Any, unnamed: str, found: Declaration) -> Any:
    """The expression of one declared size, or None if it is static. Its symbol goes to `found`."""
    if isinstance(size, torch.SymInt):
        variable: Any = size
        if hasattr(variable, "sympy_sym"):
            found.symbols[variable.sympy_sym] = variable.name, (variable.min, variable.max)
        return variable.node.expr
    if isinstance(size, specs._DerivedDim):
        return size.fn(_formula(size.root, unnamed, found))
    if isinstance(size, specs._DimHint) and size.type is not specs._DimHintType.STATIC:
        symbol, name = sympy.Dummy(integer=True), unnamed
    elif isinstance(size, specs.Dim) and not isinstance(size, specs._StaticDim):
        symbol, name = sympy.Symbol(size.__name__, integer=True), size.__name__
    else:
        return None
    low, high = (end if type(end) is int else None for end in (size.min, size.max))
    found.symbols[symbol] = name, (low, high)
    return symbol
