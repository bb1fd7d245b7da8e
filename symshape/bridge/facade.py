"""What torch's Python helpers expect to find at `node.expr` and `node.shape_env`.

Without these, `statically_known_true` and `has_free_unbacked_symbols` are silently false.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symshape.algebra import operators
from symshape.algebra.calls import constant_value
from symshape.algebra.nodes import Node, Predicate
from symshape.algebra.printing import show
from symshape.errors import ContradictionError
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import wrap
from symshape.shapes.sizes import roughly

if TYPE_CHECKING:
    from symshape.bridge.scalars import Scalars


class ExprFacade:
    """Answers the questions that torch asks of a sympy expression."""

    is_Symbol = False

    def __init__(self, ledger: Ledger, value: Node) -> None:
        self.value = ledger.prover.simplify(value)
        fixed = constant_value(self.value) is not None
        self.is_Boolean = fixed and isinstance(value, Predicate)
        self.is_number = fixed and not self.is_Boolean

    @property
    def args(self) -> tuple[Any, ...]:
        import sympy

        # torch tells the kinds of symbol apart by the first letter of the name.
        algebra = self.value.algebra
        return tuple(
            sympy.Symbol(f"{'u' if s.symbols & algebra.unbacked else 's'}{s.serial}", integer=True)
            for s in algebra.symbols_in(self.value.symbols)
        )

    @property
    def free_symbols(self) -> set[Any]:
        return set(self.args)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ExprFacade):
            return self.value is other.value
        return self.is_number and constant_value(self.value) == other

    def __hash__(self) -> int:
        return hash(constant_value(self.value)) if self.is_number else self.value.serial

    def __repr__(self) -> str:
        return show(self.value)


class EnvFacade:
    """Answers the questions that torch asks of its own `ShapeEnv`."""

    def __init__(self, scalars: Scalars) -> None:
        self._scalars, self._ledger = scalars, scalars.ledger
        self.ignorable_fresh_unbacked_symbols: list[ExprFacade] = []  # filled for Dynamo's sake

    def evaluate_sym_node(
        self, node: Any, size_oblivious: bool = False, fallback_value: bool | None = None
    ) -> Any:
        if isinstance(node.value, Predicate):
            return self._scalars.branch(node.value, fallback_value)
        return self._scalars.specialize(node.value)

    def _maybe_evaluate_static(self, expr: ExprFacade, **options: object) -> Any:
        if isinstance(expr.value, Predicate):
            return self._ledger.prover.decide(expr.value)
        return constant_value(expr.value)

    def guarding_hint_or_throw(self, expr: ExprFacade) -> Any:
        return self._scalars.specialize(expr.value)  # asked only when there is no hint

    def optimization_hint(self, expr: ExprFacade, fallback: int | None = None) -> int:
        return roughly(wrap(self._ledger, expr.value)) if fallback is None else fallback

    def bound_sympy(self, expr: ExprFacade) -> Any:
        from symshape.bridge.internals import value_ranges

        prover = self._ledger.prover
        if isinstance(expr.value, Predicate):
            return value_ranges.of_condition(prover.decide(expr.value))
        return value_ranges.of_integer(*prover.bounds(operators.as_integer(expr.value)).ends)

    def _constrain_range(self, expr: ExprFacade, min: Any, max: Any) -> None:
        for operator, end in ((">=", min), ("<=", max)):
            if isinstance(end, int):  # an open end is an object of torch's
                limit = operators.compare(operator, expr.value, self._ledger.algebra.integer(end))
                self._scalars.require(limit, ContradictionError, "outside the stated range")
