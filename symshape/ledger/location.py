"""Finds the line of the user's program on whose behalf symshape is working."""

import sys
from functools import lru_cache
from typing import NamedTuple

# Frames of these packages only pass a question along.
_PLUMBING = frozenset({"symshape", "torch", "contextlib"})


class Location(NamedTuple):
    """A line of the user's program."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{_cell_name(self.filename) or self.filename}:{self.lineno}"


def _cell_name(filename: str) -> str | None:
    """A notebook's cell is compiled under a temporary file's name, which tells a reader nothing."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    named = shell and getattr(shell.compile, "format_code_name", lambda name: None)(filename)
    return named[1] if named else None


@lru_cache(maxsize=1024)
def _is_plumbing(module: object) -> bool:
    return str(module).partition(".")[0] in _PLUMBING


def user_location() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)
