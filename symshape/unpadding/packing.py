"""Makes a jagged tensor from packed values, for lengths that are known on the host."""

from collections.abc import Sequence

import numpy as np
import torch

from symshape.nested.core.packing import Packing
from symshape.nested.core.rows import rows_from_lengths
from symshape.nested.core.tensor import NestedTensor, wrap


def jagged(
    values: torch.Tensor, lengths: Sequence[Sequence[int]], dims: Sequence[int]
) -> NestedTensor:
    """`lengths` has those of all rows for each of the ragged `dims`."""
    rows = [rows_from_lengths(np.array(each, np.int64), device=values.device) for each in lengths]
    return wrap(values, Packing(tuple(rows), 0, tuple(dims)))
