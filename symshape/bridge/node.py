"""Our engine behind `torch.SymInt`, `torch.SymFloat` and `torch.SymBool`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from symshape.algebra import logic, operators
from symshape.algebra.arithmetic import linear_combination
from symshape.algebra.calls import MATH_FUNCTIONS, call, constant, constant_value
from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.algebra.printing import show
from symshape.bridge.facade import ExprFacade
from symshape.bridge.internals.tracing import SymNode
from symshape.ledger.values import wrap
from symshape.shapes.sizes import roughly
from symshape.shapes.strides import channels_last_order, is_dense, stride_order

if TYPE_CHECKING:
    from symshape.bridge.scalars import Scalars

# torch's method names, with the operator or function that each stands for.
_BINARY = {
    **{"add": "+", "sub": "-", "mul": "*", "mod": "%", "lshift": "<<", "rshift": ">>"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"sym_min": "min", "sym_max": "max", "bitwise_xor": "^", "xor": "^"},
    **dict.fromkeys(("floordiv", "int_floordiv"), "//"),
    **dict.fromkeys(("truediv", "int_truediv", "float_truediv"), "/"),
    **dict.fromkeys(("pow", "pow_by_natural", "float_pow"), "**"),
    **dict.fromkeys(("and_", "sym_and", "bitwise_and"), "&"),
    **dict.fromkeys(("or_", "sym_or", "bitwise_or"), "|"),
}
_UNARY = {
    **{name: name for name in ("pos", "neg", "abs", "floor", "ceil", "trunc")},
    **{"sym_float": "float", "sym_int": "trunc"},
    **{f"sym_{name}": name for name in MATH_FUNCTIONS},
}
# Each layout question, with the order of dimensions that it asks about.
_LAYOUTS: dict[str, Callable[[Sequence[int]], Sequence[int] | None]] = {
    "is_contiguous": lambda strides: range(len(strides)),
    "is_non_overlapping_and_dense": stride_order,
    **{
        f"is_channels_last_{kind}_{axes}d": (
            lambda strides, rank=axes + 2: (
                channels_last_order(rank) if len(strides) == rank else None
            )
        )
        for kind in ("contiguous", "strides")
        for axes in (2, 3)
    },
}


class TorchNode(SymNode):
    """One algebra node, with the methods that torch calls. `Scalars.node` makes them.

    It derives from torch's class only because some of torch's functions test for that.
    """

    fx_node = None

    def __init__(self, scalars: Scalars, value: Node) -> None:
        self.scalars, self.value = scalars, value
        self.shape_env: Any = scalars.facade
        self.pytype = (
            int if type(value) is Expr else bool if isinstance(value, Predicate) else float
        )
        self.constant = constant_value(value)

    @property
    def expr(self) -> Any:
        return ExprFacade(self.scalars.ledger, self.value)

    @property
    def hint(self) -> Any:
        return self.scalars.ledger.hint(self.value)

    _expr, _hint = expr, hint

    def __repr__(self) -> str:
        return show(self.value)

    __str__ = str = _graph_repr = __repr__

    def __deepcopy__(self, memo: object) -> TorchNode:
        return self

    def clone(self) -> TorchNode:
        return self

    def is_constant(self) -> bool:
        return self.constant is not None and self.pytype is not float  # torch expects no floats

    def is_symbolic(self) -> bool:
        return self.constant is None

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return self.hint is not None

    def maybe_as_int(self) -> Any:
        return self.constant if self.pytype is int else None

    def wrap_int(self, num: Any) -> TorchNode:
        return self.scalars.node(constant(self.value.algebra, num))

    wrap_float = wrap_bool = wrap_int

    def sym_not(self) -> TorchNode:
        return self.scalars.node(logic.negate(self._predicate))

    def sym_ite(self, then_val: Any, else_val: Any) -> TorchNode:
        then, otherwise = map(self.scalars.own, (then_val, else_val))
        return self.scalars.simplest(operators.if_else(self._predicate, then, otherwise))

    def sym_sum(self, args: Any) -> TorchNode:
        parts = [(operators.as_integer(self.scalars.own(arg)), 1) for arg in args]
        return self.scalars.simplest(linear_combination(self.value.algebra, parts))

    def round(self, ndigits: int | None = None) -> TorchNode:
        return self.scalars.simplest(round(wrap(self.scalars.ledger, self.value), ndigits)._node)

    def is_integer(self) -> TorchNode:
        return self.scalars.simplest(call("is_integer", self.value))

    def guard_int(self, file: object = None, line: object = None) -> int:
        return int(self.scalars.specialize(self.value))

    def guard_float(self, file: object = None, line: object = None) -> float:
        return float(self.scalars.specialize(self.value))

    def guard_bool(self, file: object = None, line: object = None) -> bool:
        return self.scalars.branch(self._predicate)

    int_, bool_, guard_size_oblivious = guard_int, guard_bool, guard_bool

    def guard_or_false(self, file: object, line: object) -> bool:
        return self.scalars.branch(self._predicate, False)

    def guard_or_true(self, file: object, line: object) -> bool:
        return self.scalars.branch(self._predicate, True)

    def statically_known_true(self, file: object, line: object) -> bool:
        return self.scalars.ledger.prover.decide(self._predicate) is True

    def expect_true(self, file: object, line: object) -> bool:
        return self.scalars.expect(self._predicate)

    @property
    def _predicate(self) -> Predicate:
        return operators.as_predicate(self.value)


def _binary(operator: str) -> Callable[[TorchNode, TorchNode], TorchNode]:
    return lambda self, other: self.scalars.binary(operator, self, other)


def _unary(function: str) -> Callable[[TorchNode], TorchNode]:
    return lambda self: self.scalars.unary(function, self)


def _layout(order_of: Callable[[Sequence[int]], Sequence[int] | None]) -> Callable[..., TorchNode]:
    # Only torch's meta kernels ask, and the tracer never trusts the layout that they conclude.
    # So the example answers, and no guard is needed.
    def ask(self: TorchNode, *lists: Sequence[TorchNode]) -> TorchNode:
        ledger = self.scalars.ledger
        shape, strides = ([roughly(wrap(ledger, n.value)) for n in nodes] for nodes in lists)
        order = order_of(strides)
        return self.wrap_bool(order is not None and is_dense(shape, strides, order, bool))

    return ask


for _name, _operator in _BINARY.items():
    setattr(TorchNode, _name, _binary(_operator))
for _name, _function in _UNARY.items():
    setattr(TorchNode, _name, _unary(_function))
for _name, _order_of in _LAYOUTS.items():
    setattr(TorchNode, _name, _layout(_order_of))
