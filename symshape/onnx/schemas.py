"""What ONNX's own schemas say: the types of results, and operators that others define."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from symshape.onnx.calls import OnnxCall
from symshape.onnx.values import Value

_NAMING_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


@cache
def _schema(domain: str, kind: str, opset: int) -> Any:
    try:
        return defs.get_schema(kind, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def _sources(domain: str, kind: str, opset: int) -> list[tuple[int | None, int]]:
    """For each output, the input that has its type, or else its only type."""
    if (schema := _schema(domain, kind, opset)) is None:
        return []
    inputs = [formal.type_str for formal in schema.inputs]
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    found: list[tuple[int | None, int]] = []
    for formal in schema.outputs:
        options = allowed.get(formal.type_str, [formal.type_str])
        only = options[0].removeprefix("tensor(").rstrip(")").upper() if len(options) == 1 else ""
        is_shared = formal.type_str in inputs and formal.is_homogeneous and not only
        found.append(
            (inputs.index(formal.type_str) if is_shared else None, getattr(TensorProto, only, 0))
        )
    return found


def result_types(call: OnnxCall, domain: str) -> list[int]:
    """0 where it is not known."""
    types = []
    for position, only in _sources(domain, call.kind, call.opset):
        if position is not None and call.has(position):
            only = call.value(position).dtype
        types.append(only or next(filter(None, map(call.get, _NAMING_A_TYPE)), 0))
    return types + (types[-1:] or [0]) * (call.outputs - len(types))


def body_of(
    node: NodeProto,
    domain: str,
    opset: int,
    inputs: Sequence[Value | None],
    attributes: Iterable[AttributeProto],
) -> FunctionProto | None:
    """The definition of a standard operator by others, with its default attributes."""
    if (schema := _schema(domain, node.op_type, opset)) is None:
        return None
    function = FunctionProto()
    if schema.has_function:
        function.CopyFrom(schema.function_body)
    elif schema.has_context_dependent_function and all(x.dtype for x in inputs if x):
        resolved = helper.make_node(node.op_type, node.input, node.output, domain=domain)
        resolved.attribute.extend(attributes)
        types = [type_of(x).SerializeToString() for x in inputs]
        try:
            text = schema.get_context_dependent_function(resolved.SerializeToString(), types)
        except (RuntimeError, ValueError):
            return None
        function.ParseFromString(text)
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function if function.node else None


def type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    dims = value.shape and [size if type(size) is int else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(value.dtype, dims)
