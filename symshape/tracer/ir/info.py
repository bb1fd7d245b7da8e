"""The record that each node of a graph carries, so that no pass has to run a shape rule again."""

from typing import Any, NamedTuple

from torch import fx

from symshape.ledger.location import Location
from symshape.ledger.values import Symbolic
from symshape.tracer.ir.meta import Meta, Sharing


class NodeInfo(NamedTuple):
    """What a node gives, what it does to memory, and where it comes from: `node.meta["info"]`.

    It refers to other nodes by name, so it stays true in a copy of the graph. Layouts and sharing
    are those for arguments that are laid out as the examples were.

    Attributes:
        module: The path of the innermost module that was running. The model itself is "".
        location: The user's line, if it is known.
        tensor: The `shape`, `dtype`, `device`, `strides` and `offset` of its value, if that is a
            tensor. The last two hold at every size only if the tensor is `certain`.
        number: The formula of its value, if that is a size or a float that the graph goes on with.
        sharing: How its tensor relates to that of `alias`. None for a tensor in new memory.
        alias: The node whose memory its tensor has, or may have.
        writes: The nodes whose values it changes.
        tracked: Whether autograd records those writes.
        resizes: Whether the written tensors change their shapes too.
        reads_data: Whether it gives new symbols their values, as `item` and `nonzero` do.
        redundant: Whether it only checks what the guards imply.
    """

    module: str = ""
    location: Location | None = None
    tensor: Meta | None = None
    number: Symbolic | None = None
    sharing: Sharing | None = None
    alias: str | None = None
    writes: tuple[str, ...] = ()
    tracked: bool = False
    resizes: bool = False
    reads_data: bool = False
    redundant: bool = False


_POSITIONS = {name: position for position, name in enumerate(NodeInfo._fields)}


def info_of(node: fx.Node) -> NodeInfo:
    info: NodeInfo = node.meta["info"]
    return info


def place_of(info: NodeInfo) -> tuple[str, Location | None]:
    return info.module, info.location


def tensor_of(node: fx.Node) -> Meta:
    tensor = info_of(node).tensor
    assert tensor is not None, f"{node} gives no tensor"
    return tensor


def describe(node: fx.Node, info: NodeInfo | None = None, /, **changes: Any) -> fx.Node:
    """Give `node` its record, or change the one that it has. Nothing else writes to `node.meta`."""
    info = info or info_of(node)
    if changes:  # as `_replace` does, in half the time
        fields = list(info)
        for name, value in changes.items():
            fields[_POSITIONS[name]] = value
        info = tuple.__new__(NodeInfo, fields)
    node.meta["info"] = info
    if info.tensor is not None:
        node.meta["shape"], node.meta["dtype"] = info.tensor.shape, info.tensor.dtype
    return node
