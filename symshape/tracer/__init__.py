"""Runs a model on tensors that have symbolic sizes and no data, and records what it does."""

from symshape.bridge.internals import imports_for

with imports_for("tracing"):
    from symshape.tracer.api import Trace, load, trace
    from symshape.tracer.authoring import FakeTensorMode
    from symshape.tracer.compiling import Jit, jit
    from symshape.tracer.fakes.inference import register_rule
    from symshape.tracer.ir.info import NodeInfo
    from symshape.tracer.ir.meta import Sharing

__all__ = [
    "FakeTensorMode",
    "Jit",
    "NodeInfo",
    "Sharing",
    "Trace",
    "jit",
    "load",
    "register_rule",
    "trace",
]
