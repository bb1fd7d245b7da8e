"""A slider for each symbol, over whatever is said of those sizes. This loads ipywidgets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ipywidgets

from symshape.algebra.nodes import Symbol
from symshape.display.markup import Content, panel
from symshape.errors import LimitError
from symshape.explain.report.axes import (
    anchor,
    checked_ranges,
    drawable,
    limits,
    most_constrained,
    named_symbols,
    window,
)
from symshape.explain.report.partition import Partition

_MAX_SLIDERS = 24
# A slider that reached further could not be dragged to any ordinary size.
_FARTHEST_LIMIT = 1 << 20


class Fold(NamedTuple):
    """A part of an explorer that opens and closes. `content` is asked for only while it is open."""

    title: str
    content: Callable[[], Content]
    starts_open: bool = True


class Reading(NamedTuple):
    """What an explorer says of some sizes. Every reading has the same folds."""

    html: str
    nearest: Mapping[str, int] | None  # of the good sizes
    folds: Sequence[Fold] = ()


class _Size:
    """A slider and a box for one symbol. The box takes any number, and the slider makes room."""

    def __init__(self, name: str, values: range, value: int, changed: Callable[[], None]) -> None:
        self._values, self._changed, self._is_moving = values, changed, False
        # The slider's own readout would clamp what is typed into it, without a word.
        self._slider = ipywidgets.IntSlider(
            description=name, readout=False, layout={"flex": "1 1 auto", "width": "auto"}
        )
        self._box = ipywidgets.IntText(layout={"flex": "0 0 auto", "width": "7em"})
        self.row = ipywidgets.HBox([self._slider, self._box], layout={"max_width": "720px"})
        self.move(value)
        self._slider.observe(self._follow, "value")
        self._box.observe(self._follow, "value")

    def move(self, value: int) -> None:
        """A browser would round a value that is off the steps, so then the steps become ones."""
        slider, first, last = self._slider, self._values[0], self._values[-1]
        self.value, self._is_moving = value, True
        with slider.hold_sync(), slider.hold_trait_notifications():
            slider.step = 1 if (value - first) % self._values.step else self._values.step
            slider.min, slider.max, slider.value = min(first, value), max(last, value), value
        self._box.value, self._is_moving = value, False

    def _follow(self, change: Any) -> None:
        if self._is_moving or change.new == self.value:
            return
        if change.owner is self._box:
            self.move(change.new)
        else:
            self.value = self._box.value = change.new
        self._changed()


def sliders(
    partition: Partition,
    names: Sequence[str],
    ranges: Mapping[str, range],
    read: Callable[[dict[str, int]], Reading],
    jump_label: str,
) -> Any:
    """The explorer's widget. Symbols without a slider are as in the example."""
    snapshot = partition.snapshot
    symbols = named_symbols(snapshot, names) or most_constrained(partition)[:_MAX_SLIDERS]
    if len(symbols) > _MAX_SLIDERS:
        raise LimitError(
            f"an explorer has at most {_MAX_SLIDERS} sliders, got {len(symbols)} names"
        )
    ranges, sizes = checked_ranges(ranges, symbols), dict[str, _Size]()

    reading: Reading

    def point() -> dict[str, int]:
        return snapshot.hints | {name: size.value for name, size in sizes.items()}

    def refresh() -> None:
        nonlocal reading
        reading = read(point())
        show()

    def show(change: object = None) -> None:
        moved = {name for name, value in (reading.nearest or {}).items() if value != point()[name]}
        view.value, jump.disabled = reading.html, not moved or not moved <= sizes.keys()
        for fold, widget in zip(reading.folds, folds, strict=True):
            if widget.selected_index is not None:
                widget.children[0].value = panel(None, fold.content())

    def go_to_nearest(button: object) -> None:
        for name, value in (reading.nearest or {}).items():
            if name in sizes:
                sizes[name].move(value)
        refresh()

    for symbol in sorted(symbols, key=lambda symbol: symbol.serial):
        values = drawable(ranges.get(symbol.name) or _usual_range(partition, symbol), symbol)
        start = min(max(anchor(snapshot, symbol), values[0]), values[-1])
        start -= (start - values[0]) % values.step
        sizes[symbol.name] = _Size(symbol.name, values, start, refresh)
    reading, view = read(point()), ipywidgets.HTML()
    jump = ipywidgets.Button(description=jump_label, layout={"width": "auto"})
    jump.on_click(go_to_nearest)
    folds = [_widget_for(fold, show) for fold in reading.folds]
    show()
    rows = [size.row for size in sizes.values()]
    return ipywidgets.VBox([*rows, ipywidgets.HBox([jump]), view, *folds])


def _usual_range(partition: Partition, symbol: Symbol) -> range:
    ends = [end for end in limits(partition, symbol, {}) if abs(end) <= _FARTHEST_LIMIT]
    return window(partition.snapshot, symbol, ends)


def _widget_for(fold: Fold, toggled: Callable[[object], None]) -> Any:
    """A fold in the HTML would close whenever that is replaced. A widget keeps its state."""
    content = ipywidgets.HTML(layout={"max_height": "22em", "overflow": "auto"})
    widget = ipywidgets.Accordion(
        [content], titles=[fold.title], selected_index=0 if fold.starts_open else None
    )
    widget.observe(toggled, "selected_index")
    return widget
