"""Functions that the algebra keeps as written: float arithmetic, rounding, bits and powers."""

import math
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

from symshape.algebra.arithmetic import bounded_power, power
from symshape.algebra.nodes import (
    Algebra,
    Expr,
    IntCall,
    Node,
    RealCall,
    RealConstant,
    RealTest,
    Truth,
)

Number = int | float | bool


def natural_power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError("negative exponent")
    return bounded_power(base, exponent)


def select(condition: bool, then: Number, otherwise: Number) -> Number:
    return then if condition else otherwise


def bits_of(number: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits


def float_of_bits(bits: int) -> float:
    """The inverse of `bits_of`. Through it, an integer symbol can stand for any float."""
    number: float = struct.unpack("d", (bits % 2**64).to_bytes(8, sys.byteorder))[0]
    return number


def _unknown_float(identity: int) -> float:
    raise ValueError("a float read from data has no value until run time")


INT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "natural_power": natural_power,
}
MATH_FUNCTIONS = (
    *("sqrt", "log2", "sin", "cos", "tan"),
    *("sinh", "cosh", "tanh", "asin", "acos", "atan"),
)
REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "float": float,
    "round_to": round,
    "select": select,
    "unknown_float": _unknown_float,
    "float_of_bits": float_of_bits,
    **{name: getattr(math, name) for name in MATH_FUNCTIONS},
}
TESTS: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "is_integer": float.is_integer,
}
FUNCTIONS = INT_FUNCTIONS | REAL_FUNCTIONS | TESTS


def compute(function: str, arguments: Sequence[Number | None]) -> Number | None:
    """The function's value, or None where it is undefined."""
    if function == "select" and arguments[0] is not None:
        return arguments[1] if arguments[0] else arguments[2]
    if None in arguments:
        return None
    try:
        result: Number = FUNCTIONS[function](*arguments)
    except (ArithmeticError, ValueError) as error:
        if type(error).__module__ != "builtins":
            raise  # one of our limits
        return None
    return result


def constant_value(node: Node) -> Number | None:
    return node.value if isinstance(node, (Expr, RealConstant, Truth)) else None


def constant(algebra: Algebra, value: Number) -> Node:
    if isinstance(value, bool):
        return algebra.truth(value)
    return algebra.integer(value) if isinstance(value, int) else algebra.real(value)


def call(function: str, *arguments: Node) -> Node:
    algebra = arguments[0].algebra
    values = [constant_value(argument) for argument in arguments]
    if (value := compute(function, values)) is not None:
        return constant(algebra, value)
    if function in REAL_FUNCTIONS:
        return algebra.intern(RealCall, arguments, function)
    if function in TESTS:
        return algebra.intern(RealTest, arguments, function, True)
    base, exponent = arguments[0], values[-1]
    if function == "natural_power" and isinstance(exponent, int) and exponent >= 0:
        assert isinstance(base, Expr)
        return power(base, exponent)
    return algebra.intern(IntCall, arguments, function).expr
