"""`from_torch`, and the part of it that reads torch's `ShapeEnv`."""

import os
import warnings
from functools import partial
from typing import Any

from symshape.algebra.nodes import Expr
from symshape.assisting import sources, translation
from symshape.assisting.draft import Draft, NotAboutSizes
from symshape.assisting.programs import ProgramDraft
from symshape.bridge import torch
from symshape.bridge.internals import archives, programs, shape_envs
from symshape.bridge.internals.records import EnvRecord, Variable
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError


def from_torch(subject: Any) -> ShapeEnv:
    """The sizes and guards of an `ExportedProgram`, of a `.pt2` file, or of torch's `ShapeEnv`.

    Symbols are named after their inputs: `x_0` is `x.shape[0]`. For a program, `accepts` agrees
    with its own check of its inputs. A file is read as data, and none of it is run.
    """
    draft: Draft
    if isinstance(subject, shape_envs.ShapeEnv):
        draft = EnvDraft(shape_envs.snapshot(subject))
    elif isinstance(subject, torch.export.ExportedProgram):
        draft = ProgramDraft(programs.read_program(subject))
    elif isinstance(subject, (str, os.PathLike)):
        draft = ProgramDraft(archives.read_archive(subject))
    else:
        raise InputError(
            "expected an ExportedProgram, the path of a .pt2 file or torch's ShapeEnv, got "
            f"{type(subject).__module__}.{type(subject).__qualname__}"
        )
    if draft.left_out:
        warnings.warn(
            f"the environment lacks {len(draft.left_out)} of torch's conditions, so it may accept "
            f"sizes that torch refuses. The first: {draft.left_out[0]}",
            stacklevel=2,
        )
    return draft.env


def input_name(variable: Variable) -> str:
    if variable.source is None:
        return variable.name
    return sources.symbol_name(*sources.split(variable.source))


class EnvDraft(Draft):
    """A symbol for each of torch's, and all that torch recorded about them."""

    def __init__(self, record: EnvRecord) -> None:
        super().__init__()
        self.symbols: dict[str, Expr] = {}  # by torch's name
        by_source: dict[str | None, Expr] = {}
        for variable in record.variables:
            if variable.ragged is None:
                by_source[variable.source] = self.symbols[variable.name] = self.declare(
                    input_name(variable), variable.hint, variable.bounds, variable.location
                )
        for variable in record.variables:
            if variable.ragged is not None:
                first = f"{(variable.source or '').rpartition('.size()')[0]}.size()[0]"
                batch = by_source.get(first)
                if batch is None and first in record.sizes:
                    batch = self.size(record.sizes[first])
                self.declare_ragged(input_name(variable), variable.ragged[0], batch)
        for condition, location in record.statements:
            self.state(partial(self._translate, condition), location)

    def size(self, expression: Any) -> Expr:
        node = self._translate(expression).node
        assert isinstance(node, Expr)
        return node

    def _translate(self, expression: Any) -> translation.Translation:
        return translation.of_expression(expression, self.ledger, self._lookup)

    def _lookup(self, symbol: Any) -> Expr:
        if symbol.name not in self.symbols:
            raise NotAboutSizes
        return self.symbols[symbol.name]
