"""What the tracer knows about a tensor, and the forms in which a shape rule gives its result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum
from math import prod
from typing import Any, NamedTuple

import torch

from symshape.algebra.evaluation import Evaluator
from symshape.ledger.ledger import Era
from symshape.ledger.values import SymInt
from symshape.shapes.sizes import Shape, Size, roughly
from symshape.shapes.strides import dense_strides, stride_order

MASK_DTYPES = (torch.bool, torch.uint8)
_FOREVER = Era()


class Meta:
    """Sizes, dtype, device and layout. It never changes once made.

    The layout is dense in `order` (row-major if None), unless `strides` are given. It is `certain`
    if it follows from the inputs' layouts at every size; the stride of a dimension of size 1 is
    arbitrary even then. An uncertain layout is the one expected for the example.
    """

    __slots__ = (
        *("_order", "_strides", "_simplified_in"),
        *("certain", "dense", "device", "dtype", "offset", "shape"),
    )

    def __init__(
        self,
        shape: Shape,
        dtype: torch.dtype,
        device: torch.device,
        *,
        order: Sequence[int] | None = None,
        strides: Shape | None = None,
        offset: Size = 0,
        certain: bool = True,
    ) -> None:
        self.shape, self.dtype, self.device = tuple(shape), dtype, device
        self.offset, self.certain, self.dense = offset, certain, strides is None
        self._strides = None if strides is None else tuple(strides)
        self._order = tuple(range(len(shape)) if order is None else order) if self.dense else None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return prod(self.shape)

    @property
    def strides(self) -> tuple[Size, ...]:
        # Dense strides are simplified under the facts, which a ledger may take back.
        if self._strides is None or (self.dense and self._simplified_in.is_over):
            self._strides = dense_strides(self.shape, self._order)
            eras = (size._ledger.era for size in self.shape if type(size) is SymInt)
            self._simplified_in: Era = next(eras, _FOREVER)
        return self._strides

    @property
    def order(self) -> tuple[int, ...]:
        """The dimensions from the outermost in memory to the innermost."""
        if self._order is None:
            typical = [roughly(stride) for stride in self.strides]
            # Strides that tie in the example, as `(1, w)` do at `w == 1`, part at larger sizes.
            larger = self._larger_strides() if len(set(typical)) < len(typical) else typical
            self._order = tuple(sorted(stride_order(larger), key=lambda dim: -typical[dim]))
        return self._order

    def _larger_strides(self) -> list[int]:
        def at_larger_sizes(stride: SymInt) -> int:
            node, hints = stride._node, stride._ledger.hints
            names = [symbol.name for symbol in node.algebra.symbols_in(node.symbols)]
            return int(Evaluator({name: hints.get(name, 0) + 64 for name in names})(node) or 0)

        return [at_larger_sizes(s) if type(s) is SymInt else int(s) for s in self.strides]

    @property
    def row_major(self) -> bool:
        return self.dense and self._order == tuple(range(len(self.shape)))

    def new(
        self,
        shape: Shape | None = None,
        dtype: torch.dtype | None = None,
        *,
        order: Sequence[int] | None = None,
        certain: bool = True,
    ) -> Meta:
        """A dense tensor in new memory on the same device."""
        shape = self.shape if shape is None else shape
        return Meta(shape, dtype or self.dtype, self.device, order=order, certain=certain)

    def viewed(
        self,
        shape: Shape,
        strides: Shape | None = None,
        *,
        order: Sequence[int] | None = None,
        shift: Size = 0,
        certain: bool = True,
    ) -> Meta:
        """Another look at the same memory, starting `shift` elements later."""
        return Meta(
            shape,
            self.dtype,
            self.device,
            order=order,
            strides=strides,
            offset=self.offset + shift,
            certain=self.certain and certain,
        )

    def doubted(self, device: torch.device | None = None) -> Meta:
        """The same layout, as one that is only expected."""
        return Meta(
            self.shape,
            self.dtype,
            device or self.device,
            order=self.order,
            strides=None if self.dense else self.strides,
            offset=self.offset,
            certain=False,
        )

    def key(self) -> Hashable:
        layout = self._order if self.dense else _nodes(self.strides)
        sizes = _nodes((*self.shape, self.offset))
        return sizes, self.dense, layout, self.dtype, self.device, self.certain

    def __repr__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


def is_differentiable(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _nodes(sizes: Shape) -> tuple[Any, ...]:
    return tuple([size._node if type(size) is SymInt else size for size in sizes])


class Sharing(Enum):
    """How a result relates to the argument that it comes from."""

    VIEW = "a view"
    VIEW_OR_COPY = "a view or a copy"  # `reshape`, where the layout decides
    SELF = "the argument itself"  # `add_`; `t_` also gives it another shape
    SELF_OR_COPY = "the argument itself or a copy"  # `contiguous`, where the layout decides
    UNKNOWN = "perhaps the memory of any argument"


class Alias(NamedTuple):
    """A result that may share memory with an argument. `source` counts the tensor arguments."""

    meta: Meta
    sharing: Sharing = Sharing.VIEW
    source: int = 0


class Same(NamedTuple):
    """The result is an argument itself, which takes on `meta` if that is given."""

    meta: Meta | None = None
    source: int = 0
