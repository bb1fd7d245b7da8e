"""What a ledger records: each condition that a run relied on, why, and who asked for it."""

from enum import Enum
from typing import Literal, NamedTuple

from symshape.algebra.nodes import Predicate
from symshape.ledger.location import Location


class Role(Enum):
    """How a condition became a fact."""

    ASSUMPTION = "assumption"
    GUARD = "guard"
    RUNTIME_ASSERT = "runtime assert"
    INVARIANT = "invariant"  # true by construction, as between the companions of a ragged dim


Kind = Literal["branch", "requirement"]

# What becomes of a run at the first guard that it breaks. None is a kind that nobody recorded.
CONSEQUENCES: dict[Kind | None, str] = {
    "requirement": "the model raises here",
    "branch": "the model takes another branch here, which needs another trace",
    None: "it is not known whether the model raises here or takes another branch",
}


class Origin(NamedTuple):
    """Who asked for a guard: a module's path, and an operator unless it was Python code."""

    module: str = ""
    operation: str | None = None


class Entry(NamedTuple):
    """One recorded condition."""

    role: Role
    predicate: Predicate
    location: Location
    asked: Predicate  # as the program put it, before the earlier facts simplified it
    kind: Kind | None = None
    origin: Origin = Origin()
    advice: str = ""  # for one that fixes a size, what the program could write instead
    unmerged: str = ""  # for a branch that a trace was to merge, why it could not

    @property
    def consequence(self) -> str:
        """What breaking it means, in words. Empty for what was declared before the run."""
        if self.role not in (Role.GUARD, Role.RUNTIME_ASSERT):
            return ""
        reason = f" (not merged, since {self.unmerged})" if self.unmerged else ""
        return CONSEQUENCES[self.kind] + reason


class Answer(NamedTuple):
    """A claim that the program relied on without a guard, and the facts that stood then."""

    claim: Predicate
    entries: int
    suppositions: tuple[Entry, ...]
    location: Location
