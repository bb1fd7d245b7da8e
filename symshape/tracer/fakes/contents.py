"""What is known of the values in tensors that follow from sizes and constants alone.

A small constant can be worked out when a program asks for it. Other tensors of whole numbers, such
as `arange(n) + 2`, have bounds. Where both are sure to occur, a requirement on an index refuses
just the sizes at which eager raises. Elsewhere a trace serves the sizes at which the bounds fit.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate

from symshape.bridge.internals import tracing as internals
from symshape.bridge.internals.tracing import OpOverload
from symshape.bridge.scalars import TORCH_SCALARS
from symshape.ledger.functions import sym_ite, sym_max, sym_min, sym_sum
from symshape.ledger.values import SymInt
from symshape.shapes.sizes import Size, known, simplified
from symshape.tracer.fakes.fake import FakeTensor
from symshape.tracer.fakes.subclasses import tensors_in

aten = torch.ops.aten

MAX_CONSTANT_ELEMENTS = 256
INTEGERS = (torch.int64, torch.int32)
# A mask of ones often passes through these on its way to positions.
_WHOLE = (*INTEGERS, torch.float32, torch.float64, torch.bool)
_IN_PLACE = ("add_", "sub_", "mul_", "neg_", "clamp_", "abs_")
# Each gives some of the values of its first argument.
_PICK_VALUES = (
    "slice",
    "select",
    "narrow",
    "index",
    "index_select",
    "gather",
    "diagonal",
    "unfold",
)
READS = frozenset({aten._local_scalar_dense.default, aten.item.default, aten.is_nonzero.default})
# Each gives all the values of its first argument, and no others, unless it gives none.
_KEEP_VALUES = frozenset(
    """view reshape flatten unflatten unsqueeze squeeze permute transpose t expand expand_as alias
    detach contiguous clone repeat repeat_interleave flip roll to _to_copy type_as""".split()  # noqa: SIM905
)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_FILLS = {"zeros": 0, "ones": 1, "full": None}


class Contents(NamedTuple):
    """What is known of one tensor's values."""

    extremes: tuple[Size, Size] | None = None
    ramp: tuple[Size, int] | None = None  # the element at address `a` is `ramp[0] + ramp[1]*a`
    compute: Callable[[], Any] | None = None
    are_met: bool = True  # whether some element has each of the extremes
    writes: int = 0  # those to its memory, up to the time for which this holds


def contents_of(tensor: Any) -> Contents:
    contents = tensor._contents if type(tensor) is FakeTensor else None
    is_valid = contents and contents.writes == tensor._memory.all_writes
    return contents if contents and is_valid else _NOTHING


_NOTHING = Contents()


def as_known(value: Any, mode: Any) -> Any:
    """For a real tensor of ints, or a small one that is no weight, a fake with its values now."""
    if isinstance(value, (list, tuple)):
        return [as_known(item, mode) for item in value]
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return value
    with internals.without_dispatch_modes(), internals.without_torch_function():
        is_small = type(value) is torch.Tensor and value.numel() <= MAX_CONSTANT_ELEMENTS
        if value.is_meta or not (value.numel() and (is_small or value.dtype in INTEGERS)):
            return value
        fake = mode.convert(value)
        if fake._contents is None and not fake._memory.all_writes:
            bounds = _of_real(value) if value.dtype in INTEGERS else _NOTHING
            fake._contents = bounds._replace(compute=value.detach if is_small else None)
    return fake


def _of_real(tensor: torch.Tensor) -> Contents:
    flat = tensor.flatten()
    step, *others = flat.diff().unique().tolist() or [0]
    ramp = int(flat[0]) - step * int(tensor.storage_offset()), step
    is_ramp = tensor.is_contiguous() and not others
    return Contents((int(flat.min()), int(flat.max())), ramp if is_ramp else None)


def attach(contents: Contents, tensor: FakeTensor) -> None:
    tensor._contents = contents._replace(writes=tensor._memory.all_writes)


def of_result(
    op: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result: Any,
    ours: Callable[[Any], Any],
) -> Contents | None:
    """To be asked before the operator's writes count. `ours` gives a number as the engine's."""
    first = args[0] if args else None
    if type(result) is not FakeTensor or (
        type(first) is FakeTensor
        and first._contents is None
        and not _ignores_first(op, result._owner.ledger.needs_certainty)
    ):
        return None
    schema, name = internals.schema_of(op), op.overloadpacket.__name__
    is_overwritten = name in _IN_PLACE and result is first
    if name in ("randperm", "argsort") and result._meta.rank:
        dim = schema.by_name(args, kwargs).get("dim", -1)
        return Contents((0, result._meta.shape[dim] - 1))
    if op.namespace != "aten" or schema.random or "empty" in name:
        return None
    contents = _NOTHING
    if result._meta.dtype in _WHOLE and (is_overwritten or not schema.written):
        named = {name: ours(value) for name, value in schema.by_name(args, kwargs).items()}
        name = name.rstrip("_")
        contents = _exactly(op, name, named, result) or _loosely(name, named, result) or _NOTHING
        given = tensors_in(list(named.values()))
        if contents.extremes and not all(contents_of(tensor).are_met for tensor in given):
            contents = contents._replace(are_met=False)
    if not schema.written and (compute := _computation(op, args, kwargs, result)):
        contents = (contents if contents.are_met else _NOTHING)._replace(compute=compute)
    return None if contents is _NOTHING else contents


