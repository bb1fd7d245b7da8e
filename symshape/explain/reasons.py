"""Why is this true? The facts that a proof used, or a counterexample and what would fix it."""

from functools import cached_property
from typing import Any

from symshape.display.explanation import Explanation, plain_data
from symshape.display.markup import Html, code, faint, panel, section, table, tag
from symshape.display.sources import place, source
from symshape.display.text import describe_point, printable
from symshape.explain.filling import filled
from symshape.explain.fixes import Fix, fixes_for_claim
from symshape.explain.proofs import Proof
from symshape.regions.region import Snapshot

_VERDICTS = {True: ("proved", "good"), False: ("refuted", "bad"), None: ("unknown", "faint")}
_GAVE_UP = "the solver reached its limit"


class Reasons(Explanation):
    """A `proof` with the source of each fact that it used, or with the `fixes` for its claim."""

    def __init__(self, proof: Proof, *, places: bool = True, claim: str = "") -> None:
        """Without `places`, facts are shown bare, as suits those that no line of a program stated.

        `claim` is the text as it was typed, which its canonical form may be far from.
        """
        self.proof, self._claim = proof, printable(" ".join(claim.split())) or str(proof.claim)
        self._verdict, self._style = _VERDICTS[proof.holds]
        self._snapshot = Snapshot(proof.claim._ledger, scoped=True)
        self._facts = [
            (str(f.condition), *((place(f.location), source(f.location)) if places else ("", "")))
            for f in proof.facts
        ]

    @cached_property
    def fixes(self) -> list[Fix]:
        """Each is enough to make the claim true, and has been tried."""
        if self.proof.holds:
            return []
        return fixes_for_claim(self._snapshot, self._snapshot.copy(self.proof.claim._node))

    def _failure(self) -> list[tuple[str, str]]:
        point = self.proof.counterexample
        if point is None:
            return []
        rows = [
            ("fails at", describe_point(point)),
            ("with the numbers", filled(self._claim, point)),
        ]
        return rows if rows[1][1] != self._claim else rows[:1]

    def __repr__(self) -> str:
        lines = [f"{self._verdict}: {self._claim}"]
        for condition, where, line in self._facts:
            comment = f"  # {where}  {line}".rstrip() if where else ""
            lines.append(f"given {condition}{comment}")
        lines += [_GAVE_UP] if self.proof.holds is None else []
        lines += [f"{label}: {text}" for label, text in self._failure()]
        return "\n  ".join([*lines, *[f"fix: {fix}" for fix in self.fixes]])

    def _repr_html_(self) -> Html:
        facts = [[code(fact), faint(where), code(line)] for fact, where, line in self._facts]
        notes = {True: "" if facts else "It holds for all integers.", False: "", None: _GAVE_UP}
        return panel(
            [tag(f"span.{self._style}", self._verdict.capitalize()), " ", self._claim],
            faint(notes[self.proof.holds]),
            section("Given", table((), facts, noun="fact")),
            table((), [[faint(label), code(text)] for label, text in self._failure()]),
            fixes_html(self.fixes),
        )

    def as_dict(self) -> dict[str, Any]:
        facts = [dict(zip(("condition", "place", "source"), f, strict=True)) for f in self._facts]
        return {
            "claim": self._claim,
            "holds": self.proof.holds,
            "facts": facts,
            "counterexample": self.proof.counterexample,
            "fixes": plain_data(self.fixes),
        }


def fixes_html(fixes: list[Fix]) -> Html:
    return section("What would fix it", table((), [[code(f.code), faint(f.effect)] for f in fixes]))
