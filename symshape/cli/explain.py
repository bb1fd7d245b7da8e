"""`symshape explain`."""

import argparse
import os
import zipfile

import symshape
from symshape.cli import onnx_files
from symshape.cli.arguments import parse_sizes
from symshape.cli.outcome import Outcome, Status
from symshape.env.shape_env import ShapeEnv
from symshape.errors import InputError


def run(options: argparse.Namespace) -> Outcome:
    outcome = answer(_load(options), options.at)
    outcome.answer._about(outcome.answer._model or os.path.basename(options.file))
    return outcome


def answer(env: ShapeEnv, at: list[str]) -> Outcome:
    """The report, or else the verdict on some sizes. Those left out are the example's."""
    if not at:
        return Outcome(env.explain())
    verdict = env.explain(env._ledger.hints | parse_sizes(at, "--at", list(env.symbols)))
    if verdict.accepted:
        return Outcome(verdict, Status.YES if verdict.exact else Status.UNKNOWN)
    return Outcome(verdict, Status.NO)


def _load(options: argparse.Namespace) -> ShapeEnv:
    """But for ONNX, it goes by what the file holds. No reader runs any of it."""
    if onnx_files.is_onnx(path := options.file):
        return onnx_files.read(path, options).env
    if options.shape or options.assume:
        raise InputError("explain takes --shape and --assume only for an ONNX file")
    try:
        with open(path, "rb") as file:
            is_archive = file.read(2) == b"PK"
    except (OSError, ValueError):
        is_archive = False  # the reader says what is wrong
    if not is_archive:
        return ShapeEnv.load(path)
    try:
        with zipfile.ZipFile(path) as archive:
            is_trace = "trace.json" in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        is_trace = not path.endswith(".pt2")
    return symshape.load(path).env if is_trace else symshape.from_torch(path)
