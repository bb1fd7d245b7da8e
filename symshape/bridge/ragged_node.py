"""The engine's `RaggedDim` behind a `torch.SymInt`, as the ragged entry of a tensor's shape."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from torch.fx.experimental.sym_node import SymNode

from symshape.bridge.internals.compiled_writes import break_graph
from symshape.bridge.internals.lines import is_users, runs_a_guard
from symshape.bridge.internals.subclass import (
    constant_int_node,
    graph_being_traced,
    not_compiled,
    same_symbol,
)
from symshape.errors import RaggedError
from symshape.ledger.ragged import RUN_BY_ROWS, RaggedDim, Size, no_one_answer

COMPARISONS = {
    operator.eq: "==",
    operator.ne: "!=",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
}


def _operand(node: Any) -> Any:
    if isinstance(node, RaggedNode):
        return node.dim
    return node.constant_int() if node.is_constant() else node


class _SettledNode:
    """The node of a comparison that is settled. Torch's own lacks methods that its C++ calls."""

    def __init__(self, value: bool) -> None:
        self.value = value

    def is_bool(self) -> bool:
        return True

    def is_int(self) -> bool:
        return False

    is_constant = has_hint = is_bool
    is_float = is_symbolic = is_nested_int = is_int

    def guard_bool(self, *location: object) -> bool:
        return self.value

    bool_ = constant_bool = expect_true = guard_size_oblivious = guard_bool
    guard_or_false = guard_or_true = statically_known_true = guard_bool

    def wrap_bool(self, value: bool) -> _SettledNode:
        return _SettledNode(value)

    def sym_not(self) -> _SettledNode:
        return _SettledNode(not self.value)

    def sym_and(self, other: _SettledNode) -> _SettledNode:
        return other if self.value else self

    def sym_or(self, other: _SettledNode) -> _SettledNode:
        return self if self.value else other

    def str(self) -> builtins.str:
        return repr(self.value)


def by_rows(compare: Callable[[Any, Any], Any], *sizes: Any) -> bool | None:
    """The answer that every row gives, for numbers and ragged sizes whose lengths are known."""
    operands = []
    for size in sizes:
        dim = getattr(getattr(size, "node", None), "dim", size)
        if isinstance(dim, RaggedDim) and hasattr(dim._rows, "each"):
            operands.append(dim._rows.each * dim.coefficient)
        elif isinstance(dim, (int, float)):
            operands.append(dim)
        else:
            return None
    if len({len(each) for each in operands if isinstance(each, np.ndarray)}) > 1:
        return {operator.eq: False, operator.ne: True}.get(compare)
    answers = compare(*operands)
    if not answers.size:
        return bool(compare(*(each if np.isscalar(each) else 0 for each in operands)))
    return True if answers.all() else None if answers.any() else False


def _is_asked_by_user() -> bool:
    """Whether the node's method that calls this answers an operator in a user's Python code.

    Torch and the rules ask `size == 1` to learn how a tensor is laid out, and must hear no.
    """
    frame: Any = sys._getframe(2)
    if frame.f_code is not torch.SymInt.__eq__.__code__:  # which all the operators share
        return False
    frame = frame.f_back
    frame = frame.f_back if frame.f_code is torch.SymInt.__bool__.__code__ else frame
    return is_users(frame) and not runs_a_guard(frame)


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[RaggedNode, Any], Any]:
    def method(node: RaggedNode, other: Any) -> _SettledNode:
        dim, operand = node.dim, _operand(other)
        if not _is_asked_by_user():
            return _SettledNode(compare(dim, operand))
        answer = by_rows(compare, dim, operand)
        if answer is None and hasattr(dim._rows, "each"):
            raise no_one_answer(dim, COMPARISONS[compare], operand)
        return _SettledNode(compare(dim, operand) if answer is None else answer)

    return method


