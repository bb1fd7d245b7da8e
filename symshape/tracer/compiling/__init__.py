"""`jit`: dispatch on guards, the back ends that run a pure graph, and the disk cache."""

from symshape.tracer.compiling.dispatch import Jit, jit
from symshape.tracer.compiling.stats import Stats

__all__ = ["Jit", "Stats", "jit"]
