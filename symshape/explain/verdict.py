"""Why is this input refused? The guard that fails, who asked for it, and the nearest to pass."""

from collections.abc import Mapping
from typing import Any

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Symbol
from symshape.algebra.printing import show
from symshape.display.explanation import Explanation
from symshape.display.markup import Html, code, faint, panel, table, tag
from symshape.display.sources import asked_by, place, source
from symshape.display.text import describe_point, listing, printable, shortened
from symshape.explain.filling import filled
from symshape.explain.provenance import Provenance
from symshape.ledger.acceptance import describe_broken, first_broken, plain_values
from symshape.ledger.entries import Entry, Kind
from symshape.ledger.ledger import Ledger
from symshape.regions.nearest import closest
from symshape.regions.region import Snapshot

_MAX_CONDITION = 400
# Less than `env.nearest` may take, since an error or a slider is waiting.
_STEPS = 200_000


class Verdict(Explanation):
    """Whether `values` are `accepted`, and if not, the `reason` and the `nearest` that are.

    `kind` is that of the first guard that fails, if one does. `exact` is false if a front end said
    that its answer leaves something out at these sizes.
    """

    kind: Kind | None = None
    exact = True

    def __init__(
        self,
        ledger: Ledger,
        values: Mapping[str, int],
        snapshot: Snapshot | None = None,
        provenance: Provenance | None = None,
    ) -> None:
        broken = first_broken(ledger, values)
        self.values, self.accepted = plain_values(values), broken is None
        self.nearest: dict[str, int] | None = self.values
        self._details: dict[str, str] = {}
        self.reason = None if broken is None else self._blame(ledger, broken)
        if provenance and provenance.exact and Evaluator(self.values)(provenance.exact) is False:
            self.exact = False
            self._details["not exact"] = printable(" ".join(provenance.notes[:1]))
        if self.accepted:
            return
        self.nearest, words = quickly_nearest(snapshot or Snapshot(ledger), self.values, "accepted")
        self._details |= words

    def _blame(self, ledger: Ledger, broken: Symbol | Entry) -> str:
        values = self.values
        if isinstance(broken, Symbol):
            self._details["declared at"] = place(ledger.declared_at[broken.name])
            return describe_broken(broken, values)
        condition, unknown = broken.predicate, ~sum(ledger.symbols[n].symbols for n in values)
        if condition.symbols & unknown:
            on_data = [entry for entry in ledger.entries if entry.predicate.symbols & unknown]
            needs = [
                f"{shortened(show(e.predicate), 80)} from {place(e.location)}" for e in on_data
            ]
            return f"at {describe_point(values)}, no data could meet {listing(needs)}"
        point = {s.name: values[s.name] for s in ledger.algebra.symbols_in(condition.symbols)}
        details = {
            "with the numbers": shortened(filled(show(condition), point), _MAX_CONDITION),
            "the line": source(broken.location),
            "asked for": asked_by(*broken.origin),
        }
        self._details |= {label: text for label, text in details.items() if text}
        self.kind = broken.kind
        return (
            f"the {broken.role.value} {shortened(show(condition), _MAX_CONDITION)} from "
            f"{place(broken.location)} fails at {describe_point(point)}: {broken.consequence}"
        ).removesuffix(": ")

    def __bool__(self) -> bool:
        return self.accepted

    def __repr__(self) -> str:
        head = self.reason or f"accepted: {describe_point(self.values)}"
        return "\n  ".join([head, *[f"{k}: {text}" for k, text in self._details.items()]])

    def _repr_html_(self) -> Html:
        word = tag("span.good", "Accepted") if self.accepted else tag("span.bad", "Refused")
        rows = [[faint(label), code(text)] for label, text in self._details.items()]
        return panel([word, " ", describe_point(self.values)], self.reason, table((), rows))

    def as_dict(self) -> dict[str, Any]:
        return {
            "values": self.values,
            "accepted": self.accepted,
            "exact": self.exact,
            "reason": self.reason,
            "kind": self.kind,
            "nearest": self.nearest,
            "details": dict(self._details),
        }


def quickly_nearest(
    snapshot: Snapshot, values: dict[str, int], good: str
) -> tuple[dict[str, int] | None, dict[str, str]]:
    """The nearest sizes that a short search finds, and a labelled line that calls them `good`."""
    snapshot.solver.steps = _STEPS
    point, certain = closest(snapshot.region, values, _STEPS // 4)
    if point is None:
        return None, {f"nearest {good}": "none" if certain else "none was found"}
    label = f"nearest {good}" if certain else f"{good}, if perhaps not nearest"
    return point, {label: describe_point(point)}
