"""What the arguments of a call to `torch.export` say that torch's `ShapeEnv` is not told."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.export import dynamic_shapes as specs
from torch.utils import _pytree as pytree

from symshape.bridge.internals.records import Variable


class _Argument(NamedTuple):
    """One leaf of the arguments, with torch's name for it and its dynamic shapes."""

    source: str
    value: Any
    spec: Any


class ExportCall:
    """The module, arguments and dynamic shapes of one call to `torch.export`."""

    def __init__(self, module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> None:
        self._module, self._args, self._kwargs, self._shapes = module, args, kwargs, dynamic_shapes

    def complete(self, variable: Variable) -> Variable:
        """With the parameter's name in its source, and the bounds of a `Dim.AUTO(min, max)`.

        torch applies those bounds only after the trace.
        """
        place, sized, index = (variable.source or "").partition(".size()[")
        leaf = self._leaves.get(place)
        if leaf is None:
            return variable
        spec = leaf.spec
        if sized and isinstance(spec, (dict, list, tuple)):
            by_dim = spec if isinstance(spec, dict) else dict(enumerate(spec))
            spec = by_dim.get(int(index[:-1]))
        low, high = variable.bounds
        if isinstance(spec, specs._DimHint):
            low = low if spec.min is None else spec.min
            high = high if spec.max is None else spec.max
        return variable._replace(source=leaf.source + sized + index, bounds=(low, high))

    @cached_property
    def _leaves(self) -> dict[str, _Argument]:
        """By the source that non-strict export uses, and by the one that strict export does."""
        leaves: list[_Argument] = []
        shapes = self._shapes
        if not isinstance(shapes, (dict, tuple, list)):
            return {}

        def note(path: Any, value: Any, spec: Any) -> None:
            leaves.append(_Argument(f"L{pytree.keystr(path)}", value, spec))

        with suppress(torch._dynamo.exc.UserError):  # torch reports a bad spec itself
            named = specs._combine_args(self._module, self._args, self._kwargs)
            if not isinstance(shapes, dict):
                shapes = dict(zip(named, shapes, strict=False))
            specs._tree_map_with_path(note, named, shapes, tree_name="inputs")
        found = {leaf.source: leaf for leaf in leaves}
        for position, value in enumerate(pytree.tree_leaves((self._args, self._kwargs))):
            same = [leaf for leaf in leaves if leaf.value is value]
            if len(same) == 1:
                found[f"L['flat_args'][{position}]"] = same[0]
        return found
