"""Shape rules that need no framework. They take plain ints and `SymInt`s alike."""

from symshape.shapes.rules import broadcast, concatenate, expand, matmul, reshape, slice_extent
from symshape.shapes.spec import ShapePattern
from symshape.shapes.windows import convolution, pooling

__all__ = [
    "ShapePattern",
    "broadcast",
    "concatenate",
    "convolution",
    "expand",
    "matmul",
    "pooling",
    "reshape",
    "slice_extent",
]
