"""The plot and the explorer: each cell and each slider position against plain arithmetic."""

import sys

import pytest
import torch
from matplotlib.colors import to_rgb

import symshape as ss
from tests.explain.programs import branching


@pytest.fixture(scope="module")
def report():
    return branching("h % 4 == 0", "w >= h", "b < 9", h=(8, 1), w=(12, 1), b=(2,)).explain()


def test_each_cell_has_the_colour_of_the_guard_that_refuses(report):
    figure = report.plot("h", "w", ranges={"h": range(0, 20), "w": range(2, 30, 3)})
    (legend,) = figure.legends
    pairs = zip(legend.get_texts(), legend.get_patches(), strict=False)
    labels = {to_rgb(patch.get_facecolor()): text.get_text() for text, patch in pairs}
    pixels = figure.axes[0].images[0].get_array()
    for row, w in enumerate(range(2, 30, 3)):
        for h in range(20):
            broken = "h >= 1" if h < 1 else "h % 4 == 0" if h % 4 else "w >= h" if w < h else None
            expected = f"fails {broken} " if broken else "accepted"
            assert labels[tuple(pixels[row, h])].startswith(expected)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_other_symbols_are_held(report):
    labels = [t.get_text() for t in report.plot("h", at={"b": 20}).legends[0].get_texts()]
    assert any("b <= 8" in label for label in labels)
    chart = report.plot().axes[0]
    assert (chart.get_xlabel(), chart.get_ylabel()) == ("h", "w")


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("x",), {}),
        (("h", "h"), {}),
        (("b", "h", "w"), {}),
        (("h",), {"ranges": {"h": (1, 9)}}),
        (("h",), {"ranges": {"w": range(9)}}),
        (("h",), {"ranges": {"h": range(10**30)}}),
        (("h",), {"at": {"h": 4}}),
    ],
)
def test_bad_plots(report, names, options):
    with pytest.raises(ss.InputError):
        report.plot(*names, **options)


def test_without_the_extra(report, monkeypatch):
    monkeypatch.delitem(sys.modules, "symshape.explain.report.explorer", raising=False)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ss.MissingDependencyError, match="notebook"):
        report.explore()


def test_the_explorer_follows_its_sliders():
    trace = ss.trace(lambda x: x.view(x.shape[0], -1, 8), (torch.ones(2, 16),), shapes="b, n")
    batch, length, buttons, view = trace.explain().explore().children
    assert (batch.description, length.description) == ("b", "n")
    batch.value, length.value = 3, 40
    assert "Accepted" in view.value and "(3, 5, 8)" in view.value and "fails" not in view.value
    length.value = 27
    assert "Refused" in view.value and "27 % 8 == 0" in view.value
    assert "(3, 3, 8)" not in view.value
    buttons.children[0].click()
    assert length.value == 24
    assert "(3, 3, 8)" in view.value and buttons.children[0].disabled
