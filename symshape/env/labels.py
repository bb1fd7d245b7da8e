"""The block in which a ledger blames a front end's own place."""

from symshape.ledger.ledger import Ledger
from symshape.ledger.location import Location


class Labelled:
    """A front end enters one for each of its nodes, and a generator would be slower to enter."""

    def __init__(self, ledger: Ledger, location: Location, operation: str | None) -> None:
        self._ledger, self._own = ledger, (location, operation)

    def __enter__(self) -> None:
        ledger = self._ledger
        self._before = ledger.label, ledger.operation
        ledger.label, ledger.operation = self._own

    def __exit__(self, *details: object) -> None:
        self._ledger.label, self._ledger.operation = self._before
