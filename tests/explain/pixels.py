"""Reads a plot as a person does: from the pixels of its picture, through its legend."""

import io

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image


def rendered(figure):
    return np.asarray(Image.open(io.BytesIO(figure._repr_png_())).convert("RGBA"))


def legend(figure):
    (key,) = figure.legends
    pairs = zip(key.get_texts(), key.get_patches(), strict=False)
    return {to_hex(patch.get_facecolor()): text.get_text() for text, patch in pairs}


def span(chart, axis):
    """The sizes along an axis whose step is one."""
    low, high = chart.get_ylim() if axis else chart.get_xlim()
    return range(round(low + 0.5), round(high + 0.5))


def drawn(figure, points, chart=0):
    """For each point, the label of the colour of the pixel at its place."""
    image, labels = rendered(figure), legend(figure)
    places = figure.axes[chart].transData.transform([(*point, 0)[:2] for point in points])
    box = figure.axes[chart].bbox
    # A size at the very edge may lie in the part of a pixel that the chart does not cover.
    places = np.clip(places, box.min + 0.51, box.max - 0.51)
    colours = image[(len(image) - places[:, 1]).astype(int), places[:, 0].astype(int)]
    return {
        point: labels[f"#{r:02x}{g:02x}{b:02x}"]
        for point, (r, g, b, _) in zip(points, colours.tolist(), strict=True)
    }


class Explorer:
    """The parts of an explorer, by what they show."""

    def __init__(self, widget):
        rows = [row.children for row in widget.children if type(row).__name__ == "HBox"]
        *sizes, (self.button,) = rows
        self.sliders = {slider.description: slider for slider, _ in sizes}
        self.boxes = {slider.description: box for slider, box in sizes}
        self.view, *folds = widget.children[len(rows) :]
        self.folds = {fold.titles[0]: fold for fold in folds}

    @property
    def text(self):
        shown = [fold.children[0] for fold in self.folds.values() if fold.selected_index == 0]
        return "".join(part.value for part in (self.view, *shown))
