"""`SymInt`, `SymBool` and `SymFloat`: nodes with Python's operators.

Operators never use facts to shorten a result, so a value means the same wherever it ends up.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from numbers import Integral, Number
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from symshape.algebra import logic, operators
from symshape.algebra.calls import TESTS, call, constant, constant_value
from symshape.algebra.nodes import Expr, Node, Predicate, Real, fold
from symshape.algebra.printing import show
from symshape.errors import DivisionByZeroError, InputError
from symshape.ledger.ledger import Ledger

if TYPE_CHECKING:
    from symshape.ledger.operator_types import Arithmetic, Bitwise, Gives, Signed

S = TypeVar("S", bound="Symbolic")


def _operator(symbol: str, *, reflected: bool = False) -> Any:
    # These never ask the environment anything, so their results can be remembered.
    total = symbol in ("+", "-", "*", "&", "|", "^", "min", "max", *TESTS)
    is_division = symbol in ("//", "%")
    name = f"reflected {symbol}" if reflected else symbol

    def compute(self: Symbolic, other: Any) -> Any:
        ledger = self._ledger
        operand = try_node(ledger, other)
        if operand is None:
            refuse_other_arithmetic(other)  # or `==` would fall back on identity, and say False
            return NotImplemented
        left, right = (operand, self._node) if reflected else (self._node, operand)
        result = wrap(ledger, operators.binary(symbol, left, right, ledger))
        if total or (is_division and operators.is_safe_divisor(right)):
            self._results.setdefault(name, {})[other if type(other) is int else operand] = result
        return result

    def method(self: Symbolic, other: Any) -> Any:
        # A model's layers repeat the same arithmetic, so nearly every call ends in a look-up.
        try:
            return self._results[name][other if type(other) is int else other._node]
        except (KeyError, AttributeError, TypeError):
            pass
        return compute(self, other)

    return method


def operator_pair(symbol: str) -> tuple[Any, Any]:
    return _operator(symbol), _operator(symbol, reflected=True)


_arithmetic: Callable[[str], tuple[Arithmetic, Arithmetic]] = operator_pair
_bitwise: Callable[[str], tuple[Bitwise, Bitwise]] = operator_pair
_division: Callable[[str], tuple[Gives[SymFloat], Gives[SymFloat]]] = operator_pair
_shift: Callable[[str], tuple[Gives[SymInt], Gives[SymInt]]] = operator_pair
_comparison: Callable[[str], Gives[SymBool]] = _operator


def _function(name: str) -> Callable[[Any], SymInt]:
    def method(self: Symbolic) -> Any:
        return wrap(self._ledger, operators.unary(name, self._node))

    return method


_signed = cast("Callable[[str], Signed]", _function)


class Symbolic:
    """A number that depends on symbols. Get one from a `ShapeEnv`, not from its constructor."""

    __slots__ = ("_ledger", "_node", "_results")

    def __init__(self, ledger: Ledger, node: Node) -> None:
        self._ledger, self._node, self._results = ledger, node, ledger.results[node]

    @property
    def hint(self) -> Any:
        """The value for the example sizes, or None if it depends on data. Records no guard."""
        return self._ledger.hint(self._node)

    @property
    def symbols(self) -> tuple[str, ...]:
        """The names of the symbols in it, in order of declaration."""
        return tuple(symbol.name for symbol in self._node.algebra.symbols_in(self._node.symbols))

    @property
    def key(self) -> Hashable:
        """For dicts and sets: equal for two values of one environment that have the same form."""
        return self._node

    @property
    def structure(self) -> tuple[str, tuple[Any, ...]]:
        """Its outermost operator and the operands: values, plain numbers, or a symbol's name."""
        from symshape.ledger.structure import structure

        operator, parts = structure(self._node)
        return operator, tuple(_operand(self._ledger, part) for part in parts)

    def substitute(self, values: Mapping[str, SymInt | int]) -> Any:
        """The value with others in the place of some symbols, by name. Records nothing."""
        from symshape.algebra.substitution import rebuild

        ledger, images = self._ledger, dict[Node, Node]()
        if not isinstance(values, Mapping):
            raise InputError(f"values must map names to integers, got {type(values).__name__}")
        for name, value in values.items():
            if not isinstance(image := try_node(ledger, value), Expr):
                raise InputError(f"the value of {name} must be an integer, got {value!r}")
            ledger.lookup(name)
            images[ledger.symbols[name]] = image

        def visit(node: Node) -> Node:
            if node.function == "//" and images[node.children[1]] is ledger.algebra.zero:
                raise DivisionByZeroError(f"with these values, {self} divides by zero")
            return rebuild(node, images, ledger.algebra)

        return wrap(ledger, fold(self._node, visit, images))

    def __repr__(self) -> str:
        return show(self._node)

    def _repr_latex_(self) -> str | None:
        from symshape.algebra.latex import latex

        return latex(show(self._node))

    def __bool__(self) -> bool:
        return self._ledger.branch(operators.as_predicate(self._node))

    def __int__(self) -> int:
        return int(self._ledger.specialize(operators.unary("trunc", self._node)))

    def __float__(self) -> float:
        return float(self._ledger.specialize(operators.unary("pos", self._node)))

    def _sympy_(self) -> Any:
        """What sympy takes this for. It would otherwise call `float`, and so fix the value."""
        from symshape.algebra.sympy_export import to_sympy

        return to_sympy(self._node)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            f"{self} cannot be pickled apart from its ShapeEnv: send the environment and "
            "str(value), and read that with env.parse"
        )

    def __copy__(self: S) -> S:
        return self

    def __deepcopy__(self: S, memo: object) -> S:
        return self  # a copy of the environment would make its symbols strangers to their own

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return wrap(self._ledger, operators.unary("round", self._node))
        return wrap(self._ledger, operators.round_to(self._node, ndigits))

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _division("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")
    __pow__, __rpow__ = operator_pair("**")
    __lshift__, __rlshift__ = _shift("<<")
    __rshift__, __rrshift__ = _shift(">>")
    __and__, __rand__ = _bitwise("&")
    __or__, __ror__ = _bitwise("|")
    __xor__, __rxor__ = _bitwise("^")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __pos__, __neg__, __abs__ = _signed("pos"), _signed("neg"), _signed("abs")
    __floor__, __ceil__, __trunc__ = _function("floor"), _function("ceil"), _function("trunc")
    # `==` is symbolic, so no hash could agree with it.
    __hash__ = None  # type: ignore[assignment]
    # Makes a NumPy scalar on the left defer to our reflected operator.
    __array_ufunc__ = None


