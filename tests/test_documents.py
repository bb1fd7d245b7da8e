"""The notebooks and the examples in the manual run, and print what they say."""

import doctest
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
PAGES = [
    path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if ">>>" in path.read_text()
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: path.name)
def test_examples_in_the_manual(path):
    text = path.read_text().replace("\n```\n", "\n\n```\n")  # a fence ends the expected output
    examples = doctest.DocTestParser().get_doctest(text, {}, path.name, str(path), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(examples)
    assert attempted
    assert not failed
