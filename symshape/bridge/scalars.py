"""Carries numbers between one environment and torch, and does the arithmetic for torch's side."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from symshape.algebra import logic, operators
from symshape.algebra.calls import Number, constant_value
from symshape.algebra.nodes import Expr, Junction, Node, Predicate, RealCall, RealTest
from symshape.bridge.facade import EnvFacade
from symshape.bridge.internals.tracing import SymNode
from symshape.bridge.node import TorchNode
from symshape.errors import DataDependentError, InputError, RaggedError, SymshapeError
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import Symbolic, wrap

TORCH_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_WRAPPERS: Mapping[type, type] = dict(zip((int, float, bool), TORCH_SCALARS, strict=True))
_EXACT_FLOAT_LIMIT = 2**53


class Scalars:
    """The numbers of one environment as torch sees them.

    Results are simplified under the facts as they are made, so long programs stay small.
    """

    def __init__(self, ledger: Ledger, wrappers: Mapping[type, type] = _WRAPPERS) -> None:
        self.ledger, self.wrappers = ledger, wrappers
        self.active = False  # whether a program is running on these numbers
        self.hashed = False  # whether one of them may have become a key in a cache
        self.facade = EnvFacade(self)
        # Errors that a real run would not have raised. A program that catches one has left the
        # path of the real run.
        self.refusals: list[SymshapeError] = []
        # Results that rest on the facts so far. `attempt` empties it when it takes facts back.
        self.memo: dict[Hashable, Any] = {}
        self._nodes: dict[Node, TorchNode] = {}

    def to_torch(self, value: Any) -> Any:
        """A `SymInt`, `SymFloat` or `SymBool` of ours as torch's. Other values pass through."""
        if not isinstance(value, Symbolic):
            return value
        return self.number(self.node(value._node))

    def number(self, node: TorchNode) -> Any:
        return self.wrappers[node.pytype](node) if node.constant is None else node.constant

    def from_torch(self, value: Any) -> Any:
        """The inverse of `to_torch`."""
        if not isinstance(value, TORCH_SCALARS):
            return value
        node = self.expression(value)
        plain = constant_value(node)
        return wrap(self.ledger, node) if plain is None else plain

    def expression(self, value: Any) -> Node:
        """The algebra node behind one of torch's symbolic scalars."""
        return self.own(value.node)

    def own(self, node: object) -> Node:
        if type(node) is not TorchNode or node.scalars is not self:
            if isinstance(node, SymNode) and node.is_nested_int():
                raise RaggedError("a ragged size stands for a length per row, not for one number")
            raise InputError(f"the symbolic value {node} belongs to another trace")
        return node.value

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises, take back its guards and everything that was derived from them."""
        entries, names, refusals = map(
            len, (self.ledger.entries, self.ledger.declared_at, self.refusals)
        )
        with self.ledger.transaction():
            try:
                yield
            except Exception:
                if (entries, names) != (len(self.ledger.entries), len(self.ledger.declared_at)):
                    self.memo.clear()
                del self.refusals[refusals:]
                raise

    def node(self, value: Node) -> TorchNode:
        node = self._nodes.get(value)
        if node is None:
            node = self._nodes[value] = TorchNode(self, value)
        return node

    def simplest(self, value: Node) -> TorchNode:
        return self.node(self.ledger.prover.simplify(value))

    def binary(self, operator: str, a: TorchNode, b: TorchNode) -> TorchNode:
        key = (operator, a, b)
        result: TorchNode | None = self.memo.get(key)
        if result is None:
            operands = (a.value, self.own(b))
            value = _as_integer_test(operators.binary(operator, *operands, self))
            result = self.memo[key] = self.simplest(value)
        return result

    def unary(self, function: str, a: TorchNode) -> TorchNode:
        if function in ("floor", "ceil", "trunc"):
            self._guard_exact_division(a.value)
        return self.simplest(operators.unary(function, a.value))

    def _guard_exact_division(self, ratio: Node) -> None:
        """With this guard, `ceil(a / b)` is integer division, which the prover can reason about."""
        if not (isinstance(ratio, RealCall) and ratio.function == "/"):
            return
        if all(type(operand) is Expr for operand in ratio.children):
            limit = self.ledger.algebra.integer(_EXACT_FLOAT_LIMIT)
            for operand in ratio.children:
                small = operators.compare("<", operand, limit)
                if self.ledger.hint(small):
                    self.ledger.branch(small)
                    if self.ledger.trail:
                        self.ledger.trail.granted.add(small)

    def branch(self, condition: Predicate, default: bool | None = None) -> bool:
        with self._noting_refusals():
            return self.ledger.branch(condition, default)

    def specialize(self, value: Node) -> Number:
        with self._noting_refusals():
            return self.ledger.specialize(value)

    def expect(self, condition: Predicate) -> bool:
        """Make `condition` a fact if it can be one. A failure is guarded too: it may be caught."""
        ledger = self.ledger
        if ledger.prover.decide(condition) is not None or ledger.hint(condition) is False:
            return ledger.branch(condition)
        ledger.require(condition, InputError, "check failed")
        return True

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        condition = _as_integer_test(condition)
        try:
            self.ledger.require(condition, error, problem)
        except error:
            self.ledger.branch(logic.negate(condition), True)
            raise

    @contextmanager
    def _noting_refusals(self) -> Iterator[None]:
        try:
            yield
        except DataDependentError as error:
            self.refusals.append(error)
            raise


def _as_integer_test(node: Any) -> Any:
    """`float(n) >= 0.0` as `n >= 0`, and `sqrt(n) != 0` as `n != 0`, for the prover to settle."""
    if isinstance(node, Junction):
        return logic.junction(node.algebra, node.conjunctive, map(_as_integer_test, node.children))
    if not (isinstance(node, RealTest) and len(node.children) == 2):
        return node
    real, limit = node.children[0], constant_value(node.children[1])
    if limit is None or not abs(limit) < _EXACT_FLOAT_LIMIT or limit % 1:
        return node
    # Rounding keeps the order to a float that is a whole number, and a root keeps it to zero.
    while isinstance(real, RealCall) and real.function in ("float", "sqrt" if not limit else ""):
        real = real.children[0]
    if type(real) is not Expr:
        return node
    test = operators.compare(node.function, real, node.algebra.integer(int(limit)))
    return test if node.expected else logic.negate(test)
