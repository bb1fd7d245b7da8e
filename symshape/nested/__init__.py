"""Jagged tensors: batches of sequences of different lengths, with no padding.

The names are those of `torch.nested`. An operation on a jagged tensor equals that operation on
each sequence, in value and gradient, or raises a `SymshapeError`.
"""

from symshape.bridge.internals import imports_for

with imports_for("jagged tensors"):
    from symshape.nested import ops, saving  # noqa: F401
    from symshape.nested.collation import collate_fn
    from symshape.nested.construction import (
        as_nested_tensor,
        from_padded,
        masked_select,
        narrow,
        nested_tensor,
        nested_tensor_from_jagged,
    )
    from symshape.nested.conversion import to_cu_seqlens, to_padded_tensor, to_torch_nested
    from symshape.nested.core import boundary, comparing  # noqa: F401
    from symshape.nested.core.tensor import NestedTensor

__all__ = [
    "NestedTensor",
    "as_nested_tensor",
    "collate_fn",
    "from_padded",
    "masked_select",
    "narrow",
    "nested_tensor",
    "nested_tensor_from_jagged",
    "to_cu_seqlens",
    "to_padded_tensor",
    "to_torch_nested",
]
