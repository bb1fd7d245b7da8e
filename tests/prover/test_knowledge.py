"""What `decide`, `bounds`, `simplify` and `int` must know, and the traps that they must avoid."""

import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import symshape as ss
from tests import workloads
from tests.prover.facts import cases, posed


def env_with(*facts, low=1):
    env = ss.ShapeEnv()
    for name in "abhkmnpqu":
        env.symbol(name, min=low)
    for fact in facts:
        env.assume(env.parse(fact))
    return env


@pytest.mark.parametrize(
    ("facts", "text", "expected"),
    [
        ((), "((((h - 1)//2 + 1 - 1)//2 + 1 - 1)//2 + 1 - 1)//2 + 1", "(h + 15) // 16"),
        ((), "(((((h + 1)//2 + 1)//2 + 1)//2 + 1)//2 + 1)//2", "(h + 31) // 32"),
        ((), "n - 8*(n // 8)", "n % 8"),
        ((), "-(-n // 8)", "(n + 7) // 8"),
        ((), "n // a // b", "n // (a*b)"),
        (("n % 8 == 0",), "(n + 7) // 8 * 8", "n"),
        (("n % 8 == 0",), "(n + 3) // 4", "n // 4"),
        (("n % h == 0",), "n // h * h", "n"),
        (("n < m",), "n % m", "n"),
        (("a <= b", "b <= n"), "min(a, n)", "a"),
        (("a < 4",), "(4*n + a) // 8", "n // 2"),
        (("k < m",), "(n*m + k) // m", "n"),
        (("n < 1000",), "ceil(n / 2)", "(n + 1) // 2"),
        (("a + b <= n",), "min(a + b, n) - min(a, n)", "b"),
    ],
)
def test_simplify(facts, text, expected):
    env = env_with(*facts)
    assert str(env.simplify(env.parse(text))) == expected


@pytest.mark.parametrize(
    ("facts", "text", "expected"),
    [
        ((), "(n + 7) // 8 * 8 - n", (0, 7)),
        ((), "n - n // 2", (1, None)),
        ((), "max(a, b) - a", (0, None)),
        ((), "n // k * k - n", (None, 0)),
        (("a <= b", "b <= n", "n <= 100"), "a", (1, 100)),
        (("n % 8 == 0", "20 <= n <= 1030"), "n", (24, 1024)),
        (("a*b <= 1000000",), "a + b", (2, 1000001)),
        (("a + 5 <= b", "b <= a + 9000"), "a - b", (-9000, -5)),
        (("n == 224 or n == 448",), "n // 32", (7, 14)),
    ],
)
def test_bounds_are_tight(facts, text, expected):
    env = env_with(*facts)
    assert env.bounds(env.parse(text)) == expected


def test_int_needs_no_hint_where_one_value_is_left():
    env = env_with("n % 8 == 3", "n // 8 == 2", "a <= b", "b <= a", "k < m")
    assert [int(env.parse(text)) for text in ("n", "a - b", "k // m", "h*(h + 1) % 2")] == [
        19,
        0,
        0,
        0,
    ]
    assert env.guards == [] and env.runtime_asserts == []


@pytest.mark.parametrize(
    ("facts", "text", "answer"),
    [
        ((), "(n // 2) // -2 == n // -4", None),
        ((), "(-u) % -4 == -u", None),
        (("(p - 3)*q == 0",), "p == 3", None),
        (("(p - 3)*q == 0", "q > 0"), "p == 3", True),
        ((), "u == 0 or u // u == 1", True),
        ((), "u != 0 and u // u == 1", None),
        (("a <= 10",), "((a - 5) // 2)**2 > 0", None),
        (("n <= 99",), "trunc((n - 10) / 2) == (n - 10) // 2", None),
        (("10 <= n <= 99",), "trunc((n - 10) / 2) == (n - 10) // 2", True),
        ((), "ceil(a / 3) == (a + 2) // 3", None),
        (("a < 2**53",), "ceil(a / 3) == (a + 2) // 3", True),
        (("n == 2",), "128*(n % 3) % 356 == 256", True),
    ],
)
def test_traps(facts, text, answer):
    env = env_with(*facts, low=0)
    assert env.decide(env.parse(text)) is answer


