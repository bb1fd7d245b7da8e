"""`symshape explain` and `symshape check` for an ONNX file."""

import argparse
from collections.abc import Sequence

import symshape
from symshape.cli.arguments import parse_spec
from symshape.cli.outcome import Outcome, Status
from symshape.errors import InputError


def is_onnx(path: str) -> bool:
    """The format has no mark at its start, so the name must say it."""
    return path.lower().endswith(".onnx")


def read(path: str, options: argparse.Namespace) -> "symshape.OnnxGraph":
    return symshape.from_onnx(path, _shapes(options.shape), options.assume)


def check(options: argparse.Namespace) -> Outcome:
    for flag in ("arg", "example", "returns", "budget"):
        if getattr(options, flag):
            raise InputError(f"--{flag} is not for an ONNX file")
    graph = read(options.model, options)
    report = graph.explain()
    if report.guards:
        return Outcome(report, Status.NO)
    return Outcome(report, Status.YES if graph.exact else Status.UNKNOWN)


def _shapes(texts: Sequence[str]) -> object:
    """A name in ONNX may have any character, so all before the last `=` is the name."""
    names = [text.rpartition("=")[0].strip() for text in texts]
    specs = [parse_spec(text.rpartition("=")[2]).text for text in texts]
    if any(names) and not all(names):
        raise InputError("give every --shape a name, or none")
    return dict(zip(names, specs, strict=True)) if any(names) else specs
