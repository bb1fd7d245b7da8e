"""`ss.from_onnx` beside onnxruntime's symbolic inference and `onnx-shape-inference`.

Usage: python -m benchmarks.onnx_shapes [file ...]

Each gets a parsed model without declared inner shapes. A dimension of a node's result counts as
resolved if it is a number, or a formula of the inputs' dimensions alone.
"""

import logging
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx
import onnx_ir
from onnx_shape_inference import infer_symbolic_shapes
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

import symshape as ss
from benchmarks.timing import ratio, sample
from tests.onnx.real_files import NAMES, path_of

Shapes = dict[str, Sequence[Any] | None]
_FUNCTIONS = {
    "min",
    "max",
    "Min",
    "Max",
    "floor",
    "ceiling",
    "Mod",
    "abs",
    "if",
    "else",
    "and",
    "or",
}


def ours(model: onnx.ModelProto) -> Shapes:
    return dict(ss.from_onnx(model).shapes)


def runtimes(model: onnx.ModelProto) -> Shapes:
    graph = SymbolicShapeInference.infer_shapes(model, auto_merge=True).graph
    return {
        value.name: [d.dim_param or (d.dim_value if d.HasField("dim_value") else "?") for d in dims]
        for value in (*graph.value_info, *graph.output)
        if (dims := value.type.tensor_type.shape.dim)
    }


def packages(model: onnx.ModelProto) -> Shapes:
    graph = infer_symbolic_shapes(onnx_ir.from_proto(model)).graph
    return {value.name: value.shape for node in graph for value in node.outputs}


def resolved(model: onnx.ModelProto, shapes: Shapes) -> int:
    given = {
        dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim
    }
    made = [name for node in model.graph.node for name in node.output]
    texts = [str(size) for name in made for size in shapes.get(name) or ()]
    return sum(set(re.findall(r"[^\W\d]\w*|\?", text)) <= given | _FUNCTIONS for text in texts)


def attempt(infer: Callable[[onnx.ModelProto], Shapes], model: onnx.ModelProto) -> int | None:
    try:
        return resolved(model, infer(model))
    except Exception:
        return None


def main(names: Sequence[str]) -> None:
    logging.disable(logging.ERROR)
    print("| file | ours | onnxruntime | onnx-shape-inference | our time, s | the faster / ours |")
    print("| --- " * 6 + "|")
    gains = []
    for name in names or NAMES:
        model = onnx.load(path_of(name))
        del model.graph.value_info[:]
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        counts = {infer: attempt(infer, model) for infer in (ours, runtimes, packages)}
        working = [partial(infer, model) for infer, count in counts.items() if count is not None]
        own, *others = sample(*working, rounds=3)
        best = min(others, key=statistics.median, default=None)
        gains += [statistics.median(best) / statistics.median(own)] if best else []
        cells = ["fails" if count is None else count for count in counts.values()]
        cells += [f"{statistics.median(own):.3f}", ratio(best, own) if best else ""]
        print("|", " | ".join(map(str, [name, *cells])), "|", flush=True)
    print(f"| geometric mean | | | | | {statistics.geometric_mean(gains):.2g} |")


if __name__ == "__main__":
    main(sys.argv[1:])
