"""A condition together with the line that it came from."""

from symshape.ledger.location import Location
from symshape.ledger.values import SymBool


# Not a dataclass: importing that module would add a third to the time of a first answer.
class Guard:
    """A `condition` that the program relied on, and the `location` of the line that asked."""

    __slots__ = ("condition", "location")

    def __init__(self, condition: SymBool, location: Location) -> None:
        self.condition, self.location = condition, location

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
