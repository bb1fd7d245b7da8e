"""A rule for each operator. Importing this fills the table."""

from symshape.onnx.rules import (  # noqa: F401
    contrib,
    control,
    creation,
    elementwise,
    indexing,
    layers,
    layout,
    reductions,
    sequences,
    windows,
)
