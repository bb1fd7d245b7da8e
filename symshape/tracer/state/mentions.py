"""The globals and closure variables that a function's code names, from its bytecode."""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from operator import add
from types import CodeType
from typing import Any, NamedTuple

Site = tuple[CodeType, int]  # a piece of code, and the offset of the instruction that loads a value
APPENDS: Any = object()  # the site of a list that is reached through its own `append`

_LOAD_GLOBAL, _LOAD_NAME, _LOAD_DEREF, _LOAD_ATTR = (
    dis.opmap[f"LOAD_{kind}"] for kind in ("GLOBAL", "NAME", "DEREF", "ATTR")
)
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_STORES = {
    dis.opmap[f"{action}_{place}"]: place == "ATTR"
    for action in ("STORE", "DELETE")
    for place in ("GLOBAL", "ATTR")
}
_LOADS_OF_ATTRIBUTES = (_LOAD_ATTR, dis.opmap.get("LOAD_METHOD"), dis.opmap["IMPORT_FROM"])
# Newer versions keep a flag in the lowest bit of these arguments.
_SHIFTS = {_LOAD_GLOBAL: sys.version_info >= (3, 11), _LOAD_ATTR: sys.version_info >= (3, 12)}


class Uses(NamedTuple):
    """Where code loads one name, and the attributes that it then takes at once, as in `a.b.c`."""

    sites: list[Site]
    chains: list[list[str]]
    tests: list[Site]  # those of the sites that have the form `isinstance(variable, name)`


class Mentions(NamedTuple):
    """What one function names, with the functions that are defined inside it."""

    globals: dict[str, Uses]
    variables: dict[str, Uses]  # those in cells
    attributes: frozenset[str]  # that it takes from any object
    texts: frozenset[str]  # its constants, which `getattr` may take
    global_stores: frozenset[str]
    attribute_stores: frozenset[str]
    imports: frozenset[str]  # the modules that it imports, with the dots of a relative import


@lru_cache(maxsize=8192)
def mentions_in(code: CodeType) -> Mentions:
    """It decodes only the instructions that matter, since `dis` would take most of a trace."""
    found = dict[str, Uses](), dict[str, Uses]()
    attributes, stores = set[str](), (set[str](), set[str]())
    texts = {item for item in code.co_consts if type(item) is str and item.isidentifier()}
    chain, high, tested = list[str](), 0, -1
    imports = set(_imports(code))
    for position, (opcode, low) in enumerate(
        zip(code.co_code[::2], code.co_code[1::2], strict=True)
    ):
        if not opcode:
            continue  # room for the interpreter's caches
        argument, high = high | low, (high | low) << 8 if opcode == dis.EXTENDED_ARG else 0
        if opcode in _LOADS_OF_ATTRIBUTES:
            chain.append(code.co_names[argument >> _SHIFTS.get(opcode, 0)])
            attributes.add(chain[-1])
        elif opcode in (_LOAD_GLOBAL, _LOAD_NAME, _LOAD_DEREF):
            is_global, chain = opcode != _LOAD_DEREF, []
            names = code.co_names if is_global else _variables(code)
            name = names[argument >> _SHIFTS.get(opcode, 0)]
            uses = found[not is_global].setdefault(name, Uses([], [], []))
            uses.sites.append((code, 2 * position))
            uses.chains.append(chain)
            if name == "isinstance" and is_global:
                tested = _second_argument(code, position)
            elif position == tested:
                uses.tests.append(uses.sites[-1])
        elif opcode != dis.EXTENDED_ARG:
            chain = []
            if opcode in _STORES:
                stores[_STORES[opcode]].add(code.co_names[argument])
    for inner in [mentions_in(item) for item in code.co_consts if type(item) is CodeType]:
        for own, theirs in zip(found, (inner.globals, inner.variables), strict=True):
            for name, uses in theirs.items():
                own[name] = Uses(*map(add, own[name], uses)) if name in own else uses
        attributes |= inner.attributes
        texts |= inner.texts
        imports |= inner.imports
        stores[0].update(inner.global_stores)
        stores[1].update(inner.attribute_stores)
    return Mentions(*found, *map(frozenset, (attributes, texts, *stores, imports)))


def _imports(code: CodeType) -> Iterator[str]:
    steps = dis.get_instructions(code) if _IMPORT_NAME in code.co_code[::2] else ()
    plain = [step for step in steps if step.opcode != dis.EXTENDED_ARG]
    for level, step in zip(plain, plain[2:], strict=False):
        if step.opcode == _IMPORT_NAME:
            yield "." * level.argval + step.argval


def _second_argument(code: CodeType, position: int) -> int:
    """Where `b` is loaded, if `f(a, b)` starts at `position` and `a` is a local. Else -1."""
    opcodes = code.co_code[2 * position + 2 : 2 * position + 80 : 2]
    steps = [(at, dis.opname[opcode]) for at, opcode in enumerate(opcodes, position + 1) if opcode]
    names = [name for _, name in steps[:3]]
    is_call = names[2:] in (["PRECALL"], ["CALL"], ["CALL_FUNCTION"])
    return steps[1][0] if is_call and names[0] in ("LOAD_FAST", "LOAD_FAST_BORROW") else -1


def _variables(code: CodeType) -> tuple[str, ...]:
    """The names that the argument of `LOAD_DEREF` counts."""
    own = code.co_varnames if sys.version_info >= (3, 11) else ()
    return (*dict.fromkeys((*own, *code.co_cellvars)), *code.co_freevars)
