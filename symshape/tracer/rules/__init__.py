"""Our own shape rules, a file for each family. They guard only on what a result depends on."""

from symshape.tracer.rules import (  # noqa: F401  (importing a family registers its rules)
    creation,
    data,
    elementwise,
    indexing,
    layers,
    losses,
    mutation,
    products,
    recurrent,
    requirements,
    views,
    windows,
)
from symshape.tracer.rules.call import Call, ReadsData
from symshape.tracer.rules.registry import rule_for

__all__ = ["Call", "ReadsData", "rule_for"]
