"""`accepted` and `nearest` against enumeration with Python's integers."""

import itertools
import math
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import symshape as ss
from symshape.regions import nearest, projection
from symshape.regions.integer_sets import Stretch, progression, union
from symshape.regions.patterns import tidy
from tests import expressions
from tests.explain.programs import branching, runs
from tests.expressions import HIGH, LOW, NAMES, UNDEFINED, plain
from tests.regions.reading import read_words

FEW = settings(max_examples=settings().max_examples // 4)


def distance(a, b):
    return sum(abs(a[name] - b[name]) for name in a)


def check_run(run, origin):
    for name in NAMES:
        found, expected = run.env.accepted(name), {point[name] for point in run.accepted}
        assert {v for v in range(LOW - 3, HIGH + 4) if v in found} == expected
        assert found.exact
        assert read_words(found.words, range(LOW - 3, HIGH + 4)) == expected
    best = run.env.nearest(origin)
    assert best in run.accepted
    assert distance(best, origin) == min(distance(point, origin) for point in run.accepted)


origins = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(LOW - 3, HIGH + 3)))


@FEW
@given(runs(), origins)
def test_three_symbols(run, origin):
    check_run(run, origin)


@settings(max_examples=settings().max_examples // 16)
@given(runs(), origins)
def test_three_symbols_by_the_solver(run, origin):
    """Large domains take this route. Only small ones can be enumerated to check it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(projection, "_FEW_LINES", -1)
        patch.setattr(nearest, "_QUICK_SEARCH", 0)
        check_run(run, origin)


@FEW
@given(st.lists(expressions.conditions, min_size=1, max_size=3), st.integers(-200, 200))
def test_one_unbounded_symbol(sources, hint):
    def path(n):
        return [plain(s, {"a": n, "b": n // 3, "c": 7}) for s in sources]

    assume(UNDEFINED not in path(hint))
    env = ss.ShapeEnv()
    n = env.symbol("n", hint, min=None)
    names = {"a": n, "b": n // 3, "c": 7}
    for source in sources:
        bool(eval(source, dict(expressions.SYMBOLIC), names))
    found = env.accepted("n")
    probes = [*range(-260, 260), *range(10**9, 10**9 + 50), *range(-(10**7), -(10**7) + 50)]
    expected = {value for value in probes if path(value) == path(hint)}
    assert {value for value in probes if value in found} == expected
    if found.exact and "more)" not in found.words:
        assert read_words(found.words, probes) == expected
    if not any(token in source for source in sources for token in (" / ", " & ", " | ", " ^ ")):
        assert found.exact or any(part in "".join(sources) for part in ("*", "// (", "% ("))


ends = st.integers(-60, 60)
progressions = st.builds(
    progression,
    ends | st.just(-float("inf")),
    ends | st.just(float("inf")),
    st.integers(1, 9),
    ends,
)


@given(st.lists(progressions, max_size=5), st.lists(progressions, max_size=3))
def test_set_algebra(kept, taken):
    def members(parts):
        return {
            v for v in window for s in parts if s.low <= v <= s.high and v % s.period in s.residues
        }

    window = range(-130, 130)
    values = union(kept).without(union(taken))
    for form in (values, tidy(values)):
        assert members(form.stretches) == members(kept) - members(taken)
        assert {v for v in window if v in form} == members(kept) - members(taken)


def test_listed_members_become_a_pattern():
    listed = union(Stretch(v, v) for v in range(24, 1025, 8))
    assert tidy(listed).stretches == [Stretch(24, 1024, 8, (0,))]


@pytest.mark.parametrize(
    ("sources", "declaration", "words"),
    [
        (["n % 8 == 0", "n > 17"], (64, 1, 1024), "multiples of 8 from 24 to 1024"),
        (["(n + 3) // 4 == 13"], (50, 2), "49 to 52"),
        (["n == 7"], (7,), "only 7"),
        (["n != 196"], (7, 1), "1 or more except 196"),
        (["n % 2 == 1"], (7,), "odd numbers from 1 up"),
        (["n % 8 == 0", "n != 64"], (8, 1), "multiples of 8 from 8 up except 64"),
        (["n % 8 != 0"], (7, 1, 99), "numbers from 1 to 99 that are not multiples of 8"),
        (
            ["n % 7 != 0", "n % 11 != 0"],
            (1,),
            "numbers from 1 up that are not multiples of 7 or 11",
        ),
        (["n % 8 == 3"], (3, 0, 99), "numbers from 3 to 99 that are 3 more than a multiple of 8"),
        (["96 % n == 0", "n > 10"], (12, 1), "12, 16, 24, 32, 48 or 96"),
        (["n * n <= 10**20"], (5, None), "-10000000000 to 10000000000"),
        (["n % 1000003 == 0"], (0,), "multiples of 1000003 from 0 up"),
        (
            ["n % 65537 < 3"],
            (1,),
            "numbers from 0 up that are 0 to 2 more than a multiple of 65537",
        ),
        (["n // 2**30 == 3"], (3 << 30,), f"{3 << 30} to {(4 << 30) - 1}"),
        (["n & (n - 1) == 0"], (8, 1, 100), "1, 2, 4, 8, 16, 32 or 64"),
        (["n * 0.3 > 3.5"], (20, 1, 4096), "12 to 4096"),
        ([], (5, None), "any integer"),
    ],
)
def test_words(sources, declaration, words):
    found = branching(*sources, n=declaration).accepted("n")
    assert (str(found), found.exact) == (words, True)


@pytest.mark.parametrize(
    ("sources", "name", "words"),
    [
        (["h <= w", "w <= 5000"], "h", "1 to 5000, with w >= h"),
        (["w == 2 * h"], "w", "multiples of 2 from 2 up, with 2*h == w"),
        (["3 * w == 6 * h", "h % 5 == 2"], "w", "numbers from 4 up that are 4 more than a mul"),
        (["h * w <= 4096", "w >= 16"], "h", "1 to 256, with h*w <= 4096"),
        (["w % h == 0", "h >= 7"], "h", "7 or more, with w % h == 0"),
        (["3 * h <= 2 * w", "2 * w <= 4 * h"], "h", "1 or more, with"),
        (
            ["h % 4 == 0", "w % 4 == 0", "w // 4 > h // 4"],
            "w",
            "multiples of 4 from 8 up, with w > h",
        ),
    ],
)
def test_relations_narrow_a_symbol(sources, name, words):
    found = branching(*sources, h=(32, 1), w=(64, 1)).accepted(name)
    assert found.exact
    assert str(found).startswith(words)


def test_two_unbounded_symbols_with_linear_guards():
    rng = random.Random(0)
    for _ in range(12):
        a, b, c, m = (rng.randint(1, 5) for _ in range(4))
        sources = [f"{a}*h + {c} >= {b}*w", f"{a}*h <= {b}*w + {c}", f"(h + w) % {m + 1} == 0"]
        passes = eval(f"lambda h, w: {' and '.join(sources)}")
        points = [p for p in itertools.product(range(60), range(320)) if passes(*p)]
        found = branching(*sources, h=(points[-1][0],), w=(points[-1][1],)).accepted("h")
        assert found.exact, sources
        assert {h for h in range(60) if h in found} == {h for h, _ in points}


def test_what_cannot_be_exact_says_so_and_still_answers():
    composite = branching("n == a * b", n=(6,), a=(2, 2), b=(3, 2)).accepted("n")
    assert not composite.exact
    assert str(composite).startswith("not exact")
    assert [n in composite for n in (91, 97)] == [True, False]
    powers = branching("n & (n - 1) == 0", n=(8, 1)).accepted("n")
    assert not powers.exact
    assert (2**40 in powers, 2**40 + 1 in powers) == (True, False)


def test_data_dependent_symbols_may_be_anything_that_passes():
    env = branching("u >= 5", "2 * u <= n", n=(20, 1, 64), u=())
    assert (env.accepted("n").words, env.accepted("u").words) == ("10 to 64", "5 to 32")
    assert env.nearest({"n": 3}) == {"n": 10}
    assert env.nearest({"n": 12, "u": 40}) == {"n": 12, "u": 6}


def test_nothing_is_accepted():
    env = branching("a*a - 3*b*b == 2", a=(None, 0, 90), b=(None, 0, 90), n=(4,))
    assert str(env.accepted("n")) == "no value"
    assert env.nearest({"n": 4}) is None


def test_nearest_is_exact_far_away_and_breaks_ties_upwards():
    env = branching("h % 224 == 0", "w % 224 == 0", "w >= h + 10**6", h=(224, 1), w=(2240000, 1))
    assert env.nearest({"h": 230, "w": 1}) == {"h": 224, "w": 1000384}
    assert branching("n % 8 == 0", n=(8,)).nearest({"n": 12}) == {"n": 16}


def test_a_thousand_guards():
    env = branching(*[f"n != {1000 * k}" for k in range(1, 1001)], n=(1,))
    found = env.accepted("n")
    assert found.exact
    assert len(str(found)) < 200
    assert (500_000 in found, 500_001 in found) == (False, True)


def test_a_large_example_does_not_hide_a_simple_answer():
    found = branching("n % 8 != 0", "m <= n", n=(10**9 + 1, None), m=(3, None)).accepted("n")
    assert (found.words, found.exact) == ("numbers that are not multiples of 8", True)


def test_asking_changes_nothing_and_later_guards_are_not_seen():
    env = branching("n % 4 == 0", n=(8,))
    before, nodes = env.to_json(), env._ledger.algebra.next_serial
    found = env.accepted("n")
    env.nearest({"n": 8})
    assert (env.to_json(), env._ledger.algebra.next_serial) == (before, nodes)
    env.check(env.symbols["n"] < 10)
    assert 12 in found


@pytest.mark.parametrize(
    "call",
    [
        lambda env: env.accepted("m"),
        lambda env: env.accepted(["n"]),
        lambda env: "8" in env.accepted("n"),
        lambda env: env.nearest({}),
        lambda env: env.nearest({"n": 1.5}),
        lambda env: env.nearest({"n": 1, "m": 2}),
        lambda env: env.nearest([8]),
    ],
)
def test_bad_input(call):
    with pytest.raises(ss.InputError):
        call(branching("n % 4 == 0", n=(8,)))


@pytest.mark.parametrize("guard", ["int(0.1 * n) == 7", "ceil(n / 3) <= 9", "round(n * 0.7) == 63"])
def test_a_rounded_float_that_bounds_a_size_gives_exact_words(guard):
    holds = [n for n in range(999) if eval(guard, {"ceil": math.ceil, "n": n})]
    env = ss.ShapeEnv()
    env.symbol("n", holds[0])
    env.check(env.parse(guard))
    accepted = env.accepted("n")
    assert accepted.exact
    assert [n for n in range(999) if n in accepted] == holds
