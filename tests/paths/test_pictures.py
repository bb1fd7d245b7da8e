"""A domain's plot and explorer, against `works` and against the model itself."""

from itertools import product

import pytest
import torch

import symshape as ss
from tests.explain.pixels import Explorer, drawn, span


def model(x):
    h, w = x.shape
    if h > 300:
        raise ValueError("<b>too tall</b>")
    if w > 40:
        return x * len(str(int(w)))
    return x.view(h, w // 4, 4)


@pytest.fixture(scope="module")
def domain():
    return ss.domain(model, torch.ones(8, 8), shapes="h, w", assume="h != 20", progress=False)


def in_eager(h, w):
    try:
        model(torch.ones(h, w))
    except (ValueError, RuntimeError) as error:
        line = error.__traceback__.tb_next.tb_lineno
        return f"raises {type(error).__name__} at test_pictures.py:{line}"
    return "works"


def test_each_pixel_is_what_works_says(domain):
    ranges = {"h": range(0, 330, 5), "w": range(1, 50)}
    labels = drawn(domain.plot(ranges=ranges), list(product(*ranges.values())))
    for (h, w), label in labels.items():
        if domain.works({"h": h, "w": w}) is None:
            assert "(declared)" in label if h in (0, 20) else label.startswith("unknown at test_")
        else:
            assert label.startswith(in_eager(h, w))
            assert (label == "works") == domain.works({"h": h, "w": w})
    assert len(set(labels.values())) == 6


def test_the_default_plot_reaches_each_limit_and_hides_no_doubt(domain):
    figure = domain.plot()
    heights, widths = span(figure.axes[0], 0), span(figure.axes[0], 1)
    assert 301 in heights and 41 in widths
    for (h, w), label in drawn(figure, list(product(heights[::3], widths))).items():
        if label.startswith(("works", "raises")):
            near = [domain.works({"h": n, "w": w}) for n in (h - 1, h, h + 1)]
            assert (label == "works") in near


def test_the_explorer_gives_each_verdict(domain):
    shown = Explorer(domain.explore())
    h, w = shown.boxes["h"], shown.boxes["w"]
    h.value, w.value = 5, 12
    assert "Works" in shown.text and "(5, 3, 4)" in shown.text and shown.button.disabled
    w.value = 13
    assert "Raises" in shown.text and "x.view(h, w // 4, 4)" in shown.text
    assert "(5, 3, 4)" not in shown.text
    shown.button.click()
    assert (h.value, w.value) == (5, 12)
    h.value = 4000
    assert "ValueError: &lt;b&gt;too tall" in shown.text
    h.value = 20
    assert "Not declared" in shown.text and "h != 20" in shown.text
    h.value, w.value = 100, 50
    assert "Unknown" in shown.text and "plain number" in shown.text


def test_a_model_that_works_everywhere_or_nowhere():
    for function, label in ((torch.sin, "works"), (lambda x: x @ torch.ones(0), "raises")):
        found = ss.domain(function, torch.ones(3), shapes="n", progress=False)
        assert drawn(found.plot(), [(7,)])[7,].startswith(label)
        assert Explorer(found.explore()).button.disabled
