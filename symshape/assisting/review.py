"""Sorts torch's guards into those that follow from the declarations, and those that do not.

A guard is proved from the declared ranges and relations, and from guards that stay in force. It is
never proved from torch's current ranges, which the guards themselves have narrowed, nor from a
runtime assert, which a run that takes another branch would not reach.

torch holds a guard against a range only if it is about one plain `Dim`. Others can cut a range down
as well, even to one size, so an export is refused for those too.
"""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift
from symshape.algebra.nodes import Expr, Predicate
from symshape.assisting import translation
from symshape.assisting.mirror import Mirror
from symshape.bridge.internals import shape_envs
from symshape.bridge.internals.records import Statement
from symshape.errors import SymshapeError
from symshape.explain.proofs import prove
from symshape.explain.report.ranges import LEAST_EXAMPLE
from symshape.prover.solver.enumeration import holds_at

# With this many guards refused, the solver's time is better not spent on the rest.
_MAX_SOLVED = 24
_LARGEST_SIZE = 2**48


class Refused(NamedTuple):
    """A condition that has to hold for every declared size, and that we could not prove."""

    statement: Statement
    holds: Predicate
    edit: str | None = None  # a change to its line, with which it would not arise


class GuardReview:
    """The guards of one of torch's environments, sorted into the proved and the refused.

    `fixed` has the guards that hold a number to its value in the example, each with its edit.
    """

    def __init__(
        self, shape_env: Any, mirror: Mirror, fixed: Mapping[Any, str | None], *, exporting: bool
    ) -> None:
        self.mirror, self.exporting, self._fixed = mirror, exporting, fixed
        self.proved: list[Statement] = []  # those that torch could not prove itself
        self.refused: list[Refused] = []
        self.untranslated: list[Statement] = []
        # A guard is true for the example by construction. If not, torch's algebra has gone wrong,
        # and none of its expressions can be trusted to mean what the program does.
        self.miswritten: list[Statement] = []
        self._shape_env = shape_env
        mirror.declare_inputs(shape_env)
        dynamic = [mirror.images[s] for s, variable in mirror.variables.items() if variable.dynamic]
        # For each size that must vary, a point that passes the guards so far with another value.
        self._others = {size: self._other(size, mirror.ledger.algebra.true) for size in dynamic}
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
            if insisted or (self.exporting and self._cuts_a_range(guard.expr, holds)):
                self.refused.append(Refused(statement, holds, self._fixed.get(guard.expr)))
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
            simpler = ledger.prover.simplify(claim)
            return ledger.prover.proves(claim) or (
                simpler is not claim and prove(ledger, simpler).holds is True
            )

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

    def _cuts_a_range(self, condition: Any, holds: Predicate) -> bool:
        """Whether a guard that torch lets through takes away sizes that the user asked for.

        A relation between sizes may, unless it leaves one of them a single value.
        """
        unnamed = holds.symbols & ~sum(root.symbols for root in self.mirror.dims.values())
        if unnamed:  # `Dim.DYNAMIC` lets torch narrow a range, where that cannot be helped
            automatic = unnamed & ~reduce(or_, (size.symbols for size in self._others), 0)
            binding = not automatic and self._fixed.get(condition) is not None
        else:
            binding = holds.symbols.bit_count() == 1 or condition in self._fixed
        if binding and self.is_broken(holds):
            return True
        others = {
            size: point if holds_at([holds], self._completed(point)) else self._other(size, holds)
            for size, point in self._others.items()
            if point
        }
        if False in others.values():
            return True
        self._others |= others
        return False

    def _completed(self, point: dict[str, int]) -> dict[str, int]:
        return dict.fromkeys(self.mirror.ledger.symbols, 0) | self.mirror.ledger.hints | point

    def _other(self, size: Expr, given: Predicate) -> dict[str, int] | Literal[False] | None:
        """A point at which a size is not the example's. False if there is none, None if unknown."""
        ledger = self.mirror.ledger
        example = ledger.hint(size)
        assert isinstance(example, int)
        same = logic.zero(shift(size, -example))
        # A large value outlives the many guards that set a minimum, and takes no solver.
        (symbol,) = ledger.algebra.symbols_in(size.symbols)
        larger = self._completed({symbol.name: 2 * max(ledger.hints[symbol.name], 1)})
        facts = [given, logic.negate(same), *[entry.predicate for entry in ledger.entries]]
        if (symbol.high is None or larger[symbol.name] <= symbol.high) and holds_at(facts, larger):
            return larger
        claim = logic.any_of(same, logic.negate(given), *self._too_small(same))
        if (point := prove(ledger, claim).counterexample) is None and self._solver_proves(claim):
            return False
        return point

    def is_broken(self, holds: Predicate) -> bool:
        """Whether a guard is false for a declared size other than 0 or 1, which torch excuses."""
        claim = logic.any_of(holds, *self._too_small(holds))
        return prove(self.mirror.ledger, claim).holds is False

    def _too_small(self, about: Predicate) -> list[Predicate]:
        symbols = about.algebra.symbols_in(about.symbols)
        return [logic.negate(logic.nonnegative(shift(s.expr, -LEAST_EXAMPLE))) for s in symbols]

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
