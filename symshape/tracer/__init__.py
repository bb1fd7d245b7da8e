"""Runs a model on tensors that have symbolic sizes and no data, and records what it does."""

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)
from symshape.tracer.api import Trace, load, trace
from symshape.tracer.authoring import FakeTensorMode
from symshape.tracer.compiling import Jit, jit
from symshape.tracer.inference import register_rule

__all__ = ["FakeTensorMode", "Jit", "Trace", "jit", "load", "register_rule", "trace"]
