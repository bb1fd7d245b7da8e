"""What Dynamo does with a ragged size in a user's code.

To torch it is a symbol that is 2 or more and equals no number, which would choose wrong branches.
Here a comparison is answered by the rows of the inputs, under a guard. Any other use of the size
without a jagged tensor breaks the graph, and so does what it does in eager.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from symshape.bridge.internals import compiled_writes
from symshape.bridge.internals.compiled_writes import has_ragged_symbol
from symshape.bridge.internals.subclass import same_symbol
from symshape.bridge.ragged_node import COMPARISONS, by_rows
from symshape.ledger.ragged import RUN_BY_ROWS
from symshape.nested.core.registry import TRACE_HOOKS, name_of, unsupported
from symshape.nested.core.tensor import NestedTensor


def _review(target: Any, operands: list[Any]) -> bool | None:
    if any(isinstance(operand, NestedTensor) for operand in operands):
        if target is compiled_writes.flex_attention:
            way_round = "Use scaled_dot_product_attention, or run the model by ss.unpadded(model)"
            raise compiled_writes.RefusedInGraphError(str(unsupported(target, way_round)))
        return None
    sizes = [size for item in operands for size in (item if isinstance(item, tuple) else [item])]
    if target is operator.getitem and isinstance(operands[0], tuple):
        return None
    if not any(map(has_ragged_symbol, sizes)) or not compiled_writes.is_tracing_users_code():
        return None
    dense = any(isinstance(operand, Tensor) for operand in operands)
    if target is torch.Size or (target is operator.mul and int in map(type, operands)):
        return None
    if target in COMPARISONS and not dense:
        if same_symbol(*operands):
            return bool(target(1, 1))
        answer = compiled_writes.guarded_answer(partial(by_rows, target), operands)
        if answer is not None:
            return answer
    compiled_writes.break_graph(
        f"{name_of(target)} needs the lengths that a ragged size stands for, and they have no one "
        f"answer that the graph could hold. {RUN_BY_ROWS}"
    )


TRACE_HOOKS.append(lambda: compiled_writes.review_calls(_review))
