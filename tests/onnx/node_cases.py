"""The `onnx` package's own node tests, with a symbol for each size of the inputs.

    python -m tests.onnx.node_cases

Small integer inputs, and the floats that set a size, are constants here as they are in real files.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper

import symshape as ss

SIZED_BY_FLOATS = {"Range", "Resize", "Upsample", "OneHot"}


def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if "_expanded" not in case.name]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def symbolic(case):
    """The model, and the symbols' values for the case's own data."""
    model, point = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    graph = model.graph
    kind = graph.node[-1].op_type
    given = list(zip(graph.input, map(as_array, case.data_sets[0][0]), strict=False))
    for value, data in list(given):
        if isinstance(data, list):  # a sequence becomes its members
            names = [f"{value.name}_{at}" for at in range(len(data))]
            graph.node.insert(0, helper.make_node("SequenceConstruct", names, [value.name]))
            graph.input.remove(value)
            for name, member in zip(names, data, strict=True):
                dtype = helper.np_dtype_to_tensor_dtype(member.dtype)
                graph.input.append(helper.make_tensor_value_info(name, dtype, member.shape))
                given.append((graph.input[-1], member))
    for position, (value, data) in enumerate(given):
        if not isinstance(data, (np.ndarray, np.generic)):
            continue
        is_setting = data.dtype.kind in "iu" or kind in SIZED_BY_FLOATS
        if (
            is_setting
            and data.ndim <= 1
            and data.size <= 16
            and (position or data.dtype.itemsize >= 4)
        ):
            graph.initializer.append(numpy_helper.from_array(np.asarray(data), value.name))
            continue
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"x{position}_{axis}"
            point[dim.dim_param] = data.shape[axis]
    return model, point


def verdict(case):
    """ "formulas", "bounds" if a size has a symbol for data, "unknown", or what is wrong."""
    model, point = symbolic(case)
    try:
        graph = ss.from_onnx(model, assume=[f"{name} >= 0" for name, n in point.items() if not n])
    except ss.SymshapeError as error:
        return f"raises {error}"
    found, point = "formulas", dict(point)
    for output, data in zip(model.graph.output, map(as_array, case.data_sets[0][1]), strict=True):
        value = graph._values[output.name]
        members = value.members or [value.like] * len(data) if isinstance(data, list) else [value]
        arrays = data if isinstance(data, list) else [data]
        if len(members) != len(arrays):
            return f"{len(members)} members, not {len(arrays)}"
        for member, array in zip(members, map(as_array, arrays), strict=True):
            if member is None or member.shape is None or array is None:
                return "unknown"
            if len(member.shape) != array.ndim:
                return f"{member.shape}, not {array.shape}"
            for size, actual in zip(member.shape, array.shape, strict=True):
                if set(getattr(size, "symbols", ())) <= point.keys():
                    fits = ss.evaluate(size, point) == actual
                elif size.structure[0] == "symbol":
                    found, fits, point[size.symbols[0]] = "bounds", True, actual
                else:
                    known = {name: point[name] for name in size.symbols if name in point}
                    found = "bounds"
                    fits = graph.env.decide(size.substitute(known) == actual) is not False
                if not fits:
                    return f"{member.shape}, not {array.shape}, at {point}"
    return found if graph.env.accepts(point) else f"refuses: {graph.explain(point).reason}"


def survey():
    """For each operator, the verdict on each of its cases."""
    found = defaultdict(dict)
    for case in cases():
        found[case.model.graph.node[-1].op_type][case.name] = verdict(case)
    return found


if __name__ == "__main__":
    operators, groups, wrong = survey(), defaultdict(list), 0
    for operator, verdicts in sorted(operators.items()):
        seen = set(verdicts.values())
        groups[next(k for k in ("unknown", "bounds", "formulas", *seen) if k in seen)].append(
            operator
        )
        for name, text in verdicts.items():
            if text not in ("formulas", "bounds", "unknown"):
                wrong += 1
                print(f"{name}: {text}")
    print(f"onnx {onnx.__version__}: {sum(map(len, operators.values()))} cases, {wrong} wrong")
    for group in ("formulas", "bounds", "unknown"):
        names = "" if group == "formulas" else ", ".join(groups[group])
        print(f"| {group} | {len(groups[group])} | {names} |")
    sys.exit(bool(wrong))