class SymInt(Symbolic):
    """A symbolic integer."""

    __slots__ = ()
    _node: Expr
    hint: int | None

    def __index__(self) -> int:
        return int(self)

    __invert__ = _function("invert")


class SymBool(Symbolic):
    """A symbolic condition. Combine with `&`, `|` and `~`; `bool` branches on it."""

    __slots__ = ()
    _node: Predicate
    hint: bool | None

    def __bool__(self) -> bool:
        answer = self._ledger.settled.get(self._node)
        return self._ledger.branch(self._node) if answer is None else answer

    def __invert__(self) -> SymBool:
        return SymBool(self._ledger, logic.negate(self._node))

    def __int__(self) -> int:
        return int(bool(self))

    __index__ = __int__


class SymFloat(Symbolic):
    """A symbolic float. It rounds just as the same Python expression does."""

    __slots__ = ()
    _node: Real
    hint: float | None

    def is_integer(self) -> SymBool:
        return SymBool(self._ledger, call("is_integer", self._node))


def _operand(ledger: Ledger, part: Any) -> Any:
    if not isinstance(part, Node):
        return part
    return wrap(ledger, part) if (value := constant_value(part)) is None else value


def refuse_other_arithmetic(value: object) -> None:
    """For what `try_node` does not take: a number that rounds or adds unlike Python's own."""
    kind = type(value)
    # Any other array type, such as a user's own, may have a reflected operator that knows us.
    is_array = kind.__module__ in ("numpy", "torch") and hasattr(kind, "__float__")
    if isinstance(value, Number) or (is_array and not isinstance(value, (str, bytes))):
        raise InputError(
            f"a symbolic value cannot be combined with a {kind.__module__}.{kind.__name__}; "
            "convert it with int(), float() or bool()"
        )


def wrap(ledger: Ledger, node: Node) -> Any:
    if type(node) is Expr:
        return SymInt(ledger, node)
    return SymBool(ledger, node) if isinstance(node, Predicate) else SymFloat(ledger, node)


def try_node(ledger: Ledger, value: object) -> Node | None:
    """The node of a symbolic or plain number; None for any other type."""
    if type(value) is int:
        return ledger.algebra.integer(value)
    if isinstance(value, Symbolic):
        if value._ledger is not ledger:
            raise InputError(
                f"{value} belongs to a different ShapeEnv; symbols of two environments cannot mix"
            )
        return value._node
    if isinstance(value, (bool, float)):
        return constant(ledger.algebra, value if isinstance(value, bool) else float(value))
    return ledger.algebra.integer(int(value)) if isinstance(value, Integral) else None
