"""A pure program as a document, together with the guards that making it added."""

from collections.abc import Mapping, Sequence
from typing import Any

from symshape.algebra.nodes import Predicate
from symshape.bridge.internals.tracing import OpOverload
from symshape.env.documents import dump_document, parse_document
from symshape.env.shape_env import ShapeEnv
from symshape.env.values import SymBool
from symshape.tracer.functional.program import Input, Output, Program, Slot, Step, Take, Write
from symshape.tracer.reads import Read
from symshape.tracer.saving.graphs import read_graph, write_graph
from symshape.tracer.saving.values import Reader, Writer

FORMAT, VERSION = "symshape.program", 1


def dump_program(program: Program, read: set[Read], conditions: Sequence[Predicate]) -> str:
    write = Writer()

    def argument(value: Any) -> Any:
        if type(value) is Slot:
            return {"slot": value.position}
        return {"items": list(map(argument, value))} if type(value) is list else write(value)

    def chain(output: Output) -> list[Any]:
        steps = [
            [write(op), list(map(argument, args)), {k: argument(v) for k, v in kw.items()}, part]
            for op, args, kw, part in output.steps
        ]
        return [output.is_given, output.position, steps]

    fields = {
        "conditions": [write.expression(condition) for condition in conditions],
        "read": sorted(what.value for what in read),
        "inputs": [[given, take.value, dim] for given, take, dim in program.inputs],
        "graph": write_graph(program.graph, write),
        "writes": list(map(list, program.writes)),
        "outputs": list(map(chain, program.outputs)),
        "order": program.order,
        "restrides": list(map(chain, program.restrides)),
    }
    return dump_document(FORMAT, VERSION, fields | write.tables())


def parse_program(
    text: str | bytes, env: ShapeEnv, attributes: Mapping[str, Any]
) -> tuple[Program, set[Read], list[SymBool]]:
    """`env` and `attributes` are those of a trace with the same graph as the program's."""
    document = parse_document(text, FORMAT, VERSION)
    read = Reader(document, env)

    def rows(key: str) -> Any:
        return document.get(key, list)

    def argument(data: Any) -> Any:
        if type(data) is not dict:
            return read(data)
        return Slot(data["slot"]) if "slot" in data else list(map(argument, data["items"]))

    def step(op: Any, args: Any, kwargs: Any, part: int | None) -> Step:
        named = {name: argument(value) for name, value in kwargs.items()}
        return Step(read(op, OpOverload), tuple(map(argument, args)), named, part)

    def chain(is_given: bool, position: int, steps: Any) -> Output:
        return Output(is_given, position, tuple(step(*row) for row in steps))

    builder = read_graph(rows("graph"), read, attributes)
    program = Program(
        *(builder.graph, builder.attributes),
        [Input(given, Take(take), dim) for given, take, dim in rows("inputs")],
        [Write(*row) for row in rows("writes")],
        [chain(*row) for row in rows("outputs")],
        rows("order"),
        [chain(*row) for row in rows("restrides")],
    )
    return program, set(map(Read, rows("read"))), [read(c, SymBool) for c in rows("conditions")]
