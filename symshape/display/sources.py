"""Where a guard came from: the user's line, the module and the operator, as text."""

import linecache
import os
import re
from collections.abc import Sequence

from symshape.display.text import printable, shortened
from symshape.ledger.location import Location

_UNKNOWN_PLACE = "an unknown line"
_MAX_SOURCE, _MAX_PLACES = 160, 20
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")


def place(location: Location) -> str:
    """`file:line`, without the folders that every file of a project or a package shares."""
    if not location.lineno:  # an exported program keeps few of its lines
        return _UNKNOWN_PLACE
    text = _INSTALLED.sub("", str(location))
    try:
        return printable(text.removeprefix(os.path.join(os.getcwd(), "")))
    except OSError:  # the working directory is gone
        return printable(text)


def short_places(places: Sequence[str]) -> str:
    """`a/model.py:3` and `a/model.py:9` as `model.py:3, 9`."""
    files: dict[str, list[str]] = {}
    places = [place for place in places if place != _UNKNOWN_PLACE]
    for place in places[:_MAX_PLACES]:
        file, _, line = place.rpartition(":")
        if line.isdecimal():
            files.setdefault(file, []).append(line)
        else:
            files[place] = []
    texts = [
        f"{file.replace(chr(92), '/').rpartition('/')[2]}:{', '.join(sorted(lines, key=int))}"
        if lines
        else file
        for file, lines in files.items()
    ]
    return "; ".join(texts) + (" ..." if len(places) > _MAX_PLACES else "")


def source(location: Location) -> str:
    """The line as it reads now; empty if it cannot be had."""
    filename, lineno = location
    # A saved environment may name any file, and a report must not show a line of just any file.
    if filename not in linecache.cache and not (
        filename.endswith(".py") and os.path.isfile(filename)
    ):
        return ""
    return shortened(printable(linecache.getline(filename, lineno).strip()), _MAX_SOURCE)


def asked_by(module: str, operation: str | None) -> str:
    return printable(", ".join(filter(None, [module and f"in {module}", operation])))
