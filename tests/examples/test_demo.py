import re
import runpy
from pathlib import Path

import pytest

pytest.importorskip("transformers")


def test_the_demo_shows_its_three_parts_and_they_match_eager(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/demo.py"), run_name="__main__")
    text = capsys.readouterr().out
    assert "h: multiples of 4 from 4 up" in text and "s <= 512" in text
    gaps = [float(gap) for gap in re.findall(r"by (\d\S+)$", text, re.MULTILINE)]
    assert len(gaps) == 5 and max(gaps) < 1e-4
