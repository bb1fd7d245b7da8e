"""`env.accepted`: the values of one symbol that some accepted input has."""

from functools import cached_property

from symshape.algebra import logic
from symshape.algebra.arithmetic import shift
from symshape.algebra.nodes import Symbol
from symshape.algebra.printing import show
from symshape.display.text import listing
from symshape.errors import InputError, LimitError
from symshape.ledger.acceptance import plain_integer
from symshape.ledger.ledger import Ledger
from symshape.regions.effort import STEPS_PER_ANSWER
from symshape.regions.projection import project
from symshape.regions.region import Estimate, Snapshot
from symshape.regions.relations import plain_relations
from symshape.regions.words import describe, outline, sketch


class Accepted:
    """The accepted values of one symbol.

    Supports `in`, and prints in words. It does not see what the environment records later.

    If `exact` is false, the words only bracket the set, and `in` asks the solver about the value.
    """

    def __init__(self, snapshot: Snapshot, symbol: Symbol, estimate: Estimate) -> None:
        self._snapshot, self._symbol, self._estimate = snapshot, symbol, estimate
        self.name, self.exact = symbol.name, estimate.exact

    def __contains__(self, value: object) -> bool:
        size = plain_integer(value, "a size")
        sure, possible = self._estimate
        if size in sure or size not in possible:
            return size in sure
        region = self._snapshot.region
        region.solver.steps = STEPS_PER_ANSWER
        fixed = region.also(logic.zero(shift(self._symbol.expr, -size)))
        outcome = fixed.find(region.hints | {self.name: size})
        if outcome is None:
            raise LimitError(
                f"the solver cannot tell whether some accepted input has {self.name}={value}; "
                "env.accepts checks a whole input"
            )
        return outcome is not False

    @cached_property
    def relations(self) -> list[str]:
        """The conditions that tie this symbol to others."""
        symbol = self._symbol
        relations = plain_relations(self._snapshot, self._snapshot.region.part_with(symbol))
        return [show(relation) for relation in relations if relation.symbols & symbol.symbols]

    @property
    def words(self) -> str:
        """The set without the relations."""
        sure, possible = self._estimate
        if self.exact:
            return describe(sure)
        known = f"; includes {sketch(sure)}" if sure else ""
        return f"not exact: within {outline(possible)}{known}"

    def __repr__(self) -> str:
        return self.words + (f", with {listing(self.relations)}" if self.relations else "")


def accepted(ledger: Ledger, name: str) -> Accepted:
    if not isinstance(name, str):
        raise InputError(f"expected the name of a symbol, got {type(name).__name__} {name!r}")
    ledger.lookup(name)
    snapshot = Snapshot(ledger)
    symbol = snapshot.symbols[name]
    return Accepted(snapshot, symbol, project(snapshot.region, symbol))
