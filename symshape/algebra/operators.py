"""Python's operators on mixed ints, bools and floats: promotion, and what each one requires."""

from collections.abc import Sequence
from typing import Any, Protocol

from symshape.algebra import arithmetic, division, logic
from symshape.algebra.calls import TESTS, call, constant_value
from symshape.algebra.nodes import Expr, Node, Predicate, Real, Truth
from symshape.errors import DivisionByZeroError, InputError, SymshapeError


class ComplexResult(InputError):
    """Python would go on with a complex number, so it is no error of the program's."""


class Arbiter(Protocol):
    """Settles the conditions that an operator's result depends on."""

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        """Make `condition` hold from here on, or raise `error`."""

    def branch(self, condition: Predicate) -> bool:
        """The value of `condition` from here on."""


_RING = {"+": arithmetic.add, "-": arithmetic.subtract, "*": arithmetic.multiply}
_DIVISIONS = {"//": division.floordiv, "%": division.mod}
_FEW_TERMS = 8
_MIRRORED = {"<": ">", "<=": ">="}


def as_integer(node: Node) -> Expr:
    if isinstance(node, Expr):
        return node
    if isinstance(node, Predicate):
        return logic.choose(node, node.algebra.integer(1), node.algebra.integer(0))
    raise InputError("expected an integer, got a float")


def as_real(node: Node) -> Node:
    return node if isinstance(node, Real) else call("float", as_integer(node))


def as_predicate(node: Node) -> Predicate:
    """Python's truth value of a number."""
    return node if isinstance(node, Predicate) else compare("!=", node, node.algebra.zero)


def _as_number(node: Node) -> Node:
    return as_integer(node) if isinstance(node, Predicate) else node


def compare(operator: str, a: Node, b: Node) -> Predicate:
    if type(a) is Expr and type(b) is Expr:
        if operator in _MIRRORED:
            operator, a, b = _MIRRORED[operator], b, a
        if operator == ">" and a.value is not None:
            return logic.nonnegative(arithmetic.affine(b, -1, a.value - 1))
        if operator == ">" and b.value is not None:
            return logic.nonnegative(arithmetic.shift(a, -b.value - 1))
        return logic.relation(operator, arithmetic.add(a, b, -1))
    if isinstance(a, Predicate) and isinstance(b, Predicate) and operator in ("==", "!="):
        same = if_else(a, b, logic.negate(b))
        assert isinstance(same, Predicate)
        return same if operator == "==" else logic.negate(same)
    a, b = _as_number(a), _as_number(b)
    if type(a) is Expr and type(b) is Expr:
        return compare(operator, a, b)
    return as_predicate(call(operator, a, b))


def is_safe_divisor(node: Node) -> bool:
    """Whether it is an integer that its form and the declared bounds alone keep from being 0."""
    if type(node) is not Expr or node.depth or len(node.terms) > _FEW_TERMS:
        return False
    if node.value is not None:
        return node.value != 0
    symbols: Any = node.children
    return all((x.low or 0) > 0 for x in symbols) and all(c > 0 for _, c in node.terms)


def binary(operator: str, a: Node, b: Node, domain: Arbiter) -> Node:
    if type(a) is Expr and type(b) is Expr:
        if operator in _RING:
            return _RING[operator](a, b)
        if operator in _DIVISIONS:
            if not is_safe_divisor(b):
                domain.require(as_predicate(b), DivisionByZeroError, "division by zero")
            return _DIVISIONS[operator](a, b)
    if operator in TESTS:
        return compare(operator, a, b)
    if operator in ("&", "|", "^"):
        return _bitwise(operator, a, b)
    if operator in ("min", "max"):
        return extremum(operator, (a, b))
    if operator in ("<<", ">>"):
        return _shift(operator, as_integer(a), as_integer(b), domain)
    a, b = _as_number(a), _as_number(b)
    if operator == "**":
        return _power(a, b, domain)
    if operator != "/" and type(a) is Expr and type(b) is Expr:
        return binary(operator, a, b, domain)
    if operator in ("/", "//", "%"):
        domain.require(as_predicate(b), DivisionByZeroError, "division by zero")
    return call(operator, a, b)


