"""Runs the nodes of a graph, of a branch or of a function's body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

import symshape as ss
from symshape.onnx.calls import RULES, OnnxCall
from symshape.onnx.schemas import body_of, result_types
from symshape.onnx.values import INTEGERS, CannotTell, Value, of_tensor

MAX_NODES, MAX_DEPTH, MAX_RANK = 200_000, 50, 64
FAILURES = (ss.ShapeError, ss.ContradictionError, ss.DivisionByZeroError)
# What a rule runs into on attributes or inputs of the wrong kind.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_TYPES = set(onnx.TensorProto.DataType.values())


class Missing(Exception):
    """No node so far has given the value of this name."""


@dataclass
class ModelRun:
    """What all the scopes of one model share.

    `doubts` say why the answer is not exact, and `remarks` where a runtime is laxer than the
    standard. `limits` has what must hold for the formulas to be right, each with its node.
    """

    env: ss.ShapeEnv
    functions: dict[tuple[str, str, str], FunctionProto]
    doubts: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    limits: dict[Any, tuple[Any, str]] = field(default_factory=dict)
    symbols: dict[Value, list[Any]] = field(default_factory=dict)
    nodes: int = 0
    place: str = ""


class GraphScope:
    """One graph's `values` by name. In a function's body, `given` has the call's attributes."""

    def __init__(
        self,
        run: ModelRun,
        opsets: Mapping[str, int],
        values: MutableMapping[str, Value],
        given: Mapping[str, AttributeProto] | None = None,
        depth: int = 0,
    ) -> None:
        if depth > MAX_DEPTH:
            raise ss.LimitError(f"graphs and functions may be nested at most {MAX_DEPTH} deep")
        self.env, self.values = run.env, values
        self._run, self._opsets, self._given, self._depth = run, opsets, given, depth

    def doubt(self, reason: str) -> None:
        self._run.doubts[f"{self._run.place}: {reason}"] = None

    def remark(self, text: str) -> None:
        self._run.remarks[f"At {self._run.place}, {text}."] = None

    def hold_while(self, number: Any, most: int) -> None:
        """The formulas are right only while `number` is no further from 0 than `most`."""
        if type(number) is int and abs(number) > most:
            self.doubt(f"{number} is too long for its type")
        elif type(number) is not int and (number.key, most) not in self._run.limits:
            size = number if self.env.decide(number >= 0) else abs(number)
            self._run.limits[number.key, most] = size <= most, self._run.place

    def symbols_for(self, value: Value) -> list[Any]:
        """One for each of its elements, and the same ones each time."""
        if value not in self._run.symbols:
            count = prod(value.shape or ())
            self._run.symbols[value] = [self.env.fresh(None) for _ in range(count)]
        return self._run.symbols[value]

    def run_graph(self, graph: GraphProto) -> list[Value]:
        for tensor in graph.initializer:
            self.values.setdefault(tensor.name, of_tensor(tensor))
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = Value(tuple(sparse.dims), sparse.values.data_type)
        self._run_nodes(graph.node)
        return [self._value(output.name) for output in graph.output]

    def run_inner(self, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        """A graph that is an attribute, and sees the values around it."""
        own = {tensor.name: of_tensor(tensor) for tensor in graph.initializer}
        own |= dict(zip([value.name for value in graph.input], inputs, strict=True))
        values, place = ChainMap(own, self.values), self._run.place
        try:
            inner = GraphScope(self._run, self._opsets, values, self._given, self._depth + 1)
            return inner.run_graph(graph)
        finally:
            self._run.place = place

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise Missing(name)
        return self.values[name]

    def _run_nodes(self, nodes: Iterable[NodeProto], place: str = "") -> None:
        """A node that comes too early waits for its input. onnxruntime's tools write such files."""
        waiting: dict[str, list[NodeProto]] = {}
        for first in nodes:
            ready = [first]
            for node in ready:
                try:
                    self._run_node(node, place)
                except Missing as missing:
                    waiting.setdefault(missing.args[0], []).append(node)
                else:
                    ready += (
                        [x for name in node.output for x in waiting.pop(name, ())]
                        if waiting
                        else ()
                    )
        if waiting:
            raise Missing(next(iter(waiting)))

    def _run_node(self, node: NodeProto, place: str) -> None:
        """The nodes of a standard operator's own definition have the `place` of its call."""
        run = self._run
        run.nodes += 1
        if run.nodes > MAX_NODES:
            raise ss.LimitError(f"a model may have at most {MAX_NODES} nodes, in all its calls")
        name, kind, outputs = node.name, node.op_type, node.output[:]
        require_text(name, kind, *outputs)
        own = run.place = place or f"node {name or ', '.join(outputs)}"
        try:
            with self.env.label(own, operation=kind):
                results = self._results(node)
        except ss.LimitError:
            raise
        except (*FAILURES, *_DAMAGE) as error:
            if not hasattr(error, "node"):
                ours = ss.ShapeError if isinstance(error, FAILURES) else ss.InputError
                error = ours(f"{own} ({kind}): {error}")
                vars(error)["node"] = own
            raise error from None
        self.values.update(zip(outputs, results, strict=False))
        self.values.pop("", None)

    def _results(self, node: NodeProto) -> list[Value]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        kind, count = node.op_type, len(node.output)
        inputs = [self._value(name) if name else None for name in node.input]
        attributes, opset = self._attributes(node), self._opsets.get(domain, 1)
        if function := self._run.functions.get((domain, kind, node.overload)):
            return self._call(function, inputs, attributes, "")
        call = OnnxCall(self, kind, inputs, attributes, count, opset)
        on_data = any(value.on_data for value in inputs if value)
        counts = on_data and any(value.is_count for value in inputs if value)
        try:
            if (rule := RULES.get((domain, kind))) is not None:
                found = rule(call)
            elif function := body_of(node, domain, opset, inputs, attributes.values()):
                return self._call(function, inputs, attributes, self._run.place)
            else:
                raise CannotTell(f"there is no rule for {f'{domain} {kind}'.strip()}")
        except (CannotTell, ss.DataDependentError) as obstacle:
            if obstacle.args:
                is_ours = isinstance(obstacle, CannotTell)
                self.doubt(str(obstacle) if is_ours else "the rank of its result depends on sizes")
            found, on_data = [], on_data or (domain, kind) not in RULES
        found = [*(found if type(found) is list else [found]), *[None] * count][:count]
        results = [x if isinstance(x, Value) else Value(x) for x in found]
        for value, dtype in zip(results, result_types(call, domain), strict=False):
            value.dtype = value.dtype or dtype
            if value.dtype not in _TYPES:
                raise ss.InputError(f"there is no element type {value.dtype!r}")
            is_known = value.items is not None or (value.span and value.span.is_reached)
            value.on_data = value.on_data or (on_data and not is_known)
            value.is_count = value.is_count or (counts and value.dtype in INTEGERS)
            if value.shape is not None and len(value.shape) > MAX_RANK:
                raise ss.LimitError(f"a tensor may have at most {MAX_RANK} dimensions")
        return results

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        if self._given is None:
            return {attribute.name: attribute for attribute in node.attribute}
        found = {
            a.name: self._given.get(a.ref_attr_name) if a.ref_attr_name else a
            for a in node.attribute
        }
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        place: str,
    ) -> list[Value]:
        # An input that is left out is None in the body too.
        values: Any = dict.fromkeys(function.input) | dict(
            zip(function.input, inputs, strict=False)
        )
        given = {default.name: default for default in function.attribute_proto} | dict(attributes)
        opsets = {**self._opsets, **opsets_of(function)}
        body = GraphScope(self._run, opsets, values, given, self._depth + 1)
        body._run_nodes(function.node, place)
        return [values.get(name) or Value() for name in function.output]


def require_text(*names: object) -> None:
    """protobuf gives bytes for a text that is not valid."""
    if bytes in map(type, names):
        raise ss.InputError("a name in the file is not UTF-8")


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if o.domain == "ai.onnx" else o.domain: o.version for o in owner.opset_import}
