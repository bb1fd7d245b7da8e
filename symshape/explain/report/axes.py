"""Which symbols a plot or a slider shows, and over which values."""

from collections.abc import Mapping, Sequence

from symshape.algebra.nodes import Symbol
from symshape.errors import InputError, LimitError
from symshape.regions.region import Snapshot

_MIN_WIDTH = 32
_LARGEST_EXACT_FLOAT = 2**53


def named_symbols(snapshot: Snapshot, names: Sequence[object]) -> list[Symbol]:
    for name in names:
        if not isinstance(name, str) or name not in snapshot.symbols:
            known = ", ".join(list(snapshot.symbols)[:20]) or "none"
            raise InputError(f"{name!r} is not an integer symbol here; declared: {known}")
    if len(set(names)) < len(names):
        raise InputError(f"a symbol is named twice in {names}")
    return [snapshot.symbols[str(name)] for name in names]


def most_constrained(snapshot: Snapshot) -> list[Symbol]:
    """The symbols that have an example, or all if none has; first those in the most conditions."""
    symbols = [s for name, s in snapshot.symbols.items() if name in snapshot.hints]
    if not snapshot.symbols:
        raise InputError("there is nothing to show: the environment has no symbols")
    return sorted(symbols or snapshot.symbols.values(), key=lambda s: -mentions(snapshot, s))


def mentions(snapshot: Snapshot, symbol: Symbol) -> int:
    return sum(bool(condition.symbols & symbol.symbols) for condition in snapshot.conditions)


def checked_ranges(ranges: object, shown: Sequence[Symbol]) -> Mapping[str, range]:
    names = [symbol.name for symbol in shown]
    if not isinstance(ranges, Mapping):
        raise InputError(f'ranges must be like {{"n": range(1, 65)}}, got {type(ranges).__name__}')
    for name, values in ranges.items():
        if name not in names:
            raise InputError(f"ranges names {name!r}, but the symbols shown are {', '.join(names)}")
        if not (isinstance(values, range) and values and values.step > 0):
            raise InputError(f"the range of {name} must be a rising range(...), got {values!r}")
    return ranges


def drawable(values: range, symbol: Symbol) -> range:
    """Axes and sliders work in floats."""
    if max(abs(values[0]), abs(values[-1])) > _LARGEST_EXACT_FLOAT:
        raise LimitError(f"cannot show values of {symbol.name} beyond 2**53")
    return values


def anchor(snapshot: Snapshot, symbol: Symbol) -> int:
    """The example's value, or else an accepted one if there is any."""
    example = snapshot.hints if symbol.name in snapshot.hints else snapshot.region.example or {}
    return example.get(symbol.name, symbol.low or 0)


def usual_window(snapshot: Snapshot, symbol: Symbol) -> tuple[int, int]:
    """From the declared minimum to well past the example, and past any nearby last value."""
    centre = anchor(snapshot, symbol)
    reach = max(abs(centre), _MIN_WIDTH)
    low, high = centre - reach, centre + reach
    values = snapshot.region.own_values(symbol).possible
    if values and isinstance(values.high, int) and values.high <= centre + 32 * reach:
        high = max(high, values.high + (values.high - centre) // 8)
    return (
        low if symbol.low is None else max(low, symbol.low),
        high if symbol.high is None else min(high, symbol.high),
    )
