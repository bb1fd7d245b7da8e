"""What the plot and the explorer show of a domain: where it works, raises, or is unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from symshape.algebra import logic
from symshape.algebra.evaluation import Evaluator
from symshape.display.markup import Html, code, faint, open_table, panel, tag
from symshape.display.sources import place, short_places, source
from symshape.display.text import describe_point, printable, shortened
from symshape.explain.report.partition import Cause, Partition
from symshape.explain.report.report import notebook_extra
from symshape.explain.verdict import quickly_nearest
from symshape.ledger.acceptance import describe_broken, first_broken
from symshape.ledger.location import Location
from symshape.paths.surveying import label_of
from symshape.paths.verdicts import FailureMode, Unknown
from symshape.regions.region import Snapshot

if TYPE_CHECKING:
    from symshape.paths.domain import Domain

_MAX_MESSAGE, _MAX_LANDMARKS = 72, 16


def plot(
    domain: Domain, names: Sequence[str], ranges: Mapping[str, range], at: Mapping[str, int]
) -> Any:
    with notebook_extra("plot"):
        from symshape.explain.report.plot import plot
    return plot(_partition(domain), names, ranges, at)


def explore(domain: Domain, names: Sequence[str], ranges: Mapping[str, range]) -> Any:
    with notebook_extra("explore"):
        from symshape.explain.report.explorer import shapes_at
        from symshape.explain.report.sliders import Fold, Reading, sliders
    partition = _partition(domain)

    def read(sizes: dict[str, int]) -> Reading:
        evaluate = Evaluator(sizes)
        word, rows = _verdict(domain, sizes)
        shapes, nearest = [(printable(label), shape) for label, shape in domain._inputs], None
        if domain.works(sizes):
            shapes += _returned(domain, evaluate)
        else:
            nearest, words = quickly_nearest(partition.snapshot, sizes, "known to work")
            rows += words.items()
        details = open_table([[faint(label), code(text)] for label, text in rows if text], "row")
        html = panel([word, " ", describe_point(sizes)], details)
        return Reading(html, nearest, [Fold("Shapes", lambda: shapes_at(shapes, evaluate))])

    return sliders(partition, names, ranges, read, "Go to the nearest that works")


def _partition(domain: Domain) -> Partition:
    snapshot = Snapshot(domain._declared.accepting(domain._working.condition))
    working = snapshot.copy(domain._working.condition)
    assumptions = snapshot.conditions[: len(domain._declared.ledger.entries)]
    causes = list(map(Cause.declared, assumptions))
    # A block of sizes has its first cause, and must not be said to raise if that is not known.
    problems: list[Unknown | FailureMode] = [*domain.unknown, *domain.failures]
    conditions = [snapshot.copy(problem.condition._node) for problem in problems]
    for problem, condition in zip(problems, conditions, strict=True):
        # At sizes that work, the condition for a problem may be undefined.
        unless = logic.any_of(working, logic.negate(condition))
        causes.append(Cause(unless, _label(problem), isinstance(problem, Unknown)))
    causes.append(Cause(working, "unknown", is_doubt=True))
    mixed = "some work, some do not" + " or are unknown" * bool(domain.unknown)
    return Partition(snapshot, causes, "works", mixed, conditions[:_MAX_LANDMARKS])


def _label(problem: Unknown | FailureMode) -> str:
    where = f" at {short_places([place(problem.location)])}" if problem.location else ""
    if isinstance(problem, Unknown):
        return f"unknown{where}: {shortened(problem.reason, _MAX_MESSAGE)}"
    kind, _, message = problem.message.partition(": ")
    like = f', like "{shortened(message, _MAX_MESSAGE)}"' if message else ""
    return f"raises {kind}{where}{like}"


def _verdict(domain: Domain, sizes: dict[str, int]) -> tuple[Html, list[tuple[str, str]]]:
    """In a word, and in labelled details."""
    works, evaluate = domain.works(sizes), Evaluator(sizes)
    if works:
        return tag("span.good", "Works"), []
    if broken := first_broken(domain._declared.ledger, sizes):
        return faint("Not declared"), [("why", printable(describe_broken(broken, sizes)))]
    for failure in domain.failures:
        if evaluate(failure.condition._node):
            error = f"the error, as at {describe_point(failure.example)}", failure.message
            return tag("span.bad", "Raises"), [error, *_line(failure.location)]
    for region in domain.unknown:
        if evaluate(region.condition._node):
            return faint("Unknown"), [("why", region.reason), *_line(region.location)]
    return faint("Unknown") if works is None else tag("span.bad", "Raises"), []


def _line(location: Location | None) -> list[tuple[str, str]]:
    return [("at", place(location)), ("the line", source(location))] if location else []


def _returned(domain: Domain, evaluate: Evaluator) -> list[tuple[str, Any]]:
    result = next((r for r in domain._results if evaluate(r.part.condition)), None)
    return [
        (printable(label_of(steps)), shape)
        for steps, shape in (result.shapes.items() if result else ())
    ]
