"""What a `jit` function has had to do, and the log in which it says why."""

import logging
from dataclasses import dataclass, field

log = logging.getLogger("symshape.jit")


@dataclass
class Stats:
    """How often a `jit` function has been called, traced and compiled, and why."""

    calls: int = 0
    traces: int = 0
    compiles: int = 0
    """How often the back end ran; inductor may run again without a new trace."""
    disk_hits: int = 0
    """The traces whose first call found all its code in the disk cache."""
    retraces: list[str] = field(default_factory=list)
    """The guards that each retrace failed."""
    fallbacks: list[str] = field(default_factory=list)
    """Why a graph ran without the back end."""
    bypasses: list[str] = field(default_factory=list)
    """Why something is not in the disk cache."""
