"""Reads what an `ExportedProgram` checks about its inputs."""

from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree as pytree

from symshape.bridge.internals import lines, shape_envs
from symshape.bridge.internals.records import (
    NOWHERE,
    ProgramRecord,
    SizeRecord,
    Statement,
    program_inputs,
)
from symshape.ledger.location import Location


@shape_envs.reads_internals
def read_program(program: torch.export.ExportedProgram) -> ProgramRecord:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    described = [
        (node.name, _sizes(node.meta.get("val")))
        for node, spec in zip(placeholders, specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]
    inputs = program_inputs(described, _paths(program))
    ranges = {
        str(key): shape_envs.ends(value)
        for key, value in program.range_constraints.items()
        if value.is_int
    }
    asserts = []
    for node in program.graph.nodes:
        if node.target is torch.ops.aten._assert_scalar.default:
            value = getattr(node.args[0], "meta", {}).get("val")
            if isinstance(value, torch.SymBool):
                line = lines.in_stack_trace(node.meta.get("stack_trace"))
                asserts.append(Statement(value.node.expr, line))
    shape_env = shape_env_of(program)
    guard_lines = {} if shape_env is None else _guard_lines(shape_env)
    guards = [(code, guard_lines.get(code, NOWHERE)) for code in program._guards_code]
    stated = [] if shape_env is None else _assert_lines(shape_env)
    return ProgramRecord(inputs, ranges, guards, asserts, stated)


def shape_env_of(program: torch.export.ExportedProgram) -> Any:
    """None if nothing in the program is symbolic."""
    return torch.export.exported_program._get_shape_env(program.graph_module)


def _paths(program: Any) -> list[tuple[str, ...]]:
    signature = program.module_call_graph[0].signature
    if not (program.example_inputs and signature and signature.forward_arg_names):
        return []
    args, kwargs = program.example_inputs
    return [
        (name, *[str(key).strip("[].'\"") for key in path])
        for name, value in zip(signature.forward_arg_names, (*args, *kwargs.values()), strict=False)
        for path, _ in pytree.tree_leaves_with_path(value)
    ]


def _sizes(value: Any) -> dict[str, SizeRecord]:
    if isinstance(value, (int, torch.SymInt)):
        return {"": _size(value)}
    if not isinstance(value, torch.Tensor):
        return {}
    sizes = {f".size()[{dim}]": _size(size) for dim, size in enumerate(value.shape)}
    if value.layout is torch.strided:
        sizes |= {f".stride()[{dim}]": _size(step) for dim, step in enumerate(value.stride())}
        sizes[".storage_offset()"] = _size(value.storage_offset())
    return sizes


def _size(value: Any) -> SizeRecord:
    if not isinstance(value, torch.SymInt):
        return SizeRecord(int(value), int(value))
    hint = value.node.hint
    if isinstance(hint, torch.SymInt):
        return SizeRecord(None, None, (hint.node.nested_int(), hint.node.nested_int_coeff()))
    return SizeRecord(value.node.expr, hint)


def _guard_lines(shape_env: Any) -> dict[str, Location]:
    """By the text that the program has for a guard."""
    sources = shape_env.var_to_sources
    printer = symbolic_shapes.ShapeGuardPythonPrinter(sources, lambda source: source.name, sources)
    return {
        printer.doprint(guard.expr): lines.in_sloc(guard.sloc)
        for guard in reversed(shape_env.guards)
        if all(sources.get(symbol) for symbol in guard.expr.free_symbols)
    }


def _assert_lines(shape_env: Any) -> list[Statement]:
    stated = map(shape_envs.assert_statement, shape_envs.runtime_asserts(shape_env))
    return [Statement(shape_env.replace(expr), line) for expr, line in stated if line != NOWHERE]
