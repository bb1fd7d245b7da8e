"""Runs a model on tensors that have symbolic sizes and no data, and records what it does."""

from symshape.bridge.internals import imports_for

with imports_for("tracing"):
    from symshape.tracer.api import Trace, load, trace
    from symshape.tracer.authoring import FakeTensorMode
    from symshape.tracer.compiling import Jit, jit
    from symshape.tracer.fakes.inference import register_rule

__all__ = ["FakeTensorMode", "Jit", "Trace", "jit", "load", "register_rule", "trace"]
