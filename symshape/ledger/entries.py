"""What a ledger records: each condition that a run relied on, why, and who asked for it."""

from enum import Enum
from typing import NamedTuple

from symshape.algebra.nodes import Predicate
from symshape.ledger.location import Location


class Role(Enum):
    """How a condition became a fact."""

    ASSUMPTION = "assumption"
    GUARD = "guard"
    RUNTIME_ASSERT = "runtime assert"
    INVARIANT = "invariant"  # true by construction, as between the companions of a ragged dim


class Origin(NamedTuple):
    """Who asked for a guard: a module's path, and an operator unless it was Python code."""

    module: str
    operation: str | None


class Entry(NamedTuple):
    """One recorded condition."""

    role: Role
    predicate: Predicate
    location: Location
    asked: Predicate  # as the program put it, before the earlier facts simplified it


class Answer(NamedTuple):
    """A claim that the program relied on without a guard, and the facts that stood then."""

    claim: Predicate
    entries: int
    suppositions: tuple[Entry, ...]
    location: Location
