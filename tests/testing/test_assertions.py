import numpy as np
import pytest
import torch
from hypothesis import given, settings

import symshape as ss
from symshape import testing


def failure(function, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def test_true_claims_pass_in_every_form():
    n = ss.ShapeEnv().symbol("n")
    testing.assert_always(n // 4 <= n)
    testing.assert_always("(n + k - 1) // k * k >= n", min=1)
    testing.assert_always(lambda n, m: min(n, m) <= max(n, m))
    testing.assert_equal("(n + 7) // 8", lambda n: -(-n // 8))
    testing.assert_equal((n, 2 * n), [n, n + n])
    testing.assert_equal(lambda n: sum(range(n)), "n*(n - 1) // 2", max=20)
    testing.assert_equal("n % 2", 0, assume="n % 6 == 0")


def test_a_failure_gives_the_smallest_counterexample():
    assert failure(testing.assert_always, "n // 8 * 8 == n") == "at n=1: n // 8 * 8 == n is false"
    assert failure(testing.assert_always, "a*b < 1000 or a < 900").startswith("at a=900, b=2:")
    message = failure(testing.assert_equal, "(n - 3) // 2 + 1", "n // 2", assume=["n >= 3"])
    assert message == "at n=4: (n - 3) // 2 + 1 is 1, but n // 2 is 2"


def test_every_branch_of_a_function_is_checked():
    def padded(n):
        if n % 8 == 0:
            return n
        return n + 8 - n % 8 if n < 5000 else n

    message = failure(testing.assert_equal, padded, "(n + 7) // 8 * 8")
    assert message == "at n=5001: padded is 5001, but (n + 7) // 8 * 8 is 5008"


def test_a_formula_that_raises_fails():
    assert "k=0: it raises DivisionByZeroError" in failure(testing.assert_always, "n % k < k")
    assert "at k=7: it raises" in failure(testing.assert_always, lambda k: 0 // (k - 7) == 0)


def test_shapes_of_different_ranks_differ():
    assert "is (0,), but" in failure(testing.assert_equal, lambda n: (n,), lambda n: (n, 1))


def test_what_cannot_be_settled_does_not_pass():
    message = failure(testing.assert_always, lambda n: len(range(n)) == n)
    assert "neither proved nor refuted" in message


@pytest.mark.parametrize(
    ("claim", "options", "error"),
    [
        ("n + 1", {}, ss.InputError),
        ("n >", {}, ss.InputError),
        ("f(n) > 0", {}, ss.InputError),
        (lambda *sizes: True, {}, ss.InputError),
        (ss.ShapeEnv().symbol("n") >= 0, {"assume": "n > 3"}, ss.InputError),
        ("n < 0", {"assume": ["n > 5", "n < 3"]}, ss.ContradictionError),
    ],
)
def test_misuse_is_an_error(claim, options, error):
    with pytest.raises(error):
        testing.assert_always(claim, **options)


def test_check_rule_passes_a_right_rule():
    tried = testing.check_rule(
        lambda a, b, c: ss.shapes.broadcast((a, 1), (b, c)),
        lambda a, b, c: np.zeros((a, 1)) + np.zeros((b, c)),
    )
    assert tried > 100


def test_check_rule_finds_wrong_sizes_and_missing_refusals():
    def real(n, k):
        return torch.zeros(n).unfold(0, k, 2)

    message = failure(testing.check_rule, lambda n, k: ((n - k) // 2 + 1, k), real, min=1)
    assert message.startswith("at n=1, k=2: the rule gives (0, 2), but the operation raises")
    message = failure(testing.check_rule, lambda n, k: (n // 2, k), real, assume="n >= k", min=1)
    assert message == "at n=1, k=1: the rule gives (0, 1), but the operation (1, 1)"


def test_check_rule_goes_to_the_boundary_of_a_guard():
    message = failure(
        testing.check_rule,
        lambda n: (n,) if n <= 701 else (700,),
        lambda n: np.zeros(n)[:700],
        max=1000,
    )
    assert message == "at n=701: the rule gives (701,), but the operation (700,)"


def test_check_rule_does_not_pass_on_errors_alone():
    assert "both raise" in failure(testing.check_rule, lambda n: n.nope, lambda n: n.nope)


def test_boundary_sizes():
    env = ss.ShapeEnv()
    n = env.symbol("n", hint=48, min=1)
    assert n % 8 == 0 and n < 100 and n >= 20
    sizes = {point["n"] for point in testing.boundary_sizes(env)}
    assert {24, 96} <= sizes and {1, 104, 16} <= sizes


def cropped(limit):
    return lambda x: {"sum": (x[:limit] if x.shape[0] > 40 else x).sum(), "name": "crop"}


def test_check_trace():
    trace = ss.trace(cropped(50), (torch.rand(45),), shapes=("n",), assume=["n <= 60"])
    tried = testing.check_trace(trace, cropped(50), lambda n: torch.rand(n))
    assert {"n": 41} in tried and all(41 <= point["n"] <= 60 for point in tried)
    message = failure(testing.check_trace, trace, cropped(42), lambda n: (torch.rand(n),))
    assert "the trace differs from eager" in message


def rare_env():
    env = ss.ShapeEnv()
    h, w, u = env.symbol("h", hint=224, min=1), env.symbol("w", hint=448), env.symbol("u")
    env.assume((h % 224 == 0) & (w > h) & (w % 7 == 0) & (u <= h))
    return env


def test_accepted_sizes():
    drawn = set()

    @settings(max_examples=30)
    @given(testing.accepted_sizes(rare_env()))
    def draw(sizes):
        h, w, u = sizes["h"], sizes["w"], sizes["u"]
        assert h % 224 == 0 and w % 7 == 0 and 0 <= u <= h < w <= 1024 and h > 0
        drawn.add((h, w, u))

    draw()
    assert len(drawn) > 10
    with pytest.raises(ss.ContradictionError, match="max_size=100"):
        testing.accepted_sizes(rare_env(), max_size=100)


@pytest.mark.parametrize(
    ("traced", "other"),
    [
        (lambda x: x.sum(1), lambda x: x.mean(1)),
        (lambda x: x.reshape(-1), lambda x: x.t().reshape(-1)),
        (lambda x: x.sum(1), lambda x: x[:, :500].sum(1)),
    ],
)
def test_check_trace_goes_past_the_degenerate_sizes(traced, other):
    trace = ss.trace(traced, (torch.randn(3, 5),), shapes=("b, n",))
    with pytest.raises(AssertionError, match="differs from eager"):
        testing.check_trace(trace, other, lambda b, n: torch.randn(b, n))


def test_a_function_that_tells_symbols_from_ints_proves_nothing():
    with pytest.raises(AssertionError, match="gives 1 for ints but 0 for symbols"):
        testing.assert_equal(lambda n: n + 1 if isinstance(n, int) else n, "n")
    with pytest.raises(AssertionError, match="for ints"):
        testing.assert_always(lambda n: (n > 3) is not True)
    with pytest.raises(AssertionError, match="works on ints, but on symbols"):
        testing.assert_always(lambda n: n.bit_length() >= 0)


@pytest.mark.parametrize(("assume", "cause"), [("m > 3", "none of: n"), (len, "as text")])
def test_a_slip_in_an_assumption(assume, cause):
    with pytest.raises(ss.InputError, match=cause):
        testing.assert_always("n >= 0", assume=assume)
