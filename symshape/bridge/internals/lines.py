"""Finds the user's line in the several forms that torch keeps one."""

import linecache
import os
import re
import string
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._guards import TracingContext

import symshape.errors
from symshape.bridge.internals.records import NOWHERE
from symshape.ledger.location import Location

_TORCH = os.path.dirname(torch.__file__) + os.sep
_PLUMBING = (
    _TORCH,
    os.path.dirname(symshape.errors.__file__) + os.sep,
    os.path.join(sysconfig.get_path("stdlib"), "contextlib.py"),
    "<eval_with_key>",  # the code of an FX graph
)
_SIGNATURE = "<string>", "<lambda>"  # what make_fx wraps a function in
# Beyond one of these lies the call to export or compile, and not the program that is traced.
_ENTRANCES = (
    os.path.join(_TORCH, "export", "__init__.py"),
    os.path.join(_TORCH, "_dynamo", "convert_frame.py"),
)


def _first_of_user(innermost_first: Iterable[tuple[str, int | None]]) -> Location:
    for filename, lineno in innermost_first:
        if filename in _ENTRANCES:
            break
        if not filename.startswith(_PLUMBING):
            return Location(filename, lineno or 0)
    return NOWHERE


def in_summary(stack: Iterable[traceback.FrameSummary]) -> Location:
    frames = [frame for frame in stack if (frame.filename, frame.name) != _SIGNATURE]
    return _first_of_user((frame.filename, frame.lineno) for frame in reversed(frames))


def in_stack_trace(text: object) -> Location:
    """From the `stack_trace` of a graph's node."""
    frames = re.findall(r'File "([^"\n]*)", line (\d{1,9})', text if isinstance(text, str) else "")
    # A saved program may come from a machine where torch lay elsewhere.
    own = [(n, int(line)) for n, line in frames if not re.search("(^|-packages/)torch/", n)]
    return _first_of_user(reversed(own))


def in_sloc(sloc: Any) -> Location:
    """From the record that comes with a guard, a range or a replacement."""
    if found := re.fullmatch(r"(?s).*  # (.*):(\d+) in .*", sloc.maybe_user_loc or ""):
        return Location(_full_name(found[1]), int(found[2]))
    frame = sloc.framework_loc
    return in_summary([frame]) if isinstance(frame, traceback.FrameSummary) else NOWHERE


@lru_cache(maxsize=1024)
def _full_name(shortened: str) -> str:
    """torch leaves out the folders that a file's path shares with its own."""
    candidates = [os.path.join(folder, shortened) for folder in Path(_TORCH).parents]
    # Where they share only the root, it drops the next letter as well.
    candidates += [os.sep + letter + shortened for letter in string.ascii_letters]
    # A notebook's cell has a name but no file.
    exists = (name for name in candidates if name in linecache.cache or os.path.isfile(name))
    return next(exists, shortened)


def is_users(frame: Any) -> bool:
    """Whether a frame, of Python's or of Dynamo's, runs code outside torch and symshape."""
    return not frame.f_code.co_filename.startswith(_PLUMBING)


def runs_a_guard(frame: FrameType) -> bool:
    """Torch generates guards as text, which reads the inputs from a mapping `L`."""
    return frame.f_code.co_filename == _SIGNATURE[0] and isinstance(frame.f_locals.get("L"), dict)


def warn_user(message: str) -> None:
    """Warns at the nearest line outside torch and symshape."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and not is_users(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def running_frames() -> Iterator[FrameType]:
    """The user's frames in the program that torch is running for a trace, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename not in _ENTRANCES:
        filename = frame.f_code.co_filename
        if (filename, frame.f_code.co_name) != _SIGNATURE and not filename.startswith(_PLUMBING):
            yield frame
        frame = frame.f_back


def current_line() -> Location:
    """The line that is being traced, whether Dynamo interprets it or Python runs it."""
    if (interpreted := in_summary(TracingContext.extract_stack())) is not NOWHERE:
        return interpreted
    frame = next(running_frames(), None)
    return NOWHERE if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)
