"""`from_onnx`, and the `OnnxGraph` that it gives."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import count
from operator import and_
from typing import Any

import onnx
from google.protobuf.message import DecodeError

import symshape as ss
from symshape.onnx import rules  # noqa: F401
from symshape.onnx.inputs import declare_inputs
from symshape.onnx.schemas import type_of
from symshape.onnx.scopes import MAX_NODES, GraphScope, Missing, ModelRun, opsets_of, require_text
from symshape.onnx.values import Shape, Value, key

MAX_BYTES = 2**31  # protobuf reads no more
_OLDEST_OPSET = 9


class OnnxGraph:
    """The shapes in an ONNX model, and the sizes that it accepts. `from_onnx` makes it.

    Attributes:
        env: The symbols, with a guard for each requirement that a node has.
        shapes: The shape of each value of the main graph, by name. None if even the rank is not
            known, and for a sequence.
        exact: Whether every node was understood. If not, the model may refuse more than `env` does.
        notes: Why it is not exact, each declared shape that is not so, and up to which sizes the
            formulas hold if the model computes sizes in 32 bits.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        run: ModelRun,
        values: Mapping[str, Value],
        name: str,
    ) -> None:
        self._model, self._values, self.env = model, values, run.env
        self.shapes = _simplified(values)
        self.shapes |= {value.name: values[value.name].shape for value in model.graph.input}
        self.exact = not run.doubts
        limits = [
            (limit, place)
            for limit, place in run.limits.values()
            if not (self.env.assumptions and self.env.decide(limit))
        ]
        self.notes = [f"The answer is not exact. At {doubt}." for doubt in run.doubts]
        if limits:
            (first, place), more = limits[0], len(limits) - 1
            others = f" There are {more + 1} such limits in all." if more else ""
            self.notes.append(f"The answer holds while {first}, as {place} has 32 bits.{others}")
        self.notes += [*run.remarks, *self._false_declarations()]
        graph, constants = model.graph, {tensor.name for tensor in model.graph.initializer}
        inputs, results = (
            {
                v.name: s
                for v in side
                if (s := self.shapes[v.name]) is not None and v.name not in constants
            }
            for side in (graph.input, graph.output)
        )
        # A list of sizes is no tensor that a reader would look for.
        tensors = {name for name, value in values.items() if value.items is None}
        inner = [
            (node.name or next(filter(None, node.output)), node.op_type, shapes)
            for node in graph.node
            if node.input and node.op_type != "Identity" and not tensors.isdisjoint(node.output)
            if (shapes := [s for name in node.output if (s := self.shapes.get(name)) is not None])
        ]
        exact = self.exact and reduce(and_, [limit for limit, _ in limits], True)
        self.env.describe(
            name, inputs=inputs, results=results, inner=inner, notes=self.notes, exact=exact
        )

    def _false_declarations(self) -> Iterator[str]:
        symbols = self.env.symbols
        for value in (*self._model.graph.output, *self._model.graph.value_info):
            shape, kind = self.shapes.get(value.name), value.type.tensor_type
            if shape is None or not kind.HasField("shape"):
                continue
            dims = [d.dim_value if d.HasField("dim_value") else d.dim_param for d in kind.shape.dim]
            claims = [symbols.get(dim) if type(dim) is str else dim for dim in dims]
            pairs = [(a, b) for a, b in zip(claims, shape, strict=False) if a is not None]
            is_open = [a == b for a, b in pairs if key(a) not in (key(b), -1)]
            if len(dims) != len(shape) or any(map(self._may_fail, is_open)):
                yield f"The file declares {value.name} as {tuple(dims)}, but it is {shape}."

    def _may_fail(self, claim: Any) -> bool:
        """A claim about a size that was not worked out is let stand, unless it never holds."""
        answer = self.env.decide(claim)
        return answer is False or (answer is None and claim.hint is not None)

    def explain(self, sizes: Mapping[str, int] | None = None) -> Any:
        """The report; or for `sizes`, the node that fails and the nearest sizes that work."""
        return self.env.explain(sizes)

    def annotated(self) -> onnx.ModelProto:
        """A copy of the model that declares each value's shape, with a formula for each size."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        declared = {v.name: v for v in (*graph.value_info, *graph.input, *graph.output)}
        made = [name for node in graph.node for name in node.output if name]
        for name in [*[value.name for value in graph.input], *made]:
            info, shape = declared.get(name), self.shapes[name]
            is_tensor = info is None or info.type.HasField("tensor_type")
            dtype = (info and info.type.tensor_type.elem_type) or self._values[name].dtype
            if shape is not None and dtype and is_tensor:
                (info or graph.value_info.add(name=name)).type.CopyFrom(
                    type_of(Value(shape, dtype))
                )
        return model

    def __repr__(self) -> str:
        return repr(self.explain())

    def _repr_html_(self) -> str | None:
        return self.env._repr_html_()


def from_onnx(
    path_or_proto: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Any = None,
    assume: Sequence[str] | str | None = (),
) -> OnnxGraph:
    """Each value's shape as formulas, and the sizes that the model accepts. It needs no torch.

    The symbols are the file's own names for its inputs' dimensions. `shapes` may give some inputs
    other specs, by name or in order. External weights are not read.
    """
    texts = [assume] if isinstance(assume, str) else assume or []
    if not isinstance(texts, (list, tuple)) or not all(isinstance(text, str) for text in texts):
        raise ss.InputError(f'assume must be a list of texts such as "n <= 512", got {assume!r}')
    model, name = _model(path_or_proto)
    opsets, env = opsets_of(model), ss.ShapeEnv()
    run = ModelRun(env, {(f.domain, f.name, f.overload): f for f in model.functions})
    if not _OLDEST_OPSET <= opsets.get("", _OLDEST_OPSET) <= onnx.defs.onnx_opset_version():
        run.doubts[f"opset {opsets['']}: its operators may differ from the ones known"] = None
    values = declare_inputs(env, model.graph, shapes, texts)
    usual = _usual_sizes(env, [value.shape or () for value in values.values()])
    if env.accepts(usual):
        env.give_example(usual, tentative=True)
    for input_name, value in values.items():
        if value.shape is None:
            run.doubts[f"the input {input_name}: it has no shape; give it a spec"] = None
    try:
        GraphScope(run, opsets, values).run_graph(model.graph)
    except ss.ShapeError as error:
        raise ss.ShapeError(f"{name} accepts none of these sizes: {error}") from None
    except Missing as missing:
        raise ss.InputError(f"{name} is damaged: no node gives the value {missing}") from None
    except ss.LimitError:
        raise
    except (ValueError, TypeError) as error:
        raise ss.InputError(f"{name} is damaged: {error}") from None
    with suppress(ss.LimitError):  # reports and plots start from an example
        if (example := usual if env.accepts(usual) else env.nearest(usual)) is not None:
            env.give_example(example)
    return OnnxGraph(model, run, values, name)


def _model(source: Any) -> tuple[onnx.ModelProto, str]:
    if isinstance(source, onnx.ModelProto):
        model, name = source, source.graph.name or "the model"
    elif isinstance(source, (str, os.PathLike)):
        name = os.path.basename(source)
        try:
            if os.path.getsize(source) > MAX_BYTES:
                raise ss.LimitError(f"{name} is larger than 2 GiB, which no ONNX file is")
            model = onnx.load(source, "protobuf", load_external_data=False)
        except OSError as error:
            raise ss.InputError(f"cannot read {source}: {error.strerror or error}") from None
        except DecodeError:
            raise ss.InputError(f"{name} is no ONNX file, or is cut short or damaged") from None
    else:
        raise ss.InputError(f"expected a path or a ModelProto, got {type(source).__name__}")
    if not (model.graph.output and model.opset_import):
        raise ss.InputError(f"{name} is no ONNX model, or is cut short: it has no outputs or opset")
    if len(model.graph.node) > MAX_NODES:
        raise ss.LimitError(f"a model may have at most {MAX_NODES} nodes")
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        require_text(name, value.name, *[dim.dim_param for dim in value.type.tensor_type.shape.dim])
    return model, name


def _simplified(values: Mapping[str, Value]) -> dict[str, Shape | None]:
    """Under all the guards. A shape rule does that at a fraction of the cost of `env.simplify`."""
    known: dict[Any, Any] = {}

    def simplest(size: Any) -> Any:
        if type(size) is not int and size.key not in known:
            (known[size.key],) = ss.shapes.broadcast([size])
        return size if type(size) is int else known[size.key]

    return {name: v.shape and tuple(map(simplest, v.shape)) for name, v in values.items()}


def _usual_sizes(env: ss.ShapeEnv, inputs: Sequence[Shape]) -> dict[str, int]:
    """They differ, so that few claims are true of them by chance."""
    leading = {n for shape in inputs if shape[1:] for n in getattr(shape[0], "symbols", ())}
    batches, lengths = count(2), count(64, 32)
    return {name: next(batches if name in leading else lengths) for name in env.symbols}
