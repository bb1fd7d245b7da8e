"""`symshape forecast`."""

import argparse

from symshape.algebra.parsing import names_in
from symshape.cli.arguments import parse_constants, parse_spec
from symshape.cli.outcome import Outcome, Status
from symshape.cli.progress import stages, wants_progress
from symshape.errors import InputError
from symshape.traffic.sizes import Calls, read_sizes


def run(options: argparse.Namespace) -> Outcome:
    specs, constants = list(map(parse_spec, options.shape)), parse_constants(options.arg)
    names = names_in(dim for spec in specs for dim in spec.dims)
    if not names:
        raise InputError('name the sizes that vary, as in --shape "b, 3, h, w"')
    if options.max_traces < 1:
        raise InputError(f"--max-traces must be at least 1, got {options.max_traces}")
    calls = read_sizes(options.sizes, names)
    with stages(1) as begin:
        begin("loading the model")
        from symshape.cli.examples import example_call, usual_sizes
        from symshape.cli.models import load_model
        from symshape.traffic.forecast import forecast_calls
        from symshape.traffic.replay import Resizable

        # The example gives only the structure of a call. Nothing is traced at its sizes.
        sizes = usual_sizes(specs, {}, options.assume)
        model = load_model(options.model, weights=False)
        program = Resizable(model, *example_call(model, specs, sizes, constants), options.assume)
    order = [names.index(name) for name in program.names]
    calls = [Calls(tuple(row[i] for i in order), repeats) for row, repeats in calls]
    result = forecast_calls(program, calls, options.max_traces, wants_progress())
    status = Status.NO if result.failures else Status.UNKNOWN if result.unexamined else Status.YES
    return Outcome(result, status)
