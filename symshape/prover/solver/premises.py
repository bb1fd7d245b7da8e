"""Which premises bear on a claim: those that share its symbols, and the fewest that imply it."""

from collections.abc import Callable, Iterable, Sequence

from symshape.algebra.nodes import Predicate


def linked(bit_sets: Iterable[int]) -> list[int]:
    """Merges the sets of symbols that overlap, directly or not. The empty set stays apart."""
    groups, seen = list[int](), 0
    for bits in dict.fromkeys(bit_sets):
        if bits & seen:
            touched = sum(group for group in groups if group & bits)
            groups, bits = [group for group in groups if not group & bits], bits | touched
        groups.append(bits)
        seen |= bits
    return sorted(groups, key=lambda bits: bits & -bits)


def connected(facts: Sequence[Predicate], symbols: int) -> list[Predicate]:
    """The facts that share symbols with a bit set, directly or not, in their order."""
    groups = linked([symbols, *[fact.symbols for fact in facts]])
    reached = sum(group for group in groups if group & symbols)
    return [fact for fact in facts if fact.symbols & reached]


def fewest(
    premises: Sequence[Predicate],
    suffice: Callable[[Sequence[Predicate]], bool | None],
    given: Sequence[Predicate] = (),
) -> list[Predicate]:
    """Few of `premises` that `suffice` along with those `given`, as all do. Later ones win.

    Halving the list (QuickXplain) takes about `log n` tests for each premise that stays.
    """
    if suffice(given):
        return []
    if len(premises) < 2:
        return list(premises)
    first, second = premises[: len(premises) // 2], premises[len(premises) // 2 :]
    early = fewest(first, suffice, [*given, *second])
    return early + fewest(second, suffice, [*given, *early])
