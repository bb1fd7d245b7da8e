"""Our fake tensors, for people who write tracers and analyses of their own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.undo import Undo
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError, ShapeError
from symshape.ledger.functions import node_of
from symshape.ledger.values import Symbolic, SymInt
from symshape.shapes.sizes import Shape, Size, example, simplified, simplified_shape
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.functions import enter
from symshape.tracer.fakes.mode import FakeMode, require_ordinary
from symshape.tracer.ir.layouts import meta_like
from symshape.tracer.ir.meta import Meta
from symshape.tracer.rules import ReadsData


class FakeTensorMode:
    """A context that runs torch code without data.

    Inside `with mode:`, operators give tensors that have symbolic metadata and no data.

    Real tensors may take part, and are never changed. Guards go to `env`. Override `on_operator`
    to see each operator that the program calls.
    """

    def __init__(self, env: ShapeEnv | None = None) -> None:
        if not isinstance(env, (ShapeEnv, type(None))):
            raise InputError(f"env must be a ShapeEnv, got {type(env).__name__}")
        self.env = ShapeEnv() if env is None else env
        self._mode = _Reporting(self)
        self._entered: list[Undo] = []

    def __enter__(self) -> "FakeTensorMode":
        undo = Undo()
        try:
            enter(self._mode, undo)
            self._entered.append(undo)
        except BaseException:
            undo.unwind()
            raise
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().unwind()

    def on_operator(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        """Called after each ATen or custom operator, but not after those that it consists of."""

    def convert(self, real: torch.Tensor, shape: Shape | None = None) -> torch.Tensor:
        """The fake for `real`, with `shape` if that is given: ints and values of `env`.

        The same tensor gives the same fake until its metadata changes, and tensors that share
        storage give fakes that share one. The mode keeps no real tensor alive.
        """
        if not isinstance(real, torch.Tensor):
            raise InputError(f"expected a tensor, got {type(real).__name__}")
        with internals.without_torch_function(), internals.without_dispatch_modes():
            if type(real) is FakeTensor and real._owner is self._mode and shape is None:
                return real
            require_ordinary(real)
            if shape is None:
                return self._mode.convert(real)
            meta = self._mode.intern(meta_like(real, self._checked(shape, real)))
            known = self._mode.converter.recall(real)
            if known is not None and known._meta is not meta:
                raise InputError(f"this tensor was already converted, to {known}")
            return self._mode.converter.convert(real, meta)

    def shape(self, tensor: torch.Tensor) -> tuple[Size, ...]:
        """The sizes as ints and values of `env`. `tensor.shape` has them as torch's `SymInt`s."""
        return simplified_shape(self._meta(tensor).shape)

    def strides(self, tensor: torch.Tensor) -> tuple[Size, ...]:
        """Exact for views of converted tensors. A kernel may lay out its result otherwise."""
        return simplified_shape(self._meta(tensor).strides)

    def storage_offset(self, tensor: torch.Tensor) -> Size:
        return simplified(self._meta(tensor).offset)

    def shares_storage(self, first: torch.Tensor, second: torch.Tensor) -> bool | None:
        """None where that depends on a layout, as it may after `reshape` or `contiguous`."""
        self._meta(first), self._meta(second)
        with internals.without_torch_function():
            one, other = self._mode.memory_of(first), self._mode.memory_of(second)
        if one is other:
            return True
        return False if set(one.candidates()).isdisjoint(other.candidates()) else None

    def _meta(self, tensor: torch.Tensor) -> Meta:
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"expected a tensor, got {type(tensor).__name__}")
        with internals.without_torch_function():
            return self._mode.meta_of(tensor)

    def _checked(self, shape: Any, real: torch.Tensor) -> Shape:
        if not isinstance(shape, (tuple, list)) or not all(type(n) in (int, SymInt) for n in shape):
            raise InputError(f"a shape must be a tuple of ints and SymInts, got {shape!r}")
        for size in shape:
            if isinstance(size, Symbolic):
                node_of(self.env._ledger, size)
        hints = list(map(example, shape))
        if len(hints) != real.dim() or any(
            h not in (None, n) for h, n in zip(hints, real.shape, strict=True)
        ):
            raise ShapeError(
                f"the shape {tuple(shape)} does not fit a tensor of {tuple(real.shape)}"
            )
        return shape


class _Reporting(FakeMode):
    """A fake mode that tells its owner of each operator."""

    def __init__(self, owner: FakeTensorMode) -> None:
        super().__init__(owner.env._ledger)
        self._report = owner.on_operator

    def run(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.depth:
            return super().run(op, args, kwargs)
        try:
            result = super().run(op, args, kwargs)
        except ReadsData:
            with internals.as_the_caller(), self:
                return op.decompose(*args, **kwargs)
        self._report(op, args, kwargs, result)
        return result
