"""Compiles the long, straight `forward` of a graph a few lines at a time.

Python's compiler holds some 8 KiB for each line until it has finished a function, which for a graph
is several times what tracing took. So each section becomes a function of its own, and hands the
variables that are still needed to the next. Tracebacks show the lines of the whole source.
"""

import re
from types import FunctionType
from typing import Any

SECTION_LINES = 64


def compile_in_sections(source: str, filename: str, namespace: dict[str, Any]) -> FunctionType:
    """`source` defines `forward` as fx writes it: a line for each assignment, then `return`."""
    lines, namespace = source.rstrip().split("\n"), dict(namespace)

    def define(first_index: int, text: list[str]) -> FunctionType:
        defined: dict[str, FunctionType] = {}
        exec(compile("\n".join(text), filename, "exec"), namespace, defined)
        (function,) = defined.values()
        function.__code__ = function.__code__.replace(co_firstlineno=first_index + 1)
        return function

    head = next(index for index, line in enumerate(lines) if line.startswith("def forward("))
    starts = range(head + 2, len(lines), SECTION_LINES)  # the first statement may unpack arguments
    if len(starts) <= 1:
        return define(head, lines[head:])
    opening, bodies = lines[head : starts[0]], [lines[at : at + SECTION_LINES] for at in starts]
    given = list(define(head, opening).__code__.co_varnames)
    variables = {*given, *re.findall(r"^    (\w+) = ", source, re.MULTILINE)}
    # A word that only looks like a variable, as in `aten.view`, is handed on for nothing.
    mentioned = [variables.intersection(re.findall(r"\w+", " ".join(body))) for body in bodies]
    last_use = {name: index for index, names in enumerate(mentioned) for name in names}
    # Variables travel in a list that is emptied, so that a tensor is freed at its last use.
    box = "_live"
    while box in source:
        box += "_"
    sections, live = [], given
    for index, (start, body) in enumerate(zip(starts, bodies, strict=True)):
        kept = sorted(n for n in mentioned[index].union(live) if last_use.get(n, 0) > index)
        entry = f"    {_cleared(kept)}; {_listed(live)} = {box}; {box}.clear()"
        text = [f"def section({box}):", entry, *body, f"    return {_listed(kept)}"]
        sections.append(define(start - 2, text))
        live = kept
    namespace[f"{box}_sections"] = tuple(sections)
    running = [
        f"    {box} = {_listed(given)}; {_cleared(given)}",
        f"    for {box}_section in {box}_sections: {box} = {box}_section({box})",
        f"    return {box}",
    ]
    return define(head, opening + running)


def _listed(names: list[str]) -> str:
    return f"[{', '.join(names)}]"


def _cleared(names: list[str]) -> str:
    return " = ".join([*names, "None"])
