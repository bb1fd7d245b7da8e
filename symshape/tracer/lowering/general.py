"""Gives an operator arguments about which torch, when it traces it again, need assume nothing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from symshape.algebra import logic
from symshape.algebra.arithmetic import add, extremum, subtract
from symshape.algebra.nodes import Expr
from symshape.bridge.internals.exporting.programs import UNSAFE_VIEW
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.shapes.sizes import expr_of
from symshape.tracer.ir.info import info_of, tensor_of
from symshape.tracer.ir.meta import Meta

aten = torch.ops.aten

_TO_THE_END = 2**62


def _slice(
    ledger: Ledger,
    result: Meta,
    x: fx.Node,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    """With both ends inside the tensor, there is no side of a clamp to take."""
    whole = tensor_of(x).shape[dim]
    if type(whole) is int and fx.Node not in map(type, (start, end)):
        return None
    algebra, facts = ledger.algebra, ledger.lasting_prover
    length = expr_of(whole, algebra)

    def holds(difference: Expr) -> bool | None:
        return facts.decide(logic.nonnegative(difference))

    def formula(index: Any) -> Expr:
        return expr_of(info_of(index).number if type(index) is fx.Node else index, algebra)  # type: ignore[arg-type]

    def inside(index: Expr, least: Expr) -> Expr:
        if (counts_from_start := holds(index)) is not True:
            wrapped = add(index, length)
            is_open = counts_from_start is None
            index = logic.choose(logic.nonnegative(index), index, wrapped) if is_open else wrapped
        index = index if holds(subtract(index, least)) else extremum(1, [index, least])
        return index if holds(subtract(length, index)) else extremum(-1, [index, length])

    first = inside(formula(start or 0), algebra.zero)
    if end is None or (type(end) is int and end >= _TO_THE_END):
        return x, dim, first, end, step
    if step == 1:
        return x, dim, first, add(first, expr_of(result.shape[dim], algebra))
    return x, dim, first, inside(formula(end), first), step


def _reshape(ledger: Ledger, result: Meta, x: fx.Node, shape: Any) -> Any:
    """torch would work a -1 out as a quotient of products, which it cannot simplify."""
    if -1 not in shape or not any(type(size) is SymInt for size in result.shape):
        return None
    return x, [
        size if given == -1 else given for given, size in zip(shape, result.shape, strict=True)
    ]


# Each takes the ledger, the result and the operator's own arguments. None leaves those as they are.
GENERAL_FORMS: dict[Any, Callable[..., Any]] = {
    aten.slice.Tensor: _slice,
    aten.view.default: _reshape,
    aten.reshape.default: _reshape,
    UNSAFE_VIEW: _reshape,
}
