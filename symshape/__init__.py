"""Sound, fast reasoning about symbolic tensor shapes.

The engine imports nothing heavy. `trace`, `load`, `jit` and `nested` load torch when first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from symshape.env.functions import evaluate, sym_ite, sym_max, sym_min, sym_sum, to_sympy, to_z3
from symshape.env.guard import Guard
from symshape.env.ragged import RaggedDim
from symshape.env.shape_env import ShapeEnv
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
    ValidationError,
)

if TYPE_CHECKING:
    from symshape import nested as nested
    from symshape import shapes
    from symshape import testing as testing
    from symshape.assisting import assist as assist
    from symshape.assisting import from_torch as from_torch
    from symshape.assisting import record_compiles as record_compiles
    from symshape.env.proofs import Proof
    from symshape.env.validation import Validation
    from symshape.tracer import Jit as Jit
    from symshape.tracer import Trace as Trace
    from symshape.tracer import jit as jit
    from symshape.tracer import load as load
    from symshape.tracer import trace as trace
    from symshape.traffic.forecast import forecast as forecast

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
    "Proof",
    "RaggedDim",
    "RaggedError",
    "ShapeEnv",
    "ShapeError",
    "SymBool",
    "SymFloat",
    "SymInt",
    "SymshapeError",
    "UnsupportedError",
    "Validation",
    "ValidationError",
    "evaluate",
    "shapes",
    "sym_ite",
    "sym_max",
    "sym_min",
    "sym_sum",
    "to_sympy",
    "to_z3",
]


def __getattr__(name: str) -> Any:
    if name in ("trace", "Trace", "load", "jit", "Jit"):
        return getattr(import_module("symshape.tracer"), name)
    if name in ("assist", "from_torch", "record_compiles"):
        return getattr(import_module("symshape.assisting"), name)
    if name == "forecast":
        return import_module("symshape.traffic.forecast").forecast
    if name in ("Proof", "Validation"):
        module = "proofs" if name == "Proof" else "validation"
        return getattr(import_module(f"symshape.env.{module}"), name)
    if name in ("nested", "shapes", "testing"):
        return import_module(f"symshape.{name}")
    raise AttributeError(f"module 'symshape' has no attribute {name!r}")
