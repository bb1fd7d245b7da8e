"""Keeps Python's collector from searching, again and again, data that is only growing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Garbage is still collected, so a long block takes no more memory than that many objects."""
    young, *older = gc.get_threshold()
    is_ours = 0 < young < _YOUNG_OBJECTS  # or else the program, or another trace, has set it
    try:
        if is_ours:
            gc.set_threshold(_YOUNG_OBJECTS, *older)
        yield
    finally:
        if is_ours and gc.get_threshold()[0] == _YOUNG_OBJECTS:
            gc.set_threshold(young, *older)
