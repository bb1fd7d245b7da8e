import itertools
import sys

import pytest
import z3
from hypothesis import assume, given, settings

import symshape as ss
from symshape.prover.knowledge.interval import Interval
from symshape.prover.prover import Prover
from tests.expressions import POINTS, UNDEFINED, conditions, integers, make_env, plain, symbolic


def test_a_proof_lists_just_the_facts_that_it_needs():
    env = ss.ShapeEnv()
    a, b, c, d = (env.symbol(name) for name in "abcd")
    line = sys._getframe().f_lineno
    env.assume(a <= b)
    env.assume(d <= c)
    env.assume(b < c)
    proof = env.prove(c >= 1)
    env.assume(c >= 5)  # too late to be used
    assert proof.holds is True and proof and proof.counterexample is None
    assert [str(fact.condition) for fact in proof.facts] == ["b >= 0", "c > b"]
    assert proof.facts[1].location == (__file__, line + 3)
    assert "given c > b" in str(proof)


def test_the_facts_of_a_long_chain():
    env = ss.ShapeEnv()
    sizes = [env.symbol(f"x{i}", min=None) for i in range(30)]
    for smaller, larger in itertools.pairwise(sizes):
        env.assume(smaller < larger)
    assert len(env.prove(sizes[5] + 12 <= sizes[17]).facts) == 12


def test_a_counterexample_covers_every_symbol_and_meets_every_fact():
    env = ss.ShapeEnv()
    n, m, k = env.symbol("n", min=1), env.symbol("m"), env.symbol("k", min=3)
    env.assume((m % 1000 == 7) & (m > 5000))
    proof = env.prove(n * n < 10**12)
    assert proof.holds is False and not proof
    assert proof.counterexample == {"n": 10**6, "m": 5007, "k": 3}
    with env.assuming(k > n):
        assert env.prove(n < 9).counterexample == {"n": 9, "m": 5007, "k": 10}


def test_z3_proves_what_decide_leaves():
    env = ss.ShapeEnv()
    holes = [env.symbol(f"p{i}", max=5) for i in range(7)]
    clash = False
    for first, second in itertools.combinations(holes, 2):
        clash = clash | (first == second)
    assert env.decide(clash) is None
    assert env.prove(clash).holds is True


def test_the_limit_ends_in_unknown():
    env = ss.ShapeEnv()
    a, b, c = (env.symbol(name, min=1) for name in "abc")
    assert env.prove(a**3 + b**3 != c**3).holds is None


def test_contradictory_facts_prove_nothing():
    env = ss.ShapeEnv()
    holes = [env.symbol(f"p{i}", max=5) for i in range(7)]
    with pytest.raises(ss.ContradictionError):
        for first, second in itertools.combinations(holes, 2):
            env.assume(first != second)
        env.prove(env.symbol("n") < 3)


def test_floats_and_bits_are_checked_with_python():
    env = ss.ShapeEnv()
    n, m = env.symbol("n", max=500), env.symbol("m")
    assert env.prove(n * 0.1 * 10 == n).counterexample["n"] == 3
    assert env.prove(n * 0.1 <= n).holds is True
    assert env.prove(m ^ 5 != 0).counterexample["m"] == 5


@settings(max_examples=120)
@given(conditions, conditions)
def test_prove_against_enumeration(fact, claim):
    models = [p for p in POINTS if plain(fact, p) is True and plain(claim, p) is not UNDEFINED]
    assume(models)
    env = make_env()
    env.assume(symbolic(fact, env))
    proof = env.prove(symbolic(claim, env))
    breaking = [point for point in models if not plain(claim, point)]
    assert proof.holds is (not breaking)
    if breaking:
        assert proof.counterexample in breaking


@settings(max_examples=120)
@given(integers | conditions)
def test_to_z3_has_pythons_values(source):
    points = [point for point in POINTS[::97] if plain(source, point) is not UNDEFINED]
    assume(points)
    try:
        term = ss.to_z3(symbolic(source, make_env()))
    except ss.UnsupportedError:
        assume(False)
    for point in points:
        values = [(z3.Int(name), z3.IntVal(value)) for name, value in point.items()]
        assert str(z3.simplify(z3.substitute(term, *values))) == str(plain(source, point))


def test_to_z3_refuses_floats():
    with pytest.raises(ss.UnsupportedError, match="floats"):
        ss.to_z3(ss.ShapeEnv().symbol("n") / 2 > 1)


def program(env):
    n, m, u = env.symbol("n", hint=48, min=1), env.symbol("m", hint=96), env.symbol("u")
    assert n % 8 == 0 and m == 2 * n and m // 4 > 3
    assert m % 16 == 0
    env.check(u <= n)
    env.check(u % 2 == 0)
    with env.assuming(u == n):
        assert u % 4 == 0
    assert int(m // n) == 2
    return n, m


@pytest.mark.parametrize("switched_on", [False, True])
def test_validation_confirms_a_right_run(switched_on):
    env = ss.ShapeEnv(validate=switched_on)
    n, m = program(env)
    assert env.bounds(m - n) == (8, None)
    report = env.validate()
    assert report and report.confirmed >= 10 and report.undecided == []


def test_validation_names_a_wrongly_simplified_guard():
    env = ss.ShapeEnv()
    n, _ = program(env)
    entries = env._ledger.entries
    entries[0] = entries[0]._replace(predicate=(n % 4 == 0)._node)
    with pytest.raises(ss.ValidationError, match=r"guard n % 4 == 0, .* for n % 8 == 0, .* n=4"):
        env.validate()


def test_validation_names_a_wrong_answer_replacement_or_bound(monkeypatch):
    env = ss.ShapeEnv()
    n, m = env.symbol("n", hint=5), env.symbol("m", hint=5)
    assert n == m and n > 2
    facts = env._ledger.prover.facts
    monkeypatch.setitem(facts.ranges, n._node, Interval(4, 9))
    with pytest.raises(ss.ValidationError, match="the bound n >= 4"):
        env.validate()
    monkeypatch.setitem(facts.replacements, m._node.atom, (n + 1)._node)
    with pytest.raises(ss.ValidationError, match="the replacement"):
        env.validate()
    monkeypatch.setattr(Prover, "decide", lambda self, claim: True)
    assert n != 7
    with pytest.raises(ss.ValidationError, match=r"the answer n != 7, given at .*test_proofs"):
        env.validate()


@pytest.mark.parametrize(
    ("method", "wrong", "ask"),
    [
        ("decide", lambda self, claim: True, lambda env, n: env.decide(n < 9)),
        ("bounds", lambda self, x: Interval(0, 8), lambda env, n: env.bounds(n)),
        ("simplify", lambda self, x: x.algebra.integer(0), lambda env, n: env.simplify(n // 9)),
    ],
)
def test_the_switch_checks_each_answer(monkeypatch, method, wrong, ask):
    monkeypatch.setenv("SYMSHAPE_VALIDATE", "1")
    monkeypatch.setattr(Prover, method, wrong)
    env = ss.ShapeEnv()
    with pytest.raises(ss.ValidationError, match="n=9"):
        ask(env, env.symbol("n"))