def test_a_guard_does_not_erase_itself():
    env = ss.ShapeEnv()
    n, m = env.symbol("n", hint=8), env.symbol("m", hint=16)
    assert m == 2 * n and n % 8 == 0
    assert [env.accepts({"n": n, "m": m}) for n, m in ((8, 17), (4, 8), (16, 32))] == [0, 0, 1]


def test_a_divisor_is_guarded_before_the_division():
    env = ss.ShapeEnv()
    n, k = env.symbol("n", hint=8), env.symbol("k", hint=2)
    assert n // k > 1
    assert str(env.guards[0].condition) in ("k != 0", "k >= 1")
    assert not env.accepts({"n": 8, "k": 0}) and not env.compile_guards()({"n": 8, "k": 0})


@pytest.mark.parametrize(
    "facts",
    [("a < b", "b < n", "n < a"), ("n % 4 == 1", "n % 6 == 2"), ("a*b < a",), ("n*n == 2",)],
)
def test_contradictory_facts_raise(facts):
    with pytest.raises(ss.ContradictionError):
        env_with(*facts)


@pytest.mark.parametrize("workload", workloads.SIZES, ids=lambda workload: workload.__name__)
def test_wide_and_deep_programs_are_proved(workload):
    wide = workload in (workloads.checked_slices, workloads.offsets_under_a_sum)
    answers = workload(200 if wide else workloads.SIZES[workload])
    assert len(answers) >= 100 and all(answer is True for answer in answers)


@pytest.mark.parametrize(
    "text",
    ["n ** 10**9", "2 ** 10**9", "1 << 10**12", "(" * 5000 + "n" + ")" * 5000, "n+" * 10**5 + "n"],
    ids=lambda text: text[:12],
)
def test_oversized_text_is_refused(text):
    with pytest.raises(ss.InputError):
        env_with().parse(text)


def test_repeated_squaring_ends_in_an_answer_or_a_refusal():
    env = ss.ShapeEnv()
    x = env.symbol("x", hint=3, min=2, max=9)
    with pytest.raises(ss.LimitError):
        for _ in range(200):
            x = x * x // 2 + 1
            assert env.decide(x >= 0) is True
        bool(x > 5 and x % 7 == 0)


def test_separate_envs_work_in_separate_threads():
    def answers(_):
        posed_cases = [posed(case) for case in cases("facts.jsonl")[::8]]
        return [(env.decide(claim), env.prove(claim).counterexample) for env, claim in posed_cases]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, range(4))) == [answers(None)] * 4


def test_a_dropped_env_frees_its_memory():
    env = env_with("n % 8 == 0", "a*b <= n")
    assert env.prove(env.parse("a < n")).holds is False and env.validate()
    algebra = weakref.ref(env._ledger.algebra)
    del env
    gc.collect()
    assert algebra() is None


def test_a_divisor_that_is_itself_a_quotient_can_be_shown():
    env = ss.ShapeEnv()
    a, b, c = (
        env.symbol("a", min=0, max=2),
        env.symbol("b", min=None, max=5),
        env.symbol("c", min=1, max=6),
    )
    env.assume((8 * b + a) % 3 == 0)
    env.assume(c // 3 % -3 <= ss.sym_min(b, a))
    env.assume(c % a != 1)
    simpler = env.simplify(a & (c % b))
    points = [
        {"a": x, "b": y, "c": z}
        for x, y, z in itertools.product((1, 2), (-2, -1, 1, 2, 4, 5), range(1, 7))
        if (8 * y + x) % 3 == 0 and z // 3 % -3 <= min(y, x) and z % x != 1
    ]
    assert points
    assert [ss.evaluate(simpler, p) for p in points] == [p["a"] & (p["c"] % p["b"]) for p in points]
