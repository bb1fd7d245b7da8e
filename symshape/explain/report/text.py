"""A report as text. Long lists are cut, and say by how much."""

from collections.abc import Iterable, Iterator
from math import inf
from textwrap import indent

from symshape.display.sources import asked_by, short_places
from symshape.display.text import aligned, counted, cut, listing, shortened
from symshape.explain.report.findings import Findings, ModuleShapes, Stated

_MAX_ROWS, _MAX_PER_LINE, _MAX_MODULES = 20, 6, 12
_MAX_CONDITION = 200


def headline(findings: Findings) -> str:
    total, needed = findings.recorded_guards, len(findings.guards)
    if not total:
        return "No guards"
    if not findings.proved_minimal:
        return f"{counted(total, 'guard')}, of which at most {needed:,} matter"
    return counted(total, "guard") + (f", of which {needed:,} needed" if needed < total else "")


def by_line(conditions: Iterable[Stated]) -> list[list[Stated]]:
    lines: dict[str, list[Stated]] = {}
    for stated in conditions:
        lines.setdefault(stated.place, []).append(stated)
    return list(lines.values())


def legend(conditions: Iterable[Stated]) -> list[str]:
    """What each kind among these means."""
    kinds = {
        stated.kind or "guard": stated.consequence for stated in conditions if stated.consequence
    }
    return [f"If a {kind} is the first to fail, {then}." for kind, then in sorted(kinds.items())]


def report_text(findings: Findings) -> str:
    pinned = [
        f"{name} is declared symbolic, but pinned to {value} by "
        + listing([f"{_condition(guard)} at {guard.place}" for guard in by])
        + f"\n  {advice}" * bool(advice)
        for name, value, by, advice in findings.pinned
    ]
    symbols = [
        [
            symbol.name,
            symbol.accepted,
            "data-dependent" if symbol.example is None else f"example {symbol.example}",
            short_places(symbol.decided_at),
        ]
        for symbol in findings.symbols
    ]
    relations = [shortened(relation, _MAX_CONDITION) for relation in findings.relations]
    together = [f"with {listing(relations)}"] if relations else []
    implied = [_condition(guard) for guard in findings.implied_by_declarations]
    declared = [f"The declarations imply {listing(implied)}"] if implied else []
    sections = {
        "Notes": cut(findings.notes, _MAX_ROWS, "note"),
        "Pinned": cut(pinned, _MAX_ROWS, "symbol"),
        "Accepted sizes": [*cut(aligned(symbols), _MAX_ROWS, "symbol"), *together],
        headline(findings): [*_lines(findings.guards), *declared],
        "Assumptions": _lines(findings.assumptions),
        "Runtime asserts": _lines(findings.runtime_asserts),
        "What would fix it": [f"# {fix.effect}\n{fix.code}" for fix in findings.fixes],
        "Shapes": cut(aligned(findings.shapes), _MAX_ROWS, "tensor"),
        "Modules": _modules(findings.modules),
    }
    return "\n\n".join(
        "\n".join([title, *[indent(line, "  ") for line in lines]])
        for title, lines in sections.items()
        if lines or title == headline(findings)
    )


def _condition(stated: Stated) -> str:
    return shortened(stated.condition, _MAX_CONDITION)


def _lines(conditions: list[Stated]) -> list[str]:
    groups = by_line(conditions)
    # However the guards fall on lines, the section keeps to about a screen.
    per_line = _MAX_PER_LINE if len(groups) <= _MAX_ROWS // 2 else 2
    lines = ["\n".join(_line(group, per_line)) for group in groups]
    return [*cut(lines, _MAX_ROWS, "line"), *legend(conditions)]


def _line(group: list[Stated], shown: int) -> Iterator[str]:
    yield f"{group[0].place}  {group[0].source}".rstrip()
    rows = []
    for item in group:
        implied = [
            _condition(other) + f" (a {other.kind})" * (other.kind not in (item.kind, None))
            for other in item.implies
        ]
        verb = "helps imply" if any(other.together_with for other in item.implies) else "implies"
        named = listing(implied) if 0 < len(implied) <= 3 else f"{len(implied):,} others"
        notes = [asked_by(item.module, item.operation), f"{verb} {named}" if implied else ""]
        rows.append([_condition(item), "; ".join(filter(None, [item.kind, *notes]))])
    yield from (f"  {row}" for row in cut(aligned(rows), shown, "condition"))


def _modules(modules: list[ModuleShapes]) -> list[str]:
    """The outermost levels that fit. The page has them all."""
    inner = [module for module in modules if module.path]
    depths = sorted(module.path.count(".") for module in inner)
    too_deep = depths[_MAX_MODULES] if len(depths) > _MAX_MODULES else inf
    shown = [m for m in inner if m.path.count(".") < too_deep] or inner[:_MAX_MODULES]
    lines = aligned([[module.path, module.kind, ", ".join(module.shapes)] for module in shown])
    hidden = len(inner) - len(shown)
    return lines + [f"... and {counted(hidden, 'more call')}, in the HTML report"] * bool(hidden)