@cache
def _ignores_first(op: OpOverload, counts_masks: bool) -> bool:
    others = (aten.cumsum, aten.mul) if counts_masks else ()
    return bool(_fill(op)) or op.overloadpacket in (aten.where, aten.argsort, *others)


@cache
def _fill(op: OpOverload) -> str | None:
    name = op.overloadpacket.__name__.removeprefix("new_").removesuffix("_like")
    return name if name in _FILLS else None


def _computation(op: OpOverload, args: Any, kwargs: Any, result: FakeTensor) -> Any:
    count, leaves = result._meta.numel, list[Any]()
    if (
        type(count) is not int
        or count > MAX_CONSTANT_ELEMENTS
        or result._meta.device.type == "meta"
    ):
        return None
    if op is aten.lift_fresh_copy.default and type(args[0]) is not FakeTensor:
        return lambda: args[0]
    map_aggregate((args, dict(kwargs)), leaves.append)
    sources: dict[int, Any] = {id(t): contents_of(t).compute for t in tensors_in(leaves)}
    if None in sources.values() or any(isinstance(leaf, TORCH_SCALARS) for leaf in leaves):
        return None
    # It holds no fake tensor, which must not outlive the trace.
    plain = map_aggregate((args, dict(kwargs)), lambda leaf: sources.get(id(leaf), leaf))

    @cache
    def compute() -> Any:
        given: Any = map_aggregate(plain, lambda leaf: leaf() if callable(leaf) else leaf)
        return op(*given[0], **given[1])

    return compute


def constant_of(tensor: Any) -> torch.Tensor | None:
    compute = contents_of(tensor).compute
    try:
        with internals.without_dispatch_modes(), internals.without_torch_function():
            return compute() if compute else None
    except (RuntimeError, IndexError, AssertionError):  # the graph will raise that itself
        return None


def extremes_of(value: Any) -> tuple[Size, Size] | None:
    if type(value) in (int, SymInt):
        return value, value
    if (extremes := contents_of(value).extremes) or type(value) is not FakeTensor:
        return extremes
    constant = constant_of(value) if value._meta.dtype in INTEGERS else None
    items = [] if constant is None else constant.flatten().tolist()
    return (min(items), max(items)) if items else None


