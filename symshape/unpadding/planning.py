"""Chooses for each operation how many rows one call serves, and converts its operands to suit."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from symshape.algebra.nodes import Expr, Node
from symshape.unpadding.attention import RowSizes
from symshape.unpadding.axes import joinings
from symshape.unpadding.operations import (
    RowOperation,
    RowValue,
    Varies,
    operands_of,
    parts_of,
    varies,
)
from symshape.unpadding.pieces import Arrangement, Coverage, Division, Instruction, Pieces

SHARED, SIZES, ROWS = (
    Arrangement(Coverage.SHARED),
    Arrangement(Coverage.SIZES),
    Arrangement(Coverage.ROW),
)
_OWN_FORMS = {Varies.NEVER: SHARED, Varies.BY_SIZES: SIZES, Varies.BY_ROW: ROWS}
# The most that an operand may vary, for one piece of it to serve all the rows of a call.
_ALIKE = {Coverage.ALL: Varies.NEVER, Coverage.GROUP: Varies.BY_SIZES}


class _Way(NamedTuple):
    """One way to run an operation: the form of its result, and of each operand that is joined."""

    form: Arrangement
    call: RowOperation
    joined: dict[RowValue, Arrangement]


class Planner:
    """A plan in the making: `steps` that work on `slots`, in which the constants already stand."""

    def __init__(self) -> None:
        self.steps: list[Instruction] = []
        self.slots: list[Pieces | None] = []
        self.forms: dict[Any, dict[Arrangement, int]] = {}  # the slot of each form that a value has

    def add_input(self, value: RowValue) -> int:
        slot = self._slot(None)
        self.forms[value] = {_OWN_FORMS[value.varies]: slot}
        return slot

    def add(self, operation: RowOperation) -> None:
        result = operation.result
        if operation.target is operator.getitem:  # the pieces of its operand are tuples
            ((form, slot),) = self.forms[operation.args[0]].items()
            part = operator.itemgetter(operation.args[1])
            self.forms[result] = {form: self._step(Division.apply, (form.scope, part), slot)}
            return
        way = min(self._ways(operation), key=self._cost)
        call = way.call
        reads = [self._operand(x, way) for x in (*call.args, *call.kwargs.values())]
        function = _with_keywords(call.target, list(call.kwargs)) if call.kwargs else call.target
        slot = self._step(Division.apply, (way.form.scope, function), *reads)
        self.forms[result] = {way.form: slot}

    def finish(self, kept: Collection[int]) -> list[Instruction]:
        """The steps, each of which lets go of what no later one reads."""
        seen, steps = set(kept), []
        for step in reversed(self.steps):
            spent = {step.writes, *step.reads} - seen
            seen |= spent
            steps.append(step._replace(spent=list(spent)))
        return steps[::-1]

    def _ways(self, operation: RowOperation) -> Iterator[_Way]:
        kind, shapes = operation.result.varies, operation.shapes
        yield _Way(_OWN_FORMS[kind], operation, {})
        tensors = [x.shape for x in operands_of(operation) if isinstance(x, RowValue) and x.shape]
        sizes = [size for shape in (*shapes, *tensors) for size in shape]
        if not (kind and shapes) or any(size.symbols & size.algebra.unbacked for size in sizes):
            return
        for axis in range(len(shapes[0])):
            for axes, instead in joinings(operation, axis):
                chosen, call = dict(axes), instead or operation
                joined = {x: own for x, own in chosen.items() if own is not None}
                if not joined or any(chosen[x] != own for x, own in axes):
                    continue
                most = max([varies(x) for x in operands_of(call) if x not in joined], default=0)
                scopes = [Coverage.GROUP] * (kind is Varies.BY_ROW and not _takes_lengths(call))
                if all(_varies_only_at(shape, axis) for shape in shapes) and all(
                    _varies_only_at(x.shape or (), own) for x, own in joined.items()
                ):
                    scopes.append(Coverage.ALL)
                for scope in scopes:
                    if most <= _ALIKE[scope]:
                        forms = {x: Arrangement(scope, own) for x, own in joined.items()}
                        yield _Way(Arrangement(scope, axis), call, forms)

    def _cost(self, way: _Way) -> tuple[bool, bool, int, int]:
        """An operation with a weight runs once. Any other stays where its operands are."""
        values, scope = (
            [x for x in operands_of(way.call) if isinstance(x, RowValue)],
            way.form.scope,
        )
        has_weight = any(x.varies is Varies.NEVER and x.shape for x in values)
        is_packed = scope is Coverage.ALL and (has_weight or _takes_lengths(way.call))
        conversions = sum(self._form(x, way) not in self.forms[x] for x in values)
        order = [Coverage.SHARED, Coverage.SIZES, Coverage.ALL, Coverage.GROUP, Coverage.ROW].index(
            scope
        )
        return scope is Coverage.ROW, not is_packed, conversions, order

    def _form(self, value: RowValue, way: _Way) -> Arrangement:
        if value in way.joined:
            return way.joined[value]
        return ROWS if way.form == ROWS and value.varies else _OWN_FORMS[value.varies]

    def _operand(self, argument: Any, way: _Way) -> int:
        if isinstance(argument, RowValue):
            return self.fetch(argument, self._form(argument, way))
        if isinstance(argument, RowSizes):
            return self._step(_as_one_piece, (), self.sizes(argument.size, ROWS))
        if isinstance(argument, Node) and argument.symbols:
            return self.sizes(argument, ROWS if way.form == ROWS else SIZES)
        if not any(isinstance(x, RowValue) or getattr(x, "symbols", 0) for x in parts_of(argument)):
            return self._slot([_constant(argument)])
        items = [self._operand(item, way) for item in argument]
        return self._step(Division.apply, (way.form.scope, _listed), *items)

    def for_each_row(self, number: Any) -> int:
        if isinstance(number, Node):
            return self.sizes(number, ROWS)
        return self._step(Division.rows_of, (SHARED,), self._slot([number]))

    def sizes(self, formula: Node, form: Arrangement) -> int:
        if formula not in self.forms:
            self.forms[formula] = {SIZES: self._step(Division.evaluate, (formula,))}
        return self.fetch(formula, form)

    def fetch(self, value: Any, form: Arrangement) -> int:
        """Every conversion goes by way of single rows, which are views."""
        forms = self.forms[value]
        if form not in forms and ROWS not in forms:
            source, slot = next(iter(forms.items()))
            is_packed = source.scope is Coverage.ALL
            lengths = [self.sizes(value.shape[source.axis], ROWS)] if is_packed else []
            forms[ROWS] = self._step(Division.rows_of, (source,), slot, *lengths)
        if form not in forms:
            forms[form] = self._step(Division.from_rows, (form,), forms[ROWS])
        return forms[form]

    def _slot(self, pieces: Pieces | None) -> int:
        self.slots.append(pieces)
        return len(self.slots) - 1

    def _step(self, method: Callable[..., Pieces], fixed: tuple[Any, ...], *reads: int) -> int:
        self.steps.append(Instruction(method, fixed, reads, self._slot(None)))
        return self.steps[-1].writes


def _varies_only_at(shape: Sequence[Expr], axis: int) -> bool:
    return not any(size.symbols for dim, size in enumerate(shape) if dim != axis)


def _takes_lengths(call: RowOperation) -> bool:
    return any(isinstance(argument, RowSizes) for argument in call.args)


def _constant(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_constant, argument))
    return argument.value if isinstance(argument, Expr) else argument


def _listed(*items: Any) -> list[Any]:
    return list(items)


def _as_one_piece(division: Division, pieces: Pieces) -> Pieces:
    return [pieces]


def _with_keywords(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    count = len(names)

    def call(*given: Any) -> Any:
        return function(*given[:-count], **dict(zip(names, given[-count:], strict=True)))

    return call
