"""A report as HTML. It opens on a screen or two, and the rest is folded."""

from dataclasses import dataclass, field

from symshape.display.markup import (
    Content,
    Html,
    code,
    faint,
    first_few,
    fold,
    joined,
    panel,
    section,
    table,
    tag,
)
from symshape.display.sources import asked_by, short_places
from symshape.display.text import counted, listing, shortened
from symshape.explain.reasons import fixes_html
from symshape.explain.report.findings import (
    Findings,
    ModuleShapes,
    Pinned,
    Stated,
    SymbolFinding,
)
from symshape.explain.report.text import by_line, headline, legend

_MAX_SYMBOLS, _MAX_LINES, _MAX_PER_LINE, _MAX_ALERTS = 12, 10, 6, 4
_MAX_CONDITION, _MAX_MODULE_CALLS, _MAX_MODULE_DEPTH = 400, 5000, 24


def report_html(findings: Findings) -> Html:
    symbols = list(map(_symbol, findings.symbols))
    headers = ("symbol", "accepted", "example", "declared", "decided at")
    relations = [tag("div", faint("with "), _formula(text)) for text in findings.relations]
    implied = findings.implied_by_declarations
    shapes = [[label, code(shape)] for label, shape in findings.shapes]
    return panel(
        "Accepted sizes",
        first_few([tag("div.alert", note) for note in findings.notes], _MAX_ALERTS, "note"),
        first_few(list(map(_alert, findings.pinned)), _MAX_ALERTS, "pinned symbol"),
        table(headers, symbols, _MAX_SYMBOLS, "symbol") or faint("There are no symbols."),
        first_few(relations, _MAX_PER_LINE, "relation"),
        tag("div.heading", headline(findings)),
        _lines(findings.guards),
        _redundant(f"{len(implied):,} implied by the declarations", implied),
        section("Assumptions", _lines(findings.assumptions)),
        section("Runtime asserts", _lines(findings.runtime_asserts)),
        fixes_html(findings.fixes),
        section("Shapes", table((), shapes, _MAX_LINES, "tensor"), _modules(findings.modules)),
    )


def _formula(text: str) -> Html:
    return code(shortened(text, _MAX_CONDITION))


def _alert(pinned: Pinned) -> Html:
    causes = [
        tag("div", _formula(guard.condition), faint(f" at {guard.place} "), code(guard.source))
        for guard in pinned.by
    ]
    warning = tag("b", f"{pinned.name} is declared symbolic, but pinned to {pinned.value}")
    return tag("div.alert", warning, first_few(causes, _MAX_ALERTS, "guard"), pinned.advice)


def _symbol(symbol: SymbolFinding) -> list[Content]:
    return [
        code(symbol.name),
        tag("b" if symbol.exact else "span", symbol.accepted),
        faint("from data") if symbol.example is None else symbol.example,
        symbol.declared,
        faint(short_places(symbol.decided_at)),
    ]


def _lines(conditions: list[Stated]) -> Html:
    groups = by_line(conditions)
    # However the guards fall on lines, the section keeps to about a screen.
    per_line = _MAX_PER_LINE if len(conditions) <= 3 * _MAX_LINES else 2
    rows = [
        [
            [tag("div.faint", group[0].place), code(group[0].source)],
            first_few(list(map(_stated, group)), per_line, "condition"),
        ]
        for group in groups
    ]
    notes = [tag("div.faint", note) for note in legend(conditions)]
    return joined([table((), rows, _MAX_LINES, "line"), notes])


def _stated(item: Stated) -> Html:
    jointly = any(other.together_with for other in item.implies)
    summary = f"{'helps imply' if jointly else 'implies'} {counted(len(item.implies), 'other')}"
    asker = faint(" ", item.kind, " ", asked_by(item.module, item.operation))
    return tag("div", _formula(item.condition), asker, _redundant(summary, list(item.implies)))


def _redundant(summary: str, guards: list[Stated]) -> Html | None:
    def row(guard: Stated) -> Html:
        others = [shortened(other, _MAX_CONDITION) for other in guard.together_with]
        notes = [guard.kind or "", guard.place, asked_by(guard.module, guard.operation)]
        notes.append(f"given also {listing(others)}" if others else "")
        return tag(
            "div.nested",
            [_formula(guard.condition), faint(" ", " ".join(notes).strip())],
            title=guard.source,
        )

    return fold(summary, first_few(list(map(row, guards)), 12, "guard")) if guards else None


@dataclass
class _Module:
    """One level of the tree of modules."""

    calls: dict[tuple[str, ...], None] = field(default_factory=dict)  # a class, then its shapes
    children: dict[str, "_Module"] = field(default_factory=dict)


def _modules(modules: list[ModuleShapes]) -> Html | None:
    root = _Module()
    for path, kind, shapes in modules[:_MAX_MODULE_CALLS]:
        module = root
        for name in path.split(".", _MAX_MODULE_DEPTH) if path else ():
            module = module.children.setdefault(name, _Module())
        module.calls[(kind, *shapes)] = None
    if not root.children:
        return None
    shown = min(len(modules), _MAX_MODULE_CALLS)
    which = f"{'the first ' if shown < len(modules) else ''}{counted(shown, 'module call')}"
    return fold(f"The shapes from {which}", _children(root))


def _children(parent: _Module) -> list[Html]:
    items = []
    for name, module in parent.children.items():
        calls = [[faint(f" {kind} "), code(", ".join(shapes))] for kind, *shapes in module.calls]
        label = [tag("b", name), calls]
        item = fold(label, _children(module)) if module.children else label
        items.append(tag("div.nested", item))
    return items
