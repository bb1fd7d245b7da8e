"""Makes Ctrl-C arrive as itself. Code in C turns it into other errors, and finalizers drop it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def delivering_ctrl_c(at_once: bool) -> Iterator[None]:
    """What the handler of Ctrl-C raises inside the block, the block raises.

    Unless `at_once`, that handler runs only at the end.
    """
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    waiting: list[FrameType | None] = []
    raised: list[BaseException] = []

    def handle(number: int, frame: FrameType | None) -> None:
        if not at_once:
            return waiting.append(frame)
        signal.signal(number, previous)  # what it raises may skip the end of the block
        try:
            previous(number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        signal.signal(signal.SIGINT, handle)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, previous)
        if waiting:
            previous(signal.SIGINT, waiting[0])
        if raised:
            raise raised.pop() from None
