"""`accepts` as one generated Python function.

The generated code handles the usual calls: plain ints for all the backed symbols, or for all the
symbols. Anything else, and any undefined operation, goes to `acceptance.refusal`, so the answers
and the errors are the same.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

from symshape.algebra.compiling import chain, checks, literal
from symshape.algebra.nodes import Symbol
from symshape.ledger.acceptance import refusal
from symshape.ledger.entries import Entry
from symshape.ledger.ledger import Ledger

GuardFunction = Callable[[Mapping[str, int]], bool]


def compile_guards(ledger: Ledger) -> GuardFunction:
    ledger = _snapshot(ledger, ledger.entries)
    namespace: dict[str, Any] = {"interpret": lambda values: refusal(ledger, values) is None}
    symbols = list(ledger.symbols.values())
    backed = [symbol for symbol in symbols if symbol.name in ledger.hints]
    body = _case(ledger, backed, namespace)
    if len(backed) < len(symbols):
        body += _case(ledger, symbols, namespace)
    lines = [
        "try:",
        *_indented(body),
        "except Exception: pass",
        "return interpret(values)",
    ]
    source = "\n".join(["def accepts(values):", *_indented(lines)])
    exec(compile(source, "<compiled guards>", "exec"), namespace)
    function: GuardFunction = namespace.pop("accepts")
    return function


def _snapshot(ledger: Ledger, entries: Sequence[Entry]) -> Ledger:
    """A ledger for `refusal` to read, which later symbols and guards do not reach."""
    snapshot = copy(ledger)
    snapshot.symbols, snapshot.entries = dict(ledger.symbols), list(entries)
    return snapshot


def _case(ledger: Ledger, symbols: Sequence[Symbol], namespace: dict[str, Any]) -> list[str]:
    """The lines for a call that gives values to just these symbols."""
    variables = {symbol: f"v{index}" for index, symbol in enumerate(symbols)}
    given = sum(symbol.symbols for symbol in symbols)
    closed = [entry for entry in ledger.entries if not entry.predicate.symbols & ~given]
    on_data = [entry for entry in ledger.entries if entry.predicate.symbols & ~given]
    body = [line for symbol, name in variables.items() for line in _bounds(symbol, name)]
    body += checks([entry.predicate for entry in closed], variables, namespace)
    # Whether some data could pass takes the prover, unless it is the same at all sizes.
    if not any(entry.predicate.symbols & given for entry in on_data):
        body.append(f"return {refusal(_snapshot(ledger, on_data), {}) is None}")
    loads = [f"{name} = values[{str.__repr__(s.name)}]" for s, name in variables.items()]
    # One operand of another type makes the sum so too, or raises.
    all_ints = f"if type({chain('+', list(variables.values()) or ['0'])}) is int:"
    return [
        f"if type(values) is dict and len(values) == {len(symbols)}:",
        *_indented([*loads, all_ints, *_indented(body or ["pass"])]),
    ]


def _bounds(symbol: Symbol, variable: str) -> list[str]:
    ends = (("<", symbol.low), (">", symbol.high))
    return [
        f"if {variable} {op} {literal(end)}: return False" for op, end in ends if end is not None
    ]


def _indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]
