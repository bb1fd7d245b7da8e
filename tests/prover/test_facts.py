import subprocess
import sys

import pytest

from tests import fuzz
from tests.prover.facts import ANSWERS, FILES, cases, posed


@pytest.mark.parametrize("hinted", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_decide_settles_nearly_all_and_is_never_wrong(name, hinted):
    settled = []
    for case in cases(name):
        env, claim = posed(case, case["example"] if hinted else None)
        answer, truth = env.decide(claim), ANSWERS[case["truth"]]
        assert answer in (None, truth), case
        if truth is not None:
            settled.append(answer is truth)
    assert sum(settled) >= 0.99 * len(settled)


def test_decide_on_questions_aimed_at_its_weak_spots():
    hard = cases("review_facts.jsonl")
    answers = [(env.decide(claim), ANSWERS[c["truth"]]) for c in hard for env, claim in [posed(c)]]
    assert all(answer in (None, truth) for answer, truth in answers)
    assert sum(answer is not truth for answer, truth in answers) <= 3


@pytest.mark.parametrize("name", FILES)
def test_prove_settles_nearly_all_and_its_counterexamples_are_real(name):
    settled = []
    for case in cases(name):
        env, claim = posed(case)
        proof = env.prove(claim)
        assert proof.holds in (None, case["truth"] == "always"), case
        settled.append(proof.holds is not None)
        if proof.holds is False:
            point = proof.counterexample
            assert not eval(case["query"], {}, point)
            assert all(eval(text, {}, point) for text in case["assume"])
            for symbol, (low, high) in case["symbols"].items():
                assert low is None or point[symbol] >= low
                assert high is None or point[symbol] <= high
    assert sum(settled) >= 0.99 * len(settled)


def test_answers_do_not_depend_on_the_hash_seed():
    program = (
        "from tests.prover.facts import cases, posed\n"
        "for case in cases('facts.jsonl') + cases('more_facts.jsonl')[::3]:\n"
        "    env, claim = posed(case)\n"
        "    print(env.decide(claim), env.simplify(claim), claim)"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_fuzz():
    for seed in range(800):
        fuzz.run(seed)
