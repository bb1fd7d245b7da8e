"""Attention for all rows in one call, by way of the jagged tensor."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional

from symshape.algebra.nodes import Expr
from symshape.unpadding.packing import jagged

PACKED_ON = {"cuda"}  # the kinds of device on which that beats a call for each length


@dataclass(frozen=True)
class Lengths:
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
