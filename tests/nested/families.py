"""The expressions of expressions.txt, by family."""

from pathlib import Path


def _read():
    families = {}
    for block in Path(__file__).with_name("expressions.txt").read_text().split("\n\n")[1:]:
        title, *lines = block.splitlines()
        families[title.strip("[]")] = lines
    return families


FAMILIES = _read()
EXPRESSIONS = [text for texts in FAMILIES.values() for text in texts]
