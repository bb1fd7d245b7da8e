"""Finds the line of the user's program on whose behalf symshape is working."""

import sys
import traceback
from types import FrameType
from typing import NamedTuple


class Modules(dict[object, bool]):
    """Some modules, each with all below it; `torch._*` is every private one of torch's.

    It tells whose code a frame is running, and remembers the answer for each module's name.
    """

    def __init__(self, *names: str, but: tuple[str, ...] = ()) -> None:
        self._inside, self._outside = (
            tuple(f"{name}.".removesuffix("*.") for name in side) for side in (names, but)
        )

    def __missing__(self, module: object) -> bool:
        name = f"{module}."
        self[module] = name.startswith(self._inside) and not name.startswith(self._outside)
        return self[module]

    def run(self, frame: FrameType) -> bool:
        return self[frame.f_globals.get("__name__")]

    def caller_of(self, frame: FrameType) -> FrameType:
        """The innermost frame, from `frame` outwards, that runs other code."""
        while self[frame.f_globals.get("__name__")] and frame.f_back:
            frame = frame.f_back
        return frame


_COMMAND_LINE = "symshape.cli.program"
# These only pass a question along. Beyond the command line lies a launcher, which is no user's.
PLUMBING = Modules("symshape", "torch", "contextlib", "importlib", "pkgutil", but=(_COMMAND_LINE,))

NO_LINE = -1


class Location(NamedTuple):
    """A line of the user's program. A place that has no line, such as a node, has `NO_LINE`."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        if self.lineno == NO_LINE:
            return self.filename
        return f"{_cell_name(self.filename) or self.filename}:{self.lineno}"


def _cell_name(filename: str) -> str | None:
    """A notebook's cell is compiled under a temporary file's name, which tells a reader nothing."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    named = shell and getattr(shell.compile, "format_code_name", lambda name: None)(filename)
    return named[1] if named else None


def user_location() -> Location:
    frame = PLUMBING.caller_of(sys._getframe(1))
    if frame.f_globals.get("__name__") == _COMMAND_LINE:
        return Location("<command line>", 1)
    return Location(frame.f_code.co_filename, frame.f_lineno)


def raised_at(error: BaseException) -> Location | None:
    """The last line of the user's that it passed through."""
    frames = [item for item in traceback.walk_tb(error.__traceback__) if not PLUMBING.run(item[0])]
    return Location(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None
