"""`symshape check`."""

import argparse
import sys
from typing import Any

from symshape.algebra.parsing import names_in
from symshape.cli import onnx_files
from symshape.cli.arguments import parse_constants, parse_sizes, parse_spec, parse_tensors
from symshape.cli.outcome import Outcome, Status
from symshape.errors import InputError


def run(options: argparse.Namespace) -> Outcome:
    if onnx_files.is_onnx(options.model):
        return onnx_files.check(options)
    specs, constants = parse_tensors(options.shape), parse_constants(options.arg)
    given = parse_sizes(
        options.example, "--example", names_in(dim for spec in specs for dim in spec.dims)
    )
    returns = _returns(options.returns)
    from symshape.cli.examples import example_call, usual_sizes
    from symshape.cli.models import load_model
    from symshape.paths.api import checked
    from symshape.tracer.exploring.budget import DEFAULT_STEPS

    sizes = usual_sizes(specs, given, options.assume)
    model = load_model(options.model, weights=False)
    budget = DEFAULT_STEPS if options.budget is None else options.budget
    call = example_call(model, specs, sizes, constants)
    domain = checked(model, *call, options.assume, returns, budget, sys.stderr.isatty())
    if domain.failures:
        return Outcome(domain, Status.NO)
    return Outcome(domain, Status.YES if domain.complete else Status.UNKNOWN)


def _returns(texts: list[str]) -> Any:
    specs = list(map(parse_spec, texts))
    if any(spec.dtype for spec in specs):
        raise InputError("--returns takes no dtype")
    if len(specs) == 1 and specs[0].name is None:
        return specs[0].text.removesuffix(", ")
    return {spec.name or at: spec.text.removesuffix(", ") for at, spec in enumerate(specs)}
