"""Carries numbers between one environment and torch, and does the arithmetic for torch's side."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from symshape.algebra import logic, operators
from symshape.algebra.calls import Number, constant_value
from symshape.algebra.nodes import Expr, Node, Predicate, RealCall
from symshape.bridge.facade import EnvFacade
from symshape.bridge.node import TorchNode
from symshape.env.ledger import Ledger
from symshape.env.values import Symbolic, wrap
from symshape.errors import DataDependentError, InputError, SymshapeError

TORCH_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_WRAPPERS = dict(zip((int, float, bool), TORCH_SCALARS, strict=True))
_EXACT_FLOAT_LIMIT = 2**53


class Scalars:
    """Results are simplified under the facts as they are made, so long programs stay small."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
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
        node = self.node(value._node)
        return _WRAPPERS[node.pytype](node) if node.constant is None else node.constant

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
            raise InputError(f"the symbolic value {node} belongs to another trace")
        return node.value

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises, take back its guards and everything that was derived from them."""
        entries, names, refusals = map(
            len, (self.ledger.entries, self.ledger.origins, self.refusals)
        )
        with self.ledger.transaction():
            try:
                yield
            except Exception:
                if (entries, names) != (len(self.ledger.entries), len(self.ledger.origins)):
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
            value = operators.binary(operator, a.value, self.own(b), self)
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

    def branch(self, condition: Predicate, default: bool | None = None) -> bool:
        with self._noting_refusals():
            return self.ledger.branch(condition, default)

    def specialize(self, value: Node) -> Number:
        with self._noting_refusals():
            return self.ledger.specialize(value)

    def expect(self, condition: Predicate) -> bool:
        """Make `condition` a fact if it can be one. A failure is guarded too: it may be caught."""
        ledger = self.ledger
        if ledger.prover.decide(condition) is not None or ledger.hint(condition) is not None:
            return ledger.branch(condition)
        ledger.require(condition, InputError, "check failed")
        return True

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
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
