"""A condition together with where it came from, and why."""

from symshape.ledger.entries import Entry, Kind, Origin
from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location
from symshape.ledger.values import SymBool

_NO_ORIGIN = Origin()


# Not a dataclass: importing that module would add a third to the time of a first answer.
class Guard:
    """A `condition` that the program relied on, and the `location` of the line that asked.

    `kind` is "branch" if the program chose a way there, and "requirement" if it raises otherwise.
    It is None where that is not known, and for an assumption or a bound. In a trace, `origin` has
    the `module` and the `operation` that asked.
    """

    __slots__ = ("condition", "kind", "location", "origin")

    def __init__(
        self,
        condition: SymBool,
        location: Location,
        kind: Kind | None = None,
        origin: Origin = _NO_ORIGIN,
    ) -> None:
        self.condition, self.location, self.kind, self.origin = condition, location, kind, origin

    def __repr__(self) -> str:
        return f"{self.condition}  # {self.location}"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Guard)
            and self.condition._node is other.condition._node
            and self.location == other.location
        )

    def __hash__(self) -> int:
        return hash((self.condition._node.serial, self.location))


def guard_for(ledger: Ledger, entry: Entry) -> Guard:
    return Guard(SymBool(ledger, entry.predicate), entry.location, entry.kind, entry.origin)
