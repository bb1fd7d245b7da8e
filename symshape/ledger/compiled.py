"""`accepts` as one generated Python function.

The generated code handles the usual calls: plain ints for all the backed symbols, or for all the
symbols. Anything else, and any undefined operation, goes to `acceptance.first_broken`, so the
answers and the errors are the same.
"""

from collections.abc import Callable, Mapping, Sequence

from symshape.algebra.compiling import Function, chain, literal
from symshape.algebra.nodes import Symbol
from symshape.ledger.acceptance import first_broken
from symshape.ledger.ledger import Ledger

GuardFunction = Callable[[Mapping[str, int]], bool]


def compile_guards(ledger: Ledger) -> GuardFunction:
    ledger, function = ledger.as_it_stands(), Function("accepts", "values")
    symbols = list(ledger.symbols.values())
    backed = [symbol for symbol in symbols if symbol.name in ledger.hints]
    with function.block("try:"):
        for given in (backed, symbols) if len(backed) < len(symbols) else (symbols,):
            with function.block(f"if type(values) is dict and len(values) == {len(given)}:"):
                _write_case(function, ledger, given)
    interpret = function.name_for(lambda values: first_broken(ledger, values) is None)
    function.add("except Exception: pass", f"return {interpret}(values)")
    return function.compiled()


def _write_case(function: Function, ledger: Ledger, symbols: Sequence[Symbol]) -> None:
    """The lines for a call that gives values to just these symbols."""
    variables = {symbol: f"v{index}" for index, symbol in enumerate(symbols)}
    given, on_data = sum(symbol.symbols for symbol in symbols), ledger.as_it_stands()
    closed = [entry.predicate for entry in ledger.entries if not entry.predicate.symbols & ~given]
    on_data.entries = [entry for entry in ledger.entries if entry.predicate.symbols & ~given]
    function.add(*[f"{name} = values[{str.__repr__(s.name)}]" for s, name in variables.items()])
    # One operand of another type makes the sum so too, or raises.
    with function.block(f"if type({chain('+', list(variables.values()) or ['0'])}) is int:"):
        for symbol, name in variables.items():
            for beyond, end in (("<", symbol.low), (">", symbol.high)):
                if end is not None:
                    function.add(f"if {name} {beyond} {literal(end)}: return False")
        for test in function.tests(closed, variables):
            function.add(f"if not {test}: return False")
        # Whether some data could pass takes the prover, unless it is the same at all sizes.
        if not any(entry.predicate.symbols & given for entry in on_data.entries):
            function.add(f"return {first_broken(on_data, {}) is None}")
