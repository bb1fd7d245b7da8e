"""The guards on a program's arguments that no operator can check, as Python code for torch."""

from collections.abc import Sequence

from symshape.tracer.calls.signature import Leaf
from symshape.tracer.lowering.convention import Convention


def argument_checks(
    convention: Convention, leaves: Sequence[Leaf], alike: Sequence[set[int]]
) -> list[str]:
    """torch compares a constant with `==`, looks at no None, and never asks `a is b`."""
    checks, first = [], dict[int, str]()
    classes: dict[object, dict[int, list[str]]] = {}  # the tensors that a call could mix up
    for (position, constant), source in zip(convention.inputs, convention.sources, strict=True):
        if position is None:
            checks.append(f"type({source}) is type({_example_of(constant)})")
        elif first.setdefault(position, source) != source:
            checks.append(f"{source} is {first[position]}")
        elif meta := leaves[position].meta:
            group = min(next((group for group in alike if position in group), {position}))
            classes.setdefault((meta.dtype, meta.rank), {}).setdefault(group, []).append(source)
    for groups in classes.values():
        if len(groups) > 1:
            whole = _count([source for group in groups.values() for source in group])
            checks.append(f"{whole} == {' + '.join(map(_count, groups.values()))}")
    return checks


def _example_of(constant: object) -> str:
    return "''" if isinstance(constant, str) else repr(type(constant)())


def _count(sources: Sequence[str]) -> str:
    """The number of distinct tensors."""
    return f"len({{{', '.join(f'id({source})' for source in sources)}}})" if sources[1:] else "1"
