"""Compiles the long, straight `forward` of a graph a few lines at a time.

Python's compiler holds some 8 KiB for each line until it has finished a function, which for a graph
is several times what tracing took. So each section becomes a function of its own. It takes the
variables that it uses from a store, and leaves there those that later ones need, so its length does
not grow with the graph. Tracebacks show the lines of the whole source.
"""

from collections.abc import Iterable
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
    names.update(str(node.target) for node in graph.find_nodes(op="placeholder"))
    own = [name for name in given if name not in names]  # `self`, and the boundary's own
    last_use = dict.fromkeys(own, len(nodes))
    last_use |= {used.name: at for at, node in enumerate(nodes) for used in node._input_nodes}
    store = "_live"
    while store in source:
        store += "_"

    def leaving(variables: Iterable[str], stop: int) -> str:
        kept = [f"{name!r}: {name}" for name in variables if last_use.get(name, -1) >= stop]
        return f"{{{', '.join(kept)}}}"

    sections = []
    for start in range(0, len(nodes), SECTION_LINES):
        stop = start + SECTION_LINES
        made = dict.fromkeys(node.name for node in nodes[start:stop])
        used = dict.fromkeys(
            other.name for node in nodes[start:stop] for other in node._input_nodes
        )
        # The last section to use a tensor takes it out of the store, so that it is freed in time.
        taking = [
            f"{name} = {store}.pop({name!r})"
            if last_use[name] < stop
            else f"{name} = {store}[{name!r}]"
            for name in (*own, *used)
            if name not in made
        ]
        body = lines[first + start : first + stop]
        text = [f"def section({store}):", f"    {'; '.join(taking)}", *body]
        sections.append(define(first + start - 2, [*text, f"    {store} |= {leaving(made, stop)}"]))
    namespace[f"{store}_sections"], namespace[f"{store}_last"] = sections[:-1], sections[-1]
    running = [
        f"    {store} = {leaving(given, 0)}; {' = '.join(given)} = None",
        f"    for {store}_section in {store}_sections: {store}_section({store})",
        f"    return {store}_last({store})",
    ]
    return define(head, opening + running)
