"""Faster ways to attend: all rows in one call through the jagged tensor, or in fewer steps."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional

from symshape.algebra.nodes import Expr
from symshape.unpadding.packing import jagged

PACKED_ON = {"cuda"}  # the kinds of device on which that beats a call for each length


@dataclass(frozen=True)
class RowSizes:
    """An argument that lists a size for each row."""

    size: Expr


def attend_packed(
    query: Tensor, key: Tensor, value: Tensor, own: list[int], keys: list[int], **options: Any
) -> Tensor:
    """Each tensor is `(1, heads, all rows' items, width)`. The lists have the rows' lengths."""
    given = [(query, own), (key, keys), (value, keys)]
    rows: Any = [jagged(x.squeeze(0).transpose(0, 1), [lengths], [2]) for x, lengths in given]
    result = functional.scaled_dot_product_attention(*rows, **options)
    return result.transpose(1, 2).values().transpose(0, 1).unsqueeze(0)


def attend_with_dropout(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """For the CPU, which has no fused kernel with dropout.

    torch's fallback takes twice as many steps, to be safe with masks and with floats of 16 bits.
    """
    if query.element_size() < 4 or query.shape[1] != key.shape[1]:
        return functional.scaled_dot_product_attention(query, key, value, **options)
    scale = query.shape[-1] ** -0.5 if options["scale"] is None else options["scale"]
    scores = (query @ key.mT).mul_(scale)
    if options["is_causal"]:
        scores = scores + scores.new_full(scores.shape[-2:], -math.inf).triu_(1)
    return functional.dropout(scores.softmax(-1), options["dropout_p"]) @ value
