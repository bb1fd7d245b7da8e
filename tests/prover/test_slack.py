"""What slack rules out without a search, z3 must find false too. Otherwise a proof is lost."""

import random

import pytest
import z3

import symshape as ss

LENGTHS = {
    "plain": lambda a, b: a,
    "product": lambda a, b: a * b,
    "quotient": lambda a, b: (a + 7) // 8,
    "minimum": lambda a, b: ss.sym_min(a, 5),
}
BOUNDS = [(0, None), (0, None), (1, 9), (None, None), (None, 4), (3, None)]


def random_condition(rng, symbols):
    forms = [rng.choice(list(LENGTHS.values())) if rng.random() < 0.2 else LENGTHS["plain"]] * 3
    terms = [rng.choice([-2, -1, -1, 1, 3]) * form(*rng.sample(symbols, 2)) for form in forms]
    total = sum(terms[: rng.randint(1, 3)]) + rng.randint(-6, 12)
    return rng.choice([total >= 0] * 8 + [total != 0, total % 2 == 0])


def is_satisfiable(*terms):
    solver = z3.Solver()
    solver.set(rlimit=500_000)
    return solver.check(*terms) != z3.unsat


@pytest.mark.parametrize("hinted", [False, True])
def test_slack_refutes_only_what_fails_somewhere_and_frees_only_what_no_fact_limits(hinted):
    rng, refuted, freed = random.Random(hinted), 0, 0
    for _ in range(120):
        env, symbols, declared = ss.ShapeEnv(), [], []
        for name in "abcdefg":
            low, high = rng.choice(BOUNDS)
            symbols.append(env.symbol(name, 4 if hinted else None, min=low, max=high))
            declared += [z3.Int(name) >= low] if low is not None else []
            declared += [z3.Int(name) <= high] if high is not None else []
        facts = []
        for fact in [random_condition(rng, symbols) for _ in range(rng.randint(1, 4))]:
            if fact.hint is not False and env.decide(fact) is None:
                env.assume(fact)
                facts.append(fact)
        prover = env._ledger.lasting_prover
        slack = prover.slack.get(prover.example)
        bounds = [f for f in facts if len(f.symbols) == 1 and not f._node.depth]
        for claim in [random_condition(rng, symbols) for _ in range(8 if slack else 0)]:
            fails = z3.Not(ss.to_z3(claim))
            can_fail = is_satisfiable(*declared, *map(ss.to_z3, facts), fails)
            if slack.refutes(claim._node):
                refuted += 1
                assert can_fail, (facts, claim)
            if slack.is_free(claim._node.symbols):
                freed += 1
                alone = is_satisfiable(*declared, *map(ss.to_z3, bounds), fails)
                assert can_fail == alone, (facts, claim)
    assert refuted > 100 and freed > 100


@pytest.mark.parametrize("form", LENGTHS)
def test_offsets_that_are_checked_one_by_one_need_few_searches(form, monkeypatch):
    from symshape.prover import prover

    searches, refute = [], prover.refute
    monkeypatch.setattr(prover, "refute", lambda *given: searches.append(given) or refute(*given))
    env = ss.ShapeEnv()
    size, start, counts = env.symbol("n"), 0, []
    for index in range(30):
        length = LENGTHS[form](*[env.symbol(f"{x}{index}", min=1, max=99) for x in "hw"])
        env.check(start + length <= size)
        assert env.decide(ss.sym_min(start + length, size) - ss.sym_min(start, size) == length)
        start += length
        counts.append(sum(bool(given[1].related) for given in searches))
    assert counts[-1] == counts[10]
    assert env.decide(start < size) is None and len(env.runtime_asserts) == 30
