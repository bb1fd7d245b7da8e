"""The one home of private torch names, in a module for each feature that needs some."""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import ModuleType

import torch

from symshape.errors import SymshapeError, UnsupportedError

_refusals: dict[str, UnsupportedError] = {}  # a second import finds its modules already loaded


def different_internals(difference: str) -> UnsupportedError:
    return UnsupportedError(
        f"the internals of torch {torch.__version__} differ from those that symshape works with: "
        f"{difference}. Upgrade symshape, or use torch 2.13 to 2.16"
    )


@contextmanager
def imports_for(feature: str) -> Iterator[None]:
    """Around a feature's imports: a torch that lacks a name is refused now, not in mid-call."""
    if feature in _refusals:
        raise _refusals[feature]
    earlier = set(sys.modules)
    try:
        yield
        for name in sorted(set(sys.modules) - earlier):
            if name.startswith(f"{__name__}."):
                _look_up_names(sys.modules[name])
    except SymshapeError:
        raise
    except (ImportError, AttributeError) as error:
        _refusals[feature] = different_internals(f"{error}, which is needed for {feature}")
        raise _refusals[feature] from error


def _look_up_names(module: ModuleType) -> None:
    """Finds each `torch.a.b` that the module's functions will use. Imports nothing new."""
    try:
        tree = ast.parse(inspect.getsource(module))
    except OSError:  # installed without its source
        return

    def resolve(node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            return vars(module).get(node.id)
        if not isinstance(node, ast.Attribute):
            return None
        owner = resolve(node.value)
        if not (isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] == "torch"):
            return None
        is_package = node.attr not in vars(owner) and hasattr(owner, "__path__")
        if is_package and find_spec(f"{owner.__name__}.{node.attr}"):
            return None
        return getattr(owner, node.attr)

    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            resolve(node)
