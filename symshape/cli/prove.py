"""`symshape prove`."""

import argparse
import warnings

from symshape.cli.arguments import names_in
from symshape.cli.outcome import Outcome, Status
from symshape.env.shape_env import ShapeEnv
from symshape.explain.reasons import Reasons

_STATUS = {True: Status.YES, False: Status.NO, None: Status.UNKNOWN}


def run(options: argparse.Namespace) -> Outcome:
    env = ShapeEnv()
    for name in names_in([options.claim, *options.assume]):
        env.symbol(name, min=None if options.signed else 0)
    for text in options.assume:
        env.assume(env.parse(text))
    claim = env.parse(options.claim)
    for needed in env.runtime_asserts:
        warnings.warn(f"assuming {needed.condition}, or a part would be undefined", stacklevel=1)
    proof = env.prove(claim)
    return Outcome(Reasons(proof, places=False, claim=options.claim), _STATUS[proof.holds])
