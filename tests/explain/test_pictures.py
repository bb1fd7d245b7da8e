"""The plot and the explorer: each cell and each slider position against plain arithmetic."""

import sys
from itertools import product

import matplotlib.style
import numpy as np
import pytest
import torch

import symshape as ss
from symshape.display.markup import open_table
from tests.explain.pixels import Explorer, drawn, rendered, span
from tests.explain.programs import branching


@pytest.fixture(scope="module")
def report():
    return branching("h % 4 == 0", "w >= h", "b < 9", h=(8, 1), w=(12, 1), b=(2,)).explain()


def test_each_cell_has_the_colour_of_the_guard_that_refuses(report):
    ranges = {"h": range(0, 20), "w": range(2, 30, 3)}
    figure = report.plot("h", "w", ranges=ranges)
    for (h, w), label in drawn(figure, list(product(*ranges.values()))).items():
        broken = "h >= 1" if h < 1 else "h % 4 == 0" if h % 4 else "w >= h" if w < h else None
        assert label.startswith(f"fails {broken} " if broken else "accepted")


def test_a_pattern_between_two_sizes_is_not_sampled_away():
    env = branching("h*w % 4 == 0", h=(256, 1), w=(256, 1))
    figure = env.explain().plot()
    whole, close = figure.axes
    scattered = list(product(span(whole, 0)[::7], span(whole, 1)[::7]))
    assert set(drawn(figure, scattered).values()) == {"some accepted, some not"}
    near = drawn(figure, list(product(span(close, 0), span(close, 1))), chart=1)
    assert (256, 256) in near
    for (h, w), label in near.items():
        assert (label == "accepted") == env.accepts({"h": h, "w": w}) == (h * w % 4 == 0)


def test_sizes_are_drawn_one_by_one_while_the_pixels_last():
    ranges = {"h": range(1, 257), "w": range(1, 257)}
    figure = branching("h*w % 4 == 0", h=(8, 1), w=(8, 1)).explain().plot(ranges=ranges)
    for (h, w), label in drawn(figure, list(product(*ranges.values()))).items():
        assert (label == "accepted") == (h * w % 4 == 0)


@pytest.mark.parametrize("source", ["n % 997 == 3", "n % 997 != 5", "n <= 4321 or n >= 4400"])
def test_a_wide_range_loses_no_size(source):
    env, sizes = branching(source, n=(1000,)), range(10_000)
    figure = env.explain().plot(ranges={"n": sizes})
    labels = list(drawn(figure, [(n,) for n in sizes]).values())
    truths = [env.accepts({"n": n}) for n in sizes]
    per_pixel = round(len(sizes) / figure.axes[0].bbox.width)
    for n, accepted in enumerate(truths):
        # The pixel under a size at the edge of a block may be the next block's.
        seen = set(labels[max(0, n - per_pixel) : n + per_pixel + 1])
        assert any(
            label.startswith(("accepted" if accepted else "fails", "some")) for label in seen
        )
        if labels[n].startswith("some") and n % per_pixel == 0:
            assert len(set(truths[max(0, n - 5 * per_pixel) : n + 5 * per_pixel])) == 2


