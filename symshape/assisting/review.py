"""Sorts torch's guards into those that follow from the declarations, and those that do not.

A guard is proved from the declared ranges and relations, and from guards that stay in force. It is
never proved from torch's current ranges, which the guards themselves have narrowed, nor from a
runtime assert, which a run that takes another branch would not reach.
"""

from typing import Any, NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.nodes import Predicate
from symshape.assisting import translation
from symshape.assisting.mirror import Mirror
from symshape.bridge.internals import shape_envs
from symshape.bridge.internals.records import Statement
from symshape.errors import SymshapeError
from symshape.explain.proofs import prove

# With this many guards refused, the solver's time is better not spent on the rest.
_MAX_SOLVED = 24
_LARGEST_SIZE = 2**48


class Refused(NamedTuple):
    """A condition that torch insists on for every declared size, and that we could not prove."""

    statement: Statement
    holds: Predicate


class GuardReview:
    """The guards of one of torch's environments, sorted into the proved and the refused."""

    def __init__(self, shape_env: Any, mirror: Mirror, *, exporting: bool) -> None:
        self.mirror, self.exporting = mirror, exporting
        self.proved: list[Statement] = []  # those that torch could not prove itself
        self.refused: list[Refused] = []
        self.untranslated: list[Statement] = []
        # A guard is true for the example by construction. If not, torch's algebra has gone wrong,
        # and none of its expressions can be trusted to mean what the program does.
        self.miswritten: list[Statement] = []
        self._shape_env = shape_env
        mirror.declare_inputs(shape_env)
        guards = list(shape_env.guards)
        absorbed = [shape_envs.is_absorbed(shape_env, guard) for guard in guards]
        # torch applies its substitutions to every guard, earlier ones too, so they go first.
        order = sorted(range(len(guards)), key=lambda index: not absorbed[index])
        dropped = {index for index in order if self._follows(guards[index], absorbed[index])}
        if self.miswritten:
            dropped, self.proved, self.refused = set(), [], []
        self.kept = [guard for index, guard in enumerate(guards) if index not in dropped]
        if not self.miswritten:
            self._find_narrowed_ranges()

    def _follows(self, guard: Any, absorbed: bool) -> bool:
        statement, ledger = shape_envs.guard_statement(guard), self.mirror.ledger
        try:
            conditions = self.mirror.translate(self._shape_env, guard.expr).holds
            holds = logic.junction(ledger.algebra, True, conditions)
            if ledger.hint(holds) is False:
                self.miswritten.append(statement)
                return False
            insisted = self._is_insisted_on(guard.expr, absorbed)
            if ledger.prover.proves(holds) or (
                insisted and len(self.refused) < _MAX_SOLVED and self._solver_proves(holds)
            ):
                if not shape_envs.proves_alone(self._shape_env, guard):
                    self.proved.append(statement)
                return True
            if insisted:
                self.refused.append(Refused(statement, holds))
            else:
                translation.record(ledger, conditions, statement.location)
        except SymshapeError:
            self.untranslated.append(statement)
        return False

    def _solver_proves(self, claim: Predicate) -> bool:
        ledger = self.mirror.ledger
        holds = prove(ledger, claim).holds
        if holds is not None or not self.exporting:
            return holds is True
        # `ceil(n / 3) <= n` is beyond proof where floats no longer count exactly. No tensor is that
        # large, and an exported program goes on checking the guard in any case.
        symbols = ledger.algebra.symbols_in(claim.symbols)
        limits = [logic.nonnegative(shift(scale(s.expr, -1), _LARGEST_SIZE)) for s in symbols]
        with ledger.assuming(logic.junction(ledger.algebra, True, limits)):
            return ledger.prover.proves(claim)

    def _is_insisted_on(self, condition: Any, absorbed: bool) -> bool:
        """Any other guard, such as one between two sizes, torch just checks at run time."""
        variables = self.mirror.variables
        if not absorbed:
            left = shape_envs.remaining_symbols(self._shape_env, condition)
            return len(left) == 1 and all(s in variables and variables[s].declared for s in left)
        return all(variables[symbol].declared for symbol in condition.free_symbols) or any(
            variables[symbol].dynamic and not shape_envs.remaining_symbols(self._shape_env, symbol)
            for symbol in condition.free_symbols
        )

    def _find_narrowed_ranges(self) -> None:
        """torch also refuses a declared range that a check on data or a relation has cut down."""
        ledger = self.mirror.ledger
        for symbol, (low, high) in shape_envs.ranges(self._shape_env):
            if symbol in self.mirror.variables and self.mirror.variables[symbol].declared:
                bounds = low if low is not None and low > 2 else None, high
                for statement in shape_envs.range_statements(self._shape_env, symbol, bounds):
                    holds = self.mirror.translate(self._shape_env, statement.condition).holds[-1]
                    if not ledger.prover.proves(holds):
                        self.refused.append(Refused(statement, holds))
