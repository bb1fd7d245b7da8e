"""Why calls raise, counted by the guard that they break, or else by the line that raises."""

from collections.abc import Iterable
from typing import NamedTuple

from symshape.display.sources import place, source
from symshape.display.text import printable, shortened
from symshape.ledger.location import Location, raised_at
from symshape.traffic.results import Failure

_MAX_REASON = 300


class Refusal(NamedTuple):
    """Why `jit` would raise for one call."""

    reason: str
    kind: type[Exception] | None = None
    guard: str = ""
    location: Location | None = None

    @staticmethod
    def of(error: Exception) -> "Refusal":
        first_line = str(error).partition("\n")[0]
        reason = shortened(printable(f"{type(error).__name__}: {first_line}"), _MAX_REASON)
        return Refusal(reason, type(error), vars(error).get("_unmet", ""), raised_at(error))

    @property
    def cause(self) -> object:
        """An error's message may have the sizes in it, so it counts only if nothing else does."""
        return self[1:] if self.guard or self.location else self.reason


def by_cause(failed: Iterable[tuple[Refusal, dict[str, int], int]]) -> list[Failure]:
    """Takes refusals with their sizes and numbers of calls. The commonest cause comes first."""
    groups: dict[object, Failure] = {}
    for refusal, sizes, calls in failed:
        at, known = refusal.location, groups.get(refusal.cause)
        if known is None:
            line = {"place": place(at), "source": source(at)} if at else {}
            known = Failure(refusal.reason, sizes, 0)._with(guard=refusal.guard, **line)
        groups[refusal.cause] = known._replace(calls=known.calls + calls)._with(**vars(known))
    return sorted(groups.values(), key=lambda failure: -failure.calls)
