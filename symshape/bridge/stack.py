"""Makes the time of a deep computation independent of how deep its caller is.

CPython 3.11 and later keep frames in chunks of 16 KiB, and give a chunk back to the system as soon
as it is empty. A hot call that happens to straddle two chunks maps and unmaps one each time. So
a few more frames below an export can add a tenth to its time, in tens of thousands of page faults.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def on_roomy_stack(work: Callable[[], T]) -> T:
    return work()


# Chunks come in powers of two, so a frame just over 512 KiB gets one with as much again to spare.
# The frame itself is never written to, and so takes no memory.
on_roomy_stack.__code__ = on_roomy_stack.__code__.replace(co_stacksize=2**16)
