"""What `symshape export` has written, and what it has checked."""

from dataclasses import asdict, dataclass, field
from typing import Any

from symshape.display.explanation import Explanation
from symshape.display.markup import panel, section, tag
from symshape.display.text import counted, cut, describe_point, printable, shortened
from symshape.prover.solver.enumeration import Point

_SHOWN, _MAX_LINE = 8, 160


@dataclass(repr=False)
class Receipt(Explanation):
    """A `file` that `matched` eager at some sizes in a `runtime`, and `refused` others."""

    runtime: str
    file: str = ""
    accepts: list[str] = field(default_factory=list)
    matched: list[Point] = field(default_factory=list)
    refused: list[Point] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)  # by torch's exporter
    notes: list[str] = field(default_factory=list)

    def _sections(self) -> list[tuple[str, list[str]]]:
        matches = f"Matches eager in {self.runtime} at {counted(len(self.matched), 'size')}"
        assumed = cut([shortened(text, _MAX_LINE) for text in self.assumed], _SHOWN, "condition")
        sections = [
            ("Accepts", self.accepts),
            (
                matches,
                [describe_point(sizes) if sizes else "the example's" for sizes in self.matched],
            ),
            ("Refuses, as it should", list(map(describe_point, self.refused))),
            ("torch's exporter assumed these, so it was also run where they fail", assumed),
            ("Notes", self.notes),
        ]
        return [(heading, list(map(printable, lines))) for heading, lines in sections if lines]

    def __repr__(self) -> str:
        parts = ["\n  ".join([heading, *lines]) for heading, lines in self._sections()]
        return "\n\n".join([f"Wrote {printable(self.file)}", *parts])

    def _repr_html_(self) -> str:
        parts = [section(h, [tag("div", line) for line in lines]) for h, lines in self._sections()]
        return panel(f"Wrote {printable(self.file)}", parts)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
