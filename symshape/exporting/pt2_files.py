"""Writes a program as torch's own archive."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import torch

from symshape.algebra.nodes import Predicate
from symshape.bridge.internals.exporting.programs import classes_in, flatten
from symshape.exporting.formats import Runner


class Pt2Writer:
    """The program as it is, so nothing is assumed."""

    runtime, is_exact = "torch", True

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._program, self.doubts, self.companions = program, list[Predicate](), list[str]()
        classes = classes_in(program.call_spec.out_spec) - {tuple, list, dict}
        self.notes = [
            f"Import {module} before torch.export.load: the result is one of its classes."
            for module in sorted({cls.__module__ for cls in classes})
            if module.partition(".")[0] not in ("collections", "torch")
        ]

    def write(self, file: BinaryIO) -> None:
        torch.export.save(self._program, file)

    def load(self, path: str) -> Runner:
        with open(path, "rb") as file:
            module = torch.export.load(file).module()

        def run(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
            return flatten(module(*args, **kwargs))[0]

        return run
