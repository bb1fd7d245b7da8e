"""`symshape prove`."""

import argparse
import ast
import warnings

from symshape.algebra.parsing import names_in
from symshape.cli.arguments import uses
from symshape.cli.outcome import Outcome, Status
from symshape.env.shape_env import ShapeEnv
from symshape.explain.reasons import Reasons

_STATUS = {True: Status.YES, False: Status.NO, None: Status.UNKNOWN}


def run(options: argparse.Namespace) -> Outcome:
    env, formulas = ShapeEnv(), [options.claim, *options.assume]
    if uses(formulas, ast.BitXor):
        warnings.warn("^ is exclusive or, as in Python; a power is **", stacklevel=1)
    for name in names_in(formulas):
        env.symbol(name, min=None if options.signed else 0)
    for text in options.assume:
        env.assume(env.parse(text))
    claim = env.parse(options.claim)
    for needed in env.runtime_asserts:
        warnings.warn(f"assuming {needed.condition}, or a part would be undefined", stacklevel=1)
    proof = env.prove(claim)
    if proof.holds is None and uses(formulas, ast.Div):
        warnings.warn(
            "/ gives a float, which is inexact for large sizes; use //, or bound the sizes with "
            '--assume "n <= 1000000"',
            stacklevel=1,
        )
    return Outcome(Reasons(proof, places=False, claim=options.claim), _STATUS[proof.holds])
