"""A pure program as a document, together with the guards that making it added."""

from collections.abc import Mapping, Sequence
from typing import Any

from symshape.algebra.nodes import Predicate
from symshape.bridge.internals.tracing import OpOverload
from symshape.env.shape_env import ShapeEnv
from symshape.files.documents import dump_document, parse_document
from symshape.ledger.values import SymBool
from symshape.tracer.functional.program import Among, Input, Place, Program, Slot, Take, View, Write
from symshape.tracer.ir.info import tensor_of
from symshape.tracer.ir.reads import Read
from symshape.tracer.saving.graphs import read_graph, write_graph
from symshape.tracer.saving.values import Reader, Writer

FORMAT, VERSION = "symshape.program", 2


def dump_program(program: Program, read: set[Read], conditions: Sequence[Predicate]) -> str:
    write = Writer()

    def argument(value: Any) -> Any:
        if type(value) is Slot:
            return {"slot": value.position}
        return {"items": list(map(argument, value))} if type(value) is list else write(value)

    def view_row(view: View) -> list[Any]:
        named = {name: argument(value) for name, value in view.kwargs.items()}
        return [view.source, write(view.op), argument(view.args), named]

    sources = zip(program.inputs, program.graph.find_nodes(op="placeholder"), strict=True)
    fields = {
        "symbols": [str(tensor_of(n).shape[0]) for s, n in sources if s.take is Take.STORAGE],
        "conditions": [write.expression(condition) for condition in conditions],
        "read": sorted(what.value for what in read),
        "inputs": [[given, take.value, dim] for given, take, dim in program.inputs],
        "graph": write_graph(program.graph, write),
        "writes": list(map(list, program.writes)),
        "views": list(map(view_row, program.views)),
        "outputs": program.outputs,
    }
    return dump_document(FORMAT, VERSION, fields | write.tables())


def parse_program(
    text: str | bytes, env: ShapeEnv, attributes: Mapping[str, Any]
) -> tuple[Program, set[Read], list[SymBool]]:
    """`env` and `attributes` are those of a trace with the same graph as the program's."""
    document = parse_document(text, FORMAT, VERSION)
    for name in document.get("symbols", list) if "symbols" in document else ():
        if name not in env._ledger.symbols:
            env._ledger.declare(name, None, 0, None)
    read = Reader(document, env)

    def rows(key: str) -> Any:
        return document.get(key, list)

    def argument(data: Any) -> Any:
        if type(data) is not dict:
            return read(data)
        return Slot(data["slot"]) if "slot" in data else list(map(argument, data["items"]))

    def place(among: int, position: int) -> Place:
        return Place(Among(among), position)

    def view(source: Any, op: Any, args: Any, kwargs: Any) -> View:
        named = {name: argument(value) for name, value in kwargs.items()}
        return View(place(*source), op and read(op, OpOverload), argument(args), named)

    builder = read_graph(rows("graph"), read, attributes)
    program = Program(
        builder.graph,
        builder.attributes,
        [Input(given, Take(take), dim) for given, take, dim in rows("inputs")],
        [Write(*row) for row in rows("writes")],
        [view(*row) for row in rows("views")],
        [place(*row) for row in rows("outputs")],
    )
    return program, set(map(Read, rows("read"))), [read(c, SymBool) for c in rows("conditions")]
