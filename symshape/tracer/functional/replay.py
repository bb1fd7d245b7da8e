"""Which views a call takes again after the pure graph, so that its results alias as eager's do."""

from collections.abc import Callable
from typing import Any

import torch

from symshape.tracer.functional.aliasing import Aliasing, Handle, Impure
from symshape.tracer.functional.memory import NEED_A_LAYOUT
from symshape.tracer.functional.program import Among, Place, View


def plan_replay(
    aliasing: Aliasing,
    place_of: Callable[[Handle], Place],
    plain: Callable[[Any], Any],
    new_layouts: bool,
) -> tuple[list[View], dict[Handle, Place]]:
    """The views, and the place of each tensor that is returned.

    `place_of` finds a tensor that is not replayed, and `plain` turns an argument into plain data.
    `new_layouts` says whether the graph's results may be laid out unlike eager's.
    """
    places, replayed = dict[Handle, Place](), dict[Handle, None]()
    for handle in [*aliasing.outputs, *aliasing.restrides]:
        while type(handle) is Handle and handle not in places and handle not in replayed:
            if handle.shares or _may_share_with_escaping(handle):
                replayed[handle], handle = None, handle.parent
            else:
                places[handle] = place_of(handle)
    views: list[View] = []
    splits: dict[Any, Place] = {}

    def add(*fields: Any) -> Place:
        views.append(View(*fields))
        return Place(Among.VIEWS, len(views) - 1)

    for handle in sorted(replayed, key=lambda handle: handle.born):
        if handle.step is None or handle.parent is None:
            raise Impure("a result may share memory in a way that cannot be replayed")
        op, args, kwargs, part = handle.step
        op = aliasing.restrides.get(handle, op)
        if new_layouts and op in NEED_A_LAYOUT and handle.root.given is None:
            op = torch.ops.aten.reshape.default
        call = places[handle.parent], op, plain(args), {k: plain(v) for k, v in kwargs.items()}
        if part is not None and handle.split not in splits:
            splits[handle.split] = add(*call)
        places[handle] = add(*call) if part is None else add(splits[handle.split], None, [part], {})
    return views, places


def _may_share_with_escaping(handle: Handle) -> bool:
    """Whether the caller holds some tensor whose memory this possible copy may share."""
    if handle.parent is None:
        return False
    *_, first = handle.lineage()
    below = set(handle.family())
    if any(other.writes for other in below):
        return False  # it was settled to be a copy, or else nobody can tell
    others = [other for other in first.family() if other not in below]
    changed = any(time > handle.born for other in others for time in other.writes)
    return not changed and any(other.escapes for other in others)
