"""Answers the questions that torch asks when it traces an exported program again."""

from contextlib import suppress
from typing import Any

from symshape.algebra import logic
from symshape.algebra.arithmetic import shift
from symshape.algebra.nodes import Expr, Node, Predicate
from symshape.algebra.operators import as_predicate
from symshape.algebra.sympy_import import from_sympy
from symshape.errors import SymshapeError, UnsupportedError
from symshape.ledger.ledger import Ledger
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.learning import learn
from symshape.prover.prover import Prover


class TraceAdviser:
    """The facts of a trace, for torch. `assumed` has what torch relies on besides them."""

    def __init__(self, ledger: Ledger) -> None:
        self.is_exact = False
        self.formulas: dict[Any, Node] = {}  # for each of torch's symbols
        self.assumed: dict[Predicate, None] = {}
        self.unread: list[str] = []  # what else it relies on, in its own words
        self.sides: list[Prover] = []  # the facts on each side of each `cond`
        self._algebra, self._facts = ledger.algebra, ledger.lasting_prover
        self._at_ordinary_sizes: Prover = self._facts
        self._answers: dict[Any, bool | None] = {}

    def add_input(self, symbol: Any, size: Expr, hint: int) -> None:
        self.formulas[symbol] = size
        if hint >= 2:
            ordinary = logic.nonnegative(shift(size, -2))
            self._at_ordinary_sizes = learn(self._at_ordinary_sizes, ordinary)

    def answer(self, question: Any) -> bool | None:
        if question not in self._answers:
            claim = self._read(question)
            self._answers[question] = None if claim is None else self._facts.decide(claim)
        return self._answers[question]

    def expects(self, requirement: Any) -> bool:
        """torch would require it at all sizes, though the operator runs on that side alone."""
        claim = self._read(requirement)
        return claim is not None and any(side.proves(claim) for side in self.sides)

    def tolerates(self, assumption: Any) -> bool:
        """In its own programs too, torch leaves it unchecked that an input size is not 0 or 1."""
        claim = self._read(assumption)
        if claim is None:
            self.unread.append(str(assumption))
            return False
        if not self._facts.proves(claim):
            self.assumed[claim] = None
        if (self._facts if self.is_exact else self._at_ordinary_sizes).proves(claim):
            return True
        with suppress(Contradiction):  # torch will check it, and expects it to be known from now on
            self._facts, self._answers = learn(self._facts, claim), {}
        return False

    def _read(self, expression: Any) -> Predicate | None:
        try:
            return as_predicate(from_sympy(expression, self._algebra, self._formula, self))
        except SymshapeError:
            return None

    def _formula(self, symbol: Any) -> Node:
        if symbol not in self.formulas:
            raise UnsupportedError(f"{symbol} is a symbol of torch's own")
        return self.formulas[symbol]

    # As an arbiter. Where torch divides by zero, its program raises whatever we answer.

    def require(self, condition: Predicate, error: type[SymshapeError], problem: str) -> None:
        pass

    def branch(self, condition: Predicate) -> bool:
        if (answer := self._facts.decide(condition)) is None:
            raise UnsupportedError("the sign of an exponent is not known")
        return answer
