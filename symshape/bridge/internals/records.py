"""What torch knows about sizes, as plain data. `internals` fills these in from torch's objects.

An *expression* here is anything that `sympy_import.from_sympy` reads. A *source* is torch's text
for a place in the inputs, such as `L['x'].size()[0]`.
"""

from typing import Any, NamedTuple

from symshape.ledger.location import Location

NOWHERE = Location("<unknown>", 0)

Bounds = tuple[int | None, int | None]


class Variable(NamedTuple):
    """One of torch's integer symbols, as it was before any guard narrowed it."""

    name: str  # torch's own, such as s77 or u0
    source: str | None
    hint: int | None
    bounds: Bounds
    location: Location
    declared: bool = False  # whether torch refuses to narrow the bounds
    dynamic: bool = False  # whether torch refuses to pin it to one value
    dim: str | None = None  # the name of the `Dim` that it was declared as: "n", or "2*n + 1"
    ragged: tuple[int, int] | None = None  # a nested int's identity and coefficient


class Statement(NamedTuple):
    """One of torch's conditions, and the line that it comes from."""

    condition: Any
    location: Location


class Declaration(NamedTuple):
    """The dynamic shapes of a call to `torch.export`, in whichever form they were given."""

    # By an argument's position and the keys that lead into it. A static size is None.
    sizes: dict[tuple[Any, ...], list[Any]]
    symbols: dict[Any, tuple[str, Bounds]]  # those of the expressions, with their names
    assumptions: list[Any]


class EnvRecord(NamedTuple):
    """One of torch's shape environments at one moment."""

    variables: list[Variable]
    statements: list[Statement]
    sizes: dict[str, Any]  # the expression of each input size that torch tracks, by source
    example: dict[str, int]  # and its value in the example


class SizeRecord(NamedTuple):
    """One size of an input: torch's expression, and its value for the example."""

    expression: Any
    hint: int | None
    ragged: tuple[int, int] | None = None


class ProgramInput(NamedTuple):
    """An input of an exported program."""

    name: str
    path: tuple[str, ...]  # the parameter's name, then the keys that lead into its value
    sizes: dict[str, SizeRecord]  # by what follows the path in a source: "", ".size()[0]", ...


def program_inputs(
    described: list[tuple[str, dict[str, SizeRecord]]], paths: list[tuple[str, ...]]
) -> list[ProgramInput]:
    """From the name and sizes of each input. The names stand in for paths that do not match."""
    if len(paths) != len(described):
        paths = [(name,) for name, _ in described]
    pairs = zip(described, paths, strict=True)
    return [ProgramInput(name, path, sizes) for (name, sizes), path in pairs]


class ProgramRecord(NamedTuple):
    """What an exported program checks when it runs."""

    inputs: list[ProgramInput]
    ranges: dict[str, Bounds]  # by the text of an expression
    guards: list[tuple[str, Location]]  # Python text over sources
    asserts: list[Statement]
    lines: list[Statement]  # where conditions were first stated, if that is still known
