"""What a report's explorer says of some sizes: the verdict, the guards and the shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.printing import show
from symshape.display.markup import Content, Html, code, faint, open_table, tag
from symshape.display.sources import place, short_places
from symshape.display.text import counted, printable, shape_text, shortened
from symshape.explain.provenance import Provenance
from symshape.explain.report.findings import labelled_shapes
from symshape.explain.report.partition import by_guards
from symshape.explain.report.sliders import Fold, Reading, sliders
from symshape.explain.verdict import Verdict
from symshape.ledger.entries import Entry, Role
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.regions.region import Snapshot


def explorer(
    ledger: Ledger,
    snapshot: Snapshot,
    provenance: Provenance,
    names: Sequence[str],
    ranges: Mapping[str, range],
) -> Any:
    entries = [entry for entry in ledger.entries if entry.role is not Role.INVARIANT]
    tensors = labelled_shapes(provenance)
    calls = [(printable(path), shapes) for path, _, shapes in provenance.modules if path]
    modules = [(path, shape) for path, shapes in calls for shape in shapes]

    def read(sizes: dict[str, int]) -> Reading:
        verdict, evaluate = Verdict(ledger, sizes, snapshot, provenance), Evaluator(sizes)
        # Past a failing guard the program takes another path, where the formulas do not hold.
        valid = evaluate if verdict.accepted else None
        by_module = f"The shapes from {counted(len(calls), 'module call')}"
        folds = [
            entries and Fold("Guards", lambda: _guards(entries, evaluate)),
            tensors and Fold("Shapes", lambda: shapes_at(tensors, valid)),
            modules and Fold(by_module, lambda: shapes_at(modules, valid), starts_open=False),
        ]
        return Reading(verdict._repr_html_(), verdict.nearest, [fold for fold in folds if fold])

    return sliders(by_guards(snapshot), names, ranges, read, "Go to the nearest accepted")


def _guards(entries: list[Entry], evaluate: Evaluator) -> Html:
    marks, rows = {False: tag("b.bad", "✗ fails"), True: tag("span.good", "✓ holds")}, []
    for entry in sorted(entries, key=lambda entry: evaluate(entry.predicate) is not False):
        holds = evaluate(entry.predicate)
        mark = faint("not known") if holds is None else marks[bool(holds)]
        where = faint(short_places([place(entry.location)]))
        rows.append([mark, code(shortened(show(entry.predicate), 200)), faint(entry.kind), where])
    return open_table(rows, "guard")


def shapes_at(shapes: list[tuple[str, Any]], evaluate: Evaluator | None) -> Html:
    """Each labelled shape as a formula and in numbers, unless the sizes are refused."""

    def sized(shape: Sequence[Any]) -> Content:
        if evaluate is None:
            return faint("refused")
        sizes = [evaluate(size._node) if isinstance(size, SymInt) else size for size in shape]
        known = [old if new is None else new for old, new in zip(shape, sizes, strict=True)]
        return tag("b", code(shape_text(known)))

    return open_table([[label, code(shape_text(s)), sized(s)] for label, s in shapes], "tensor")
