"""Whether a run at given sizes would have gone the way that a ledger records."""

from collections.abc import Mapping
from numbers import Integral

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Algebra, Symbol
from symshape.algebra.printing import show
from symshape.algebra.substitution import Copier
from symshape.errors import InputError
from symshape.ledger.entries import Entry, Role
from symshape.ledger.ledger import Ledger, describe_bounds
from symshape.prover.knowledge.facts import Contradiction
from symshape.prover.learning import learn
from symshape.prover.prover import Prover


def plain_integer(value: object, what: str) -> int:
    if type(value) is int or isinstance(value, Integral):  # the second test is slow
        return int(value)
    raise InputError(f"{what} must be an int, got {type(value).__name__} {value!r}")


def plain_values(values: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(values, Mapping):
        raise InputError(f"values must map names to ints, got {type(values).__name__}")
    return {name: plain_integer(value, f"the value of {name}") for name, value in values.items()}


def first_broken(ledger: Ledger, values: Mapping[str, int]) -> Symbol | Entry | None:
    """The first symbol whose bounds `values` break, or else the first entry; None if accepted."""
    values, given = plain_values(values), 0
    for name in values:
        given |= ledger.lookup(name).symbols
    _require_backed_symbols(ledger, given)
    for name, value in values.items():
        if not ledger.symbols[name].admits(value):
            return ledger.symbols[name]
    evaluate, on_data = Evaluator(values), []
    for entry in ledger.entries:
        if entry.predicate.symbols & ~given:
            on_data.append(entry)
        elif not evaluate(entry.predicate):
            return entry
    return _unsatisfiable(on_data, values) if on_data else None


def describe_broken(broken: Symbol | Entry, values: Mapping[str, int]) -> str:
    if isinstance(broken, Symbol):
        bounds = describe_bounds(broken)
        return f"{broken.name}={values[broken.name]} is outside its bounds, {bounds}"
    condition = broken.predicate
    names = [symbol.name for symbol in condition.algebra.symbols_in(condition.symbols)]
    point = ", ".join(f"{name}={values[name]}" for name in names if name in values)
    return f"the {broken.role.value} {show(condition)} from {broken.location} fails at {point}"


def _require_backed_symbols(ledger: Ledger, given: int) -> None:
    for entry in ledger.entries:
        missing = entry.predicate.symbols & ~given & ~ledger.algebra.unbacked
        if missing and entry.role in (Role.GUARD, Role.ASSUMPTION):
            names = ", ".join(symbol.name for symbol in ledger.algebra.symbols_in(missing))
            raise InputError(
                f"no value for {names}, which the {entry.role.value} {show(entry.predicate)} needs"
            )


def _unsatisfiable(entries: list[Entry], values: Mapping[str, int]) -> Entry | None:
    """Refuses sizes for which no data could pass: `5 <= u <= n` rules out `n == 2`."""
    scratch = Algebra()
    copy = Copier(scratch, {name: scratch.integer(value) for name, value in values.items()})
    prover = Prover.without_facts(scratch)
    for entry in entries:
        try:
            prover = learn(prover, copy(entry.predicate))
        except Contradiction:
            return entry
    return None