def _refused_comparison(compare: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(node: SymNode, other: SymNode) -> Any:
        if _is_asked_by_user() and not same_symbol(torch.SymInt(node), torch.SymInt(other)):
            raise RaggedError(
                f"a trace does not know the lengths, and so cannot tell whether {node} "
                f"{COMPARISONS[compare]} {other}. Compare the lengths() of the jagged tensor. "
                f"{RUN_BY_ROWS}"
            )
        return getattr(SymNode, compare.__name__)(node, other)

    return method


class _TracedNode(SymNode):
    """Torch's symbol for unknown lengths. Torch would take each to be 2 or more, and no number."""

    eq, ne = _refused_comparison(operator.eq), _refused_comparison(operator.ne)
    lt, le = _refused_comparison(operator.lt), _refused_comparison(operator.le)
    gt, ge = _refused_comparison(operator.gt), _refused_comparison(operator.ge)

    def guard_int(self, *location: object) -> NoReturn:
        message = f"the ragged size {self} stands for a length per row, not for one. {RUN_BY_ROWS}"
        if graph_being_traced() is not None:
            break_graph(message)
        raise RaggedError(message)


def refusing_numbers(size: torch.SymInt) -> torch.SymInt:
    """Marks a symbolic ragged size, so that a user's code cannot take it for one number."""
    if type(size.node) is SymNode:
        size.node.__class__ = _TracedNode
    return size


def _refuse(node: RaggedNode | RaggedSize, *operands: object) -> NoReturn:
    node.dim._refuse_as_number()


class _Constant(constant_int_node):
    """The other operand. Torch's own hands most operations over to the ragged node, but not all."""

    def _refuse_other(self, other: RaggedNode) -> NoReturn:
        _refuse(other)

    sub = mod = int_floordiv = int_truediv = pow_by_natural = sym_min = sym_max = _refuse_other


class RaggedNode:
    """Answers the calls that torch makes on the node of a nested int. `RaggedDim` decides."""

    __slots__ = ("dim", "identity")

    def __init__(self, dim: RaggedDim, identity: int) -> None:
        """`identity` is shared by the nodes of one vector of lengths, and by no others."""
        self.dim, self.identity = dim, identity

    def is_int(self) -> bool:
        return True

    def is_float(self) -> bool:
        return False

    is_nested_int = is_int
    is_bool = is_symbolic = is_constant = has_hint = is_float

    def nested_int(self) -> int:
        return self.identity

    def nested_int_coeff(self) -> int:
        return self.dim.coefficient

    def maybe_as_int(self) -> None:
        return None

    def clone(self) -> RaggedNode:
        return self

    def __repr__(self) -> builtins.str:
        return repr(self.dim)

    str = _graph_repr = __repr__

    def wrap_int(self, value: int) -> Any:
        return _Constant(value)

    def mul(self, other: Any) -> Any:
        factor = _operand(other)
        if isinstance(factor, int) and factor == 0:
            return other
        return RaggedNode(self.dim * factor, self.identity)

    eq, ne = _comparison(operator.eq), _comparison(operator.ne)
    lt, le = _comparison(operator.lt), _comparison(operator.le)
    gt, ge = _comparison(operator.gt), _comparison(operator.ge)

    int_ = guard_int = sym_float = wrap_float = _refuse
    add = sub = neg = abs = mod = floordiv = int_floordiv = truediv = int_truediv = _refuse
    pow = pow_by_natural = sym_min = sym_max = sym_sum = lshift = rshift = _refuse
    bitwise_and = bitwise_or = bitwise_xor = _refuse


class _UnscalableNode(RaggedNode):
    """A ragged node that refuses products.

    Behind a plain `torch.SymInt`, whose products would have no `__torch_function__`.
    """

    def mul(self, other: Any) -> Any:
        factor = _operand(other)
        if torch.compiler.is_compiling():
            return super().mul(other)
        if isinstance(factor, int) and factor in (0, 1):
            return self if factor else other
        raise RaggedError(
            f"to scale the ragged size {self}, take it from .shape, not from .size(). {RUN_BY_ROWS}"
        )


def _of_dim(name: str) -> Any:
    return property(operator.attrgetter(f"dim.{name}"))


class RaggedSize(torch.SymInt):
    """What `.shape` holds for a ragged dimension.

    A plain `torch.SymInt` will not do: in `dense / size`, torch's argument parser puts an arbitrary
    number in its place. With a `__torch_function__`, the size is asked first, and can refuse.
    """

    node: RaggedNode
    # For the functions that can take a ragged size, such as `zeros` and `expand`.
    rules: ClassVar[dict[Any, Callable[..., Any]]] = {}

    @property
    def dim(self) -> RaggedDim:
        return self.node.dim

    batch: Size = _of_dim("batch")
    total: Size = _of_dim("total")
    shortest: Size = _of_dim("shortest")
    longest: Size = _of_dim("longest")

    @cached_property
    def plain(self) -> torch.SymInt:
        """An equal size whose type is exactly `torch.SymInt`, as torch demands of a size hint."""
        size = torch.SymInt(_UnscalableNode(self.dim, self.node.identity))
        size.__torch_function__ = self.__torch_function__  # type: ignore[attr-defined]
        return size

    def __bool__(self) -> bool:
        return bool(self.dim)

    def __mul__(self, factor: Any) -> Any:
        if isinstance(factor, int) and factor == 0:
            return 0
        return RaggedSize(RaggedNode(self.dim * factor, self.node.identity))

    __rmul__ = __mul__
    __float__ = __radd__ = __rsub__ = __rmod__ = __rfloordiv__ = __rtruediv__ = _refuse
    __rpow__ = _refuse

    def __deepcopy__(self, memo: object) -> RaggedSize:
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not all(issubclass(kind, torch.SymInt) for kind in types):
            return NotImplemented
        if func in cls.rules:
            return cls.rules[func](func, *args, **(kwargs or {}))
        pending = [*args, *(kwargs or {}).values()]
        while not isinstance(getattr(item := pending.pop(), "node", None), RaggedNode):
            if isinstance(item, (list, tuple)):
                pending.extend(item)
            elif isinstance(item, slice):
                pending.extend((item.start, item.stop, item.step))
        _refuse(item.node)


# After a graph break these run in eager, on sizes that Dynamo cannot trace.
for _kind in (_SettledNode, _Constant, RaggedNode, _UnscalableNode, RaggedSize):
    for _method in vars(_kind).values():
        if isinstance(_method := getattr(_method, "__func__", _method), FunctionType):
            not_compiled(_method)
