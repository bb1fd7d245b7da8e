"""The guards on the kinds and sizes of the arguments, as one generated function."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

from symshape.algebra.calls import bits_of
from symshape.algebra.compiling import Function
from symshape.algebra.nodes import Symbol
from symshape.env.shape_env import ShapeEnv
from symshape.errors import ShapeError
from symshape.tracer.calls.constants import fingerprint
from symshape.tracer.calls.signature import Leaf, bits_name, layout_symbols, size_binder
from symshape.tracer.fakes.mode import ORDINARY_TYPES

_REMEMBERED_SIZES = 1024

# From the values of the leaves to those of the symbols, or to None if a guard fails.
SizeGuards = Callable[[Sequence[Any]], dict[str, int] | None]


def compile_size_guards(env: ShapeEnv, leaves: Sequence[Leaf]) -> SizeGuards:
    function, accepts = Function("size_guards", "values"), env.compile_guards()
    add, named = function.add, function.name_for
    ordinary, strided = named(ORDINARY_TYPES), named(torch.strided)
    add(f"[{', '.join(f'a{i}' for i in range(len(leaves)))}] = values")
    sizes: list[tuple[str, Any]] = []  # each variable, with the size that it should hold
    layout: list[tuple[str, str]] = []  # each symbol's name, with the code that reads it
    for index, leaf in enumerate(leaves):
        value, meta = f"a{index}", leaf.meta
        if meta is not None:
            device = "is_cpu" if meta.device.type == "cpu" else f"device == {named(meta.device)}"
            dims = [f"{value}_{dim}" for dim in range(meta.rank)]
            add(
                f"if not (type({value}) in {ordinary} and {value}.dtype is {named(meta.dtype)} and "
                f"{value}.{device} and {value}.layout is {strided}) or {value}.is_nested: return",
                f"try: [{', '.join(dims)}] = {value}.shape",
                "except ValueError: return",
            )
            sizes += zip(dims, meta.shape, strict=True)
            for symbol, dim in layout_symbols(leaf):
                read = "storage_offset()" if dim is None else f"stride({dim})"
                layout.append((symbol.name, f"{value}.{read}"))
        elif leaf.size is not None:
            add(f"if type({value}) is not int: return")
            sizes.append((value, leaf.size))
        elif leaf.real is not None:
            add(f"if type({value}) is not float: return")
            layout.append((bits_name(leaf.real), f"{named(bits_of)}({value})"))
        else:
            add(f"if {named(fingerprint)}({value}) != {named(leaf.constant)}: return")
    # With data-dependent symbols, `accepts` may ask the prover whether any data could pass.
    if env._ledger.algebra.unbacked or not all(_is_bare(size) for _, size in sizes):
        solve = _remembering_solver(env, leaves, [name for name, _ in layout], accepts)
        numbers = [variable for variable, _ in sizes] + [code for _, code in layout]
        add(f"return {named(solve)}({', '.join(numbers)})")
    else:
        found = dict(layout)
        for variable, size in sizes:
            plain = type(size) is int
            first = named(size) if plain else found.setdefault(size._node.atom.name, variable)
            if first != variable:
                add(f"if {variable} != {first}: return")
        entries = ", ".join(f"{named(name)}: {code}" for name, code in found.items())
        add(f"symbols = {{{entries}}}", f"if {named(accepts)}(symbols): return symbols")
    return function.compiled()


def _is_bare(size: Any) -> bool:
    return type(size) is int or isinstance(size._node.atom, Symbol)


def _remembering_solver(
    env: ShapeEnv, leaves: Sequence[Leaf], layout_names: Sequence[str], accepts: Any
) -> Callable[..., dict[str, int] | None]:
    bind = size_binder(env, leaves)

    @lru_cache(_REMEMBERED_SIZES)
    def solve(*numbers: int) -> dict[str, int] | None:
        count = len(numbers) - len(layout_names)
        try:
            symbols = bind(numbers[:count]) | dict(zip(layout_names, numbers[count:], strict=True))
        except ShapeError:
            return None
        return symbols if accepts(symbols) else None

    return solve
