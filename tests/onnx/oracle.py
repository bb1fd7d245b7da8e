"""Compares each formula, and the accepted sizes, with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import symshape as ss


def skip_on_an_older_runtime(name):
    """The rules follow the checks of onnxruntime 1.32. Python 3.10 can only have an older one."""
    if name in ("crop, reflect", "split", "layer norm", "grouped", "rotary"):
        pytest.importorskip("onnxruntime", "1.32")


def session_with_all_values(model, names):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:], copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(copy.SerializeToString(), options)


def _joins_an_empty_tensor(model, names, results):
    """onnxruntime does not compare the shape of an empty operand of Concat. The standard does."""
    empty = {name for name, result in zip(names, results, strict=True) if not result.size}
    return any(n.op_type == "Concat" and empty.intersection(n.input) for n in model.graph.node)


def assert_agrees(model, graph, points, given=None):
    """Gives how many of the points ran. `given` has a function of the point for some inputs."""
    made = [name for node in model.graph.node for name in node.output]
    names = [name for name in made if graph.shapes.get(name) is not None]
    session, ran = session_with_all_values(model, names), 0
    for point in points:
        feed = {}
        for value in model.graph.input:
            shape = [ss.evaluate(size, point) for size in graph.shapes[value.name]]
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            make = (given or {}).get(value.name, lambda point: 1)
            feed[value.name] = np.broadcast_to(np.asarray(make(point), dtype), shape).copy()
        try:
            results = session.run(names, feed)
        except Exception:
            assert not graph.env.accepts(point), f"onnxruntime fails at {point}"
            continue
        if not graph.env.accepts(point) and _joins_an_empty_tensor(model, names, results):
            continue
        assert graph.env.accepts(point), f"onnxruntime runs, but {graph.explain(point)}"
        ran, known = ran + 1, dict(point)
        for name, result in zip(names, results, strict=True):
            shape = graph.shapes[name]
            assert len(shape) == result.ndim, (name, shape, result.shape)
            for size, actual in zip(shape, result.shape, strict=True):
                if type(size) is not int and size.structure[0] == "symbol":
                    known.setdefault(size.symbols[0], actual)
                if set(getattr(size, "symbols", ())) <= known.keys():
                    assert ss.evaluate(size, known) == actual, (name, shape, result.shape, known)
    return ran
