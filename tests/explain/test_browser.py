"""The report as a browser lays it out."""

import os
import shutil

import pytest
import torch

import symshape as ss
from tests.explain.programs import branching, thousand_guards

NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
SCREEN = {"width": 1280, "height": 800}
THEMES = [("light", "#fff"), ("dark", "#121212")]
PHONE = {"width": 390, "height": 800}

pytestmark = pytest.mark.skipif(
    CHROMIUM is None, reason="no Chromium on PATH; install it, or set CHROMIUM to its path"
)

# The lowest contrast of any visible text, by the WCAG formula, against the page's background.
LEAST_CONTRAST = """(background) => {
    const context = document.createElement("canvas").getContext("2d");
    const luminance = (...layers) => {
        for (const layer of layers) { context.fillStyle = layer; context.fillRect(0, 0, 1, 1); }
        const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map(v => v / 255)
            .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return Math.min(...[...document.querySelectorAll(".symshape *")].map(element => {
        const color = getComputedStyle(element).color;
        const ratio = luminance(background, color) / luminance(background);
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def open_page(browser, tmp_path):
    def open_page(answer, scheme="light", screen=SCREEN):
        answer.save_html(tmp_path / "page.html")
        page = browser.new_page(viewport=screen, color_scheme=scheme)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert len(requests) == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]
        return page

    return open_page


def screens(page):
    return page.evaluate("document.body.scrollHeight") / SCREEN["height"]


def test_swin_fits_on_a_screen_or_two(open_page):
    from tests.models import swin

    case = swin()
    page = open_page(
        ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes).explain()
    )
    assert screens(page) < 1.5
    assert page.get_by_text("multiples of 224 from 448 up").count() == 2
    assert not page.get_by_text("SwinEncoder").is_visible()
    page.get_by_text("module calls").click()
    page.get_by_text("SwinModel").click()
    assert page.get_by_text("SwinEncoder").is_visible()
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    for width in (390, 730):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_thousand_guards_fit_too_and_unfold(open_page):
    page = open_page(thousand_guards())
    assert screens(page) < 2
    hidden = page.get_by_text("n != 2501", exact=True)
    assert not hidden.is_visible()
    page.get_by_text("90 more lines").click()
    assert hidden.is_visible()


@pytest.mark.parametrize(("scheme", "background"), THEMES)
def test_both_themes_are_legible(open_page, scheme, background):
    env = branching("n > 2", "n > 8", "b == 2", n=(12,), b=(2,))
    for answer in (env.explain(), env.explain({"n": 1, "b": 2}), env.explain(env.parse("n > 1"))):
        assert open_page(answer, scheme).evaluate(LEAST_CONTRAST, background) >= 4.5


def test_every_page_names_its_model_and_fits_a_phone(open_page):
    class AModelForMaskedImageModelingWithAnUncommonlyLongName(torch.nn.Module):
        name_or_path = "<i>owner</i>/checkpoint"

        def __init__(self):
            super().__init__()
            self.add_module("attention_" * 9, torch.nn.Unflatten(0, (-1, 4)))

        def forward(self, the_pixel_values_of_all_the_images_in_the_batch_end_to_end):
            (layer,) = self.children()
            return {
                "hidden_" * 9: layer(the_pixel_values_of_all_the_images_in_the_batch_end_to_end)
            }

    call = AModelForMaskedImageModelingWithAnUncommonlyLongName(), (torch.ones(8),)
    env = ss.trace(*call, shapes="n").env
    forecast = ss.forecast(*call, shapes="n", sizes=[8, 9])
    for answer in (env.explain(), env.explain({"n": 9}), forecast, ss.domain(*call, shapes="n")):
        page = open_page(answer, screen=PHONE)
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        for scheme, background in THEMES:
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            assert page.evaluate(LEAST_CONTRAST, background) >= 4.5
        for name in (page.title(), page.locator("h1").inner_text()):
            assert "UncommonlyLongName (<i>owner</i>/checkpoint)" in name


def test_a_source_line_is_shown_and_not_run(open_page, tmp_path):
    line = 'bool(n > 3)  # "><img src=x onerror="document.title=1"> &amp; ' + "w" * 80
    (tmp_path / "model.py").write_text(line)
    env = branching(n=(8,))
    exec(compile(line, str(tmp_path / "model.py"), "exec"), env.symbols)
    page = open_page(env.explain())
    assert page.get_by_text(line).is_visible()
    assert page.locator("img").count() == 0