@pytest.mark.parametrize(
    ("sources", "limit"),
    [(["s <= 2048"], 2048), (["s % 8 == 0", "s < 9000"], 8992), (["b*s <= 8192"], 4096)],
)
def test_default_ranges_reach_past_a_limit(sources, limit):
    report = branching(*sources, b=(2, 1), s=(16, 1)).explain()
    figure, beyond = report.plot("s"), (limit + limit // 16,)
    assert drawn(figure, [beyond])[beyond].startswith("fails")
    assert Explorer(report.explore()).sliders["s"].max > limit


def test_the_close_up_goes_to_where_the_verdict_changes():
    figure = branching("s <= 2000", s=(16, 1)).explain().plot()
    edge = drawn(figure, [(2000,), (2001,)], chart=1)
    assert edge[2000,] == "accepted" and edge[2001,].startswith("fails s <= 2000")


def test_a_limit_that_is_too_far_to_draw_is_named():
    figure = branching("n <= 10**9", n=(16,)).explain().plot()
    assert [text.get_text() for text in figure.texts] == [
        "the limit at n=1000000000 is too far to draw"
    ]


def test_a_huge_example_is_drawn_from_close_by():
    figure = (
        branching("h*w % 2 == 0", h=(10**12, 1), w=(4, 1)).explain().plot(ranges={"w": range(1, 4)})
    )
    assert 10**12 in span(figure.axes[0], 0)
    assert drawn(figure, [(10**12 + 1, 3)], chart=1)[10**12 + 1, 3].startswith("fails h*w")


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_the_legend_is_dark_on_white_whatever_lies_behind(report, style):
    with matplotlib.style.context(style):
        figure = report.plot("h")
        image = rendered(figure)
    box = figure.legends[0].get_texts()[0].get_window_extent()
    word = image[len(image) - int(box.y1) : len(image) - int(box.y0), int(box.x0) : int(box.x1)]
    assert (word[..., 3] == 255).all()
    assert word[..., :3].min() < 64 and np.median(word[..., :3]) == 255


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
    for module in ("explorer", "sliders"):
        monkeypatch.delitem(sys.modules, f"symshape.explain.report.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ss.MissingDependencyError, match="notebook"):
        report.explore()


def test_the_explorer_follows_its_sliders():
    trace = ss.trace(lambda x: x.view(x.shape[0], -1, 8), (torch.ones(2, 16),), shapes="b, n")
    shown = Explorer(trace.explain().explore())
    batch, length = shown.sliders["b"], shown.sliders["n"]
    batch.value, length.value = 3, 40
    assert "Accepted" in shown.text and "(3, 5, 8)" in shown.text and "fails" not in shown.text
    length.value = 27
    assert "Refused" in shown.text and "27 % 8 == 0" in shown.text
    assert "(3, 3, 8)" not in shown.text and shown.boxes["n"].value == 27
    shown.button.click()
    assert length.value == shown.boxes["n"].value == 24
    assert "(3, 3, 8)" in shown.text and shown.button.disabled


@pytest.mark.parametrize(("typed", "verdict"), [(224, "Accepted"), (-8, "Refused")])
def test_a_typed_size_is_taken_as_it_is(typed, verdict):
    shown = Explorer(branching("n % 8 == 0", n=(64, 1)).explain().explore())
    shown.boxes["n"].value = typed
    assert shown.sliders["n"].value == typed
    assert f"{verdict}</span> n={typed}<" in shown.text


def test_a_stepped_slider_can_stand_on_the_nearest():
    report = branching("n % 8 == 0", n=(64, 1)).explain()
    shown = Explorer(report.explore(ranges={"n": range(5, 200, 10)}))
    slider = shown.sliders["n"]
    slider.value = 25
    shown.button.click()
    # A browser moves a slider to the nearest of its steps.
    assert slider.value == 24 and (slider.value - slider.min) % slider.step == 0
    shown.boxes["n"].value = 35
    assert (slider.value, slider.step) == (35, 10)


def test_the_fold_of_modules_stays_open_and_has_every_call():
    model = torch.nn.Sequential(*[torch.nn.Identity() for _ in range(320)])
    shown = Explorer(ss.trace(model, (torch.ones(4),), shapes="n").explain().explore())
    fold = shown.folds["The shapes from 320 module calls"]
    fold.selected_index = 0
    shown.sliders["n"].value = 9
    assert fold.selected_index == 0 and "<details" not in shown.text
    assert fold.children[0].value.count("(9)") == 320


def test_a_list_that_is_cut_says_by_how_much():
    assert "and 500 more tensors" in open_table([["x"]] * 2500, "tensor")
