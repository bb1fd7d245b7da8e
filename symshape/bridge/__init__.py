"""Puts the engine behind torch's own types. Every module that needs torch imports this first."""

from symshape.errors import MissingDependencyError

try:
    import torch as torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise MissingDependencyError(
        "tracing and jagged tensors need PyTorch, which is not installed. Install symshape with "
        'its torch extra: pip install ".[torch]" in a clone, or pip install "torch>=2.13"'
    ) from None
