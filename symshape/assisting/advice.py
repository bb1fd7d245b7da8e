"""The text that is added to torch's two errors."""

import linecache
from collections.abc import Iterator
from itertools import islice
from typing import Any

from symshape.algebra import logic
from symshape.algebra.arithmetic import shift
from symshape.algebra.nodes import Expr, Predicate
from symshape.algebra.printing import show
from symshape.assisting import conversions, translation
from symshape.assisting.answers import Knowledge
from symshape.assisting.mirror import Mirror
from symshape.assisting.review import GuardReview
from symshape.bridge.internals import lines, shape_envs, wording
from symshape.bridge.internals.records import NOWHERE
from symshape.display.text import counted, describe_point, listing, shortened
from symshape.errors import SymshapeError
from symshape.explain.accepted import Accepted, accepted
from symshape.explain.proofs import prove
from symshape.explain.report.dims import export_dims
from symshape.ledger.location import Location
from symshape.prover.solver.premises import connected
from symshape.regions.projection import project
from symshape.regions.region import Snapshot

_MAX_SHOWN = 5
_MAX_WIDTH = 300
_MAX_CASES = 4


def about_guards(review: GuardReview) -> str:
    """For "Constraints violated". This uses up the review: it learns the refused guards."""
    mirror, ledger = review.mirror, review.mirror.ledger
    if review.miswritten:
        condition, location = review.miswritten[0]
        head = "symshape proved nothing, since torch recorded a guard that its own example breaks:"
        return "\n".join([head, f"  {_cut(mirror.text(condition))}", *_line(location)])
    blocks, involved = list[list[str]](), 0
    fixed_by_example = about_example(mirror)
    # Narrower `Dim`s are no fix where an edit would keep the declared ones.
    editable = bool(fixed_by_example)
    for (condition, location), holds, edit in review.refused:
        # Each is broken at sizes that pass those before it, so that a run gets as far as its line.
        proof = prove(ledger, holds) if len(blocks) < _MAX_SHOWN else None
        if ledger.prover.proves(holds) if proof is None else proof.holds:
            continue
        point = proof is not None and proof.counterexample
        verdict = "no proof was found, and no sizes that break it"
        if point:
            verdict = f"smallest sizes that break it: {_at(mirror, point, holds)}"
        theirs, ours = mirror.text(condition), show(ledger.prover.simplify(holds))
        shorter = [f"    that is, {ours}"] if holds.symbols and len(ours) < len(theirs) // 2 else []
        blocks.append([f"  {_cut(theirs)}", *shorter, *_line(location), f"    {verdict}"])
        if edit:
            blocks[-1].append(f"    {edit}")
            editable = True
        involved |= holds.symbols
        translation.record(ledger, list(logic.conjuncts(holds)), location)
    text = fixed_by_example
    if review.proved:
        text.append(f"symshape proved {counted(len(review.proved), 'guard')} that torch could not.")
    if blocks:
        text.append(f"symshape: the declared sizes do not ensure {counted(len(blocks), 'guard')}:")
        text += [line for block in blocks[:_MAX_SHOWN] for line in block]
        text += [f"  and {len(blocks) - _MAX_SHOWN} more"] * (len(blocks) > _MAX_SHOWN)
    if review.untranslated:
        count, (first, location) = len(review.untranslated), review.untranslated[0]
        text.append(f"symshape cannot translate {counted(count, 'guard')}, left to torch. One is:")
        text += [f"  {_cut(str(first))}", *_line(location)]
    elif blocks:
        text += _sizes_that_work(mirror, involved)
        if review.exporting and not editable and (fix := export_dims(Snapshot(ledger))):
            text.append(f"Verified fix ({fix.effect.removeprefix('for torch.export, ')}):")
            text += [f"  {part}" for part in fix.parts]
    return "\n".join(text)


def about_example(mirror: Mirror) -> list[str]:
    """For a dynamic size that is 0 or 1 in the example."""
    sizes = [f"{name} is {size}" for name, size in mirror.fixed_by_example().items()]
    if not sizes:
        return []
    return [
        f"symshape: in the example, {listing(sizes)}. torch takes a size of 0 or 1 for a constant.",
        "  Give an example in which each dynamic size is 2 or more, and keep the declared range.",
    ]


def about_spec(shape_env: Any) -> str:
    """For a `ShapesSpec` whose variables cannot all vary."""
    text = []
    for name, value, location in shape_envs.pinned_spec_variables(shape_env):
        text += [f"symshape: the program would run only at {name}={value}", *_line(location)]
    return "\n".join(text)


def _sizes_that_work(mirror: Mirror, involved: int) -> Iterator[str]:
    yield "Sizes that work with this trace:"
    for symbol in mirror.ledger.algebra.symbols_in(involved):
        places = [mirror.spelling(s) for s, image in mirror.images.items() if image is symbol.expr]
        place = f" ({places[0]})" if places and places[0] != symbol.name else ""
        yield f"  {symbol.name}{place}: {accepted(mirror.ledger, symbol.name)}"


