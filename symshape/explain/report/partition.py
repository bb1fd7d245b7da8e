"""What a plot draws: sizes, divided into the good ones and those with some cause against them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symshape.algebra.nodes import Predicate
from symshape.algebra.printing import show
from symshape.display.sources import place, short_places
from symshape.display.text import shortened
from symshape.regions.region import Snapshot

_MAX_CONDITION = 64


class Cause(NamedTuple):
    """One reason why sizes are not good. It applies to those for which `unless` does not hold."""

    unless: Predicate
    label: str
    is_doubt: bool = False  # such sizes may be good after all, so they are drawn in grey

    @staticmethod
    def declared(condition: Predicate) -> "Cause":
        return Cause(condition, f"fails {shortened(show(condition), _MAX_CONDITION)}  (declared)")


class Partition(NamedTuple):
    """A size belongs to the first of `causes` that applies to it, and is good if none does.

    The region of `snapshot` is the good sizes, and the predicates are of its algebra.
    """

    snapshot: Snapshot
    causes: Sequence[Cause]
    good: str  # the legend for good sizes
    partly_good: str  # and for a block that has others too
    landmarks: Sequence[Predicate] = ()  # more sets whose ends a default range should reach

    def held(self, shown: Sequence[str], at: Mapping[str, int]) -> dict[str, int]:
        """The values of the symbols that are not `shown`."""
        return {n: v for n, v in {**self.snapshot.hints, **at}.items() if n not in shown}


def by_guards(snapshot: Snapshot) -> Partition:
    """The accepted sizes, and those that each condition is the first to refuse."""
    causes = []
    for entry, condition in zip(snapshot.entries, snapshot.conditions, strict=True):
        text = f"fails {shortened(show(entry.predicate), _MAX_CONDITION)}"
        where = ", ".join(filter(None, [entry.kind, short_places([place(entry.location)])]))
        causes.append(Cause(condition, f"{text}  ({where})" if where else text))
    return Partition(snapshot, causes, "accepted", "some accepted, some not")
