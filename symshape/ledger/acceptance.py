"""Whether a run at given sizes would have gone the way that a ledger records."""

from collections.abc import Mapping
from numbers import Integral

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Algebra, Expr, Predicate, Symbol
from symshape.algebra.printing import show
from symshape.algebra.substitution import substitute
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


def refusal(ledger: Ledger, values: Mapping[str, int]) -> str | None:
    """The first bound or condition that `values` break, in words; None if they are accepted."""
    values = plain_values(values)
    given = 0
    for name in values:
        given |= ledger.lookup(name).symbols
    _require_backed_symbols(ledger, given)
    for name, value in values.items():
        symbol = ledger.symbols[name]
        if not symbol.admits(value):
            return f"{name}={value} is outside its bounds, {describe_bounds(symbol)}"
    evaluate = Evaluator(values)
    undetermined = []
    for entry in ledger.entries:
        if entry.predicate.symbols & ~given:
            undetermined.append(entry)
        elif not evaluate(entry.predicate):
            return _describe(entry, values)
    return _unsatisfiable(undetermined, values) if undetermined else None


def _require_backed_symbols(ledger: Ledger, given: int) -> None:
    for entry in ledger.entries:
        missing = entry.predicate.symbols & ~given & ~ledger.algebra.unbacked
        if missing and entry.role in (Role.GUARD, Role.ASSUMPTION):
            names = ", ".join(symbol.name for symbol in ledger.algebra.symbols_in(missing))
            raise InputError(
                f"no value for {names}, which the {entry.role.value} {show(entry.predicate)} needs"
            )


def _unsatisfiable(entries: list[Entry], values: Mapping[str, int]) -> str | None:
    """Refuses sizes for which no data could pass: `5 <= u <= n` rules out `n == 2`."""
    scratch = Algebra()  # so that checking inputs does not grow the environment
    unknowns: dict[Symbol, Expr] = {}

    def image(symbol: Symbol) -> Expr:
        if symbol.name in values:
            return scratch.integer(values[symbol.name])
        if symbol not in unknowns:
            copy = Symbol(scratch, symbol.name, symbol.low, symbol.high, backed=False)
            unknowns[symbol] = copy.expr
        return unknowns[symbol]

    prover = Prover.without_facts(scratch)
    for entry in entries:
        condition = substitute(entry.predicate, image, scratch)
        assert isinstance(condition, Predicate)
        try:
            prover = learn(prover, condition)
        except Contradiction:
            return _describe(entry, values)
    return None


def _describe(entry: Entry, values: Mapping[str, int]) -> str:
    names = [symbol.name for symbol in entry.predicate.algebra.symbols_in(entry.predicate.symbols)]
    point = ", ".join(f"{name}={values[name]}" for name in names if name in values)
    return f"the {entry.role.value} {show(entry.predicate)} from {entry.location} fails at {point}"
