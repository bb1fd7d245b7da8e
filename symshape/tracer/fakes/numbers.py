"""The sizes that a traced program sees: torch's symbolic scalars, made to act as Python's do."""

import math
import operator
import sys
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from types import FrameType
from typing import Any

import numpy as np
import torch

from symshape.algebra.calls import MATH_FUNCTIONS, TESTS, constant
from symshape.bridge.internals.tracing import ASSERT
from symshape.bridge.internals.wrappers import has_plain_factor, is_ragged
from symshape.bridge.node import TorchNode
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.errors import UnsupportedError
from symshape.ledger.location import Modules
from symshape.tracer.fakes.bytecode import only_reports, passing_answer, raises_after

# torch's kernels and our own code must tell a symbol from an int. Its layers are like any program.
_INSIDERS = Modules("symshape", "torch", but=("torch.nn.modules", "torch.distributions"))
# By what the program needed a plain number for.
_ADVICE = {
    "int": "int() needs the value. Leave it out, or write torch.sym_int(), math.floor() or //.",
    "float": "float() needs the value. Leave it out, or write torch.sym_float().",
    "index": "range() and an index into a list need the value. Write torch.arange(), or one "
    "operation on the whole tensor in place of the loop.",
    "hash": "A key of a dict or a set needs the value. Compare with ==, or use lru_cache.",
    "text": "A text needs the value, unless it goes straight to an error, print or a log.",
    "numpy": "An array needs the value. Write torch.tensor() or torch.arange().",
}
_REPR: Any = object()
_GO_BETWEENS = Modules("abc", __name__)

_NUMPY_TYPES: dict[type, Any] = {int: np.int64, float: np.float64}
# numpy's functions that agree with an operation on sizes.
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod},
    **{"equal": operator.eq, "less": operator.lt, "less_equal": operator.le},
    **{"not_equal": operator.ne, "greater": operator.gt, "greater_equal": operator.ge},
    **{"power": operator.pow, "maximum": torch.sym_max, "minimum": torch.sym_min},
    "negative": operator.neg,
    "absolute": operator.abs,
}


def _caller() -> FrameType | None:
    """The frame that asks about a number, unless it knows about symbols."""
    frame = _GO_BETWEENS.caller_of(sys._getframe(2))
    return None if _INSIDERS.run(frame) else frame


