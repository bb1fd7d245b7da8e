"""`record_compiles`: an environment for each compilation, and why the earlier ones did not do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Symbol
from symshape.algebra.printing import show
from symshape.assisting import sources
from symshape.assisting.importing import EnvDraft
from symshape.bridge.internals.compilations import CompiledFrame, watched_by
from symshape.bridge.internals.records import NOWHERE
from symshape.display.sources import source as source_line
from symshape.display.text import counted, listing
from symshape.env.shape_env import ShapeEnv
from symshape.errors import SymshapeError
from symshape.ledger.entries import Entry, Role
from symshape.ledger.ledger import describe_bounds
from symshape.ledger.location import Location
from symshape.regions.region import Snapshot
from symshape.regions.words import describe


class Compilation:
    """One graph that `torch.compile` made. `id` is its name in torch's logs, such as "0/2".

    `function` and `location` say what was compiled.
    """

    def __init__(self, compiled: CompiledFrame, earlier: dict[str, "Compilation"]) -> None:
        self.id, self.function, self.location = compiled[:3]
        self._record, self._misses = compiled.record, compiled.misses
        self._earlier = {identity: earlier.get(identity) for identity in compiled.misses}

    @property
    def env(self) -> ShapeEnv:
        """Its symbols and guards, as `from_torch` gives them."""
        return self._draft.env

    @cached_property
    def reasons(self) -> dict[str, str]:
        """For each earlier compilation of the function, latest first, why it did not serve."""
        found = {}
        for identity in sorted(self._misses, key=lambda text: (len(text), text), reverse=True):
            earlier, example = self._earlier[identity], self._record.example
            ours = None if earlier is None else next(earlier._objections(example), None)
            found[identity] = ours or _in_plain_words(self._misses[identity], example)
        return found

    def __repr__(self) -> str:
        head = f"{self.id} {self.function} ({self.location})"
        if not self.reasons:
            return f"{head}: first compilation"
        why = [f"  not {identity}: {reason}" for identity, reason in self.reasons.items()]
        return "\n".join([f"{head}: recompiled", *why])

    @cached_property
    def _draft(self) -> EnvDraft:
        return EnvDraft(self._record)

    def _objections(self, sizes: dict[str, int]) -> Iterator[str]:
        """What this compilation has against a call with these sizes."""
        draft, record = self._draft, self._record
        places, values = dict[Symbol, str](), dict[str, int]()
        for variable in record.variables:
            symbol = draft.symbols[variable.name].atom if variable.name in draft.symbols else None
            if isinstance(symbol, Symbol) and variable.source in sizes:
                assert variable.source is not None
                places[symbol] = sources.spelling(variable.source)
                values[symbol.name] = sizes[variable.source]
        for source, expression in record.sizes.items():
            try:
                expected = draft.size(expression)
            except SymshapeError:
                continue
            if source in sizes:
                yield from _mismatch(
                    sources.spelling(source), expected, sizes[source], places, values
                )
        for symbol, place in places.items():
            value = values[symbol.name]
            if value in (0, 1) and symbol.low == 2:
                yield f"{place} is {value}, and torch compiles sizes of 0 and 1 apart from the rest"
            elif not symbol.admits(value):
                yield f"{place} is {value}, outside the declared {describe_bounds(symbol)}"
        known, evaluate = sum(symbol.symbols for symbol in places), Evaluator(values)
        for entry in draft.ledger.entries:
            answerable = entry.role is Role.GUARD and not entry.predicate.symbols & ~known
            if answerable and evaluate(entry.predicate) is False:
                yield self._broken_guard(entry, places, values)

    def _broken_guard(self, entry: Entry, places: dict[Symbol, str], values: dict[str, int]) -> str:
        symbols = entry.predicate.algebra.symbols_in(entry.predicate.symbols)
        now = listing([f"{places[symbol]} is {values[symbol.name]}" for symbol in symbols])
        spelled = {symbol.name: places[symbol] for symbol in symbols}
        needs = re.sub(r"\w+", lambda word: spelled.get(word[0], word[0]), show(entry.predicate))
        needs = f"only for {needs}"
        if len(symbols) == 1:
            snapshot = Snapshot(self._draft.ledger)
            region = snapshot.where([snapshot.copy(entry.predicate)])
            allowed = region.own_values(snapshot.symbols[symbols[0].name])
            if allowed.exact:
                needs = f"only for {describe(allowed.sure).removeprefix('only ')}"
        return f"{now}, but that graph is {needs}{_because_of(entry.location)}"


def _mismatch(
    place: str, expected: Expr, size: int, places: dict[Symbol, str], values: dict[str, int]
) -> Iterator[str]:
    """Sizes that never became a guard: fixed ones, and those that torch gave one symbol."""
    symbol = expected.atom
    if expected.value not in (None, size):
        yield f"{place} is {size}, but was fixed at {expected.value}"
    elif isinstance(symbol, Symbol) and values.get(symbol.name, size) != size:
        yield (
            f"{place} is {size} and {places[symbol]} is {values[symbol.name]}, but they were equal "
            "at first, so torch took them for one size"
        )


def _because_of(location: Location) -> str:
    if location == NOWHERE:
        return ""
    return f", because of {location}: {source_line(location)}".removesuffix(": ")


def _in_plain_words(reason: str, sizes: dict[str, int]) -> str:
    """torch's own reason, for what is no size or was compiled before the recording began."""
    test = reason.partition("\n")[0].partition("  # ")[0].strip()
    spelled = {sources.spelling(source): size for source, size in sizes.items()}
    if (fixed := re.fullmatch(r"(.+) == (-?\d+)", test)) and fixed[1] in spelled:
        return f"{fixed[1]} is {spelled[fixed[1]]}, but was fixed at {fixed[2]}"
    if typed := re.fullmatch(r"___check_type_id\((.+), \d+\), type=<class '(.+)'>", test):
        return f"{typed[1]} is no longer of type {typed[2]}"
    if same := re.match(r"___check_obj_id\((.+), \d+\)", test):
        return f"{same[1]} is another object"
    if changed := re.fullmatch(r"GLOBAL_STATE changed: (.+)", test):
        return f"a global setting has changed: {changed[1]}"
    in_words = test.startswith(("tensor '", "BACKEND_MATCH", "Duplicate", "Unexpected"))
    return test if in_words else f"{test} no longer holds"


class Compilations(list[Compilation]):
    """The graphs that `torch.compile` made. In the order in which they were made."""

    def __repr__(self) -> str:
        again = sum(bool(compilation.reasons) for compilation in self)
        head = f"{counted(len(self), 'compilation')}, with {counted(again, 'recompile')}"
        return "\n".join([head, *map(repr, self)])


@contextmanager
def record_compiles() -> Iterator[Compilations]:
    """Record what `torch.compile` compiles within the block, in this thread. It changes nothing."""
    compilations, latest = Compilations(), dict[str, Compilation]()

    def add(compiled: CompiledFrame) -> None:
        latest[compiled.identity] = Compilation(compiled, latest)
        compilations.append(latest[compiled.identity])

    with watched_by(add):
        yield compilations
