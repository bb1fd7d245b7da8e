"""The jagged tensor, and the passage between it and its packed values.

A rule unwraps its operands, works on dense tensors and wraps the result. Both steps are autograd
functions, so torch's backward formulas only ever see dense tensors.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from symshape.bridge.internals import subclass
from symshape.bridge.internals.subclass import not_compiled, without_torch_function
from symshape.bridge.ragged_node import RaggedSize, refusing_numbers
from symshape.errors import InputError, UnsupportedError
from symshape.nested.core.packing import Packing, canonical_dim
from symshape.nested.core.registry import (
    KERNELS,
    RULES,
    TRACE_HOOKS,
    name_of,
    source_digest,
    unsupported,
)
from symshape.nested.core.rows import Rows, require_same, rows_from_offsets
from symshape.nested.core.watching import CopyOf, LostWriteError, Watch

if TYPE_CHECKING:
    from weakref import WeakValueDictionary

    from symshape.nested.core.aliasing import ViewOf

OFFSET_NAMES = ("_offsets", "_inner_offsets")
_KEYWORD_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def _offsets_of(axis: int) -> property:
    """The offsets of one ragged dimension, as an attribute for tracers."""

    def read(x: NestedTensor) -> Tensor:
        return x._packing.rows[axis].offsets

    def write(x: NestedTensor, offsets: Tensor) -> None:
        """Torch writes inner tensors back once they are contiguous, which offsets already are."""
        if offsets is not read(x):
            raise InputError("the offsets of a jagged tensor cannot be replaced")

    return property(read, write)


class NestedTensor(Tensor):
    """A batch of sequences of different lengths, stored end to end without padding.

    An operation on it equals that operation on each sequence, in value and gradient, or raises.
    Make one with `nested_tensor`, `as_nested_tensor` or `nested_tensor_from_jagged`.

    Besides the methods here, `values()` gives the packed items, `unbind()` the rows, and
    `to_padded_tensor(padding)` a dense batch. All three pass gradients on.
    """

    _values: Tensor  # type: ignore[assignment]
    _packing: Packing
    _shape: tuple[Any, ...]
    # Whether its gradient goes straight to dense values, and so never into a jagged leaf.
    _wrapped = False
    # Set only on tensors that share their values: see `aliasing`.
    _origin: ViewOf | None = None
    _views: WeakValueDictionary[int, NestedTensor] | None = None
    _source: CopyOf | None = None
    _watch: Watch | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> NestedTensor:
        raise InputError("make a NestedTensor with nested_tensor() or nested_tensor_from_jagged()")

    @not_compiled
    def offsets(self) -> Tensor:
        """Where each row starts in `values()`, and where the last one ends. A copy, as int64."""
        return self._only_rows("offsets").offsets.clone()

    @not_compiled
    def lengths(self) -> Tensor:
        """The length of each row."""
        return self._only_rows("lengths").lengths().clone()

    @not_compiled
    def positions(self) -> NestedTensor:
        """A `(batch, ragged)` tensor that counts 0, 1, 2, ... along each row."""
        rows = self._only_rows("positions")
        return assemble(rows.positions().clone(), Packing((rows,)))

    def _repr_html_(self) -> str | None:
        from symshape.display.jagged import jagged_html

        # It shows `self[i]` as row `i`.
        return None if self._packing.batch_dim else jagged_html(self)

    def _only_rows(self, operation: Any) -> Rows:
        if len(self._packing.rows) > 1:
            name = name_of(operation)
            raise unsupported(f"{name} with two ragged dimensions", "Use the rows of unbind()")
        return self._packing.rows[0]

    # Rules ask for these all the time, and the way through torch is twenty times slower.

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size(self._shape)

    def size(self, dim: int | None = None) -> Any:
        if dim is not None:
            return self._shape[canonical_dim(dim, len(self._shape))]
        # This is the call from which torch makes a fake tensor.
        sizes: list[Any] = [s.plain if isinstance(s, RaggedSize) else s for s in self._shape]
        return torch.Size(sizes)

    def dim(self) -> int:
        return len(self._shape)

    @property
    def is_nested(self) -> bool:  # type: ignore[override]
        """False, because torch's Python code takes it to mean one of torch's own two kinds."""
        return False

    @classmethod
    @not_compiled
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = RULES.get(func)
        if handler is None:
            return _leave_to_torch(func, args, kwargs or {})
        if not kwargs:
            kwargs = {}
        elif kwargs.get("out") is not None:
            return _into(func, args, **kwargs)
        elif "out" in kwargs or "input" in kwargs or "axis" in kwargs or "keepdims" in kwargs:
            args, kwargs = _standard_arguments(func, args, kwargs)
        try:
            return handler(func, *args, **kwargs)
        except TypeError:
            try:
                inspect.signature(handler).bind(func, *args, **kwargs)
            except TypeError as mismatch:
                raise unsupported(f"this form of {name_of(func)} ({mismatch})") from None
            raise

    @classmethod
    @not_compiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kernel = KERNELS.get(func)
        if kernel is None:
            raise unsupported(
                f"{name_of(func)} as a bare operator, which is how torch.func calls it"
            )
        return kernel(func, *args, **(kwargs or {}))

    # What follows is the protocol by which tracers take a subclass apart and put it together.

    _offsets, _inner_offsets = _offsets_of(0), _offsets_of(-1)

    def __tensor_flatten__(self) -> tuple[list[str], tuple[int, ...]]:
        packing = self._packing
        # Not while tracing, which also comes here in the middle of `x[:, 0] += 1`.
        if self._watch and not subclass.is_symbolic(self._values):
            self._watch.check()
        # These sizes change with each batch. Unmarked, each would cost a compilation to find out.
        subclass.mark_varying(self, set(packing.outer_dims))
        for tensor in (self._values, *(rows.offsets for rows in packing.rows)):
            subclass.mark_varying(tensor, {0})
        return ["_values", *OFFSET_NAMES[: len(packing.rows)]], packing.outer_dims

    @staticmethod
    @not_compiled
    def __tensor_unflatten__(
        inner: dict[str, Tensor], outer_dims: tuple[int, ...], outer_size: Any, outer_stride: Any
    ) -> NestedTensor:
        values, (batch_dim, *ragged_dims) = inner["_values"], outer_dims
        total = values.shape[0] if len(ragged_dims) == 1 else None
        all_rows = []
        for name, dim in zip(OFFSET_NAMES, ragged_dims, strict=False):
            rows = rows_from_offsets(inner[name], total)
            # Real offsets name their own size, whatever a trace left in `outer_size`.
            size = outer_size[dim] if rows.host is None and outer_size is not None else None
            if isinstance(size, torch.SymInt) and size.node.is_symbolic():
                rows.size = refusing_numbers(size)
            all_rows.append(rows)
        return assemble(values, Packing(tuple(all_rows), batch_dim, tuple(ragged_dims)))

    def __coerce_same_metadata_as_tangent__(
        self, outer_dims: tuple[int, ...], expected_type: type | None = None
    ) -> NestedTensor | None:
        """A gradient may store its two ragged dimensions in the other order than was traced."""
        packing = self._packing
        flipped = Packing(packing.rows[::-1], packing.batch_dim, packing.ragged_dims[::-1])
        if expected_type not in (None, NestedTensor) or flipped.outer_dims != outer_dims:
            return None
        return assemble(stored_as(self._values, packing, flipped), flipped)

    def _stable_hash_for_caching(self) -> str:
        """Torch's default pickles the shape, and the name of a ragged size differs by process."""
        inner = [self._values, *(rows.offsets for rows in self._packing.rows)]
        plain = (source_digest(), self._packing.outer_dims, self.requires_grad)
        return subclass.cache_key(plain, inner)


