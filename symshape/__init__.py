"""Sound, fast reasoning about symbolic tensor shapes.

The engine imports nothing heavy. `trace`, `Trace` and `nested` load torch when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from symshape.env.functions import evaluate, sym_ite, sym_max, sym_min, sym_sum, to_sympy
from symshape.env.ragged import RaggedDim
from symshape.env.shape_env import Guard, ShapeEnv
from symshape.env.values import SymBool, SymFloat, SymInt
from symshape.errors import (
    ContradictionError,
    DataDependentError,
    DivisionByZeroError,
    FrozenError,
    GuardError,
    InputError,
    LimitError,
    MissingDependencyError,
    RaggedError,
    ShapeError,
    SymshapeError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from symshape import nested as nested
    from symshape import shapes
    from symshape.tracer import Trace as Trace
    from symshape.tracer import trace as trace

__version__ = "0.1.0"

# The names that need torch are left out, so that `from symshape import *` works without it.
__all__ = [
    "ContradictionError",
    "DataDependentError",
    "DivisionByZeroError",
    "FrozenError",
    "Guard",
    "GuardError",
    "InputError",
    "LimitError",
    "MissingDependencyError",
    "RaggedDim",
    "RaggedError",
    "ShapeEnv",
    "ShapeError",
    "SymBool",
    "SymFloat",
    "SymInt",
    "SymshapeError",
    "UnsupportedError",
    "evaluate",
    "shapes",
    "sym_ite",
    "sym_max",
    "sym_min",
    "sym_sum",
    "to_sympy",
]


def __getattr__(name: str) -> Any:
    if name in ("trace", "Trace"):
        return getattr(import_module("symshape.tracer"), name)
    if name in ("nested", "shapes"):
        return import_module(f"symshape.{name}")
    raise AttributeError(f"module 'symshape' has no attribute {name!r}")
