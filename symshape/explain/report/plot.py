"""A partition of sizes over one or two symbols. Importing this module loads matplotlib."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from symshape.algebra.nodes import Symbol
from symshape.display.text import describe_point, shortened
from symshape.errors import InputError
from symshape.explain.report.axes import (
    anchor,
    checked_ranges,
    drawable,
    length,
    limits,
    mentions,
    most_constrained,
    named_symbols,
    window,
)
from symshape.explain.report.grid import Cells, Grid, in_blocks
from symshape.explain.report.partition import Cause, Partition
from symshape.ledger.acceptance import plain_values

# The causes are pale, so that good sizes stand out. Green is kept for where all of them are good.
_GOOD, _PARTLY_GOOD, _OTHERS = "#0b8043", "#43358f", "#5c4a42"
_CAUSES = (
    *("#f4a582", "#92b8e0", "#f6d776", "#c5a8de", "#e88fb4"),
    *("#8fd8dc", "#c49a78", "#d9665b", "#5f87c4", "#fde3c8"),
)
_DOUBTS = ("#c9c9c9", "#9a9a9a", "#e4e4e4", "#757575")
# No ink reads well on both a light and a dark page, so the picture brings its own paper.
_INK, _PAPER = "#202020", "white"

# In inches: a chart of one symbol and of two, and the room around it.
_CHARTS = {1: (8.4, 0.55), 2: (3.8, 3.8)}
_WIDTH, _LEFT, _BETWEEN, _ABOVE, _BELOW, _LINE = 9.5, 0.85, 0.8, 0.4, 0.55, 0.2
# To the inch: the most sizes that each get a pixel even at 72 dpi, and else the blocks.
_DPI, _MOST_SIZES, _BLOCKS, _CLOSE_UP = 100, 70, 33, 12
_MAX_LABEL = 125


class _Picture(Figure):
    """Shows in a notebook without pyplot, which would keep it alive and show it twice."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi="figure", facecolor=_PAPER, transparent=False)
        return buffer.getvalue()


class _Panel(NamedTuple):
    """One chart: the values along its axes, and what `in_blocks` made of them."""

    axes: Sequence[range]
    blocks: Cells
    title: str


def plot(
    partition: Partition,
    names: Sequence[str],
    ranges: Mapping[str, range],
    at: Mapping[str, int],
    is_exact: bool = True,
) -> Figure:
    snapshot = partition.snapshot
    shown = named_symbols(snapshot, names) or _usual_symbols(partition)
    if len(shown) > 2:
        raise InputError(f"a plot shows one or two symbols, got {len(shown)}")
    ranges, at = checked_ranges(ranges, shown), plain_values(at)
    if both := [s.name for s in named_symbols(snapshot, list(at)) if s in shown]:
        raise InputError(f"{both[0]} is plotted, so it cannot be held at one value")
    held = partition.held([symbol.name for symbol in shown], at)
    grid = Grid(partition, shown, held)
    axes, unreached = _axes(partition, grid, shown, ranges, at)
    panels = _panels(grid, axes, [anchor(snapshot, symbol) for symbol in shown])
    relevant = {
        n: v for n, v in held.items() if n in at or mentions(partition, snapshot.symbols[n])
    }
    notes = [f"at {describe_point(relevant)}"] * bool(relevant)
    notes += [f"the limit at {describe_point(unreached)} is too far to draw"] * bool(unreached)
    notes += [] if is_exact else ["not exact: more may be refused"]
    return _draw(partition, grid.causes, shown, panels, "; ".join(notes))


def _usual_symbols(partition: Partition) -> list[Symbol]:
    first, *others = most_constrained(partition)
    pair = [first, *[symbol for symbol in others[:1] if mentions(partition, symbol)]]
    return sorted(pair, key=lambda symbol: symbol.serial)