def _operator(symbol: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    compares = symbol in TESTS

    def method(self: Any, other: Any, *modulus: Any) -> Any:
        if modulus:
            return pow(self._value(), _fixed(other), _fixed(*modulus))
        if self.is_numpy or type(other) in _NUMPY_TYPES.values() or getattr(other, "is_numpy", 0):
            return _as_numpy(compute(self, other))
        return compute(self, other)

    def compute(self: Any, other: Any) -> Any:
        node = self.node
        scalars = node.scalars
        if isinstance(other, TORCH_SCALARS):
            if symbol in ("==", "!=") and is_ragged(other):
                return symbol == "!="
            if symbol == "*" and has_plain_factor(other):
                return other * self._value()
            operand = other.node
        elif isinstance(other, (int, float, Integral)):
            plain = float(other) if isinstance(other, float) else other
            plain = plain if isinstance(plain, (bool, float)) else int(plain)
            operand = scalars.node(constant(node.value.algebra, plain))
        else:
            return NotImplemented
        left, right = (operand, node) if reflected else (node, operand)
        result = scalars.number(scalars.binary(symbol, left, right))
        if compares and type(result) is not bool:
            result.comparison = symbol
        return result

    return method


def _pair(symbol: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _operator(symbol), _operator(symbol, reflected=True)


def _function(name: str) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        result = self.node.scalars.number(self.node.scalars.unary(name, self.node))
        return _as_numpy(result) if self.is_numpy and name in ("pos", "neg", "abs") else result

    return method


def _fixed(value: Any, use: str = "") -> Any:
    return value._value(use) if isinstance(value, Traced) else value


def _as_numpy(value: Any) -> Any:
    """The same number as one of numpy's. Its truth values have a logic of their own."""
    if isinstance(value, (TracedInt, TracedFloat)):
        value = type(value)(value.node)
        value.is_numpy = True
        return value
    if isinstance(value, (bool, TracedBool)):
        return np.bool_(bool(value))
    return _NUMPY_TYPES[type(value)](value) if type(value) in _NUMPY_TYPES else value


def numpy_product(original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`numpy.prod` of a shape, which would fix each size to put it in an array."""
    is_shape = len(args) == 1 and not options and isinstance(args[0], (tuple, list)) and args[0]
    if is_shape and all(type(n) is int or isinstance(n, TracedInt) for n in args[0]):
        return _as_numpy(math.prod(args[0]))
    return original(*args, **options)


def _without_numpy(value: Any) -> Any:
    """A numpy scalar as Python's own number, if it has the same arithmetic."""
    alike = (
        not isinstance(value, Traced)
        and getattr(value, "shape", None) == ()
        and str(value.dtype) in ("int64", "float64")
    )
    return value.item() if alike and not isinstance(value, torch.Tensor) else value


def _symbolic_ufunc(name: str, operands: list[Any]) -> Any:
    if not all(isinstance(value, (int, float, TracedInt, TracedFloat)) for value in operands):
        return NotImplemented
    if name in ("divide", "floor_divide", "remainder") and not operands[1]:
        return NotImplemented  # numpy gives a value where Python raises
    if name in _UFUNCS:
        return as_traced(_UFUNCS[name](*operands))
    if name in ("floor", "ceil", "trunc") and isinstance(operands[0], TracedFloat):
        return as_traced(torch.sym_float(_function(name)(operands[0])))
    if name in MATH_FUNCTIONS and (name not in ("sqrt", "log2") or operands[0] > 0):
        return _function(name)(operands[0])
    return NotImplemented


def _truth(node: Any, comparison: str | None) -> bool:
    """A guard on it is a requirement if the program raises on the other answer."""
    ledger = node.scalars.ledger
    count, answer = len(ledger.entries), bool(node.bool_())
    if len(ledger.entries) > count and raises_after(sys._getframe(2), not answer, comparison):
        ledger.amend(count, kind="requirement")
    return answer


class Traced:
    """A number in a trace. What needs its value, as a hash or a text does, fixes it by a guard."""

    node: Any
    is_numpy = False  # whether it stands for an `int64` or a `float64` of numpy's

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true for the program."""
        pretend = self.node.scalars.active and _caller() is not None
        return self._plain_type() if pretend else type(self)

    def _plain_type(self) -> Any:
        return _NUMPY_TYPES[self.node.pytype] if self.is_numpy else self.node.pytype

    def __getattr__(self, name: str) -> Any:
        """Whatever else a plain number has, such as `bit_count` or `astype`, takes the value."""
        if name.startswith("_") or name == "node" or not hasattr(self._plain_type(), name):
            raise AttributeError(f"a number has no attribute {name!r}")
        return (
            partial(self.node.scalars.number, self.node)
            if name == "item"
            else getattr(self._value(), name)
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self._value("numpy"), dtype)

    def _value(self, use: str = "") -> Any:
        node: TorchNode = self.node
        count = len(node.scalars.ledger.entries)
        value = node.bool_() if node.pytype is bool else node.scalars.specialize(node.value)
        node.scalars.ledger.amend(count, advice=_ADVICE.get(use, ""))
        return _as_numpy(value) if self.is_numpy else value

    def __bool__(self) -> bool:
        return _truth(self.node, None)

    def __int__(self) -> int:
        return int(_fixed(_function("trunc")(self), "int"))

    def __float__(self) -> float:
        return float(self._value("float"))

    def __hash__(self) -> int:
        self.node.scalars.hashed = True
        return hash(self._value("hash"))

    def __format__(self, spec: str) -> str:
        frame = _caller() if self.node.scalars.active else None
        if frame is None or only_reports(frame):
            return str(self.node)
        value = self._value("text")
        return repr(value) if spec is _REPR else format(value, spec)

    def __repr__(self) -> str:
        return self.__format__(_REPR)

    def __str__(self) -> str:
        return self.__format__("")

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """numpy would treat a size as any object, and so give an int for `ceil`, and no `sqrt`."""
        if method == "__call__" and not options:
            result = _symbolic_ufunc(ufunc.__name__, list(map(_without_numpy, operands)))
            if result is not NotImplemented:
                return _as_numpy(result)
        return getattr(ufunc, method)(*map(_fixed, operands), **options)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, ndigits: int | None = None) -> Any:
        return self.node.scalars.number(self.node.round(ndigits))

    __add__, __radd__ = _pair("+")
    __sub__, __rsub__ = _pair("-")
    __mul__, __rmul__ = _pair("*")
    __truediv__, __rtruediv__ = _pair("/")
    __floordiv__, __rfloordiv__ = _pair("//")
    __mod__, __rmod__ = _pair("%")
    __pow__, __rpow__ = _pair("**")
    __lshift__, __rlshift__ = _pair("<<")
    __rshift__, __rrshift__ = _pair(">>")
    __and__, __rand__ = _pair("&")
    __or__, __ror__ = _pair("|")
    __xor__, __rxor__ = _pair("^")
    __eq__, __ne__ = _operator("=="), _operator("!=")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __pos__, __neg__, __abs__ = _function("pos"), _function("neg"), _function("abs")
    __floor__, __ceil__, __trunc__ = _function("floor"), _function("ceil"), _function("trunc")
    __invert__ = _function("invert")


class TracedInt(Traced, torch.SymInt):
    """A size."""

    def __index__(self) -> int:
        return int(self._value("index"))


class TracedFloat(Traced, torch.SymFloat):
    """A float that comes from sizes or from data."""


class TracedBool(Traced, torch.SymBool):
    """A condition."""

    comparison: str | None = None  # the operator whose result it is

    def __index__(self) -> int:
        return int(self._value())

    __int__ = __index__

    def __bool__(self) -> bool:
        node = self.node
        # An `assert` on data states a fact, as `torch._check` does.
        if node.hint is None and (passes := passing_answer(self.comparison)) is not None:
            fact = node if passes else node.sym_not()
            return passes == bool(node.scalars.expect(fact.value))
        return _truth(node, self.comparison)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Stays symbolic where torch allows that. A flag such as `is_causal` is a branch."""
        if func is ASSERT and type(args[0]) is cls:
            args[0].node.scalars.expect(args[0].node.value)

        def call(convert: Callable[[Any], Any]) -> Any:
            def walk(value: Any) -> Any:
                if type(value) in (list, tuple):
                    return type(value)(map(walk, value))
                return convert(value) if type(value) is cls else value

            return func(*walk(tuple(args)), **{k: walk(v) for k, v in (kwargs or {}).items()})

        try:
            return call(lambda flag: torch.SymBool(flag.node))
        except TypeError:
            return call(bool)


class _Retired(Traced):
    """A number whose trace has ended. torch would hand its kernels a dummy value for it."""

    __class__: Any = property(type)

    @property
    def node(self) -> Any:
        """A size that guards have fixed still has its value, as a key in a dict needs."""
        node = vars(self)["node"]
        fixed = node.scalars.simplest(node.value)
        if fixed.constant is None:
            raise _escaped(f"the size {node}")
        return fixed

    @node.setter
    def node(self, node: Any) -> None:
        vars(self)["node"] = node

    def __format__(self, spec: str) -> str:
        return str(vars(self)["node"])

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _escaped(f"a size that {getattr(func, '__name__', func)} got")


def _escaped(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} was made while tracing, and is used outside that trace, where it has no value. "
        "The traced code probably kept it in a cache or a global variable"
    )


def new_wrappers() -> dict[type, type]:
    """Each trace has classes of its own, so that `retire` reaches all its numbers at once."""
    bases = {int: TracedInt, float: TracedFloat, bool: TracedBool}
    return {kind: type(base.__name__, (base,), {}) for kind, base in bases.items()}


def retire(wrappers: Mapping[type, type]) -> None:
    for cls in wrappers.values():
        cls.__bases__ = (_Retired, *cls.__bases__)


def as_traced(value: Any) -> Any:
    """torch gives back its own plain wrapper for each number that passes through it."""
    if type(value) in TORCH_SCALARS and type(value.node) is TorchNode:
        return value.node.scalars.number(value.node)
    return value
