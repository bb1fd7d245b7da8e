"""Which arguments of a program may be one tensor. A model can ask `a is b` unseen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from symshape.tracer.api import Trace, trace
from symshape.tracer.calls.trees import Tree
from symshape.tracer.ir.info import info_of
from symshape.tracer.recording.examples import Examples


def _leaves(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Tree, list[Any]]:
    leaves: list[Any] = []
    return Tree.of((tuple(args), dict(kwargs)), leaves), leaves


def apart(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The arguments with a new tensor for each that is repeated, or None if none is."""
    tree, leaves = _leaves(args, kwargs)
    firsts: dict[int, int] = {}
    repeats = {
        position: torch.empty_like(x, requires_grad=x.requires_grad)
        for position, x in enumerate(leaves)
        if isinstance(x, torch.Tensor) and firsts.setdefault(id(x), position) != position
    }
    return tree.build(repeats.get(*item) for item in enumerate(leaves)) if repeats else None


def interchangeable(examples: Examples) -> list[set[int]]:
    """The leaves that have one spec, if the model does the same when they are one tensor."""
    groups: dict[Any, list[int]] = {}
    for position, leaf in enumerate(examples.leaves):
        if leaf.meta and leaf.same_as is None:
            groups.setdefault((leaf.meta.dtype, *map(str, leaf.meta.shape)), []).append(position)
    alike = [group for group in groups.values() if len(group) > 1]
    arguments = examples.arguments(examples.given)
    tree, leaves = _leaves(*arguments)
    for first, *others in alike:
        for position in others:
            leaves[position] = leaves[first]
    options = {"shapes": examples.shapes, "assume": examples.assume}
    with suppress(Exception):
        if alike:
            separate = trace(examples.model, *arguments, **options)
            shared = trace(examples.model, *tree.build(iter(leaves)), **options)
            if _outline(separate) == _outline(shared) and not separate._captured.written_leaves:
                return list(map(set, alike))
    return []


def _outline(traced: Trace) -> list[Any]:
    """Each operator with its line and its constants."""
    return [
        (
            node.target,
            info_of(node).location,
            str(torch.fx.map_arg((node.args, node.kwargs), lambda operand: None)),
        )
        for node in traced._captured.graph.nodes
        if node.op == "call_function" and info_of(node).tensor
    ]
