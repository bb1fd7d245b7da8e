"""Reads sympy expressions into nodes, with the functions that torch adds to sympy.

Functions are recognised by the name of their class, so neither library is imported. sympy's `/` is
exact, so a quotient stays a `Ratio` until it is rounded or compared. torch's `IntTrueDiv` and its
relatives are Python's float operations.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import linear_combination, multiply, scale
from symshape.algebra.calls import MATH_FUNCTIONS, call, constant
from symshape.algebra.division import floordiv
from symshape.algebra.nodes import Algebra, Expr, Node, Predicate, Real, fold
from symshape.algebra.operators import Arbiter, as_integer, as_predicate, as_real
from symshape.algebra.ratios import Ratio, over_common_denominator, ratio
from symshape.errors import (
    DivisionByZeroError,
    InputError,
    LimitError,
    SymshapeError,
    UnsupportedError,
)

Value = Node | Ratio

_COMPARISONS = {
    **{"Equality": "==", "Unequality": "!=", "GreaterThan": ">=", "LessThan": "<="},
    **{"StrictGreaterThan": ">", "StrictLessThan": "<"},
}
# torch's `Mod` is for natural operands only, where it agrees with sympy's and with Python's.
_DIVISIONS = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_BINARY = {
    **{"IntTrueDiv": "/", "FloatTrueDiv": "/", "LShift": "<<", "RShift": ">>"},
    **{"BitwiseFn_bitwise_and": "&", "BitwiseFn_bitwise_or": "|", "BitwiseFn_bitwise_xor": "^"},
}
_UNARY = {
    **{"floor": "floor", "FloorToInt": "floor", "ceiling": "ceil", "CeilToInt": "ceil"},
    **{"TruncToInt": "trunc", "RoundToInt": "round", "ToFloat": "float", "Abs": "abs"},
    **{f"OpaqueUnaryFn_{name}": name for name in MATH_FUNCTIONS},
}


class Term(NamedTuple):
    """Stands in for a sympy object that was saved as text, so that no constructor has to run."""

    kind: str  # the name of its class
    args: tuple["Term", ...] = ()
    value: Any = None  # a symbol's name, a float, or a numerator and a denominator

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.args))})" if self.args else str(self.value)


def from_sympy(
    expression: Any, algebra: Algebra, lookup: Callable[[Any], Node], domain: Arbiter
) -> Node:
    """The node for `expression`. `lookup` is given each sympy symbol, and gives its node.

    `domain` is asked to require what makes the whole defined: a divisor in a branch that is not
    taken may be zero. A result that is a fraction becomes the nearest float.
    """
    if isinstance(expression, (int, float)):
        return constant(algebra, expression)
    if not any(kind is Term or kind.__name__ == "Basic" for kind in type(expression).__mro__):
        advice = "; read text with env.parse" if isinstance(expression, str) else ""
        raise InputError(f"expected a sympy expression, got {type(expression).__name__}{advice}")
    try:
        return _SympyReader(algebra, lookup, domain).read(expression)
    except RecursionError:
        raise LimitError("the sympy expression is nested too deeply") from None


def is_dense(sizes: Sequence[Expr], strides: Sequence[Expr], algebra: Algebra) -> Predicate:
    """Whether the dimensions, in order of stride, pack the elements without gap or overlap."""
    one, conditions = algebra.integer(1), []
    for position, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        packed = one
        for other, (other_size, other_stride) in enumerate(zip(sizes, strides, strict=True)):
            inside = operators.compare("<=" if other < position else "<", other_stride, stride)
            packed = multiply(packed, logic.choose(inside, other_size, one))
        trivial = operators.compare("<=" if len(sizes) == 1 else "==", size, one)
        conditions.append(logic.any_of(trivial, operators.compare("==", stride, packed)))
    return logic.junction(algebra, True, conditions)


def _kind(expression: Any) -> str:
    return expression.kind if isinstance(expression, Term) else type(expression).__name__


def _operands(expression: Any) -> Sequence[Any]:
    if _kind(expression) == "Piecewise":
        return [part for pair in expression.args for part in reversed(pair.args)]
    return tuple(expression.args)


class _SympyReader:
    """Gives each subexpression a value, and the condition under which that value is defined."""

    def __init__(self, algebra: Algebra, lookup: Callable[[Any], Node], domain: Arbiter) -> None:
        self._algebra, self._lookup, self._domain = algebra, lookup, domain
        self._results: dict[Any, tuple[Value, Predicate]] = {}
        self._needs: list[Predicate] = []  # of the subexpression in hand
        self._complaints: dict[Predicate, tuple[type[SymshapeError], str]] = {}

    def read(self, expression: Any) -> Node:
        value, defined = fold(expression, self._visit, self._results, _operands)
        for condition in logic.conjuncts(defined):
            usual = (DivisionByZeroError, "the expression is undefined")
            self._domain.require(condition, *self._complaints.get(condition, usual))
        return _inexact(value)

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        self._needs.append(condition)
        self._complaints[condition] = error, problem

    def branch(self, condition: Predicate) -> bool:
        return self._domain.branch(condition)

    def _visit(self, expression: Any) -> tuple[Value, Predicate]:
        name = _kind(expression)
        results = [self._results[operand] for operand in _operands(expression)]
        if name in ("Piecewise", "Where", "ITE"):
            return self._branches(results)
        self._needs = [defined for _, defined in results]
        value = self._apply(expression, name, [value for value, _ in results])
        defined = logic.junction(self._algebra, True, self._needs)
        if name in ("And", "Or") and defined is not self._algebra.true:
            for operand, operand_defined in results:  # one operand can settle it alone
                truth = _truth(operand)
                settles = truth if name == "Or" else logic.negate(truth)
                defined = logic.any_of(defined, logic.all_of(operand_defined, settles))
        return value, defined

    def _branches(self, results: list[tuple[Value, Predicate]]) -> tuple[Value, Predicate]:
        """Conditions and values in turn, then perhaps a value for when no condition holds."""
        undefined = results[-1][0], self._algebra.false
        value, defined = results.pop() if len(results) % 2 else undefined
        while results:
            (then, then_defined), (test, test_defined) = results.pop(), results.pop()
            condition = _truth(test)
            value = _either(condition, then, value)
            if not (then_defined is defined is self._algebra.true):
                defined = logic.all_of(
                    logic.any_of(logic.negate(condition), then_defined),
                    logic.any_of(condition, defined),
                )
            defined = logic.all_of(test_defined, defined)
        return value, defined

    def _apply(self, expression: Any, name: str, operands: list[Value]) -> Value:
        algebra = self._algebra
        match name, operands:
            case _, []:
                return self._leaf(expression, name)
            case "Add", _:
                terms, denominator = _alike(operands, positive=False)
                if any(isinstance(term, Real) for term in terms):
                    return reduce(lambda a, b: self._binary("+", a, b), terms)
                total = linear_combination(algebra, [(as_integer(term), 1) for term in terms])
                return _divided(total, denominator)
            case "Mul", _:
                return reduce(self._product, operands)
            case "Pow", [base, exponent] if isinstance(exponent, Node):
                return self._power(base, exponent)
            case "PowByNatural", [Expr() as base, Expr() as exponent]:
                self.require(logic.nonnegative(exponent), InputError, "negative exponent")
                return call("natural_power", base, exponent)
            case "FloatPow", [base, exponent]:
                return self._binary("**", as_real(_inexact(base)), exponent)
            case (("Max" | "Min"), _):
                numerators, denominator = _alike(operands, positive=True)
                return _divided(operators.extremum(name.lower(), numerators), denominator)
            case _, [_, _] if name in _COMPARISONS:
                sides, _ = _alike(operands, positive=_COMPARISONS[name] not in ("==", "!="))
                return operators.compare(_COMPARISONS[name], *sides)
            case _, [_, _] if name in _DIVISIONS:
                (a, b), denominator = _alike(operands, positive=False)
                result = self._binary(_DIVISIONS[name], a, b)
                return _divided(result, denominator) if _DIVISIONS[name] == "%" else result
            case "ModularIndexing", [Expr() as a, Expr() as b, Expr() as modulus]:
                return self._binary("%", self._binary("//", a, b), modulus)
            case _, [a, b] if name in _BINARY:
                return self._binary(_BINARY[name], a, b)
            case _, [a] if name in _UNARY:
                return _unary(_UNARY[name], a)
            case "TruncToFloat", [a]:
                return _unary("float", _unary("trunc", a))
            case "RoundDecimal", [Real() as a, Expr() as digits]:
                return call("round_to", a, digits)
            case "IsNonOverlappingAndDenseIndicator", _ if len(operands) % 2 == 0:
                numbers, rank = [as_integer(_inexact(a)) for a in operands], len(operands) // 2
                return as_integer(is_dense(numbers[:rank], numbers[rank:], algebra))
            case "Identity", [a]:
                return a
            case (("And" | "Or"), _):
                return logic.junction(algebra, name == "And", map(_truth, operands))
            case "Not", [a]:
                return logic.negate(_truth(a))
            case "Implies", [a, b]:
                return logic.any_of(logic.negate(_truth(a)), _truth(b))
            case "Equivalent", [a, *others]:
                same = [operators.compare("==", _truth(a), _truth(b)) for b in others]
                return logic.junction(algebra, True, same)
            case "Xor", _:
                return reduce(lambda a, b: operators.compare("!=", a, b), map(_truth, operands))
        raise _refusal(expression)

    def _leaf(self, expression: Any, name: str) -> Value:
        algebra = self._algebra
        if name in ("BooleanTrue", "BooleanFalse"):
            return algebra.truth(name == "BooleanTrue")
        match expression:
            case Term("Symbol"):
                return self._lookup(expression)
            case Term("Rational", value=(top, bottom)) if bottom:
                return ratio(algebra.integer(top), algebra.integer(bottom))
            case Term("Float", value=value):
                return algebra.real(value)
            case Term():
                raise _refusal(expression)
        if expression.is_Symbol:
            return self._lookup(expression)
        if expression.is_Rational:
            return ratio(algebra.integer(int(expression.p)), algebra.integer(int(expression.q)))
        if expression.is_Float:
            return algebra.real(float(expression))
        raise _refusal(expression)

    def _binary(self, operator: str, a: Value, b: Value) -> Node:
        return operators.binary(operator, _inexact(a), _inexact(b), self)

    def _product(self, a: Value, b: Value) -> Value:
        if isinstance(a, Real) or isinstance(b, Real):
            return self._binary("*", a, b)
        return ratio(*map(multiply, _exact(a), _exact(b)))

    def _power(self, base: Value, exponent: Node) -> Value:
        if isinstance(base, Real) or isinstance(exponent, Real):
            return self._binary("**", base, exponent)
        (top, bottom), count = _exact(base), as_integer(exponent)
        if not self.branch(logic.nonnegative(count)):
            self.require(as_predicate(top), DivisionByZeroError, "division by zero")
            top, bottom, count = bottom, top, scale(count, -1)
        top, bottom = (
            part if part.value == 1 else as_integer(call("natural_power", part, count))
            for part in (top, bottom)
        )
        return ratio(top, bottom)


def _exact(value: Value) -> Ratio:
    return value if isinstance(value, Ratio) else Ratio(as_integer(value), value.algebra.integer(1))


def _inexact(value: Value) -> Node:
    return call("/", *value) if isinstance(value, Ratio) else value


def _truth(value: Value) -> Predicate:
    return as_predicate(value.numerator if isinstance(value, Ratio) else value)


def _are_fractions(values: Sequence[Value]) -> bool:
    """Whether to compute with exact fractions. One float makes them all floats."""
    kinds = {type(value) for value in values}
    return Ratio in kinds and not any(issubclass(kind, Real) for kind in kinds)


def _alike(values: Sequence[Value], *, positive: bool) -> tuple[Sequence[Node], Expr | None]:
    """Nodes to compute with, and the denominator that they share."""
    if not _are_fractions(values):
        return [_inexact(value) for value in values], None
    return over_common_denominator([_exact(value) for value in values], positive=positive)


def _either(condition: Predicate, then: Value, otherwise: Value) -> Value:
    if not _are_fractions([then, otherwise]):
        return operators.if_else(condition, _inexact(then), _inexact(otherwise))
    # No common denominator here: that of the branch not taken may be zero.
    pairs = zip(_exact(then), _exact(otherwise), strict=True)
    return ratio(*[logic.choose(condition, *pair) for pair in pairs])


def _divided(numerator: Node, denominator: Expr | None) -> Value:
    return numerator if denominator is None else ratio(as_integer(numerator), denominator)


def _unary(function: str, value: Value) -> Value:
    if not isinstance(value, Ratio) or function not in ("floor", "ceil", "trunc", "abs"):
        return operators.unary(function, _inexact(value))
    if function == "abs":
        return Ratio(*[as_integer(operators.unary("abs", part)) for part in value])
    down = floordiv(*value)
    up = scale(floordiv(scale(value.numerator, -1), value.denominator), -1)
    if function == "trunc":
        return logic.choose(logic.nonnegative(down), down, up)
    return down if function == "floor" else up


def _refusal(expression: Any) -> UnsupportedError:
    text = str(expression)
    return UnsupportedError(
        f"cannot convert {text if len(text) <= 80 else text[:77] + '...'} from sympy: symshape "
        f"has no exact counterpart of this {_kind(expression)}"
    )
