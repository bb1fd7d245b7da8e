"""Converts a program to ONNX, with the user's names for its dimensions."""

import json
import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import onnx_ir as ir
import onnxruntime
import torch
from torch.export.graph_signature import ConstantArgument, InputKind

from symshape.bridge.internals.exporting.programs import flatten, leaf_names
from symshape.bridge.internals.exporting.values import adviser_of
from symshape.display.text import shortened
from symshape.errors import UnsupportedError
from symshape.exporting import onnx_numbers, onnx_operators
from symshape.exporting.formats import Runner
from symshape.tracer.api import Trace
from symshape.tracer.lowering.advising import TraceAdviser

MAX_INLINE_BYTES = 1_900_000_000  # of weights. A protobuf message holds 2 GiB in all.


class OnnxWriter:
    """The ONNX model of a trace's program. `path` is where the file will be."""

    runtime, is_exact = "onnxruntime", False

    def __init__(self, trace: Trace, program: torch.export.ExportedProgram, path: str) -> None:
        captured, self._path, self.companions = trace._captured, path, list[str]()
        if captured.written_attributes:
            raise UnsupportedError(
                f"the model writes to {min(captured.written_attributes)}, and ONNX keeps nothing "
                "between calls. Write a .pt2 file"
            )
        self._model = _converted(program)
        about = program.graph_module.meta["custom"]["symshape"]
        _rename_dimensions(self._model, about["symbols"])
        results = zip(about["results"], program.graph.output_node().args[0], strict=True)
        shapes = [shape for shape, node in results if node is not None]
        for output, shape in zip(self._model.graph.outputs, shapes, strict=True):
            if shape is not None and output.shape is not None and len(shape) == len(output.shape):
                output.shape = ir.Shape([int(n) if n.isdigit() else n for n in shape])
        metadata = {"version": about["version"], "accepts": about["accepts"]}
        self._model.metadata_props["symshape"] = json.dumps(metadata)
        adviser = adviser_of(program)
        assert isinstance(adviser, TraceAdviser)
        self.doubts = list(adviser.assumed)
        self.notes = [f"torch's exporter assumed {text}." for text in dict.fromkeys(adviser.unread)]
        if captured.written_leaves:
            self.notes.append("The model writes to an argument, which the file does not do.")

    def write(self, file: BinaryIO) -> None:
        weights = [value.const_value for value in self._model.graph.initializers.values()]
        name = None
        if sum(weight.nbytes for weight in weights if weight is not None) > MAX_INLINE_BYTES:
            # Under a new name, they leave an earlier file whole until this one takes its place.
            name = f"{os.path.basename(self._path)}.{os.urandom(4).hex()}.data"
            self.companions.append(os.path.join(os.path.dirname(file.name), name))
            self.notes.append(f"The weights are in {name}, which must stay beside the file.")
        ir.save(self._model, file.name, format="protobuf", external_data=name)

    def load(self, path: str) -> Runner:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # it also raises what it would print
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [value.name for value in self._model.graph.inputs]

        def run(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
            given = [x for x in flatten((args, kwargs))[0] if isinstance(x, torch.Tensor)]
            feed = {name: x.numpy(force=True) for name, x in zip(names, given, strict=True)}
            return list(map(torch.as_tensor, session.run(None, feed)))

        return run


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on every optional package that is missing, and much else."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(earlier)


def _converted(program: torch.export.ExportedProgram) -> ir.Model:
    try:
        with _quietly():
            converted = torch.onnx.export(
                program,
                output_names=_output_names(program),
                custom_translation_table=onnx_numbers.TRANSLATIONS | onnx_operators.TRANSLATIONS,
                verbose=False,
            )
    except Exception as error:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        # The outermost only says which step failed. The next names the operator.
        texts = [str(cause).strip().partition("\n")[0] for cause in (causes[1:] or causes)]
        reason = ": ".join(shortened(text, 300) for text in dict.fromkeys([texts[0], texts[-1]]))
        raise UnsupportedError(
            f"torch's ONNX exporter cannot convert the program: {reason}. A .pt2 file needs no "
            "conversion"
        ) from error
    assert converted is not None
    specs = [
        spec for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT
    ]
    names = [spec.arg.name for spec in specs if not isinstance(spec.arg, ConstantArgument)]
    for value, name in zip(converted.model.graph.inputs, names, strict=True):
        value.name = name  # the exporter renames one that is also a result
    return converted.model


def _output_names(program: torch.export.ExportedProgram) -> list[str]:
    """Each tensor's keys in the result, such as `logits`, or else `output_0`."""
    values: Any = program.graph.output_node().args[0]
    paths = leaf_names(program.call_spec.out_spec.unflatten(list(range(len(values)))))
    taken = set(program.graph_signature.user_inputs)
    return [
        path if path[:1].isalpha() and path not in taken else f"output_{path}".rstrip("_")
        for path, value in zip(paths, values, strict=True)
        if value is not None
    ]


def _rename_dimensions(model: ir.Model, formulas: dict[str, str]) -> None:
    def renamed(dim: Any) -> Any:
        if isinstance(dim, int) or dim.value is None or dim.value in formulas:
            return dim if isinstance(dim, int) else formulas.get(dim.value)
        return re.sub(r"\w+", lambda name: _term(formulas.get(name[0], name[0])), dim.value)

    nodes = ir.traversal.RecursiveGraphIterator(model.graph)
    for value in [*model.graph.inputs, *[value for node in nodes for value in node.outputs]]:
        if value.shape is not None:
            value.shape = ir.Shape(list(map(renamed, value.shape)))


def _term(formula: str) -> str:
    return formula if formula.isidentifier() or formula.isdigit() else f"({formula})"
