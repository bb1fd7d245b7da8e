"""symshape's `decide` and `prove`, each from a new environment and the text of the case."""

import symshape as ss
from benchmarks.peers.language import Answer, Case


def _environment(case: Case) -> ss.ShapeEnv:
    env = ss.ShapeEnv()
    for name, (low, high) in case["symbols"].items():
        env.symbol(name, min=low, max=high)
    for text in case["assume"]:
        env.assume(env.parse(text))
    return env


def answer(case: Case) -> Answer:
    env = _environment(case)
    return env.decide(env.parse(case["query"]))


def answer_with_solver(case: Case) -> Answer:
    env = _environment(case)
    claim = env.parse(case["query"])
    if env.prove(claim).holds:
        return True
    # A counterexample says only that the claim can fail. "Never" takes a proof of its own.
    return False if env.prove(~claim).holds else None
