"""Reads what a `.pt2` file checks about its inputs, from the JSON in it alone.

`torch.export.load` unpickles parts of the archive and evaluates its expressions, so a file can run
code through it. Nothing here does either, and the weights are never read.
"""

import ast
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from symshape.algebra.parsing import syntax_tree
from symshape.algebra.sympy_import import Term
from symshape.bridge.internals.lines import in_stack_trace
from symshape.bridge.internals.records import (
    NOWHERE,
    ProgramRecord,
    SizeRecord,
    Statement,
    program_inputs,
)
from symshape.errors import InputError, LimitError, SymshapeError, UnsupportedError

MAX_JSON_BYTES = 512 * 2**20
_SCHEMA = 8
_FLAT_LAYOUT = "serialized_exported_program.json"  # as torch wrote up to 2.7, and still loads


def read_archive(path: str | os.PathLike[str]) -> ProgramRecord:
    try:
        return _program(json.loads(_model_json(path)))
    except SymshapeError as error:
        raise type(error)(f"cannot read {path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile:
        problem = "it is cut short, damaged or not a file that torch.export.save wrote"
        raise InputError(f"cannot read {path}: {problem}") from None
    except (
        *(ValueError, LookupError, TypeError, AttributeError),  # any field may be of any type
        *(zlib.error, EOFError, RuntimeError),
    ) as error:
        problem = f"the program in it is malformed ({type(error).__name__}: {error})"
        raise InputError(f"cannot read {path}: {problem}") from None


def _model_json(path: str | os.PathLike[str]) -> bytes:
    with zipfile.ZipFile(path) as archive:
        models = {
            found[1]: member
            for member in archive.infolist()
            if (found := re.fullmatch(r"(?:[^/]*/)?models/([^/]*)\.json", member.filename))
        }
        if not models and _FLAT_LAYOUT in archive.namelist():
            models = {"model": archive.getinfo(_FLAT_LAYOUT)}
        if not models:
            raise InputError("it holds no exported program; save one with torch.export.save")
        if len(models) > 1 and "model" not in models:
            raise InputError(f"it holds several programs: {', '.join(models)}")
        member = models.get("model") or models.popitem()[1]
        if member.file_size > MAX_JSON_BYTES:
            raise LimitError(f"its graph takes more than {MAX_JSON_BYTES // 2**20} MiB")
        return archive.read(member)


def _program(document: Any) -> ProgramRecord:
    if (schema := document["schema_version"]["major"]) != _SCHEMA:
        raise UnsupportedError(
            f"it has version {schema} of torch's schema, and symshape reads version {_SCHEMA}. If "
            "you trust the file, give from_torch what torch.export.load makes of it"
        )
    module = document["graph_module"]
    graph, specs = module["graph"], module["signature"]["input_specs"]
    arguments = [
        spec.get("user_input", {}).get("arg") or spec["constant_input"]
        for spec in specs
        if "user_input" in spec or "constant_input" in spec
    ]
    described = [_argument(argument, graph) for argument in arguments]
    inputs = program_inputs(described, list(_paths(module)))
    ranges = {
        key: (_integer(ends["min_val"]), _integer(ends["max_val"]))
        for key, ends in document["range_constraints"].items()
        if not key.startswith("z")  # torch's floats
    }
    guards = [(_text(code), NOWHERE) for code in document.get("guards_code", ())]
    return ProgramRecord(inputs, ranges, guards, list(_asserts(graph)), [])


def _argument(argument: Any, graph: Any) -> tuple[str, dict[str, SizeRecord]]:
    match argument:
        case {"as_tensor": {"name": str(name)}}:
            meta = graph["tensor_values"][name]
            sizes = {f".size()[{dim}]": _size(size) for dim, size in enumerate(meta["sizes"])}
            sizes |= {f".stride()[{dim}]": _size(step) for dim, step in enumerate(meta["strides"])}
            return name, sizes | {".storage_offset()": _size(meta["storage_offset"])}
        case {"as_sym_int": {"as_name": str(name)}}:
            return name, {"": _size(graph["sym_int_values"][name])}
        case {"name": str(name), "value": {"as_int": int(value)}}:
            return name, {"": SizeRecord(value, value)}
    return str(argument.get("name", "input")), {}


def _size(size: Any) -> SizeRecord:
    if "as_int" in size:
        return SizeRecord(int(size["as_int"]), int(size["as_int"]))
    hint = (size["as_expr"].get("hint") or {}).get("as_int")
    return SizeRecord(_term(syntax_tree(size["as_expr"]["expr_str"])), _integer(hint))


def _paths(module: Any) -> Iterator[tuple[str, ...]]:
    signature = module["module_call_graph"][0]["signature"]
    named_tuples = module.get("treespec_namedtuple_fields") or {}

    def walk(spec: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        kind, context, children = spec["type"], spec["context"], spec["children_spec"]
        keys: Any = range(len(children))
        if kind is None:
            yield path
        elif kind == "collections.namedtuple":
            keys = named_tuples.get(context, {}).get("field_names", keys)
        elif isinstance(context, str) and context.startswith("["):
            keys = json.loads(context)
            if keys and isinstance(keys[0], list):  # a dataclass: its fields, then those of None
                keys = keys[0]
        for key, child in zip(keys, children, strict=False):
            yield from walk(child, (*path, str(key)))

    args, kwargs = json.loads(signature["in_spec"])[1]["children_spec"]
    parameters = args["children_spec"] + kwargs["children_spec"]
    for name, spec in zip(signature.get("forward_arg_names") or (), parameters, strict=False):
        yield from walk(spec, (_text(name),))


def _asserts(graph: Any) -> Iterator[Statement]:
    for node in graph["nodes"]:
        if node["target"] == "torch.ops.aten._assert_scalar.default":
            name = node["inputs"][0]["arg"].get("as_sym_bool", {}).get("as_name")
            if value := graph["sym_bool_values"].get(name, {}).get("as_expr"):
                line = in_stack_trace(node["metadata"].get("stack_trace"))
                yield Statement(_term(syntax_tree(value["expr_str"])), line)


def _term(tree: ast.expr) -> Term:
    """From the text that `sympy.srepr` gives."""
    match tree:
        case ast.Name(id="true" | "false" as name):
            return Term(f"Boolean{name.title()}", value=name)
        case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return Term("Symbol", value=name)
        case ast.Call(func=ast.Name(id="Integer" | "Rational"), args=[_] | [_, _] as parts):
            top, bottom, *_ = *[int(ast.unparse(part)) for part in parts], 1
            return Term("Rational", value=(top, bottom))
        case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(digits))]):
            return Term("Float", value=float(digits))
        case ast.Call(func=ast.Name(id=kind), args=[_, *_] as parts):
            return Term(kind, tuple(map(_term, parts)))
    return Term("text", value=ast.unparse(tree))  # refused if anything depends on it


def _integer(value: object) -> int | None:
    if value is None or type(value) is int:
        return value
    raise TypeError(f"expected an integer, got {value!r:.40}")


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    raise TypeError(f"expected text, got {value!r:.40}")
