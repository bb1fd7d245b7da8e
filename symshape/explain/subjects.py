"""`env.explain`: the answer for its subject. A refusal is common, so it loads no solver."""

from collections.abc import Mapping

from symshape.env.shape_env import ShapeEnv
from symshape.env.values import SymBool
from symshape.errors import InputError
from symshape.explain.explanation import Explanation
from symshape.explain.sources import Provenance
from symshape.explain.verdict import Verdict


def explain(env: ShapeEnv, subject: object) -> Explanation:
    provenance = env._provenance or Provenance()
    if isinstance(subject, Mapping):
        return Verdict(env._ledger, provenance, subject)
    if isinstance(subject, (SymBool, bool)):
        from symshape.explain.reasons import Reasons

        return Reasons(env.prove(subject))
    if subject is None:
        from symshape.explain.report import Report

        return Report(env._ledger, provenance)
    advice = "; read text with env.parse" if isinstance(subject, str) else ""
    raise InputError(
        'explain takes nothing, sizes such as {"n": 8}, or a condition; got '
        f"{type(subject).__name__}{advice}"
    )
