"""The engine's `RaggedDim` behind a `torch.SymInt`, as the ragged entry of a tensor's shape."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import torch

from symshape.bridge.internals.subclass import constant_int_node
from symshape.errors import RaggedError
from symshape.ledger.ragged import RaggedDim, Size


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


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[RaggedNode, Any], Any]:
    return lambda node, other: _SettledNode(compare(node.dim, _operand(other)))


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
        raise RaggedError(f"to scale the ragged size {self}, take it from .shape, not from .size()")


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
