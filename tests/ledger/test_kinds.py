"""Why a guard exists: a branch or a requirement."""

import json
from pathlib import Path

import pytest

import symshape as ss

DATA = Path(__file__).parents[1] / "data"
RAISES = "the model raises here"
BRANCHES = "the model takes another branch here, which needs another trace"


def kinds(env):
    return {str(guard.condition): guard.kind for guard in env.guards}


def both_kinds():
    env = ss.ShapeEnv()
    n = env.symbol("n", 8)
    env.check(n > 2)
    bool(n > 5)
    return env


def test_a_check_is_a_requirement_and_a_question_is_a_branch():
    env = both_kinds()
    assert kinds(env) == {"n >= 3": "requirement", "n >= 6": "branch"}
    assert [tuple(guard.origin) for guard in env.guards] == [("", None)] * 2


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda n, m: int(n), ["branch"]),
        (lambda n, m: n // m, ["requirement"]),
        (lambda n, m: ss.shapes.matmul((2, n), (m, 2)), ["requirement"]),
        (lambda n, m: ss.shapes.reshape((n,), (-1, 4)), ["requirement"]),
        # Where they differ, a size of 1 on either side would work too.
        (lambda n, m: ss.shapes.broadcast((n,), (m,)), ["branch"]),
    ],
)
def test_what_operations_record(use, expected):
    env = ss.ShapeEnv()
    use(env.symbol("n", 8), env.symbol("m", 8))
    assert list(kinds(env).values()) == expected


@pytest.mark.parametrize(
    ("n", "kind", "words"), [(1, "requirement", RAISES), (4, "branch", BRANCHES)]
)
def test_a_refusal_says_what_the_model_does(n, kind, words):
    verdict = both_kinds().explain({"n": n})
    assert verdict.kind == verdict.as_dict()["kind"] == kind
    assert words in str(verdict) and words in verdict._repr_html_()


def test_a_report_says_it_of_each_guard():
    env = ss.ShapeEnv()
    env.check(env.symbol("n", 8) > 2)
    bool(env.symbol("m", 8) > 5)
    report = env.explain()
    for text in (str(report), report._repr_html_()):
        assert RAISES in text and BRANCHES in text


def test_kinds_survive_saving():
    env = both_kinds()
    assert kinds(ss.ShapeEnv.from_json(env.to_json())) == kinds(env)


def test_the_sample_of_version_2_has_its_kinds():
    env = ss.ShapeEnv.load(DATA / "env_v2.json")
    assert kinds(env) == {"n >= 3": "requirement", "n >= 6": "branch"}


def test_version_1_has_unknown_kinds_and_keeps_them_unknown():
    env = ss.ShapeEnv.load(DATA / "env_v1.json")
    for read in (env, ss.ShapeEnv.from_json(env.to_json())):
        assert set(kinds(read).values()) == {None}
        reason = read.explain({"batch": 8, "länge": 12, "kept": 0}).reason
        assert "it is not known whether the model raises here" in reason


def test_a_kind_that_does_not_exist_is_refused():
    text = json.dumps(json.loads(both_kinds().to_json())).replace('"branch"', '"whim"')
    with pytest.raises(ss.InputError, match="whim"):
        ss.ShapeEnv.from_json(text)
