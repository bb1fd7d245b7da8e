"""Sound, fast reasoning about symbolic tensor shapes.

Each part is loaded when it is first used, so a program pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from symshape import moved as _moved
from symshape.errors import (
    ContradictionError,
    DataDependentError,
    DivisionByZeroError,
    ExportError,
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
from symshape.version import __version__ as __version__

if TYPE_CHECKING:
    from symshape import nested as nested
    from symshape import shapes
    from symshape import testing as testing
    from symshape import tracer as tracer
    from symshape.assisting import assist as assist
    from symshape.assisting import from_torch as from_torch
    from symshape.assisting import record_compiles as record_compiles
    from symshape.env.shape_env import ShapeEnv
    from symshape.explain.proofs import Proof
    from symshape.exporting.api import export as export
    from symshape.ledger.functions import (
        evaluate,
        sym_ite,
        sym_max,
        sym_min,
        sym_sum,
        to_sympy,
        to_z3,
    )
    from symshape.ledger.guard import Guard
    from symshape.ledger.ragged import RaggedDim
    from symshape.ledger.validation import Validation
    from symshape.ledger.values import SymBool, SymFloat, SymInt
    from symshape.onnx.api import OnnxGraph as OnnxGraph
    from symshape.onnx.api import from_onnx as from_onnx
    from symshape.paths.api import domain as domain
    from symshape.paths.domain import Domain as Domain
    from symshape.tracer import Jit as Jit
    from symshape.tracer import Trace as Trace
    from symshape.tracer import jit as jit
    from symshape.tracer import load as load
    from symshape.tracer import trace as trace
    from symshape.traffic.forecast import forecast as forecast
    from symshape.unpadding.api import Unpadded as Unpadded
    from symshape.unpadding.api import unpadded as unpadded
    from symshape.unpadding.batches import by_row as by_row

# The names that need torch are left out, so that `from symshape import *` works without it.
__all__ = [
    "ContradictionError",
    "DataDependentError",
    "DivisionByZeroError",
    "ExportError",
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

_PACKAGES = ("nested", "shapes", "testing", "tracer")
_NAMES_BY_MODULE = {
    "ledger.functions": "evaluate sym_ite sym_max sym_min sym_sum to_sympy to_z3",
    "ledger.guard": "Guard",
    "explain.proofs": "Proof",
    "ledger.ragged": "RaggedDim",
    "env.shape_env": "ShapeEnv",
    "ledger.validation": "Validation",
    "ledger.values": "SymBool SymFloat SymInt",
    "assisting": "assist from_torch record_compiles",
    "tracer": "Jit Trace jit load trace",
    "exporting.api": "export",
    "onnx.api": "OnnxGraph from_onnx",
    "paths.api": "domain",
    "paths.domain": "Domain",
    "traffic.forecast": "forecast",
    "unpadding.api": "Unpadded unpadded",
    "unpadding.batches": "by_row",
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
_moved.install()


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES, *_MODULES, "__version__"})


if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return import_module(f"symshape.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'symshape' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"symshape.{_MODULES[name]}"), name)
        return value
