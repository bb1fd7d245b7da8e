"""`jit`: dispatch on guards, the back ends that run a pure graph, and the disk cache."""

from symshape.tracer.compiling.wrappers import Jit, jit

__all__ = ["Jit", "jit"]
