"""Compiles the long, straight `forward` of a graph a few lines at a time.

Python's compiler holds some 8 KiB for each line until it has finished a function, which for a graph
is several times what tracing took. So each section becomes a function of its own, and hands the
variables that are still needed to the next. Tracebacks show the lines of the whole source.
"""

from types import FunctionType

from torch import fx
from torch.fx.graph import PythonCode

SECTION_LINES = 64


def compile_in_sections(graph: fx.Graph, code: PythonCode, filename: str) -> FunctionType:
    """`code` defines `forward` as fx writes it: the arguments, and then a line for each node."""
    source, namespace = code.src, dict(code.globals)
    lines = source.rstrip().split("\n")

    def define(first_index: int, text: list[str]) -> FunctionType:
        defined: dict[str, FunctionType] = {}
        exec(compile("\n".join(text), filename, "exec"), namespace, defined)
        (function,) = defined.values()
        function.__code__ = function.__code__.replace(co_firstlineno=first_index + 1)
        return function

    nodes = [node for node in graph.nodes if node.op != "placeholder"]
    names, first = {node.name for node in graph.nodes}, len(lines) - len(nodes)
    head = next(index for index, line in enumerate(lines) if line.startswith("def forward("))
    # A variable has its node's name, unless a global has taken that.
    if len(nodes) <= SECTION_LINES or not names.isdisjoint(namespace):
        return define(head, lines[head:])
    opening = lines[head:first]
    given = list(define(head, [*opening, "    pass"]).__code__.co_varnames)
    last_use = dict.fromkeys(set(given) - names, len(nodes))  # `self`, and the boundary's own
    last_use |= {used.name: at for at, node in enumerate(nodes) for used in node.all_input_nodes}
    # Variables travel in a list that is emptied, so that a tensor is freed at its last use.
    box = "_live"
    while box in source:
        box += "_"
    sections, live = [], given
    for start in range(0, len(nodes), SECTION_LINES):
        stop = start + SECTION_LINES
        known = [*live, *(node.name for node in nodes[start:stop])]
        kept = [name for name in known if last_use.get(name, 0) >= stop]
        body = lines[first + start : first + stop]
        entry = f"    {_listed(live)} = {box}; {box}.clear()"
        text = [f"def section({box}):", entry, *body, f"    return {_listed(kept)}"]
        sections.append(define(first + start - 2, text))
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
