"""The notebooks and the examples in the manual run, and print what they say."""

import doctest
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
PAGES = [
    path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if ">>>" in path.read_text()
]


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    options = {"resources": {"metadata": {"path": ROOT}}, "record_timing": False}
    client = NotebookClient(notebook, timeout=300, coalesce_streams=True, **options)
    return client.execute()


def texts(notebook):
    """What each cell shows as text, less the cells with timings or with torch's own wording."""
    cells = [c for c in notebook.cells if "varies" not in c.metadata.get("tags", ())]
    outputs = [o for c in cells for o in c.get("outputs", ()) if o.get("name") != "stderr"]
    shown = [o for o in outputs if WIDGET not in o.get("data", ())]
    return [output.get("text") or output.data["text/plain"] for output in shown]


def long_if_it_downloads(path):
    downloads = "downloads" in nbformat.read(path, as_version=4).metadata
    return pytest.param(path, id=path.name, marks=[pytest.mark.long] if downloads else [])


@pytest.mark.parametrize("path", [long_if_it_downloads(path) for path in NOTEBOOKS])
def test_notebook_prints_what_it_has_stored(path):
    notebook = nbformat.read(path, as_version=4)
    if name := notebook.metadata.get("downloads"):
        try:
            pytest.importorskip("transformers").AutoConfig.from_pretrained(name)
        except OSError:
            pytest.skip(f"{name} cannot be downloaded")
    stored = texts(notebook)
    assert stored
    assert texts(executed(path)) == stored


def test_the_manual_shows_the_example_as_it_is():
    (shown,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/graph.md").read_text(), re.DOTALL)
    assert shown in (ROOT / "examples/cost.py").read_text()


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_examples_in_the_manual(path):
    text = path.read_text().replace("\n```\n", "\n\n```\n")  # a fence ends the expected output
    examples = doctest.DocTestParser().get_doctest(text, {}, path.name, str(path), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(examples)
    assert attempted
    assert not failed


if __name__ == "__main__":
    for path in list(map(Path, sys.argv[1:])) or NOTEBOOKS:
        notebook = executed(path)
        notebook.metadata.pop("widgets", None)
        for cell in notebook.cells:
            if "outputs" in cell:  # a warning names the files of whoever ran it
                cell.outputs = [o for o in cell.outputs if o.get("name") != "stderr"]
        nbformat.write(notebook, path)
