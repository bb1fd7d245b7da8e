"""Spells out formulas in the few functions that torch, inductor and ONNX all get right."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from symshape.algebra import logic
from symshape.algebra.arithmetic import add, extremum, scale, shift, subtract
from symshape.algebra.calls import constant_value
from symshape.algebra.nodes import (
    Choice,
    Expr,
    Junction,
    Node,
    Predicate,
    Quotient,
    RealTest,
    Relation,
    Symbol,
    fold,
)
from symshape.algebra.printing import show
from symshape.algebra.remainders import with_remainders
from symshape.errors import UnsupportedError
from symshape.prover.prover import Prover
from symshape.tracer.ir.graph import SCALAR_FUNCTIONS

# torch can save no others.
_SAVABLE = "+ - * / // % & | == != < <= > >= neg min max float trunc select natural_power"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: SCALAR_FUNCTIONS[name] for name in _SAVABLE.split()},
    **{"and": operator.and_, "or": operator.or_, "group": operator.add},
    "**": operator.pow,
    "sqrt": torch.sym_sqrt,
}
_CHAINED = ("min", "max", "and", "or", "group")


class Numbers:
    """The value of each formula, computed once by way of `call`.

    `source` gives the value of a symbol, or of a float that is read from data.
    """

    def __init__(
        self, call: Callable[..., Any], source: Callable[[Node], Any], facts: Prover
    ) -> None:
        self._call, self._source, self._facts = call, source, facts
        self._values: dict[Node, Any] = {}

    def __call__(self, formula: Node) -> Any:
        if formula not in self._values:
            fold(formula, self._compute, self._values, self._operands)
        return self._values[formula]

    def _operands(self, node: Node) -> list[Node]:
        if isinstance(node, Relation):
            return [_oriented(node)[0]]
        if isinstance(node, Choice) and _tests_integers(node.children[0]):
            condition, then, otherwise = node.children
            return [otherwise, _indicator(condition), subtract(then, otherwise)]
        if isinstance(node, Junction) and _tests_integers(node):
            return [_indicator(node)]
        if isinstance(node, Expr):
            return list(with_remainders(node).children)
        return [] if node.function == "unknown_float" else list(node.children)

    def _compute(self, node: Node) -> Any:
        call, operands = self._call, [self._values[part] for part in self._operands(node)]
        if isinstance(node, Symbol) or node.function == "unknown_float":
            return self._source(node)
        if isinstance(node, Expr):
            return self._polynomial(with_remainders(node))
        if isinstance(node, Relation):
            _, function, bound = _oriented(node)
            return call(function, operands[0], bound)
        if isinstance(node, Choice) and _tests_integers(node.children[0]):
            # torch has no sizes with an `if` in them, but a condition can be a number: 0 or 1.
            return call(operator.add, operands[0], call(operator.mul, *operands[1:]))
        if isinstance(node, Junction) and _tests_integers(node):
            return call(operator.ge, operands[0], 1)
        if not operands:
            return constant_value(node)
        if isinstance(node, Quotient) and not self._truncates_alike(*node.children):
            # torch's ONNX exporter rounds towards zero, which is the same for an exact quotient.
            operands[0] = call(operator.sub, operands[0], call(operator.mod, *operands))
        if node.function == "natural_power" and type(operands[0]) is int and operands[0] < 0:
            operands[0] = call(operator.neg, -operands[0])  # fx would write `-3 ** n`
        if node.function in _DERIVED:
            result = _DERIVED[node.function](call, *operands)
        elif node.function not in _FUNCTIONS:
            raise UnsupportedError(
                f"a program of torch's cannot compute {show(getattr(node, 'expr', node))}, as it "
                f"has no {node.function} for sizes"
            )
        elif node.function in _CHAINED:
            result = reduce(lambda a, b: call(_FUNCTIONS[node.function], a, b), operands)
        else:
            result = call(_FUNCTIONS[node.function], *operands)
        negated = isinstance(node, RealTest) and not node.expected
        return call(torch.sym_not, result) if negated else result

    def _truncates_alike(self, *operands: Expr) -> bool:
        return all(self._facts.proves(logic.nonnegative(operand)) for operand in operands)

    def _polynomial(self, expr: Expr) -> Any:
        total: Any = None
        for monomial, coefficient in sorted(expr.terms, key=lambda term: term[1] < 0):
            factors = [self._values[expr.algebra.atoms[serial]] for serial in monomial]
            weight = coefficient if total is None else abs(coefficient)
            factors += [weight] if weight != 1 or not factors else []
            term = reduce(lambda a, b: self._call(operator.mul, a, b), factors)
            function = operator.add if coefficient > 0 else operator.sub
            total = term if total is None else self._call(function, total, term)
        return 0 if total is None else total


def _floor(call: Callable[..., Any], x: Any) -> Any:
    return call(math.trunc, call(operator.floordiv, x, 1.0))


def _ceil(call: Callable[..., Any], x: Any) -> Any:
    return call(operator.neg, _floor(call, call(operator.neg, x)))


def _round(call: Callable[..., Any], x: Any) -> Any:
    """Up if the fraction is above a half, or is a half and the floor is odd."""
    floor = _floor(call, x)
    halves = call(operator.mul, call(operator.sub, x, call(torch.sym_float, floor)), 2.0)
    above = call(operator.sub, _ceil(call, halves), 1)
    odd = call(operator.mul, _floor(call, halves), call(operator.mod, floor, 2))
    return call(operator.add, floor, call(torch.sym_min, call(torch.sym_max, above, odd), 1))


_DERIVED: dict[str, Callable[..., Any]] = {
    "floor": _floor,
    "ceil": _ceil,
    "round": _round,
    "abs": lambda call, x: call(torch.sym_max, x, call(operator.neg, x)),
    "is_integer": lambda call, x: call(operator.eq, call(operator.floordiv, x, 1.0), x),
}


def _oriented(relation: Relation) -> tuple[Expr, Callable[..., Any], int]:
    """`512 - n >= 0` as `n <= 512`, which is the form that torch learns a range from."""
    bound, function = -relation.expr.constant_term, SCALAR_FUNCTIONS[relation.operator]
    varying = shift(relation.expr, bound)
    if all(coefficient < 0 for _, coefficient in varying.terms):
        return scale(varying, -1), operator.le if function is operator.ge else function, -bound
    return varying, function, bound


def _tests_integers(condition: Predicate) -> bool:
    if isinstance(condition, Junction):
        return all(map(_tests_integers, condition.children))
    return isinstance(condition, Relation)


def _indicator(condition: Predicate) -> Expr:
    """1 where it holds. torch would multiply `and` and `or` out, and then fail to load them."""
    algebra = condition.algebra
    zero, one = algebra.zero, algebra.integer(1)
    if isinstance(condition, Junction):
        parts = list(map(_indicator, condition.children))
        return extremum(-1, parts if condition.conjunctive else [one, reduce(add, parts)])
    assert isinstance(condition, Relation)
    expr = condition.expr
    if condition.operator == ">=":
        return extremum(-1, [one, extremum(1, [zero, shift(expr, 1)])])
    differs = extremum(-1, [one, extremum(1, [expr, scale(expr, -1)])])
    return differs if condition.operator == "!=" else subtract(one, differs)
