"""The pointwise and reduction families of torch's own database of operators."""

from importlib import import_module

import torch
from hypothesis import settings

# The import loads a Hypothesis profile of torch's, which would cut short all later tests' searches.
_profile = settings.get_current_profile_name()
database = import_module("torch.testing._internal.common_methods_invocations")
settings.load_profile(_profile)


def _is_tagged(op, tag):
    packet = getattr(torch.ops.aten, op.aten_name or op.name, None)
    overloads = [getattr(packet, name) for name in getattr(packet, "overloads", list)()]
    return any(tag in overload.tags for overload in overloads)


def _is_pointwise(op):
    kinds = (database.UnaryUfuncInfo, database.BinaryUfuncInfo)
    return isinstance(op, kinds) or _is_tagged(op, torch.Tag.pointwise)


def _is_reduction(op):
    if op.variant_test_name == "binary":
        return False
    return isinstance(op, database.ReductionOpInfo) or _is_tagged(op, torch.Tag.reduction)


# Parts of operators' names, and why those operators are not swept.
LEFT_OUT = {
    "jiterator": "runs only on CUDA",
    "masked.": "belongs to the prototype `torch.masked`",
    "hash_tensor": "hashes a whole tensor, and has no rule",
    "native_dropout_backward": "has no public function",
    "prelu": "has a weight for each channel, and is tested with the layers",
    "rrelu": "is random",
    "equal": "gives one bool for whole tensors",
}
_SWEPT = [op for op in database.op_db if not any(part in op.name for part in LEFT_OUT)]
REDUCTIONS = [op for op in _SWEPT if _is_reduction(op)]
POINTWISE = [op for op in _SWEPT if _is_pointwise(op) and not _is_reduction(op)]


def samples(op):
    """The operator's own samples, in one dtype of each kind that it supports."""
    supported = op.supported_dtypes("cpu")
    for dtype in (torch.float64, torch.complex128, torch.int64, torch.bool):
        if dtype in supported:
            differentiable = op.supports_autograd and dtype == torch.float64
            yield from op.sample_inputs("cpu", dtype, requires_grad=differentiable)
