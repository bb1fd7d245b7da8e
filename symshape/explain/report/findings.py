"""All that a report says, as plain data. The text, the page and the JSON are views of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from symshape.algebra import logic
from symshape.algebra.arithmetic import shift
from symshape.algebra.nodes import Symbol
from symshape.algebra.printing import show
from symshape.display.sources import place, source
from symshape.display.text import printable, shape_text
from symshape.explain.accepted import Accepted
from symshape.explain.fixes import Fix, assumptions_for_guards
from symshape.explain.provenance import Provenance
from symshape.explain.report.dims import export_dims
from symshape.ledger.entries import Kind, Role
from symshape.ledger.location import Location
from symshape.ledger.ragged import RaggedDim
from symshape.ledger.values import SymInt
from symshape.prover.solver.premises import connected
from symshape.regions.implication import Judge
from symshape.regions.integer_sets import IntegerSet
from symshape.regions.minimal import Minimal, declared
from symshape.regions.projection import project
from symshape.regions.region import Estimate, Snapshot, declared_range
from symshape.regions.relations import plain_relations
from symshape.regions.words import describe

# Relations are followed for this many symbols, among at most this many that are tied together.
_MAX_PROJECTED, _MAX_RELATED = 32, 12
_SIZES = (int, SymInt, RaggedDim)


class Stated(NamedTuple):
    """A guard, an assumption or a runtime assert, and who asked for it."""

    condition: str
    place: str
    source: str
    module: str
    operation: str
    kind: Kind | None
    consequence: str  # of being the first to fail
    implies: tuple["Stated", ...] = ()  # the redundant guards that are folded under it
    together_with: tuple[str, ...] = ()  # for such a guard, what else it takes to imply it


class SymbolFinding(NamedTuple):
    """The accepted values of one symbol, in words, and the lines that decided them."""

    name: str
    example: int | None
    declared: str
    accepted: str
    exact: bool
    decided_at: list[str]


class Pinned(NamedTuple):
    """A symbol that guards hold to one value."""

    name: str
    value: int
    by: list[Stated]
    advice: str = ""


class ModuleShapes(NamedTuple):
    """The shapes that one call of a module returned."""

    path: str
    kind: str
    shapes: list[str]


class Findings(NamedTuple):
    """A whole report. Its fields are the keys of `Report.as_dict`."""

    pinned: list[Pinned]
    symbols: list[SymbolFinding]
    relations: list[str]
    recorded_guards: int
    guards: list[Stated]
    proved_minimal: bool
    implied_by_declarations: list[Stated]
    assumptions: list[Stated]
    runtime_asserts: list[Stated]
    fixes: list[Fix]
    shapes: list[tuple[str, str]]
    modules: list[ModuleShapes]
    notes: Sequence[str] = ()


def investigate(snapshot: Snapshot, provenance: Provenance, minimal: Minimal) -> Findings:
    entries, places, lines = snapshot.entries, dict[Location, str](), dict[Location, str]()
    for location in {entry.location for entry in entries}:
        places[location], lines[location] = place(location), source(location)
    stated = [
        Stated(
            show(entry.predicate),
            places[entry.location],
            lines[entry.location],
            printable(entry.origin.module),
            printable(entry.origin.operation or ""),
            entry.kind,
            entry.consequence,
        )
        for entry in entries
    ]
    folded: dict[int | None, list[Stated]] = {}
    for index, reasons in sorted(minimal.implied_by.items()):
        others = tuple(stated[reason].condition for reason in reasons[:-1])
        folded.setdefault(max(reasons, default=None), []).append(
            stated[index]._replace(together_with=others)
        )

    def in_role(role: Role) -> list[int]:
        return [index for index, entry in enumerate(entries) if entry.role is role]

    deciding: dict[Symbol, dict[str, None]] = {symbol: {} for symbol in snapshot.symbols.values()}
    for index in sorted([*minimal.kept, *in_role(Role.ASSUMPTION), *in_role(Role.RUNTIME_ASSERT)]):
        for symbol in snapshot.algebra.symbols_in(snapshot.conditions[index].symbols):
            deciding[symbol][stated[index].place] = None
    estimates = dict(_estimates(snapshot))
    symbols = [
        SymbolFinding(
            name=name,
            example=snapshot.hints.get(name),
            declared=describe(IntegerSet([declared_range(symbol)])),
            accepted=Accepted(snapshot, symbol, estimates[symbol]).words,
            exact=estimates[symbol].exact,
            decided_at=list(deciding[symbol]),
        )
        for name, symbol in snapshot.symbols.items()
    ]
    # What ties a ragged dimension's companions together is no news to anyone.
    invariants = {snapshot.conditions[index] for index in in_role(Role.INVARIANT)}
    relations = [r for part in snapshot.region.parts for r in plain_relations(snapshot, part)]
    dims = export_dims(snapshot) if minimal.kept and provenance.is_torch else None
    fixes = [assumptions_for_guards(snapshot, minimal), dims]
    return Findings(
        pinned=list(_pinned(snapshot, minimal, estimates, stated)),
        symbols=symbols,
        relations=[show(relation) for relation in relations if relation not in invariants],
        recorded_guards=len(in_role(Role.GUARD)),
        guards=[stated[i]._replace(implies=tuple(folded.get(i, ()))) for i in minimal.kept],
        proved_minimal=minimal.proved_minimal,
        implied_by_declarations=folded.get(None, []),
        assumptions=[stated[index] for index in in_role(Role.ASSUMPTION)],
        runtime_asserts=[stated[index] for index in in_role(Role.RUNTIME_ASSERT)],
        fixes=[fix for fix in fixes if fix],
        shapes=[(label, shape_text(shape)) for label, shape in labelled_shapes(provenance)],
        modules=[
            ModuleShapes(printable(path), printable(kind), list(map(shape_text, shapes)))
            for path, kind, shapes in provenance.modules
        ],
        notes=list(map(printable, provenance.notes)),
    )


def _estimates(snapshot: Snapshot) -> Iterator[tuple[Symbol, Estimate]]:
    region, projected = snapshot.region, 0
    for part in region.parts:
        for symbol in part.symbols:
            related = len(part.symbols) > 1
            if related and (projected == _MAX_PROJECTED or len(part.symbols) > _MAX_RELATED):
                yield symbol, Estimate(IntegerSet(), part.own_values(symbol).possible)
            else:
                projected += related
                yield symbol, project(region, symbol)


def _pinned(
    snapshot: Snapshot,
    minimal: Minimal,
    estimates: Mapping[Symbol, Estimate],
    stated: list[Stated],
) -> Iterator[Pinned]:
    """Symbols that the declarations leave free, and that guards hold to the example's value."""
    judge, kept = Judge(snapshot), {snapshot.conditions[index]: index for index in minimal.kept}
    with judge.given(declared(snapshot)):
        for name, hint in snapshot.hints.items():
            symbol = snapshot.symbols[name]
            if estimates[symbol].possible.size == 1:
                suspects = connected([*kept, *declared(snapshot)], symbol.symbols)
                claim = logic.zero(shift(symbol.expr, -hint))
                if culprits := judge.support(claim, [c for c in suspects if c in kept]):
                    indices = [kept[culprit] for culprit in culprits]
                    advice = dict.fromkeys(snapshot.entries[index].advice for index in indices)
                    words = printable(" ".join(filter(None, advice)))
                    yield Pinned(name, hint, [stated[index] for index in indices], words)


def labelled_shapes(provenance: Provenance) -> list[tuple[str, Any]]:
    """The shape of each input, and of each tensor in the result."""
    found, pending = list(provenance.inputs), [("result", provenance.output)]
    while pending:
        label, value = pending.pop()
        if isinstance(value, Mapping):
            pending += [(f"{label}[{key!r}]", item) for key, item in value.items()][::-1]
        elif isinstance(value, tuple) and all(isinstance(size, _SIZES) for size in value):
            found.append((label, value))
        elif isinstance(value, (tuple, list)):
            pending += [(f"{label}[{index}]", item) for index, item in enumerate(value)][::-1]
        elif hasattr(value, "__dict__"):
            pending += [(f"{label}.{key}", item) for key, item in vars(value).items()][::-1]
    return [(printable(label), shape) for label, shape in found]