def _bitwise(operator: str, a: Node, b: Node) -> Node:
    if not (isinstance(a, Predicate) and isinstance(b, Predicate)):
        a, b = as_integer(a), as_integer(b)
        for value, mask in ((a, b.value), (b, a.value)):
            if operator == "&" and mask is not None and (low := _low_bits(value, mask)):
                return low
        return call(operator, a, b)
    if operator == "^":
        return compare("!=", a, b)
    return logic.junction(a.algebra, operator == "&", (a, b))


def _low_bits(value: Expr, mask: int) -> Expr | None:
    """`x & (2**k - 1)` is `x % 2**k`, and `x & -2**k` is the rest of `x`."""
    modulus = mask + 1 if mask >= 0 else -mask
    if modulus & (modulus - 1):
        return None
    remainder = division.mod(value, value.algebra.integer(modulus))
    return remainder if mask >= 0 else arithmetic.subtract(value, remainder)


def _shift(operator: str, a: Expr, count: Expr, domain: Arbiter) -> Expr:
    domain.require(logic.nonnegative(count), InputError, "negative shift count")
    factor = as_integer(call("natural_power", a.algebra.integer(2), count))
    return arithmetic.multiply(a, factor) if operator == "<<" else division.floordiv(a, factor)


def _power(base: Node, exponent: Node, domain: Arbiter) -> Node:
    origin = base.algebra.integer(0)
    natural = compare(">=", exponent, origin)
    # The sign of an integer exponent decides the type of the result, so it needs a branch.
    if isinstance(base, Expr) and isinstance(exponent, Expr) and domain.branch(natural):
        return call("natural_power", base, exponent)
    finite = logic.any_of(natural, as_predicate(base))
    domain.require(finite, DivisionByZeroError, "zero to a negative power")
    if isinstance(exponent, Real):
        whole = as_predicate(call("is_integer", exponent))
        real = logic.any_of(whole, compare(">=", base, origin))
        domain.require(real, ComplexResult, "a negative number to a fractional power is complex")
    return call("**", base, exponent)


def unary(function: str, a: Node) -> Node:
    """`pos`, `neg`, `abs`, `invert`, a rounding function or a function from `math`."""
    a = _as_number(a)
    if function == "invert":
        return arithmetic.complement(as_integer(a))
    if function == "pos":
        return a
    if function == "float":
        return as_real(a)
    if isinstance(a, Expr):
        if function in ("floor", "ceil", "trunc", "round"):
            return a
        if function in ("neg", "abs"):
            negated = arithmetic.scale(a, -1)
            return negated if function == "neg" else arithmetic.extremum(1, (a, negated))
    return call(function, a)


def round_to(a: Node, digits: int) -> Node:
    if isinstance(a, Real):
        return call("round_to", a, a.algebra.integer(digits))
    if digits >= 0:
        return as_integer(a)
    integer = a.algebra.integer
    unit = arithmetic.power(integer(10), -digits)
    whole, rest = division.floordiv(as_integer(a), unit), division.mod(as_integer(a), unit)
    # A tie goes to the even neighbour.
    goes_up = compare(">", arithmetic.add(division.mod(whole, integer(2)), rest, 2), unit)
    return arithmetic.multiply(unit, arithmetic.add(whole, as_integer(goes_up)))


def extremum(function: str, operands: Sequence[Node]) -> Node:
    """`min` or `max`. One float among the operands makes the result a float."""
    if not any(isinstance(operand, Real) for operand in operands):
        return arithmetic.extremum(1 if function == "max" else -1, map(as_integer, operands))
    result = as_real(operands[0])
    for operand in operands[1:]:
        result = call(function, result, as_real(operand))
    return result


def if_else(condition: Predicate, then: Node, otherwise: Node) -> Node:
    """`then if condition else otherwise`, in the wider of the two types."""
    if isinstance(then, Real) or isinstance(otherwise, Real):
        then, otherwise = as_real(then), as_real(otherwise)
        if isinstance(condition, Truth):
            return then if constant_value(condition) else otherwise
        return call("select", condition, then, otherwise)
    if isinstance(then, Predicate) and isinstance(otherwise, Predicate):
        return logic.any_of(
            logic.all_of(condition, then), logic.all_of(logic.negate(condition), otherwise)
        )
    return logic.choose(condition, as_integer(then), as_integer(otherwise))
