"""Shapes and accepted sizes for an ONNX file. It uses only the engine's public names.

`interpreter` runs the graph on `values` that have formulas for sizes, with one of the `rules` for
each operator. `inputs` declares the symbols, and `api` has what users get.
"""

from importlib.util import find_spec

import symshape as ss

if find_spec("onnx") is None:
    raise ss.MissingDependencyError(
        'an ONNX file needs onnx: pip install onnx, or install symshape with its "onnx" extra'
    )
