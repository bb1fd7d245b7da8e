"""What a `jit` function has had to do, and the log in which it says why."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger("symshape.jit")


@dataclass
class Stats:
    """The `stats` of a `Jit`."""

    calls: int = 0
    traces: int = 0
    compiles: int = 0  # how often the back end ran; inductor may run again without a new trace
    disk_hits: int = 0  # the traces whose first call found all its code in the disk cache
    retraces: list[str] = field(default_factory=list)  # the guards that each retrace failed
    fallbacks: list[str] = field(default_factory=list)  # why a graph ran without the back end
    bypasses: list[str] = field(default_factory=list)  # why something is not in the disk cache
