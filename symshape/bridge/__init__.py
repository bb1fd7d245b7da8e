"""Puts the engine behind torch's own types. Every module that needs torch imports this first."""

from symshape.errors import MissingDependencyError

try:
    import numpy  # noqa: F401  (torch does not insist on it)
    import torch as torch
except ModuleNotFoundError as error:
    if error.name not in ("numpy", "torch"):
        raise
    raise MissingDependencyError(
        "tracing, jagged tensors and assist need PyTorch and NumPy, and one of them is not "
        'installed. Install symshape with its torch extra: pip install ".[torch]" in a clone, or '
        'pip install "torch>=2.13" numpy'
    ) from None
