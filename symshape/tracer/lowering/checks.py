"""Reads the symbols from a program's inputs, and checks every guard before anything else runs."""

import operator
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import fx

from symshape.algebra import operators
from symshape.algebra.nodes import Predicate
from symshape.algebra.printing import show
from symshape.bridge.internals.exporting.programs import ASSERT_METADATA
from symshape.display.sources import place
from symshape.env.shape_env import ShapeEnv
from symshape.errors import UnsupportedError
from symshape.ledger.entries import Role
from symshape.ledger.ledger import describe_bounds
from symshape.shapes.sizes import expr_of
from symshape.tracer.calls.signature import Leaf, layout_symbols, size_binder
from symshape.tracer.ir.reads import Read
from symshape.tracer.lowering.scope import Scope

_LAYOUTS = {Read.LAYOUT, Read.STRIDES, Read.OFFSET}


def check_inputs(
    scope: Scope,
    env: ShapeEnv,
    leaves: Sequence[Leaf],
    nodes: Mapping[int, fx.Node],
    read: Collection[Read],
) -> None:
    """`nodes` has the placeholder of each leaf that is a tensor or an int."""
    given = [(leaves[position], node) for position, node in sorted(nodes.items())]
    actual = [size for leaf, node in given for size in _checked_sizes(scope, leaf, node)]
    binder = size_binder(env, [leaf for leaf, _ in given])
    _bind_symbols(scope, binder.steps, actual)
    for size, formula, label in zip(actual, binder.sizes, binder.labels, strict=True):
        if size is not (expected := scope.number(formula)) and type(size) is fx.Node:
            problem = f"{label} must be {show(formula)}"
            scope.check(scope.arithmetic(operator.eq, size, expected), problem)
    for leaf, node in given:
        _check_layout(scope, leaf, node, read)
    _check_guards(scope)


def _checked_sizes(scope: Scope, leaf: Leaf, node: fx.Node) -> list[Any]:
    """torch's own check of the inputs looks at no rank, dtype or device."""
    if (meta := leaf.meta) is None:
        return [node]
    scope.call(ASSERT_METADATA, (node,), None, {"dtype": meta.dtype, "device": meta.device})
    rank = scope.call(torch.ops.aten.dim.default, (node,), meta.rank)
    problem = f"{leaf.label} must have {meta.rank} dimensions"
    scope.check(scope.arithmetic(operator.eq, rank, meta.rank), problem)
    shape = node.meta["val"].shape
    return [n if type(n) is int else scope.size(node, dim) for dim, n in enumerate(shape)]


def _bind_symbols(scope: Scope, steps: Sequence[Any], actual: Sequence[Any]) -> None:
    algebra = scope.symbols.ledger.algebra
    for symbol, position, factor, rest in steps:
        value = actual[position]
        if rest.value != 0:
            value = scope.arithmetic(operator.sub, value, scope.number(rest))
        if factor.value != 1:
            value = scope.arithmetic(operator.floordiv, value, scope.number(factor))
        _bind(scope, symbol, value)
        for comparison, bound in ((">=", symbol.low), ("<=", symbol.high)):
            if bound is not None:
                within = operators.compare(comparison, symbol.expr, algebra.integer(bound))
                scope.check(scope.number(within), f"the sizes must meet {describe_bounds(symbol)}")


def _bind(scope: Scope, symbol: Any, value: Any) -> None:
    scope.known[symbol] = value
    scope.symbols.bound[symbol] = value.meta["val"] if type(value) is fx.Node else value


def _check_layout(scope: Scope, leaf: Leaf, node: fx.Node, read: Collection[Read]) -> None:
    meta, matters = leaf.meta, not _LAYOUTS.isdisjoint(read)
    if meta is None:
        return
    if matters and (not meta.dense or expr_of(meta.offset, scope.symbols.ledger.algebra).value):
        raise UnsupportedError(_part_of_a_tensor(leaf))
    for symbol, dim in layout_symbols(leaf):
        ledger = scope.symbols.ledger
        if matters or any(entry.predicate.symbols & symbol.symbols for entry in ledger.entries):
            raise UnsupportedError(_part_of_a_tensor(leaf))
        scope.symbols.bound[symbol] = 0 if dim is None else node.meta["val"].stride(dim)
    if matters:
        exactly = Read.STRIDES in read
        problem = f"the model reads strides, so {leaf.label} must be laid out as the example was"
        scope.check(is_laid_out(scope, node, meta.order, exactly), problem)
    if Read.OFFSET in read:
        offset = scope.call(torch.ops.aten.sym_storage_offset.default, (node,), 0)
        problem = f"the model reads offsets, so {leaf.label} must start its storage"
        scope.check(scope.arithmetic(operator.eq, offset, 0), problem)


def _part_of_a_tensor(leaf: Leaf) -> str:
    return f"it reads strides, and {leaf.label} is a part of a larger tensor. Trace with a clone"


def is_laid_out(scope: Scope, tensor: fx.Node, order: Sequence[int], exactly: bool = False) -> Any:
    """Whether it has no gaps in this order of its dimensions, as `is_contiguous` judges that.

    `exactly` makes no exception for a size of 1, or for an empty tensor.
    """
    compute, step, fits = scope.arithmetic, 1, list[Any]([True])
    for dim in reversed(order):
        size = scope.size(tensor, dim)
        fit = compute(operator.eq, scope.stride(tensor, dim), step)
        fits.append(fit if exactly else compute(operator.or_, compute(operator.eq, size, 1), fit))
        step = compute(operator.mul, size, step)
    dense = reduce(lambda a, b: compute(operator.and_, a, b), fits)
    return dense if exactly else compute(operator.or_, dense, compute(operator.eq, step, 0))


def _check_guards(scope: Scope) -> None:
    ledger = scope.symbols.ledger
    for entry in ledger.entries:
        if entry.role in (Role.ASSUMPTION, Role.GUARD):
            scope.places.move_to(entry.origin.module, entry.location)
            condition: Predicate = entry.predicate
            source = f", for {place(entry.location)}" if entry.role is Role.GUARD else ""
            reason = f": {entry.consequence}" if entry.consequence else ""
            problem = f"the sizes must meet {show(condition)}{source}{reason}"
            scope.check(scope.number(condition), problem)