def about_data(knowledge: Knowledge, shape_env: Any, question: Any) -> str:
    """For "Could not guard on data-dependent expression", and for its like about an integer."""
    mirror, location = knowledge.mirror, lines.current_line()
    try:
        node, defined = mirror.translate(shape_env, question)
    except SymshapeError:
        node = None
    edit = conversions.edit() if shape_envs.asks_for_a_number(question) else None
    if not isinstance(node, (Expr, Predicate)):
        text = ["symshape cannot translate this, and left it to torch.", *_line(location)]
        return "\n".join(text + [f"    {edit}"] * bool(edit))
    names = _Names(mirror, wording.local_names())
    text = [f"symshape: what the program has stated does not settle {_cut(names.of(question))}"]
    text += _line(location)
    text += names.legend(node.symbols)
    if not mirror.ledger.prover.proves(defined):
        point = knowledge.example(logic.negate(defined))
        text += [f"    it divides by zero at {_at(mirror, point, defined)}"] if point else []
    if edit:
        return "\n".join([*text, f"    {edit}"])
    outcomes, checks = list(islice(knowledge.outcomes(node, defined), _MAX_CASES + 1)), []
    if len(outcomes) > _MAX_CASES:
        assert isinstance(node, Expr)
        return "\n".join([*text, *_about_a_number(mirror, node, _cut(names.of(question)))])
    declared = [  # as by a `ShapesSpec`. A check that leaves one a single value is no fix.
        size
        for theirs, size in mirror.images.items()
        if size.symbols & node.symbols and shape_envs.is_spec_variable(shape_env, theirs)
    ]
    useless = list(_useless_cases(mirror, shape_env, node.symbols))
    for answer, holds, point in outcomes:
        word = str(answer).lower()
        text.append(f"    smallest values that make it {word}: {_at(mirror, point, holds)}")
        with mirror.ledger.assuming(holds):
            settled = knowledge.settle(node, thorough=False) == answer
            text += _values_for(mirror, node, word)
            pins = any(mirror.ledger.prover.only_value(size) is not None for size in declared)
            usable = settled and not pins and not any(prove(mirror.ledger, c) for c in useless)
        if usable:
            claim = names.of(shape_envs.claim(question, answer))
            checks.append(f"  torch._check({wording.without_branches(claim)})")
    if checks:
        text.append("Verified fix: state the case that holds for your data, before that line:")
    return "\n".join(text + checks)


def _about_a_number(mirror: Mirror, node: Expr, name: str) -> list[str]:
    """With this many cases, a check for one of them would be picked at random."""
    low, high = ("any" if end is None else end for end in mirror.ledger.prover.bounds(node).ends)
    return [
        f"    its least and greatest values: {low} and {high}",
        f"That line needs {name} as a plain number, as a Python loop or a list does.",
        "Write it with tensor operations. If the number never changes, state it with torch._check.",
    ]


def _useless_cases(mirror: Mirror, shape_env: Any, symbols: int) -> Iterator[Predicate]:
    """That a length is 0 or 1, and that any value but a flag is 0: it may be used as a length."""
    for theirs, value in mirror.images.items():
        if value.symbols & symbols:
            tiny = logic.any_of(logic.zero(value), logic.zero(shift(value, -1)))
            if shape_envs.is_length(shape_env, theirs):
                yield tiny
            elif not prove(mirror.ledger, tiny).holds:
                yield logic.zero(value)


def _values_for(mirror: Mirror, node: Expr | Predicate, word: str) -> Iterator[str]:
    """Where the question is about one symbol, all of its values that give the supposed answer."""
    symbols = node.algebra.symbols_in(node.symbols)
    if len(symbols) == 1:
        snapshot = Snapshot(mirror.ledger, scoped=True)
        symbol = snapshot.symbols[symbols[0].name]
        values = Accepted(snapshot, symbol, project(snapshot.region, symbol))
        yield f"      all values of {symbols[0].name} that do: {values.words}"


class _Names:
    """Writes a question as the code at its line could."""

    def __init__(self, mirror: Mirror, local: dict[Any, str]) -> None:
        self._mirror, self._local = mirror, local

    def of(self, expression: Any) -> str:
        return wording.python_text(expression, self._name)

    def _name(self, part: Any) -> str | None:
        if part in self._local or part not in self._mirror.images:
            return self._local.get(part)
        return self._mirror.spelling(part) or show(self._mirror.images[part])

    def legend(self, symbols: int) -> Iterator[str]:
        for theirs, image in self._mirror.images.items():
            if image.symbols & symbols:
                ours, name = show(image), self._name(theirs)
                made = self._mirror.variables[theirs].location
                origin = [] if made == NOWHERE else [f"read from data at {made}"]
                if facts := [name] * (name not in (ours, None)) + origin:
                    yield f"    {ours} is {', '.join(map(str, facts))}"


def _at(mirror: Mirror, point: dict[str, int], condition: Predicate) -> str:
    """The values of the symbols that bear on a condition."""
    ledger, symbols = mirror.ledger, condition.symbols
    for fact in connected([entry.predicate for entry in ledger.entries], symbols):
        symbols |= fact.symbols
    return describe_point({s.name: point[s.name] for s in ledger.algebra.symbols_in(symbols)})


def _line(location: Location) -> list[str]:
    if location == NOWHERE:
        return []
    return [f"    at {location}: {_cut(linecache.getline(*location).strip())}".removesuffix(": ")]


def _cut(text: str) -> str:
    return shortened(text, _MAX_WIDTH)
