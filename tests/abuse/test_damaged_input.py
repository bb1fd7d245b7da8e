import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("resource")


def fuzz(count, *targets):
    """How many cases of each target were refused. The caps need a process of their own."""
    command = [sys.executable, "-m", "tests.abuse.fuzz", "0", str(count), *targets]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
    return [int(refused) for refused in re.findall(r"(\d+) refused", done.stdout)]


def test_text_and_saved_environments():
    refusals = fuzz(600, "expression", "spec", "environment")
    assert len(refusals) == 3
    assert all(0 < refused < 600 for refused in refusals)


def test_saved_traces_and_cache_entries():
    pytest.importorskip("torch")
    traces, entries = fuzz(150, "trace", "cache_entry")
    assert 0 < traces < 150
    assert entries == 0


def test_onnx_files():
    pytest.importorskip("onnx")
    (refused,) = fuzz(300, "onnx_file")
    assert 0 < refused < 300