def _axes(
    partition: Partition,
    grid: Grid,
    shown: list[Symbol],
    ranges: Mapping[str, range],
    at: Mapping[str, int],
) -> tuple[list[range], dict[str, int]]:
    """Ranges that take in as many limits as can be tested, and the nearest that each leaves out."""
    snapshot = partition.snapshot
    ends = {s: limits(partition, s, at) for s in shown if s.name not in ranges}
    axes = {s: ranges.get(s.name) or window(snapshot, s, ()) for s in shown}
    while not grid.affords(list(axes.values())) and any(length(axes[s]) > 1 for s in ends):
        widest = max(ends, key=lambda symbol: length(axes[symbol]))
        axes[widest] = _around(axes[widest], anchor(snapshot, widest), length(axes[widest]) // 2)
    for symbol, values in ends.items():
        for count in range(1, len(values) + 1):
            wider = axes | {symbol: window(snapshot, symbol, values[:count])}
            if not grid.affords(list(wider.values())):
                break
            axes = wider
    missed = {s.name: [end for end in values if end not in axes[s]] for s, values in ends.items()}
    return [drawable(axes[s], s) for s in shown], {n: left[0] for n, left in missed.items() if left}


def _around(values: range, centre: int, count: int) -> range:
    """At most `count` of the values, as near to `centre` as they come."""
    start = (centre - values[0]) // values.step - count // 2
    start = max(0, min(start, length(values) - count))
    return values[start : start + count]


def _panels(grid: Grid, axes: list[range], centre: list[int]) -> list[_Panel]:
    """Where sizes have to share blocks, a close-up shows their pattern near `centre`."""
    cells, inches = grid.cells(axes), _CHARTS[len(axes)]
    sizes = cells.shape[::-1]
    counts = [
        size if size <= _MOST_SIZES * room else int(_BLOCKS * room)
        for size, room in zip(sizes, inches, strict=True)
    ]
    if tuple(counts) == sizes:
        return [_Panel(axes, cells, "")]
    most = [str(-(-size // count)) for size, count in zip(sizes, counts, strict=True)]
    title = f"blocks of up to {' by '.join(most[: len(axes)])} sizes, by their first cause"
    whole = _Panel(axes, in_blocks(cells, counts[::-1], len(grid.causes)), title)
    for middle in (centre, *_nearest_mixed(whole, len(grid.causes), centre)):
        spans = zip(axes, middle, inches, strict=False)
        near = [_around(values, value, int(_CLOSE_UP * room)) for values, value, room in spans]
        if np.ptp(close := grid.cells(near)):
            return [whole, _Panel(near, close, "close up, size by size")]
    return [whole]


def _nearest_mixed(panel: _Panel, good: int, centre: list[int]) -> list[list[int]]:
    """The sizes in the middle of the partly good block that is nearest to `centre`, if any is."""
    blocks = panel.blocks.T
    places = zip(panel.axes, np.nonzero(blocks > good), blocks.shape, strict=False)
    middles = np.array(
        [a[0] + (at + 0.5) / count * length(a) * a.step for a, at, count in places]
    ).T
    order = np.abs(middles - np.array(centre, float)).sum(1).argsort()
    return [list(map(int, middles[index])) for index in order[:1]]


def _colours(
    partition: Partition, causes: list[Cause], panels: list[_Panel]
) -> tuple[list[str], dict[str, str]]:
    """The colour for each value of a block, and the legend of those that are drawn."""
    good = len(causes)
    areas = sum(np.bincount(panel.blocks.ravel(), minlength=good + 2) for panel in panels)
    drawn = [
        (cause, int(area)) for cause, area in zip(causes, np.array(areas), strict=False) if area
    ]
    sure: Counter[str] = Counter()
    for cause, area in drawn:
        sure[cause.label] += 0 if cause.is_doubt else area
    common = {label for label, _ in (+sure).most_common(len(_CAUSES))}
    legend = {partition.good: _GOOD}
    if any((panel.blocks > good).any() for panel in panels):
        legend[partition.partly_good] = _PARTLY_GOOD
    legend |= zip([label for label in sure if label in common], _CAUSES, strict=False)
    if others := len(+sure) - len(common):
        legend[f"{others} other causes"] = _OTHERS
    legend |= zip(dict.fromkeys(c.label for c, _ in drawn if c.is_doubt), cycle(_DOUBTS))
    return [*[legend.get(cause.label, _OTHERS) for cause in causes], _GOOD, _PARTLY_GOOD], legend


def _draw(
    partition: Partition, causes: list[Cause], shown: list[Symbol], panels: list[_Panel], note: str
) -> Figure:
    colours, legend = _colours(partition, causes, panels)
    palette = np.array(list(map(to_rgb, colours)))
    example = [partition.snapshot.hints.get(symbol.name) for symbol in shown]
    handles: list[Any] = [Patch(color=colour) for colour in legend.values()]
    labels = [shortened(label, _MAX_LABEL) for label in legend]
    if any(_has(panel, example) for panel in panels):
        handles.append(Line2D([], [], color=_INK, marker="v", linestyle=""))
        labels.append("the example")
    flat, (width, height) = len(shown) == 1, _CHARTS[len(shown)]
    storey, top = _ABOVE + height + _BELOW, _LINE * 1.5 * bool(note)
    beside = not flat and len(panels) == 1 and len(labels) < 20 and max(map(len, labels)) < 68
    foot = 0 if beside else _LINE * (len(labels) + 1)
    total = top + storey * (len(panels) if flat else 1) + foot
    figure = _Picture(figsize=(_WIDTH, total), dpi=_DPI, facecolor=_PAPER)
    figure.set_layout_engine("none")  # the blocks were counted for charts of just this size
    for position, panel in enumerate(panels):
        left = _LEFT + (0 if flat else position * (width + _BETWEEN))
        bottom = total - top - _ABOVE - height - (position * storey if flat else 0)
        chart = figure.add_axes((left / _WIDTH, bottom / total, width / _WIDTH, height / total))
        _chart(chart, panel, palette, shown, example)
    if note:
        spot = _LEFT / _WIDTH, 1 - top / total
        figure.text(*spot, shortened(note, _MAX_LABEL), color=_INK, fontsize=10, parse_math=False)
    x, y = (_LEFT + width + _LINE, _BELOW + height) if beside else (_LEFT / 2, foot)
    corner = x / _WIDTH, y / total
    key = figure.legend(
        handles, labels, loc="upper left", bbox_to_anchor=corner, frameon=False, fontsize=9
    )
    for text in key.get_texts():
        text.set(color=_INK, parse_math=False)
    return figure


def _chart(
    chart: Axes, panel: _Panel, palette: Cells, shown: list[Symbol], example: list[Any]
) -> None:
    """The frame and the example's marks lie outside the image, where they hide no size."""
    edges = [end for a in panel.axes for end in (a[0] - a.step / 2, a[-1] + a.step / 2)]
    left, right, bottom, top = [*edges, -1, 1][:4]
    chart.imshow(
        palette[panel.blocks],
        extent=(left, right, bottom, top),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    chart.grid(visible=False)
    chart.set_title(panel.title, color=_INK, fontsize=9, pad=11)
    chart.spines[:].set_position(("outward", 1.5))
    chart.spines[:].set_color(_INK)
    chart.tick_params(colors=_INK, labelsize=9, direction="out")
    chart.ticklabel_format(useOffset=False)
    chart.yaxis.set_visible(len(shown) == 2)
    for symbol, values, axis in zip(shown, panel.axes, (chart.xaxis, chart.yaxis), strict=False):
        steps = f", in steps of {values.step}" if values.step > 1 else ""
        axis.set_label_text(symbol.name + steps, color=_INK, fontsize=10)
        axis.set_major_locator(
            MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
    if _has(panel, example):
        marks: dict[str, Any] = {"color": _INK, "markersize": 5, "clip_on": False}
        beyond = 1 + 0.07 / _CHARTS[len(shown)][1]
        chart.set_autoscale_on(False)
        for x in example[:1]:
            chart.plot(x, beyond, "v", transform=chart.get_xaxis_transform(), **marks)
        for y in example[1:]:
            chart.plot(beyond, y, "<", transform=chart.get_yaxis_transform(), **marks)


def _has(panel: _Panel, example: list[Any]) -> bool:
    """A symbol that depends on data has None for its example."""
    pairs = zip(example, panel.axes, strict=True)
    return all(value is not None and axis[0] <= value <= axis[-1] for value, axis in pairs)
