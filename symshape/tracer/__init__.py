"""Runs a model on tensors that have symbolic sizes and no data, and records what it does."""

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)
from symshape.tracer.api import Trace, trace

__all__ = ["Trace", "trace"]
