"""Which symbols a plot or a slider shows, and over which values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from symshape.algebra.nodes import Symbol
from symshape.algebra.substitution import Copier
from symshape.errors import InputError, LimitError, SymshapeError
from symshape.explain.report.partition import Partition
from symshape.regions.effort import STEPS_PER_ANSWER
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


def most_constrained(partition: Partition) -> list[Symbol]:
    """The symbols that have an example, or all if none has; first those in the most conditions."""
    snapshot = partition.snapshot
    symbols = [s for name, s in snapshot.symbols.items() if name in snapshot.hints]
    if not snapshot.symbols:
        raise InputError("there is nothing to show: the environment has no symbols")
    return sorted(symbols or snapshot.symbols.values(), key=lambda s: -mentions(partition, s))


def mentions(partition: Partition, symbol: Symbol) -> int:
    return sum(bool(cause.unless.symbols & symbol.symbols) for cause in partition.causes)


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


def limits(partition: Partition, symbol: Symbol, at: Mapping[str, int]) -> list[int]:
    """The values at which the good sizes start, stop or change their pattern, nearest first.

    They are those of the symbol alone, and those that it meets while the others stay in place.
    """
    snapshot = partition.snapshot
    algebra, held = snapshot.algebra, partition.held([symbol.name], at)
    values = {name: other.expr for name, other in snapshot.symbols.items()}
    fix = Copier(algebra, values | {name: algebra.integer(value) for name, value in held.items()})
    snapshot.solver.steps = STEPS_PER_ANSWER
    ends: set[object] = set()
    for conditions in (snapshot.region.conditions, *[[mark] for mark in partition.landmarks]):
        relevant = [condition for condition in conditions if condition.symbols & symbol.symbols]
        regions = [snapshot.where(relevant)]
        with suppress(SymshapeError):  # a condition may be undefined at the held values
            regions.append(snapshot.where(map(fix, relevant)))
        for region in regions:
            for stretch in region.own_values(symbol).possible.stretches:
                ends |= {stretch.low, stretch.high}
    centre = anchor(snapshot, symbol)
    return sorted((e for e in ends if isinstance(e, int)), key=lambda e: (abs(e - centre), e))


def window(snapshot: Snapshot, symbol: Symbol, ends: Sequence[int]) -> range:
    """From the declared minimum to well past the example, and a little past each of `ends`."""
    centre = anchor(snapshot, symbol)
    reach = max(abs(centre), _MIN_WIDTH)
    marks = [centre - reach, centre + reach, *[end + (end - centre) // 8 for end in ends]]
    low = min(marks) if symbol.low is None else max(min(marks), symbol.low)
    high = max(marks) if symbol.high is None else min(max(marks), symbol.high)
    return range(low, high + 1)


def length(values: range) -> int:
    """`len` overflows on a long range."""
    return (values[-1] - values[0]) // values.step + 1