def _exactly(
    op: OpOverload, name: str, named: dict[str, Any], result: FakeTensor
) -> Contents | None:
    meta, x = result._meta, named.get("self")
    if name in (*_COMPARISONS, "remainder") and (only := _of_scalars(name, named)) is not None:
        return _along((only, 0), result)
    if (
        meta.dtype is torch.bool
        and _fill(op) != "ones"
        and getattr(x, "dtype", 0) is not torch.bool
    ):
        return None
    if name == "arange":
        start, step = named.get("start", 0), named.get("step", 1)
        is_whole = type(step) is int and extremes_of(start) and extremes_of(named["end"])
        return _along((start, step), result) if is_whole else None
    if _fill(op) or name == "scalar_tensor":
        value = extremes_of(named.get("fill_value", named.get("s", _FILLS.get(_fill(op) or ""))))
        return value and _along((value[0], 0), result)
    if type(x) is not FakeTensor or x._meta.dtype not in _WHOLE:
        return None
    ramp, extremes = contents_of(x).ramp, extremes_of(x)
    is_view = result is not x and result._memory is x._memory and meta.dtype is x._meta.dtype
    if ramp and is_view and meta.certain:
        return _along(ramp, result)
    if extremes is None:
        return None
    low, high = extremes
    other: Any = named.get("other")
    if name in _KEEP_VALUES and _keeps_all(op, named):
        is_constant = ramp and not ramp[1]
        return _along((low, 0), result) if is_constant else Contents(extremes)
    if name == "slice" and known(meta.numel == x._meta.numel):
        return Contents(extremes)
    if meta.dtype is torch.bool:
        return None
    if (theirs := extremes_of(other)) and known(theirs[0] == theirs[1]):
        other = theirs[0]
    if name in ("max", "min", "amax", "amin") and meta.rank == 0 and other is None:
        return Contents((high, high) if "max" in name else (low, low))
    if name == "cumsum" and ramp and not ramp[1] and x._meta.rank and known(low >= 0):
        return Contents((low, low * x._meta.shape[named["dim"]]))
    if name.startswith("clamp"):
        floor, ceiling = named.get("min"), named.get("max")
        if all(limit is None or type(limit) in (int, SymInt) for limit in (floor, ceiling)):
            low, high = (n if floor is None else sym_max(n, floor) for n in extremes)
            low, high = (n if ceiling is None else sym_min(n, ceiling) for n in (low, high))
            return Contents((low, high))
    if name == "neg":
        return Contents((-high, -low))
    if name == "mul" and type(other) in (int, SymInt) and known(other >= 0):
        return Contents((low * other, high * other))
    if name == "floor_divide" and type(other) in (int, SymInt) and known(other > 0):
        return Contents((low // other, high // other))
    if name in ("add", "sub") and named.get("alpha", 1) == 1 and (theirs := extremes_of(other)):
        least, most = theirs if name == "add" else (-theirs[1], -theirs[0])
        is_alike = type(named["other"]) is not FakeTensor and x._meta.row_major and x._meta.certain
        if ramp and is_alike:
            start = ramp[0] + ramp[1] * (x._meta.offset - meta.offset)
            return _along((start + least, ramp[1]), result)
        return Contents((low + least, high + most), are_met=_are_crossed(x, other))
    return None


def _of_scalars(name: str, named: dict[str, Any]) -> Size | None:
    """The one value of a comparison or a remainder, if each operand has one value."""
    operands = [named["self"], named.get("other")]
    is_whole = all(x.dtype in INTEGERS for x in operands if isinstance(x, torch.Tensor))
    bounds = [pair for pair in map(extremes_of, operands) if pair and known(pair[0] == pair[1])]
    if not is_whole or len(bounds) < 2:
        return None
    (a, _), (b, _) = bounds
    if name == "remainder":
        return a % b if known(b > 0) else None
    return sym_ite(getattr(operator, name)(a, b), 1, 0)


def _loosely(name: str, named: dict[str, Any], result: FakeTensor) -> Contents | None:
    x: Any = named.get("self")
    other: Any = named.get("other")
    parts = {"cat": named.get("tensors"), "stack": named.get("tensors"), "where": (x, other)}
    if result._owner.ledger.needs_certainty and (counts := _if_data_is_a_mask(name, named, result)):
        return Contents(counts, are_met=False)
    sources = [extremes_of(part) for part in parts.get(name) or [x]]
    bounds = [pair for pair in sources if pair]
    if len(bounds) < len(sources) or result._meta.dtype is torch.bool:
        return None
    low, high = reduce(sym_min, [b[0] for b in bounds]), reduce(sym_max, [b[1] for b in bounds])
    if name == "abs":
        low, high = 0, sym_max(high, -low)
    elif name == "remainder" and type(other) in (int, SymInt) and known(other > 0):
        low, high = 0, sym_min(high, other - 1) if known(low >= 0) else other - 1
    elif name not in parts and name not in _PICK_VALUES:
        return None
    return Contents((low, high), are_met=name == "stack")


def _if_data_is_a_mask(
    name: str, named: dict[str, Any], result: FakeTensor
) -> tuple[Size, Size] | None:
    """Positions are often counted off a mask. A search over paths uses this only to find doubt."""
    if name == "cumsum" and result._meta.rank:
        return 0, result._meta.shape[named["dim"]]
    bounds = [pair for side in ("self", "other") if (pair := extremes_of(named.get(side)))]
    is_masked = name == "mul" and len(bounds) == 1 and type(named["other"]) is FakeTensor
    return (sym_min(bounds[0][0], 0), sym_max(bounds[0][1], 0)) if is_masked else None


def _keeps_all(op: OpOverload, named: Mapping[str, Any]) -> bool:
    return op is not aten.view.dtype and not isinstance(named.get("repeats"), torch.Tensor)


def _along(ramp: tuple[Size, int], tensor: FakeTensor) -> Contents:
    meta = tensor._meta
    span = sym_sum([(size - 1) * step for size, step in zip(meta.shape, meta.strides, strict=True)])
    first = ramp[0] + ramp[1] * meta.offset
    ends = first, first + ramp[1] * span
    return Contents(ends if ramp[1] >= 0 else ends[::-1], ramp)


def _are_crossed(x: FakeTensor, other: Any) -> bool:
    """Whether broadcasting pairs each element of one with each of the other."""
    shape = other._meta.shape if type(other) is FakeTensor else ()
    pairs = zip(x._meta.shape[::-1], shape[::-1], strict=False)
    return all(known(a == 1) or known(b == 1) for a, b in pairs)


def value_of(op: OpOverload, args: Sequence[Any]) -> Any:
    """The answer to one of the `READS`, or None if that depends on data."""
    tensor = args[0]
    if type(tensor) is not FakeTensor or not known(tensor._meta.numel == 1):
        return None
    constant, contents = constant_of(tensor), contents_of(tensor)
    is_whole = tensor.dtype in INTEGERS or tensor.dtype is torch.bool
    extremes = contents.extremes if contents.are_met and is_whole else None
    value = constant.item() if constant is not None else extremes and simplified(extremes[0])
    is_truth = op is aten.is_nonzero.default or tensor.dtype is torch.bool
    return value != 0 if value is not None and is_truth else value
