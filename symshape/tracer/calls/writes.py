"""The changes that a run made to Python state, as rows that each call of its graph repeats."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch

from symshape.errors import GuardError
from symshape.tracer.calls.holders import Holder, same
from symshape.tracer.calls.trees import has_parts, parts


class Change(Enum):
    """The first item of a row. The owner and `attribute` of a `Holder` follow, and then these."""

    SET = "a key and its value"
    FILL = "all the keys and values"
    EXTEND = "the new items of a list"
    CACHE = "a key, its value, the value that it had, and its name"


def repeat(rows: Sequence[Sequence[Any]]) -> None:
    due = [row for row in rows if row[0] is not Change.CACHE or _is_unfilled(*row[1:])]
    for change, owner, attribute, *details in due:
        if change is Change.FILL:
            Holder(owner).fill(details[0])
        elif change is Change.EXTEND:
            owner.extend(details[0])
        elif Holder(owner, attribute).get(details[0]) is not details[1]:
            Holder(owner, attribute).put(*details[:2])


def _is_unfilled(owner: Any, attribute: bool, key: Any, new: Any, old: Any, name: str) -> bool:
    """The graph works a cache out anew. That stands for a filled one only if the two are equal."""
    now = Holder(owner, attribute).get(key)
    if not (same(now, old) or _equal(now, new)):
        raise GuardError(
            f"{name} holds other values than this call would store there, and the model reads them "
            "back. Run the model once before tracing, or use jit, which follows its state"
        )
    return same(now, old)


def _equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second) or first is second:
        return first is second
    if isinstance(first, torch.Tensor):
        alike = (first.dtype, first.device) == (second.dtype, second.device)
        return alike and torch.equal(first, second)
    if not has_parts(type(first)):
        return (first == second) is True
    ours, theirs = parts(first), parts(second)
    return list(ours) == list(theirs) and all(map(_equal, ours.values(), theirs.values()))
