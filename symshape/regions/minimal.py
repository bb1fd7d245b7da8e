"""Which guards matter: a set that accepts the same inputs, and has none to spare."""

from typing import NamedTuple

from symshape.algebra.nodes import Predicate
from symshape.ledger.entries import Role
from symshape.prover.solver.premises import connected, linked
from symshape.regions.region import Snapshot

# One guard that explains another reads better than several, so this many are first tried alone.
_TRIED_ALONE = 12


class Minimal(NamedTuple):
    """Guards by their index among the entries."""

    kept: list[int]
    implied_by: dict[int, list[int]]  # no index at all if the declarations imply it
    proved_minimal: bool  # the set is equivalent either way


def declared(snapshot: Snapshot) -> list[Predicate]:
    """What holds before any guard is checked. Runtime asserts come later, so they are left out."""
    pairs = zip(snapshot.entries, snapshot.conditions, strict=True)
    return [c for entry, c in pairs if entry.role in (Role.ASSUMPTION, Role.INVARIANT)]


def minimal_guards(snapshot: Snapshot) -> Minimal:
    conditions = snapshot.conditions
    guards = [i for i, entry in enumerate(snapshot.entries) if entry.role is Role.GUARD]
    if not guards:
        return Minimal([], {}, True)
    from symshape.regions.implication import Judge

    judge, premises = Judge(snapshot), declared(snapshot)
    needed: dict[int, bool | None] = {}
    implied_by: dict[int, list[int]] = {}
    groups = _unrelated_groups(snapshot, guards, premises)
    for group, context in groups:
        with judge.given(context):
            needed.update(zip(group, judge.needed([conditions[i] for i in group]), strict=True))
    for group, context in groups:
        kept = {conditions[i]: i for i in group if needed[i] is not False}
        with judge.given(context):
            for index in [i for i in group if needed[i] is False]:
                claim = conditions[index]
                alike = [c for c in reversed(kept) if c.symbols == claim.symbols][:_TRIED_ALONE]
                alone = next(([c] for c in alike if judge.implies(claim, [c])), None)
                implied_by[index] = [kept[c] for c in judge.support(claim, alone or list(kept))]
    kept_guards = [index for index in guards if index not in implied_by]
    return Minimal(kept_guards, implied_by, None not in needed.values())


def _unrelated_groups(
    snapshot: Snapshot, guards: list[int], premises: list[Predicate]
) -> list[tuple[list[int], list[Predicate]]]:
    """Guards that are tied to each other by symbols, with the premises that bear on them."""
    bits = {index: snapshot.conditions[index].symbols for index in guards}
    return [
        ([i for i in guards if bits[i] & group or bits[i] == group], connected(premises, group))
        for group in linked([*bits.values(), *[premise.symbols for premise in premises]])
    ]
