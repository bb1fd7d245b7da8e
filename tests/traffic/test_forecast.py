"""A forecast against what `jit` then really does."""

import itertools
import json
import random
from collections import Counter

import pytest
import torch
import torch.nn.functional as F

import symshape as ss
from symshape.traffic.padding import Rule, _buckets


def windows(x):
    if x.shape[1] % 8:
        x = F.pad(x, (0, -x.shape[1] % 8))
    return x.view(x.shape[0], -1, 8).sum(1) if x.shape[1] > 32 else x


def unrolled(x):
    return sum(x[:, i * 16 : i * 16 + 16].sum() for i in range((x.shape[1] + 15) // 16))


def overwritten(x):
    y = x.t().clone()
    y.t().reshape(-1).add_(1)
    return y.squeeze()


def limited(x):
    if x.shape[1] > 58:
        raise ValueError("too long")
    return F.conv1d(x[:, None], torch.ones(1, 1, 5)) if x.shape[1] > 4 else x


def traffic(seed, count=40):
    rng = random.Random(seed)
    return [
        {"b": rng.randint(1, 3), "n": rng.choice([1, 8, rng.randint(1, 64)])} for _ in range(count)
    ]


def really(model, calls, **options):
    """The calls that each of `jit`'s traces serves, told by its back end, and those that raise."""
    served, raised = [], 0

    def backend(graph, examples):
        index = len(served)
        served.append(0)

        def run(*inputs):
            served[index] += 1
            return graph(*inputs)

        return run

    fast = ss.jit(model, shapes="b, n", backend=backend, max_traces=99, **options)
    for call in calls:
        try:
            fast(torch.ones(call["b"], call["n"]))
        except (ValueError, RuntimeError):
            raised += 1
    return fast.stats.traces, served, raised


@pytest.mark.parametrize("model", [windows, unrolled, overwritten, limited])
@pytest.mark.parametrize("assume", [[], ["n <= 60"]])
def test_it_equals_what_jit_does(model, assume):
    calls = traffic(len(assume))
    found = ss.forecast(model, torch.ones(2, 9), shapes="b, n", sizes=calls, assume=assume)
    traces, served, raised = really(model, calls, assume=assume)
    assert found.traces == traces
    if len(served) == traces:  # else a graph could not be made pure, and missed the back end
        assert [share.calls for share in found.shares] == served
    assert sum(failure.calls for failure in found.failures) == raised
    assert sum(split.retraces for split in found.splits) == traces - 1
    passing = [c for c in calls if any(share.env.accepts(c) for share in found.shares)]
    for padding in found.paddings:
        padded = [padding.pad(call) for call in passing]
        assert really(model, padded, assume=assume)[::2] == (padding.traces, 0)
        before, after = (sum(c["b"] * c["n"] for c in each) for each in (passing, padded))
        assert padding.traces < traces
        assert padding.waste == pytest.approx(after / before - 1)


def test_it_names_the_line_and_the_padding():
    found = ss.forecast(windows, torch.ones(2, 9), shapes="_, n", sizes=range(33, 200))
    assert [split.source for split in found.splits] == ["if x.shape[1] % 8:"]
    assert (str(found.paddings[-1]), found.paddings[-1].traces) == ("pad n to a multiple of 8", 1)
    assert "n: multiples of 8 from 40 up" in str(found)
    assert "multiples of 8" in found._repr_html_()
    assert json.loads(json.dumps(found.as_dict()))["traces"] == 2


def skips(x):
    kept = []
    for _ in range(2):
        kept.append(x)
        x = x[: x.shape[0] // 2 * 2 : 2, : x.shape[1] // 2 * 2 : 2]
    for skip in reversed(kept):
        x = torch.stack([x.repeat(2, 2), skip]).sum(0)
    return x


def strict(x):
    if x.shape[1] % 8:
        raise ValueError(f"{int(x.shape[1])} is not a multiple of 8")
    if x.shape[1] > 40:
        raise ValueError("too long")
    return x


def raises(model, call):
    try:
        model(torch.ones(call["b"], call["n"]))
    except (ValueError, RuntimeError):
        return True
    return False


def test_failures_come_first_by_guard_with_their_cure():
    calls = [{"b": b, "n": n} for b in (8, 9, 10, 14) for n in (8, 11, 13, 14, 17)]
    found = ss.forecast(skips, torch.ones(8, 8), shapes="b, n", sizes=calls)
    assert sum(raises(skips, call) for call in calls) == 19
    assert str(found).startswith("19 of 20 calls would raise")
    assert '"title">19 of 20 calls would raise' in found._repr_html_()
    assert len(found.failures) == 4
    for failure in found.failures:
        assert "torch.stack" in failure.source and not eval(failure.guard, dict(failure.example))
    (plan,) = found.paddings
    assert (str(plan), plan.cures) == ("pad b to a multiple of 4; n to a multiple of 4", 19)
    assert really(skips, map(plan.pad, calls))[::2] == (plan.traces, 0)


@pytest.mark.parametrize("max_traces", [256, 8])
def test_padding_claims_only_the_calls_that_it_cures(max_traces):
    calls = [{"b": 2, "n": n} for n in (48, 3, 45, 17, 9, 16, 33, 50, 39, 59, 5)]
    found = ss.forecast(strict, torch.ones(2, 8), shapes="b, n", sizes=calls, max_traces=max_traces)
    assert [failure.reason for failure in found.failures] == [
        "ValueError: 3 is not a multiple of 8",
        "ValueError: too long",
    ]
    examined = calls[: len(calls) - found.unexamined]
    plan = found.paddings[0]
    cured = [c for c in examined if raises(strict, c) and not raises(strict, plan.pad(c))]
    assert plan.cures == len(cured) > 0
    assert f"would cure {len(cured)} of them" in str(found)


def test_a_cure_is_found_when_nothing_works():
    calls = [{"b": 5, "n": 9}, {"b": 6, "n": 7}]
    found = ss.forecast(skips, torch.ones(7, 7), shapes="b, n", sizes=calls)
    assert (found.traces, found.paddings[0].pad(calls[0])) == (0, {"b": 8, "n": 12})


def test_no_kernel_runs():
    def heavy(x):
        return x[:, None] * x  # 4 TB at the largest size

    assert ss.forecast(heavy, torch.ones(4), shapes="n", sizes=[5, 10**6]).traces == 1


def test_structured_arguments_and_ints():
    def model(batch, scale, *, k):
        return batch["x"][:k] * scale if batch["x"].shape[0] > k else batch["y"]

    batch = {"x": torch.ones(4), "y": torch.ones(9, dtype=torch.int64)}
    shapes = {"batch": {"x": "n", "y": "2*n + 1"}, "k": "k"}
    calls = [{"n": 5, "k": 2}, {"n": 2, "k": 7}, {"n": 9, "k": 1}]
    found = ss.forecast(model, (batch, 0.5), {"k": 2}, shapes=shapes, sizes=calls)
    assert [share.calls for share in found.shares] == [2, 1]


def test_the_limit_is_reported():
    found = ss.forecast(
        lambda x: x * int(x.shape[0]), torch.ones(2), shapes="n", sizes=range(1, 21), max_traces=5
    )
    assert (found.traces, found.unexamined) == (5, 15)
    assert str(found).startswith("At least 5 traces")


def test_buckets_are_the_best_there_are():
    rng = random.Random(0)
    seen = Counter({rng.randint(1, 99): rng.randint(1, 9) for _ in range(10)})

    def cost(buckets):
        return sum(min(b for b in buckets if b >= size) * n for size, n in seen.items())

    for count in (1, 2, 4):
        options = [c for c in itertools.combinations(seen, count) if max(seen) in c]
        assert cost(_buckets(seen, Rule(), count)) == min(map(cost, options))


@pytest.mark.parametrize(
    "options",
    [{"sizes": []}, {"sizes": 5}, {"sizes": [{"m": 3}]}, {"shapes": "_"}, {"max_traces": 0}],
)
def test_bad_input(options):
    with pytest.raises(ss.InputError):
        ss.forecast(torch.sin, torch.ones(2), **{"shapes": "n", "sizes": [3], **options})


def test_a_call_that_breaks_a_declaration_is_told_which():
    given = {"shapes": "n", "assume": ["n <= 100", "n % 2 == 0"]}
    found = ss.forecast(torch.relu, torch.ones(8), sizes=[8, 0, 3, 5, 7, 102, 104], **given)
    assert [(failure.reason, failure.calls) for failure in found.failures] == [
        ("the sizes break the assumption n % 2 == 0", 3),
        ("the sizes break the assumption n <= 100", 2),
        ("n is outside its bounds, n >= 1", 1),
    ]