def _standard_arguments(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    kwargs = {_KEYWORD_SYNONYMS.get(name, name): value for name, value in kwargs.items()}
    kwargs.pop("out", None)
    if not args and "input" in kwargs and name_of(func) != "where":
        args = (kwargs.pop("input"),)
    return args, kwargs


def _into(func: Any, args: Any, out: Any, **kwargs: Any) -> Tensor:
    """A call with `out=`, for an `out` that has the shape and dtype of the result already."""
    result = func(*args, **kwargs)
    fits = all(isinstance(x, Tensor) for x in (out, result)) and out.dtype == result.dtype
    if not fits or out.shape != result.shape or result.requires_grad:
        raise unsupported(
            f"out= in {name_of(func)} with gradients, or with another shape or dtype",
            "Assign the result, or copy_() it",
        )
    return out.copy_(result)  # type: ignore[no-any-return]


def _leave_to_torch(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Attributes and autograd calls need no rule. Anything else ends at a missing kernel."""
    try:
        with without_torch_function():
            return func(*args, **kwargs)
    except UnsupportedError as error:
        if isinstance(error, LostWriteError) or name_of(func) in ("backward", "grad"):
            raise
        raise unsupported(func) from error


def assemble(values: Tensor, packing: Packing, inner: bool = False) -> NestedTensor:
    """A jagged tensor over `values`, outside autograd."""
    if packing.rows[0].host is None:
        for hook in TRACE_HOOKS:
            hook()
    shape = packing.shape(values.shape[1:])
    tensor: NestedTensor = subclass.make_wrapper(NestedTensor, shape, values, False, inner)
    tensor._values, tensor._packing, tensor._shape = values, packing, shape
    return tensor


def wrap(values: Tensor, packing: Packing) -> NestedTensor:
    """A jagged tensor over `values`, which passes its gradient on to them."""
    # An exported graph is dense throughout, and a detach() in it would cut its gradients.
    if not values.requires_grad or torch.compiler.is_exporting():
        return assemble(values, packing)
    wrapped: NestedTensor = _Wrap.apply(values, packing)
    wrapped._wrapped = True
    return wrapped


def read_values(tensor: NestedTensor) -> Tensor:
    """The values of `tensor` outside autograd, for a rule that needs more than their metadata."""
    if tensor._watch:
        tensor._watch.catch_up()
    return tensor._values


def unwrap(tensor: NestedTensor) -> Tensor:
    """The values of `tensor`, which pass their gradient on to it."""
    if tensor._watch:
        tensor._watch.catch_up()
    if not torch.is_grad_enabled():
        return tensor._values
    if tensor._origin is not None:
        tensor._origin.catch_up(tensor)
    if not tensor._wrapped:
        with without_torch_function():
            if not tensor.requires_grad:
                return tensor._values
    values: Tensor = _Unwrap.apply(tensor)
    return values


def stored_as(values: Tensor, packing: Packing, target: Packing) -> Tensor:
    """`values` in the order of `target`, which has the same ragged dimensions as `packing`."""
    if packing.ragged_dims == target.ragged_dims:
        return values
    total = values.shape[0]
    row, slow, fast = target.coordinates(total)
    width = target.rows[0].lengths()[row]
    return values.index_select(0, target.cells(total).offsets[row] + fast * width + slow)


def gradient_values(gradient: NestedTensor | None, packing: Packing) -> Tensor | None:
    """The values of the gradient for a tensor with this packing."""
    if gradient is None:
        return None
    theirs = gradient._packing
    if theirs is not packing and packing.rows[0].host is not None:
        for dim, rows in zip(theirs.ragged_dims, theirs.rows, strict=True):
            require_same(packing.rows[packing.ragged_dims.index(dim)], rows)
    return stored_as(unwrap(gradient), theirs, packing)


class _Wrap(torch.autograd.Function):
    """The differentiable step from packed values to a jagged tensor."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, packing: Packing) -> NestedTensor:
        ctx.set_materialize_grads(False)
        ctx.packing = packing
        return assemble(values.detach(), packing, inner=True)

    @staticmethod
    @not_compiled
    def backward(ctx: Any, gradient: NestedTensor | None) -> tuple[Tensor | None, None]:
        return gradient_values(gradient, ctx.packing), None


class _Unwrap(torch.autograd.Function):
    """The differentiable step from a jagged tensor to its packed values."""

    @staticmethod
    def forward(ctx: Any, tensor: NestedTensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.packing, ctx.inner = tensor._packing, tensor._wrapped
        return tensor._values.detach()

    @staticmethod
    @not_compiled
    def backward(ctx: Any, gradient: Tensor | None) -> NestedTensor | None:
        if gradient is None:
            return None
        values = subclass.with_memory(gradient)
        if values.requires_grad:
            return wrap(values, ctx.packing)
        return assemble(values, ctx.packing, ctx.inner)
