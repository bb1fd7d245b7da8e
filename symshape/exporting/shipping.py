"""Writes a program to a file, and keeps that only if it does as eager does."""

import os
from collections.abc import Callable
from contextlib import suppress

import torch

from symshape.algebra.printing import show
from symshape.display.text import describe_point, model_name
from symshape.errors import ExportError, InputError, UnsupportedError
from symshape.exporting.attempts import Attempt
from symshape.exporting.checking import Checker
from symshape.exporting.formats import ProgramWriter, suffix_of
from symshape.exporting.probes import Probes
from symshape.exporting.pt2_files import Pt2Writer
from symshape.exporting.receipt import Receipt
from symshape.files.atomic import replacing


def ship(attempt: Attempt, path: str, begin: Callable[[str], None]) -> Receipt:
    """`begin` hears the name of each stage. A failure leaves any earlier file as it was."""
    program = attempt.program
    assert program is not None
    begin("writing")
    writer = _writer(attempt, program, path)
    probes = Probes(attempt, writer.doubts)
    try:
        with replacing(path) as file:
            writer.write(file)
            file.flush()
            begin("checking")
            receipt = _checked(attempt, writer, probes, file.name)
    except BaseException as error:
        for companion in writer.companions:
            with suppress(OSError):
                os.remove(companion)
        if isinstance(error, OSError):
            raise InputError(f"cannot write {path}: {error.strerror or error}") from None
        raise
    receipt.file, receipt.accepts = path, program.graph_module.meta["custom"]["symshape"]["accepts"]
    return receipt._about(model_name(attempt.examples.model))


def _writer(attempt: Attempt, program: torch.export.ExportedProgram, path: str) -> ProgramWriter:
    if suffix_of(path) == ".pt2":
        return Pt2Writer(program)
    from symshape.exporting.onnx_files import OnnxWriter

    return OnnxWriter(attempt.trace, program, path)


def _checked(attempt: Attempt, writer: ProgramWriter, probes: Probes, draft: str) -> Receipt:
    try:
        checker = Checker(attempt, writer, writer.load(draft))
    except Exception as error:
        reason = str(error).partition("\n")[0].replace(draft, "it")
        raise UnsupportedError(f"{writer.runtime} cannot load the file: {reason}") from error
    receipt, notes = Receipt(writer.runtime), list(writer.notes)
    for sizes in probes.accepted:
        if failure := checker.require_match(sizes):
            notes.append(f"Not checked at {describe_point(sizes)}: eager raises {failure}.")
        else:
            receipt.matched.append(sizes)
    if not receipt.matched:
        raise ExportError(f"the file was not kept, as it cannot be checked. {' '.join(notes[-1:])}")
    if writer.is_exact:
        receipt.refused = list(filter(checker.require_refusal, probes.refused))
    else:
        notes.append("ONNX has no checks: test the accepted sizes, which are in its metadata.")
    if checker.is_random:
        notes.append("The model draws random numbers, so only the shapes were compared.")
    notes += [f"Not checked at {describe_point(p)}: it is too large." for p in probes.too_large]
    receipt.assumed, receipt.notes = list(map(show, writer.doubts)), notes
    return receipt
