"""Shape rules that need no framework. They take plain ints and `SymInt`s alike."""

from symshape.shapes.dims import pad, permute, resize, split, squeeze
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
    "pad",
    "permute",
    "pooling",
    "reshape",
    "resize",
    "slice_extent",
    "split",
    "squeeze",
]
