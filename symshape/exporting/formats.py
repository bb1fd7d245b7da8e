"""The kinds of file that a program is written to."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, BinaryIO, Protocol

from symshape.algebra.nodes import Predicate
from symshape.errors import InputError, MissingDependencyError

Runner = Callable[[Sequence[Any], dict[str, Any]], list[Any]]


class ProgramWriter(Protocol):
    """A program in the form of one kind of file."""

    runtime: str  # what runs the file
    is_exact: bool  # whether it has the checks, the random numbers and the results of the program
    doubts: list[Predicate]  # what the conversion has assumed about the sizes
    notes: list[str]
    companions: list[str]  # the other files that `write` has made

    def write(self, file: BinaryIO) -> None: ...

    def load(self, path: str) -> Runner:
        """A function from `args` and `kwargs` to the leaves of the result."""


def suffix_of(path: str) -> str:
    """That of a format which can be written here. This needs no torch, so it answers at once."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".pt2", ".onnx"):
        raise InputError(f"cannot write {path}: its name must end in .pt2 or .onnx")
    needed = ("onnx", "onnxscript", "onnxruntime") if suffix == ".onnx" else ()
    if missing := [name for name in needed if find_spec(name) is None]:
        raise MissingDependencyError(
            f"an ONNX file needs {', '.join(missing)}: install symshape with its "
            '"onnx" extra, as in pip install ".[onnx]"'
        )
    return suffix
