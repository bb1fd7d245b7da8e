"""An environment that is being filled from torch's records."""

from collections.abc import Callable, Hashable

from symshape.algebra.nodes import Expr
from symshape.assisting import translation
from symshape.assisting.sources import unused_identifier
from symshape.assisting.translation import Translation
from symshape.bridge.internals.records import NOWHERE, Bounds
from symshape.env.shape_env import ShapeEnv
from symshape.errors import ContradictionError, SymshapeError
from symshape.ledger.location import Location
from symshape.ledger.values import SymInt


class NotAboutSizes(SymshapeError):
    """A condition is about a float or a ragged dimension, which no guard of ours can be."""


class Draft:
    """An environment that is being filled from torch's records."""

    def __init__(self) -> None:
        self.env = ShapeEnv()
        self.ledger = self.env._ledger
        self.ledger.check_function = "torch._check"
        self.left_out: list[str] = []
        self._ragged: set[Hashable] = set()

    def declare(
        self, name: str, hint: int | None, bounds: Bounds, location: Location = NOWHERE
    ) -> Expr:
        name = unused_identifier(name, self.ledger.declared_at)
        expr = self.ledger.declare(name, hint, *bounds)
        self.ledger.declared_at[name] = location
        return expr

    def declare_ragged(self, name: str, identity: Hashable, batch: Expr | None) -> None:
        if identity not in self._ragged:
            self._ragged.add(identity)
            rows = None if batch is None else SymInt(self.ledger, batch)
            names, entries = len(self.ledger.declared_at), len(self.ledger.entries)
            self.env.ragged(unused_identifier(name, self.ledger.declared_at), batch=rows)
            self.ledger.declared_at |= dict.fromkeys(list(self.ledger.declared_at)[names:], NOWHERE)
            self.ledger.amend(entries, location=NOWHERE)

    def state(self, translate: Callable[[], Translation], location: Location) -> None:
        """Records a condition, or else notes why it is left out."""
        try:
            translation.record(self.ledger, translate().holds, location)
        except NotAboutSizes:
            pass
        except ContradictionError:
            raise
        except SymshapeError as error:
            self.left_out.append(str(error))
