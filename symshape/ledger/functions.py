"""Functions of symbolic and plain numbers that Python's built-ins would have to branch for."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from symshape.algebra import operators
from symshape.algebra.arithmetic import linear_combination
from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Node, Real
from symshape.errors import DivisionByZeroError, InputError
from symshape.ledger.acceptance import plain_values
from symshape.ledger.ledger import Ledger
from symshape.ledger.ragged import RaggedDim
from symshape.ledger.values import (
    Symbolic,
    SymFloat,
    SymInt,
    operator_pair,
    refuse_other_arithmetic,
    try_node,
    wrap,
)

Scalar = Symbolic | int | float
# The widest kind of number among some arguments, which is that of their sum or their maximum.
N = TypeVar("N", int, SymInt, float, SymFloat, Scalar)

_OF_TWO_INTEGERS = {function: operator_pair(function) for function in ("min", "max")}


def node_of(ledger: Ledger, value: object) -> Node:
    node = try_node(ledger, value)
    if node is None:
        refuse_other_arithmetic(value)
        raise _not_a_number(value)
    return node


def _not_a_number(value: object) -> InputError:
    if isinstance(value, RaggedDim):
        value._refuse_as_number()
    advice = "; read text with env.parse" if isinstance(value, str) else ""
    return InputError(f"expected a symbolic or plain number, got {type(value).__name__}{advice}")


def _ledger_of(values: Iterable[object]) -> Ledger | None:
    ledger = None
    for value in values:
        if isinstance(value, Symbolic):
            ledger = value._ledger
        elif not hasattr(value, "__float__") or isinstance(value, RaggedDim):
            raise _not_a_number(value)
    return ledger


def _extremum(function: str, first: Any, second: Any, others: tuple[Any, ...]) -> Any:
    if not others and type(first) is int and type(second) is SymInt:
        return _OF_TWO_INTEGERS[function][1](second, first)
    values = first, second, *others
    ledger = _ledger_of(values)
    if ledger is None:
        return max(values) if function == "max" else min(values)
    return wrap(ledger, operators.extremum(function, [node_of(ledger, value) for value in values]))


def sym_max(first: N | int, second: N | int, *others: N | int) -> N:
    """`max` without a guard."""
    if type(first) is SymInt and type(second) in (int, SymInt) and not others:
        return _OF_TWO_INTEGERS["max"][0](first, second)  # type: ignore[no-any-return]
    return _extremum("max", first, second, others)  # type: ignore[no-any-return]


def sym_min(first: N | int, second: N | int, *others: N | int) -> N:
    """`min` without a guard."""
    if type(first) is SymInt and type(second) in (int, SymInt) and not others:
        return _OF_TWO_INTEGERS["min"][0](first, second)  # type: ignore[no-any-return]
    return _extremum("min", first, second, others)  # type: ignore[no-any-return]


def sym_sum(items: Iterable[N | int]) -> N:
    """`sum`, in time linear in the number of items."""
    values: list[Any] = list(items)
    ledger = _ledger_of(values)
    nodes = [] if ledger is None else [node_of(ledger, value) for value in values]
    if ledger is None or any(isinstance(node, Real) for node in nodes):
        return cast(N, sum(values))
    parts = [(operators.as_integer(node), 1) for node in nodes]
    return cast(N, wrap(ledger, linear_combination(ledger.algebra, parts)))


def sym_ite(condition: Scalar, then: N | int, otherwise: N | int) -> N:
    """`then if condition else otherwise` without a guard."""
    ledger = _ledger_of((condition, then, otherwise))
    if ledger is None:
        chosen: Any = then if condition else otherwise
        return cast(N, chosen)
    predicate = operators.as_predicate(node_of(ledger, condition))
    choice = operators.if_else(predicate, node_of(ledger, then), node_of(ledger, otherwise))
    return cast(N, wrap(ledger, choice))


def to_sympy(x: Scalar) -> Any:
    """An integer or a condition as a sympy expression over `Symbol(name, integer=True)`."""
    from symshape.algebra import sympy_export

    return sympy_export.to_sympy(node_of(_ledger_of([x]) or Ledger(), x))


def to_z3(x: Scalar) -> Any:
    """An integer or a condition as a z3 term over `z3.Int(name)`, with Python's division."""
    from symshape.algebra.z3_export import Translator

    return Translator()(node_of(_ledger_of([x]) or Ledger(), x))


def evaluate(x: Scalar, values: Mapping[str, int]) -> Any:
    """The value of `x` when its symbols have the given values."""
    values = plain_values(values)
    if _ledger_of([x]) is None:
        return x
    assert isinstance(x, Symbolic)
    needed = x._node.algebra.symbols_in(x._node.symbols)
    if missing := [symbol.name for symbol in needed if symbol.name not in values]:
        raise InputError(f"cannot evaluate {x}: no value for {', '.join(missing)}")
    result = Evaluator(values)(x._node)
    if result is None:
        point = ", ".join(f"{symbol.name}={values[symbol.name]}" for symbol in needed)
        raise DivisionByZeroError(
            f"{x} is undefined at {point}: division by zero, or a float out of range"
        )
    return result
