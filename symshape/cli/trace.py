"""`symshape trace`."""

import argparse

import symshape
from symshape.algebra.parsing import names_in
from symshape.cli.arguments import parse_constants, parse_sizes, parse_tensors
from symshape.cli.explain import answer
from symshape.cli.outcome import Outcome
from symshape.cli.progress import stages
from symshape.display.text import describe_point


def run(options: argparse.Namespace) -> Outcome:
    # Slips of the pen are found before torch has taken its seconds to load.
    specs, constants = parse_tensors(options.shape), parse_constants(options.arg)
    names = names_in(dim for spec in specs for dim in spec.dims)
    given = parse_sizes(options.example, "--example", names)
    parse_sizes(options.at, "--at", names)
    with stages(3) as begin:
        begin("loading the model")
        from symshape.cli.examples import example_call, usual_sizes
        from symshape.cli.models import blaming, load_model

        sizes = usual_sizes(specs, given, options.assume)
        model = load_model(options.model, weights=bool(options.save))
        args, kwargs, shapes = example_call(model, specs, sizes, constants)
        begin("tracing")
        guessed = "" if len(given) == len(sizes) else " (--example chooses others)"
        with blaming(f"trace {options.model} with {describe_point(sizes)}{guessed}"):
            trace = symshape.trace(
                model,
                args,
                kwargs,
                shapes=shapes,
                assume=options.assume,
                merge_branches=options.merge_branches,
            )
        if options.save:
            trace.save(options.save)
        begin("explaining")
        outcome = answer(trace.env, options.at)
        outcome.answer.as_dict()  # a report does its work when it is first read
    return outcome
