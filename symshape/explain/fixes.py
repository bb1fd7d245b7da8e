"""What to declare so that guards go away, or so that a claim holds.

A suggestion is text that the user will paste. So it is that text which is verified: it is parsed
into a fresh environment, which must then decide what was open without recording anything.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symshape.algebra import logic
from symshape.algebra.nodes import Predicate, Symbol
from symshape.algebra.operators import as_predicate
from symshape.algebra.parsing import parse
from symshape.algebra.printing import show
from symshape.algebra.substitution import Copier
from symshape.errors import SymshapeError
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.regions.implication import Judge
from symshape.regions.integer_sets import IntegerSet
from symshape.regions.minimal import Minimal, declared
from symshape.regions.patterns import tidy
from symshape.regions.projection import project
from symshape.regions.region import Snapshot, conditions_for
from symshape.regions.relations import plain_relations

# Nobody pastes a longer list.
_MAX_CONDITIONS = 24
_MAX_RESTRICTED_SYMBOLS, _MAX_NARROWER_FIXES = 4, 2
# A restriction that leaves fewer values than this, and is not forced, fixes nothing worth having.
_MIN_USEFUL_VALUES = 16
_EXACTLY = "rules out just the sizes where it fails"


class Fix(NamedTuple):
    """What would remove a guard.

    `kind` is "assume", "check" or "dim". `parts` are conditions, or `name = Dim(...)` lines.
    """

    kind: str
    parts: tuple[str, ...]
    effect: str

    @property
    def code(self) -> str:
        if self.kind == "dim":
            return "\n".join(self.parts)
        if self.kind == "assume":
            return "assume=[" + ", ".join(f'"{part}"' for part in self.parts) + "]"
        return "; ".join(f"check({part})" for part in self.parts)

    def __repr__(self) -> str:
        return f"{self.code}  # {self.effect}"


def assumptions_for_guards(snapshot: Snapshot, minimal: Minimal) -> Fix | None:
    """Assumptions that accept just the same inputs, and under which a run needs no guard."""
    if not 0 < len(minimal.kept) <= 4 * _MAX_CONDITIONS:
        return None
    premises, kept = declared(snapshot), [snapshot.conditions[i] for i in minimal.kept]
    region, conditions = snapshot.where([*premises, *kept]), []
    for symbol in snapshot.symbols.values():
        own = [condition for condition in kept if condition.symbols == symbol.symbols]
        if own and (values := region.own_values(symbol)).exact and len(values.sure.stretches) == 1:
            tidied = _adding_to(
                snapshot, premises, conditions_for(symbol, values.sure.stretches[0])
            )
            own = min(tidied, own, key=lambda option: sum(len(show(c)) for c in option))
        conditions += own
    relations = [r for part in region.parts for r in plain_relations(snapshot, part)]
    conditions += [relation for relation in relations if relation not in premises]
    if len(conditions) > _MAX_CONDITIONS:
        return None
    try:
        rehearsal = _Rehearsal(snapshot, premises, conditions)
        for entry, condition in zip(snapshot.entries, snapshot.conditions, strict=True):
            # What is true, but beyond the quick prover, has to be said outright.
            if entry.role is Role.GUARD and not rehearsal.decides(condition):
                rehearsal.assume(condition)
                if len(rehearsal.texts) > _MAX_CONDITIONS or not rehearsal.decides(condition):
                    return None
    except SymshapeError:
        return None
    return Fix("assume", tuple(rehearsal.texts), "accepts the same sizes, and needs no guard")


def fixes_for_claim(snapshot: Snapshot, claim: Predicate) -> list[Fix]:
    """Facts, each enough to settle `claim` as true, that agree with the example and all else."""
    fixes: dict[tuple[str, ...], Fix] = {}
    for conditions, effect in _candidates(snapshot, claim):
        if not conditions or not isinstance(snapshot.region.also(*conditions).example, dict):
            continue
        try:
            rehearsal = _Rehearsal(snapshot, snapshot.conditions, conditions)
        except SymshapeError:
            continue
        if rehearsal.decides(claim):
            on_data = snapshot.hints and any(c.symbols & c.algebra.unbacked for c in conditions)
            texts = tuple(rehearsal.texts)
            fixes.setdefault(texts, Fix("check" if on_data else "assume", texts, effect))
    plainest = sorted(fixes.values(), key=lambda fix: len(fix.code))
    exact = [fix for fix in plainest if fix.effect == _EXACTLY]
    return exact[:1] + [fix for fix in plainest if fix not in exact][:_MAX_NARROWER_FIXES]


def _candidates(snapshot: Snapshot, claim: Predicate) -> Iterator[tuple[list[Predicate], str]]:
    yield [claim], _EXACTLY
    judge = Judge(snapshot)
    for symbol in snapshot.algebra.symbols_in(claim.symbols)[:_MAX_RESTRICTED_SYMBOLS]:
        safe, hint = _safe_values(snapshot, claim, symbol), snapshot.hints.get(symbol.name)
        usable = [stretch for stretch in safe.stretches if hint is None or stretch.has(hint)]
        best = max(usable, key=lambda stretch: stretch.size, default=None)
        if best is None or len(best.residues) > _MAX_CONDITIONS:
            continue
        conditions = _adding_to(snapshot, snapshot.conditions, conditions_for(symbol, best))
        together = logic.junction(snapshot.algebra, True, conditions)
        if judge.implies(together, [*snapshot.conditions, claim]):
            yield conditions, _EXACTLY
        elif best.size >= _MIN_USEFUL_VALUES:
            yield conditions, "is enough, but also rules out sizes where it holds"


def _safe_values(snapshot: Snapshot, claim: Predicate, symbol: Symbol) -> IntegerSet:
    """The values at which the claim holds, whatever the other symbols are."""
    risky = project(snapshot.region.also(logic.negate(claim)), symbol).possible
    try:
        return tidy(snapshot.region.own_values(symbol).possible.without(risky))
    except OutOfBudget:
        return IntegerSet()


def _adding_to(
    snapshot: Snapshot, premises: Sequence[Predicate], conditions: list[Predicate]
) -> list[Predicate]:
    """`conditions` without those that the premises and the others imply."""
    judge = Judge(snapshot)
    with judge.given(premises):
        needed = judge.needed(conditions[::-1])[::-1]
    return [c for c, kept in zip(conditions, needed, strict=True) if kept is not False]


class _Rehearsal:
    """A fresh environment with the same symbols and the given facts, frozen against new guards."""

    def __init__(self, snapshot: Snapshot, facts: list[Predicate], pasted: list[Predicate]) -> None:
        self._ledger, self.texts = Ledger(), list[str]()
        for name, symbol in snapshot.symbols.items():
            self._ledger.declare(name, snapshot.hints.get(name), symbol.low, symbol.high)
        images = {name: symbol.expr for name, symbol in self._ledger.symbols.items()}
        self._copy = Copier(self._ledger.algebra, images)
        for fact in facts:
            self._ledger.assume(self._copy(fact))
        self._ledger.frozen = True
        for condition in pasted:
            self.assume(condition)

    def assume(self, condition: Predicate) -> None:
        ledger, text = self._ledger, show(condition)
        ledger.assume(as_predicate(parse(text, ledger.algebra, ledger.lookup, ledger)))
        self.texts.append(text)

    def decides(self, claim: Predicate) -> bool:
        return self._ledger.prover.decide(self._copy(claim)) is True
