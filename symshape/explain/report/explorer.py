"""A slider per symbol, with the guards and shapes at those sizes. This loads ipywidgets."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.printing import show
from symshape.display.markup import Content, Html, code, faint, fold, joined, section, table, tag
from symshape.display.sources import place, short_places
from symshape.display.text import printable, shape_text, shortened
from symshape.errors import LimitError
from symshape.explain.report.axes import (
    anchor,
    checked_ranges,
    drawable,
    most_constrained,
    named_symbols,
    usual_window,
)
from symshape.explain.report.findings import Provenance, labelled_shapes
from symshape.explain.verdict import Verdict
from symshape.ledger.entries import Role
from symshape.ledger.ledger import Ledger
from symshape.ledger.values import SymInt
from symshape.regions.region import Snapshot

_MAX_SLIDERS = 24
_SHOWN_GUARDS, _SHOWN_MODULES = 8, 300


def explorer(
    ledger: Ledger,
    snapshot: Snapshot,
    provenance: Provenance,
    names: Sequence[str],
    ranges: Mapping[str, range],
) -> Any:
    symbols = named_symbols(snapshot, names) or most_constrained(snapshot)[:_MAX_SLIDERS]
    if len(symbols) > _MAX_SLIDERS:
        raise LimitError(
            f"an explorer has at most {_MAX_SLIDERS} sliders, got {len(symbols)} names"
        )
    ranges, sliders = checked_ranges(ranges, symbols), {}
    for symbol in sorted(symbols, key=lambda symbol: symbol.serial):
        low, high = usual_window(snapshot, symbol)
        values = drawable(ranges.get(symbol.name, range(low, high + 1)), symbol)
        sliders[symbol.name] = ipywidgets.IntSlider(
            value=anchor(snapshot, symbol),
            min=values[0],
            max=values[-1],
            step=values.step,
            description=symbol.name,
            layout={"width": "min(100%, 720px)"},
        )
    view = ipywidgets.HTML()
    jump = ipywidgets.Button(description="Go to the nearest accepted", layout={"width": "auto"})

    def verdict() -> Verdict:
        sizes = snapshot.hints | {name: slider.value for name, slider in sliders.items()}
        return Verdict(ledger, sizes, snapshot)

    def reachable(now: Verdict) -> bool:
        moved = {n for n, value in (now.nearest or {}).items() if value != now.values[n]}
        return bool(moved) and moved <= sliders.keys()

    def refresh(change: object = None) -> None:
        now = verdict()
        view.value, jump.disabled = _state(ledger, provenance, now), not reachable(now)

    def go_to_nearest(button: object) -> None:
        nearest = verdict().nearest or {}
        for name in nearest.keys() & sliders.keys():
            slider, value = sliders[name], nearest[name]
            slider.min, slider.max = min(slider.min, value), max(slider.max, value)
            slider.value = value

    for slider in sliders.values():
        slider.observe(refresh, "value")
    jump.on_click(go_to_nearest)
    refresh()
    return ipywidgets.VBox([*sliders.values(), ipywidgets.HBox([jump]), view])


def _state(ledger: Ledger, provenance: Provenance, verdict: Verdict) -> Html:
    evaluate, rows = Evaluator(verdict.values), []
    marks = {False: tag("b.bad", "✗ fails"), True: tag("span.good", "✓ holds")}
    entries = [entry for entry in ledger.entries if entry.role is not Role.INVARIANT]
    for entry in sorted(entries, key=lambda entry: evaluate(entry.predicate) is not False):
        holds = evaluate(entry.predicate)
        mark = faint("not known") if holds is None else marks[bool(holds)]
        where = faint(short_places([place(entry.location)]))
        rows.append([mark, code(shortened(show(entry.predicate), 200)), faint(entry.kind), where])

    def sized(shape: Sequence[Any]) -> Content:
        # Past a failing guard the program takes another path, where these formulas do not hold.
        if not verdict.accepted:
            return faint("refused")
        sizes = [evaluate(size._node) if isinstance(size, SymInt) else size for size in shape]
        known = [old if new is None else new for old, new in zip(shape, sizes, strict=True)]
        return tag("b", code(shape_text(known)))

    shapes = [[n, code(shape_text(s)), sized(s)] for n, s in labelled_shapes(provenance)]
    modules = [
        [printable(path), code(shape_text(shape)), sized(shape)]
        for path, _, outputs in provenance.modules[:_SHOWN_MODULES]
        for shape in outputs
        if path
    ]
    by_module = fold("By module", table((), modules, len(modules))) if modules else None
    guards = section("Guards", table((), rows, _SHOWN_GUARDS, "guard"))
    details = [guards, section("Shapes", table((), shapes), by_module)]
    return joined([verdict._repr_html_(), tag("div.symshape.mathjax_ignore", details)])
