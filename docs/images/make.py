"""Makes report.png: `python docs/images/make.py`. It needs the dev extra and Chromium."""

import base64
import os
import shutil
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright
from transformers import SwinConfig, SwinModel

import symshape as ss


def main() -> None:
    model = SwinModel(SwinConfig()).eval()
    domain = ss.domain(model, torch.zeros(1, 3, 224, 224), shapes="b, 3, h, w")
    plot = base64.b64encode(domain.plot("h", "w")._repr_png_()).decode()
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.set_viewport_size({"width": 990, "height": 400})
        picture = f'<img src="data:image/png;base64,{plot}">'
        page.set_content(
            f'<!doctype html><body style="margin:20px">{domain._repr_html_()}{picture}'
        )
        page.screenshot(path=Path(__file__).with_name("report.png"), full_page=True)


if __name__ == "__main__":
    main()
