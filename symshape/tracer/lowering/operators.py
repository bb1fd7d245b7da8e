"""Writes one traced call into an exported program."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from symshape.algebra.nodes import Node, Symbol
from symshape.bridge.internals.exporting.values import binding
from symshape.bridge.internals.tracing import OpOverload, schema_of
from symshape.errors import UnsupportedError
from symshape.ledger.values import SymFloat, SymInt
from symshape.tracer import runtime
from symshape.tracer.ir.effects import call_of
from symshape.tracer.ir.graph import NUMBER_FUNCTIONS
from symshape.tracer.ir.info import NodeInfo, info_of, tensor_of
from symshape.tracer.ir.layouts import format_order
from symshape.tracer.lowering.checks import is_laid_out
from symshape.tracer.lowering.general import GENERAL_FORMS
from symshape.tracer.lowering.scope import Scope

aten = torch.ops.aten

_LAYOUT_READS = (aten.sym_stride.int, aten.sym_storage_offset.default)


def is_implicit(node: fx.Node) -> bool:
    """Whether a program needs nothing in its place. Formulas are computed where they are used."""
    info, target = info_of(node), node.target
    if node.op != "call_function" or info.redundant or target is aten.sym_size.int:
        return True
    if target in _LAYOUT_READS:
        return node.all_input_nodes[0].op == "placeholder" and info.number is not None
    return target in NUMBER_FUNCTIONS and not _compares_layout(node)


def _compares_layout(node: fx.Node) -> bool:
    return (
        node.target is operator.eq
        and info_of(node).number is None
        and any(user.target is runtime.require for user in node.users)
    )


def add_call(scope: Scope, node: fx.Node) -> None:
    """Afterwards `scope.known` has what stands for it."""
    (target, args), kwargs = call_of(node), node.kwargs
    if target is runtime.attend_with:  # every kernel gives the same, but for rounding
        target, args = aten.scaled_dot_product_attention.default, args[1:]
    elif target is runtime.without_grad:  # a view, which is the same in either mode
        target, args = args[0], args[1:]
    if isinstance(target, OpOverload):
        scope.known[node] = _add_operator(scope, node, target, args, kwargs)
    elif target is operator.getitem:
        whole, position = scope.value(args[0]), args[1]
        if type(whole) is list:
            scope.known[node] = whole[position]
        else:
            scope.known[node] = scope.call(target, (whole, position), whole.meta["val"][position])
            _bind_sizes(scope, node)
    elif target is runtime.require:
        reason = f": {args[2]}" if args[2:] and args[2] else ""
        scope.check(scope.value(args[0]), f"the data must meet {args[1]}{reason}")
    elif target is operator.eq:
        scope.known[node] = scope.arithmetic(target, *scope.value(args))
    elif target is runtime.is_contiguous:
        rank, memory_format = tensor_of(args[0]).rank, kwargs.get("memory_format")
        fits = rank == {torch.channels_last: 4, torch.channels_last_3d: 5}.get(memory_format, rank)  # type: ignore[arg-type]
        order = format_order(memory_format, rank) if fits else ()  # type: ignore[arg-type]
        scope.known[node] = fits and is_laid_out(scope, scope.value(args[0]), order)
    elif target is runtime.deep_copy:
        value = scope.symbols.tensor(tensor_of(node))
        detached = scope.call(aten.detach.default, scope.value(args), value)
        scope.known[node] = scope.call(aten.clone.default, (detached,), value)
    elif target in runtime.GENERATOR_FUNCTIONS:
        raise UnsupportedError("it seeds or restores the random generator, which a program cannot")
    else:
        raise UnsupportedError(f"a program has no counterpart of {target.__name__}")


def _add_operator(
    scope: Scope, node: fx.Node, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> fx.Node:
    symbols, info = scope.symbols, info_of(node)
    if op.namespace == "symshape":
        raise UnsupportedError(f"it calls {op}, so the program would need symshape to run")
    if op in GENERAL_FORMS and not kwargs:
        args = GENERAL_FORMS[op](symbols.ledger, info.tensor, *args) or args
    operands = scope.value(args)
    call = scope.call(op, operands, None, {key: scope.value(v) for key, v in kwargs.items()})
    bindings: dict[Any, Any] = {}
    if op in _LAYOUT_READS:
        tensor = operands[0].meta["val"]
        call.meta["val"] = tensor.stride(args[1]) if args[1:] else tensor.storage_offset()
        if info.number is not None:
            scope.known[_source(info)] = call
            symbols.bound[_source(info)] = call.meta["val"]
    elif info.reads_data and info.tensor is None and not _parts(node):
        _read_number(scope, node, call, bindings)
    else:
        call.meta["val"] = _value(scope, node, (), bindings if info.reads_data else None)
        if call.meta["val"] is None and schema_of(op).returned:
            call.meta["val"] = []
    if bindings:
        call.meta["unbacked_bindings"] = bindings
        scope.known[node] = call
        _bind_sizes(scope, node)
    return call


def _source(info: NodeInfo) -> Node:
    assert info.number is not None
    return getattr(info.number._node, "atom", None) or info.number._node


def _parts(node: fx.Node) -> dict[int, fx.Node]:
    calls = [(user, *call_of(user)) for user in node.users]
    return {args[1]: user for user, target, args in calls if target is operator.getitem}


def _value(
    scope: Scope, node: fx.Node, path: tuple[int, ...], bindings: dict[Any, Any] | None
) -> Any:
    """What torch knows of a result. With `bindings`, its sizes may be new symbols."""
    meta, symbols = info_of(node).tensor, scope.symbols
    if meta is None:
        parts = _parts(node)
        return [
            _value(scope, parts[at], (*path, at), bindings) if at in parts else None
            for at in range(max(parts, default=-1) + 1)
        ] or None
    for dim, size in enumerate(meta.shape) if bindings is not None else ():
        symbol = size._node.atom if type(size) is SymInt else None
        if bindings is not None and isinstance(symbol, Symbol) and symbol not in symbols.bound:
            bindings |= binding(symbols.from_data(symbol, int), path, dim)
    return symbols.tensor(meta)


def _bind_sizes(scope: Scope, node: fx.Node) -> None:
    for user in node.users:
        if user.target is aten.sym_size.int and _source(info := info_of(user)) not in scope.known:
            scope.known[_source(info)] = scope.size(scope.known[node], user.args[1])  # type: ignore[arg-type]


def _read_number(scope: Scope, node: fx.Node, call: fx.Node, bindings: dict[Any, Any]) -> None:
    info = info_of(node)
    kind: type
    if info.number is None:  # a bool, which the next node turns into the symbol
        info, kind = next(info_of(u) for u in node.users if info_of(u).reads_data), bool
    else:
        kind = float if isinstance(info.number, SymFloat) else int
    number = call.meta["val"] = scope.symbols.from_data(_source(info), kind)
    bindings |= binding(number, (), None)
    scope.known[_source(info)] = (
        scope.arithmetic(torch.sym_ite, call, 1, 0) if kind is bool else call
    )
