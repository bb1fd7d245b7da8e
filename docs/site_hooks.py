"""Fits the manual, whose links are written for the repository, to a site that holds only docs/."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

README = Path(__file__).parent.parent / "README.md"


def on_files(files: Files, config: Any) -> None:
    text = README.read_text(encoding="utf-8")
    text = text.replace("](CONTRIBUTING", "](../CONTRIBUTING").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    def as_text(link: re.Match[str]) -> str:
        label, path = link.groups()
        return label if path in label else f"{label} (`{path}`)"

    return re.sub(r"\[([^\]]+)\]\(\.\./([^)]+)\)", as_text, markdown)
