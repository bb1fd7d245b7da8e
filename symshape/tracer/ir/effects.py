"""Which tensors an operator writes to."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from symshape.bridge.internals.tracing import OpOverload, functional_form, schema_of
from symshape.tracer import runtime

aten = torch.ops.aten

# The plain forms of these give bools, which would end the history of a tensor of floats.
_COMPARES = re.compile(r"logical_|greater|less|not_equal|(eq|ne|lt|le|gt|ge)_")
# These update running statistics if the named argument is set, though their schemas do not say so.
_UPDATE_STATISTICS = {
    getattr(aten, name).default: "training"
    for name in (
        *("batch_norm", "native_batch_norm", "_batch_norm_impl_index"),
        *("cudnn_batch_norm", "miopen_batch_norm"),
    )
} | {
    aten.instance_norm.default: "use_input_stats",
    aten.batch_norm_update_stats.default: "running_mean",
}


def may_write(op: OpOverload) -> bool:
    return bool(schema_of(op).written) or op in _UPDATE_STATISTICS


def written_names(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[str]:
    """The parameters whose values change."""
    schema, flag = schema_of(op), _UPDATE_STATISTICS.get(op)
    if flag:
        is_set = schema.by_name(args, kwargs)[flag]
        return () if is_set is None or is_set is False else ("running_mean", "running_var")
    return () if schema.restrides or op is aten.requires_grad_.default else schema.written


def written_arguments(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments whose values change, be they tensors or the nodes that stand for tensors."""
    if not (names := written_names(op, args, kwargs)):
        return []
    named = schema_of(op).by_name(args, kwargs)
    values = [named.get(name) for name in names]
    items = [item for v in values for item in (v if isinstance(v, (list, tuple)) else [v])]
    return [item for item in items if item is not None]


def call_of(node: fx.Node) -> tuple[Any, tuple[Any, ...]]:
    """What a node calls and the positional arguments, be it always or only at some sizes."""
    if node.target is not runtime.when:
        return node.target, node.args
    call: Any = node.args[1]
    return runtime.BY_NAME.get(call, call), node.args[2:]


def plain_form(op: OpOverload) -> OpOverload | None:
    """The operator that returns what `op` writes, if it has a derivative and draws alike."""
    schema = schema_of(op)
    writes_self = schema.written == schema.returned == ("self",)
    if op.namespace != "aten" or schema.random or not writes_self or _COMPARES.match(op.__name__):
        return None
    plain = functional_form(op)
    return plain if plain and torch.Tag.generated not in plain.tags else None
