"""A pure graph as a list of operations, each with what its value depends on."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch import fx

from symshape.algebra.evaluation import Evaluator
from symshape.algebra.nodes import Expr, Node
from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.ledger.ledger import Ledger
from symshape.shapes.sizes import expr_of
from symshape.tracer import runtime
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS
from symshape.tracer.ir.info import info_of
from symshape.tracer.ir.meta import Meta

aten = torch.ops.aten


def overloads(names: str) -> list[Any]:
    """A name without an overload is the default one."""
    parts = [name.partition(".") for name in names.split()]
    return [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]


_RESHAPES = overloads(
    "view reshape _unsafe_view view_as reshape_as flatten.using_ints unflatten.int unsqueeze "
    "squeeze squeeze.dim squeeze.dims"
)
_FILLS = {
    **dict.fromkeys(overloads("new_zeros zeros_like new_empty empty_like"), 0),
    **dict.fromkeys(overloads("new_ones ones_like"), 1),
    **dict.fromkeys(overloads("new_full full_like"), None),
}
_READS_LAYOUT = {
    *overloads("sym_stride.int sym_storage_offset as_strided as_strided_scatter as_strided_copy"),
    runtime.is_contiguous,
}
_PLAIN_FUNCTIONS = {*NUMBER_FUNCTIONS, operator.getitem, runtime.require, runtime.without_grad}


class NoPlan(Exception):
    """The rows must be run one by one, for the reason that it has."""


class Varies(IntEnum):
    """What a value differs with."""

    NEVER = 0
    BY_SIZES = 1  # as a mask does
    BY_ROW = 2


@dataclass(eq=False)
class RowValue:
    """What one row has for an input or an operation. A tensor has a `shape`."""

    varies: Varies
    shape: tuple[Expr, ...] | None = None


@dataclass
class RowOperation:
    """A call. Its arguments hold a `RowValue` for each operand, and a formula for each size.

    `shapes` has one for each tensor that it gives.
    """

    target: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: RowValue = field(default_factory=lambda: RowValue(Varies.NEVER))
    shapes: Sequence[tuple[Expr, ...]] = ()
    device: str = ""

    @property
    def given(self) -> dict[str, Any]:
        """Each argument of an operator, by name."""
        schema = schema_of(self.target)
        defaults = dict(zip(schema.names, schema.defaults, strict=True))
        return defaults | schema.by_name(self.args, self.kwargs)


def parts_of(argument: Any) -> Iterator[Any]:
    if isinstance(argument, (list, tuple)):
        for item in argument:
            yield from parts_of(item)
    else:
        yield argument


def operands_of(operation: RowOperation) -> list[Any]:
    """The values and the formulas among its arguments."""
    parts = parts_of([operation.args, [*operation.kwargs.values()]])
    return [part for part in parts if isinstance(part, (RowValue, Node))]


def varies(operand: RowValue | Node) -> Varies:
    return operand.varies if isinstance(operand, RowValue) else Varies(bool(operand.symbols))


class GraphReader:
    """The `operations` of a graph so far. None of them depends on how a tensor lies in memory."""

    def __init__(self, ledger: Ledger) -> None:
        self._algebra, self._facts = ledger.algebra, ledger.lasting_prover
        self.known: dict[fx.Node, Any] = {}
        self.operations: list[RowOperation] = []

    def shape(self, meta: Meta) -> tuple[Expr, ...]:
        return tuple(self._facts.simplify(expr_of(size, self._algebra)) for size in meta.shape)

    def add_input(self, node: fx.Node, kind: Varies) -> RowValue:
        meta = info_of(node).tensor
        value = self.known[node] = RowValue(kind, self.shape(meta) if meta else None)
        return value

    def argument(self, argument: Any) -> Any:
        if isinstance(argument, (list, tuple)):
            return list(map(self.argument, argument))
        return self.known[argument] if type(argument) is fx.Node else argument

    def read(self, node: fx.Node) -> None:
        info = info_of(node)
        formula: Node | None = None if info.number is None else info.number._node
        if node.target is aten.sym_size.int:
            formula = self.argument(node.args[0]).shape[node.args[1]]
        if formula is not None and self._follows_from_sizes([formula]):
            self.known[node] = formula if formula.symbols else Evaluator({})(formula)
            return
        if info.redundant:
            return
        kwargs = {name: self.argument(value) for name, value in node.kwargs.items()}
        operation = RowOperation(node.target, self.argument(node.args), kwargs)
        if _changes_nothing(operation) and not any(user.op == "output" for user in node.users):
            self.known[node] = operation.args[0]
            return
        if info.tensor:
            operation = self._in_usual_form(operation, info.tensor)
        parts = [user for user in node.users if user.target is operator.getitem]
        metas = [info_of(n).tensor for n in ([node] if info.tensor else parts)]
        operation.shapes = [self.shape(meta) for meta in metas if meta]
        operation.device = info.tensor.device.type if info.tensor else ""
        operation.result = RowValue(_kind(operation), operation.shapes[0] if info.tensor else None)
        self.known[node] = operation.result
        self.operations.append(operation)

    def _follows_from_sizes(self, formulas: Sequence[Node]) -> bool:
        return not any(formula.symbols & self._algebra.unbacked for formula in formulas)

    def _in_usual_form(self, operation: RowOperation, meta: Meta) -> RowOperation:
        """It no longer takes an operand for just its shape or its dtype."""
        target, args, shape = operation.target, operation.args, list(self.shape(meta))
        if not self._follows_from_sizes(shape):
            is_view = target in overloads("view _unsafe_view")
            return RowOperation(aten.reshape.default, args, {}) if is_view else operation
        if target in _RESHAPES:
            return RowOperation(aten.reshape.default, [args[0], shape], {})
        if target in overloads("expand expand_as broadcast_to"):
            return RowOperation(aten.expand.default, [args[0], shape], {})
        if target in overloads("type_as to.other"):
            return RowOperation(aten.to.device, [args[0], meta.device, meta.dtype], {})
        if target in _FILLS:
            fill = operation.given.get("fill_value", _FILLS[target])
            options = {"dtype": meta.dtype, "device": meta.device}
            return RowOperation(aten.full.default, [shape, fill], options)
        if target is aten.cat.default:  # it skips an empty vector, such as a new cache has
            tensors = [x for x in args[0] if len(x.shape) == len(shape)]
            joined = RowOperation(target, [tensors, *args[1:]], operation.kwargs)
            return joined if all(x.shape for x in tensors) and tensors else operation
        return operation


def _changes_nothing(operation: RowOperation) -> bool:
    if operation.target is aten.dropout.default:
        return not operation.given["train"] or operation.given["p"] == 0
    return operation.target in (aten.contiguous.default, aten.alias.default)


def _kind(operation: RowOperation) -> Varies:
    target = operation.target
    kind = max(map(varies, operands_of(operation)), default=Varies.NEVER)
    if target in runtime.GENERATOR_FUNCTIONS:
        raise NoPlan("the model seeds the random generator, or saves it for a checkpoint")
    if kind and (operation.args[0] if target is runtime.without_grad else target) in _READS_LAYOUT:
        raise NoPlan("the model relies on the strides of a tensor")
    # Each row draws its own random numbers, and code that we do not know may draw some.
    if isinstance(target, OpOverload):
        is_known = target.namespace == "aten" and not schema_of(target).random
        return kind if is_known else Varies.BY_ROW
    return kind if target in _PLAIN_FUNCTIONS else Varies.BY_ROW
