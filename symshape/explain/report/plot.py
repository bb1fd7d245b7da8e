"""The accepted region over one or two symbols. Importing this module loads matplotlib."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from symshape.algebra.nodes import Symbol
from symshape.algebra.printing import show
from symshape.display.sources import place, short_places
from symshape.display.text import describe_point, shortened
from symshape.errors import InputError, LimitError
from symshape.explain.report.axes import (
    anchor,
    checked_ranges,
    drawable,
    mentions,
    most_constrained,
    named_symbols,
    usual_window,
)
from symshape.ledger.acceptance import plain_values
from symshape.prover.knowledge.budget import OutOfBudget
from symshape.regions.points import PointTest
from symshape.regions.region import Snapshot, bounds_of

_MAX_CELLS, _MAX_STEPS = 1 << 20, 1 << 21
# Left to choose, an axis has at most this many cells, for one symbol and for two.
_USUAL_CELLS = {1: 256, 2: 96}

# The refusals are pale, so that the one strong colour is what is accepted.
_ACCEPTED, _OTHERS = "#0b8043", "#c9c9c9"
_REFUSED = (
    *("#f4a582", "#92b8e0", "#f6d776", "#c5a8de", "#e88fb4"),
    *("#8fd8dc", "#c49a78", "#d9665b", "#5f87c4", "#fde3c8"),
)
_INK = "#787878"  # on a clear background, this grey reads in light and dark themes


class _Picture(Figure):
    """Shows in a notebook without pyplot, which would keep it alive and show it twice."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot(
    snapshot: Snapshot, names: Sequence[str], ranges: Mapping[str, range], at: Mapping[str, int]
) -> Figure:
    shown = named_symbols(snapshot, names) or _usual_symbols(snapshot)
    if len(shown) > 2:
        raise InputError(f"a plot shows one or two symbols, got {len(shown)}")
    ranges, at = checked_ranges(ranges, shown), plain_values(at)
    if both := [s.name for s in named_symbols(snapshot, list(at)) if s in shown]:
        raise InputError(f"{both[0]} is plotted, so it cannot be held at one value")
    held = {n: v for n, v in (snapshot.hints | at).items() if snapshot.symbols[n] not in shown}
    axes = [
        ranges.get(s.name) or _usual_range(snapshot, s, _USUAL_CELLS[len(shown)]) for s in shown
    ]
    axes = list(map(drawable, axes, shown))
    cells = _refusals(snapshot, shown, axes, held)
    refusals = Counter(label for label in cells if label is not None)
    common = {label for label, _ in refusals.most_common(len(_REFUSED))}
    colours = dict(zip([label for label in refusals if label in common], _REFUSED, strict=False))
    legend = {"accepted": _ACCEPTED, **colours}
    if len(refusals) > len(colours):
        legend[f"{len(refusals) - len(colours)} other conditions"] = _OTHERS
    pixels = [to_rgb(_ACCEPTED if c is None else colours.get(c, _OTHERS)) for c in cells]
    relevant = {n: v for n, v in held.items() if mentions(snapshot, snapshot.symbols[n])}
    return _draw(snapshot, shown, axes, pixels, legend, relevant)


def _usual_symbols(snapshot: Snapshot) -> list[Symbol]:
    first, *others = most_constrained(snapshot)
    pair = [first, *[symbol for symbol in others[:1] if mentions(snapshot, symbol)]]
    return sorted(pair, key=lambda symbol: symbol.serial)


def _usual_range(snapshot: Snapshot, symbol: Symbol, most: int) -> range:
    """A wide window is sampled, in steps that pass through every accepted value if they can."""
    (low, high), centre = usual_window(snapshot, symbol), anchor(snapshot, symbol)
    step = -((low - high - 1) // most)
    values = snapshot.region.own_values(symbol).possible
    if step > 1 and centre in values:
        period = values.stretches[values.position(centre)].period
        divisors = [d for d in range(step, 4 * step)[:4096] if period % d == 0]
        if divisors and 3 * period > most:
            step = divisors[-1]
        elif period > 1:
            # Sampling would distort a pattern this fine, so fewer values are shown instead.
            low = max(low, centre - most // 2)
            step, high = 1, min(high, low + most - 1)
    return range(low + (centre - low) % step, high + 1, step)


def _refusals(
    snapshot: Snapshot, shown: list[Symbol], axes: list[range], held: dict[str, int]
) -> list[str | None]:
    """Row by row, the first condition that each cell breaks. Those on unseen data are left out."""
    symbols = [*shown[::-1], *[snapshot.symbols[name] for name in held]]
    known = sum(symbol.symbols for symbol in symbols)
    labels = {b: f"{show(b)}  (declared)" for symbol in symbols for b in bounds_of(symbol)}
    for entry, condition in zip(snapshot.entries, snapshot.conditions, strict=True):
        if not condition.symbols & ~known:
            text = shortened(show(entry.predicate), 48)
            where = ", ".join(filter(None, [entry.kind, short_places([place(entry.location)])]))
            labels.setdefault(condition, f"{text}  ({where})" if where else text)
    test = PointTest(list(labels), symbols)
    texts, rest = list(labels.values()), tuple(held.values())
    count = prod((axis.stop - axis.start - 1) // axis.step + 1 for axis in axes)
    if count > (limit := min(_MAX_CELLS, int(_MAX_STEPS / test.cost))):
        raise LimitError(f"this plot may have at most {limit} cells; give the ranges a step")
    try:
        failures = [test.first_failure(cell + rest) for cell in product(*axes[::-1])]
    except OutOfBudget:
        raise LimitError("a condition has values that are too large to work out") from None
    return [None if index is None else f"fails {texts[index]}" for index in failures]


def _draw(
    snapshot: Snapshot,
    shown: list[Symbol],
    axes: list[range],
    pixels: list[Any],
    legend: dict[str, str],
    held: dict[str, int],
) -> Figure:
    flat = len(shown) == 1
    height = max(1.6, 0.5 + 0.22 * len(legend)) if flat else 4.6
    figure = _Picture(figsize=(10, height), layout="constrained", facecolor="none")
    chart, width = figure.add_subplot(), len(axes[0])
    edges = [end for a in axes for end in (a[0] - a.step / 2, a[-1] + a.step / 2)]
    left, right, bottom, top = [*edges, -1, 1][:4]
    chart.imshow(
        [pixels[start : start + width] for start in range(0, len(pixels), width)],
        extent=(left, right, bottom, top),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    handles: list[Any] = [Patch(color=colour) for colour in legend.values()]
    labels, example = list(legend), [snapshot.hints.get(symbol.name) for symbol in shown]
    if all(v is not None and a[0] <= v <= a[-1] for v, a in zip(example, axes, strict=True)):
        spot: Any = [*example, 0][:2]
        handles += chart.plot(*spot, "o", color="white", markeredgecolor="black", markersize=5)
        labels.append("the example")
    for symbol, values, axis in zip(shown, axes, (chart.xaxis, chart.yaxis), strict=False):
        steps = f", in steps of {values.step}" if values.step > 1 else ""
        axis.set_label_text(symbol.name + steps, color=_INK)
        axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    chart.yaxis.set_visible(not flat)
    chart.tick_params(colors=_INK)
    chart.spines[:].set_color(_INK)
    if held:
        chart.set_title(shortened(f"at {describe_point(held)}", 80), color=_INK, fontsize=10)
    key = figure.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=9)
    for text in key.get_texts():
        text.set(color=_INK, parse_math=False)
    return figure
