"""`symshape export`."""

import argparse

from symshape.algebra.parsing import names_in
from symshape.cli.arguments import parse_constants, parse_sizes, parse_tensors
from symshape.cli.outcome import Outcome
from symshape.cli.progress import stages
from symshape.display.text import describe_point
from symshape.exporting.formats import suffix_of


def run(options: argparse.Namespace) -> Outcome:
    specs, constants = parse_tensors(options.shape), parse_constants(options.arg)
    names = names_in(dim for spec in specs for dim in spec.dims)
    given = parse_sizes(options.example, "--example", names)
    suffix_of(options.output)
    with stages(4) as begin:
        begin("loading the model")
        from symshape.cli.examples import example_call, usual_sizes
        from symshape.cli.models import blaming, in_eval_mode, load_model
        from symshape.exporting.api import first_attempt
        from symshape.exporting.refusing import refusal
        from symshape.exporting.shipping import ship

        sizes = usual_sizes(specs, given, options.assume)
        model = in_eval_mode(load_model(options.model, weights=True))
        begin("exporting")
        guessed = "" if len(given) == len(sizes) else " (--example chooses others)"
        call = example_call(model, specs, sizes, constants)
        with blaming(f"export {options.model} with {describe_point(sizes)}{guessed}"):
            attempt = first_attempt(model, *call, options.assume)
        if attempt.program is None:
            raise refusal(attempt, 'It exports with --example "{sizes}" --assume "{assume}"')
        return Outcome(ship(attempt, options.output, begin))
