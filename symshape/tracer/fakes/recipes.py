"""How to work out, at any sizes, a tensor that no data goes into.

Bounds are lost in most arithmetic, as in the buckets of relative positions. A domain then tries
such indices at the least and at large sizes, and has doubts if they do not fit there.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate

from symshape.algebra.evaluation import Evaluator
from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.ledger.values import Symbolic
from symshape.prover.solver.enumeration import Point
from symshape.regions.effort import RationedSolver
from symshape.regions.region import Region
from symshape.shapes.sizes import Size
from symshape.tracer.fakes.fake import FakeTensor

_MAX_ELEMENTS = 2**18


@dataclass(eq=False)
class Recipe:
    """A call, with a recipe for each fake operand and a formula for each size."""

    op: OpOverload
    arguments: Any
    elements: Size
    writes: int  # those to the tensor's memory, up to the time for which this holds


def _recipe_of(tensor: FakeTensor) -> Recipe | None:
    recipe: Recipe | None = tensor._recipe
    return recipe if recipe and recipe.writes == tensor._memory.all_writes else None


def recipe_for(
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Any,
    ours: Callable[[Any], Any],
) -> Recipe | None:
    """To be asked before the operator's writes count."""
    schema, is_complete = internals.schema_of(op), True
    is_plain = op.namespace == "aten" and not (schema.random or "empty" in op.__name__)
    if not (is_plain and type(result) is FakeTensor and schema.written in ((), ("self",))):
        return None

    def operand(value: Any) -> Any:
        nonlocal is_complete
        if type(value) is not FakeTensor:
            return ours(value)
        is_complete &= (recipe := _recipe_of(value)) is not None
        return recipe

    arguments = map_aggregate((args, dict(kwargs)), operand)
    writes = result._memory.all_writes + bool(schema.written)
    return Recipe(op, arguments, result._meta.numel, writes) if is_complete else None


def _at(point: Point, value: Any, made: dict[Recipe, Any]) -> Any:
    if isinstance(value, Symbolic):
        return Evaluator(point)(value._node)
    if not isinstance(value, Recipe):
        return value
    if value not in made:
        if _at(point, value.elements, made) > 4 * _MAX_ELEMENTS:
            raise OverflowError
        given: Any = map_aggregate(value.arguments, lambda item: _at(point, item, made))
        (args, kwargs), is_write = given, internals.schema_of(value.op).written
        made[value] = value.op(*[args[0].clone(), *args[1:]] if is_write else args, **kwargs)
    return made[value]


def samples(tensor: FakeTensor, size: Size) -> list[tuple[Point, torch.Tensor, int]]:
    """Some sizes that the facts allow, each with the values of `tensor` and of `size` there."""
    recipe, ledger = _recipe_of(tensor), tensor._owner.ledger
    found: list[tuple[Point, torch.Tensor, int]] = []
    if recipe is None:
        return found
    facts = [
        e.predicate for e in ledger.entries if not e.predicate.symbols & ledger.algebra.unbacked
    ]
    region = Region(
        [ledger.symbols[name] for name in ledger.hints], facts, ledger.hints, RationedSolver()
    )
    elements = recipe.elements._node if isinstance(recipe.elements, Symbolic) else None
    growing = [s.name for s in ledger.algebra.symbols_in(elements.symbols)] if elements else []
    least, scale = dict.fromkeys(ledger.hints, 0), _MAX_ELEMENTS
    while (
        elements
        and scale > 1
        and (Evaluator(dict.fromkeys(growing, scale))(elements) or 0) > _MAX_ELEMENTS
    ):
        scale //= 2
    for origin in (least, least | dict.fromkeys(growing, scale))[: 1 + bool(growing)]:
        if isinstance(point := region.find(origin), dict):
            with suppress(Exception):  # a call may be too large, or fail for a reason of its own
                found.append((point, _at(point, recipe, {}), _at(point, size, {})))
    return found
