"""The minimal guard set and the suggested fixes against enumeration."""

import itertools

import pytest
from hypothesis import given, settings

import symshape as ss
from symshape.explain.fixes import assumptions_for_guards, fixes_for_claim
from symshape.explain.report.dims import export_dims
from symshape.regions.minimal import minimal_guards
from symshape.regions.region import Snapshot
from tests import expressions
from tests.explain.programs import branching, holds, runs
from tests.expressions import POINTS, UNDEFINED, plain

FEW = settings(max_examples=settings().max_examples // 6)


def passing(conditions, points=POINTS):
    return [point for point in points if all(holds(c, point) for c in conditions)]


@FEW
@given(runs(max_branches=6))
def test_the_minimal_set_is_equivalent_and_has_nothing_to_spare(run):
    guards = [str(guard.condition) for guard in run.env.guards]
    snapshot = Snapshot(run.env._ledger)
    kept, implied_by, proved_minimal = minimal = minimal_guards(snapshot)
    verdicts = [[plain(guard, point) for guard in guards] for point in POINTS]
    assert passing([guards[i] for i in kept]) == run.accepted
    assert proved_minimal
    for index in kept:
        others = [i for i in kept if i != index]
        assert any(v[index] is False and all(v[i] for i in others) for v in verdicts)
    for index, reasons in implied_by.items():
        assert set(reasons) <= set(kept)
        assert all(v[index] for v in verdicts if all(v[i] is True for i in reasons))
    if fix := assumptions_for_guards(snapshot, minimal):
        assert passing(fix.parts) == run.accepted


@pytest.mark.parametrize("form", ["n != {}", "n + 2*m != {}", "n*m != {}", "n != {}*m"])
def test_of_many_inequalities_just_those_stay_that_fail_alone(form):
    sources = [form.format(k) for k in range(2, 60, 3)] + ["n % 2 == 1", "n + m != 9"]
    env = branching(*sources, n=(71, 0, 80), m=(4, 0, 6))
    guards = [str(guard.condition) for guard in env.guards]
    verdicts = [[plain(g, {"n": n, "m": m}) for g in guards] for n in range(81) for m in range(7)]
    kept, _, proved_minimal = minimal_guards(Snapshot(env._ledger))
    failing = [[index for index in kept if not v[index]] for v in verdicts]
    assert [not indices for indices in failing] == list(map(all, verdicts))
    assert proved_minimal and all([index] in failing for index in kept)


def test_the_guard_that_keeps_a_divisor_from_zero_stays():
    env = branching("100 // m >= 3", "7 / k > 1", m=(5,), k=(2, 0, 50))
    assert minimal_guards(Snapshot(env._ledger)).kept == [0, 1, 2, 3]


def test_a_later_assumption_makes_a_guard_redundant_but_a_runtime_assert_does_not():
    env = branching("n >= 3", "m >= 3", "u >= 5", "u <= m", n=(9,), m=(9,), u=())
    env.assume(env.symbols["n"] >= 8)
    assert minimal_guards(Snapshot(env._ledger))[:2] == ([1], {0: []})


@FEW
@given(runs(max_branches=2), expressions.conditions)
def test_each_fix_makes_the_claim_true(run, source):
    if any(plain(source, point) is UNDEFINED for point in run.accepted):
        return
    claim = expressions.symbolic(source, run.env)
    if isinstance(claim, bool):
        return
    snapshot = Snapshot(run.env._ledger)
    good = passing([source], run.accepted)
    for fix in fixes_for_claim(snapshot, snapshot.copy(claim._node)):
        remaining = passing(fix.parts, run.accepted)
        assert snapshot.hints in remaining
        assert passing([source], remaining) == remaining
        assert (remaining == good) or "also rules out" in fix.effect


@pytest.mark.parametrize(
    ("claim", "codes"),
    [
        ("n // 8 * 8 == n", ['assume=["n % 8 == 0"]']),
        ("u // 4 > 0", ["check(u >= 4)"]),
        ("n * m >= 5", ['assume=["n*m >= 5"]', 'assume=["n >= 5"]']),
        ("n % 2 == 1", []),  # the example would break it
    ],
)
def test_fixes_for_a_claim(claim, codes):
    env = branching(n=(8, 1, 4096), m=(3, 1), u=())
    snapshot = Snapshot(env._ledger)
    assert [
        f.code for f in fixes_for_claim(snapshot, snapshot.copy(env.parse(claim)._node))
    ] == codes


def test_many_guards_become_one_assumption():
    sources = ["n % 4 == 0", "n // 4 % 2 == 0", "n // 8 % 7 == 0", "n > 20", "n > 100"]
    snapshot = Snapshot(branching(*sources, n=(112, 1))._ledger)
    fix = assumptions_for_guards(snapshot, minimal_guards(snapshot))
    assert fix.parts == ("n % 56 == 0", "n >= 112")


class Dim:
    """Stands for the list of values that torch's Dim allows, up to 60."""

    STATIC = None

    def __init__(self, name, min, max=60, factor=1, offset=0):
        self.name, self.min, self.max, self.factor, self.offset = name, min, max, factor, offset

    def __rmul__(self, k):
        return Dim(self.name, self.min, self.max, self.factor * k, self.offset * k)

    def __add__(self, k):
        return Dim(self.name, self.min, self.max, self.factor, self.offset + k)

    def __sub__(self, k):
        return self + -k


@pytest.mark.parametrize(
    ("sources", "everything", "at_least"),
    [
        (["h % 4 == 0", "h <= 40", "w >= 3"], True, 500),
        (["w == 2*h + 1", "h % 4 == 0"], True, 60),
        (["h == w - 9"], True, 50),
        (["h == w // 2", "w % 2 == 1"], True, 60),
        (["w // 2 == h", "w % 2 == 1", "h % 4 == 0"], True, 60),
        (["h == w // 2"], False, 1),
        (["h <= w"], False, 500),
        (["h % 7 != 0", "w % 3 == 2"], False, 1000),
        (["h * w <= 200"], False, 100),
        (["h == 8", "w % h == 1"], True, 60),
    ],
)
def test_every_size_that_the_dims_allow_is_accepted(sources, everything, at_least):
    example = {"h": 8, "w": 17}
    fix = export_dims(Snapshot(branching(*sources, h=(8, 1), w=(17, 1))._ledger))
    dims = {}
    exec(fix.code, {"Dim": Dim}, dims)
    roots = {d.name: range(d.min, d.max + 1) for d in dims.values() if d}
    points = []
    for values in itertools.product(*roots.values()):
        root = dict(zip(roots, values, strict=True))
        points.append(
            example | {n: d.factor * root[d.name] + d.offset for n, d in dims.items() if d}
        )
    assert passing(sources, points) == points
    assert example in points
    assert len(points) >= at_least
    assert ("every accepted size" in fix.effect) == everything


def ranges_of(fix):
    """Each suggested Dim as a range. There must be no static or derived one."""
    dims = {}
    exec(fix.code, {"Dim": Dim}, dims)
    return {
        name: range(d.factor * d.min + d.offset, d.factor * d.max + d.offset + 1, d.factor)
        for name, d in dims.items()
    }


@pytest.mark.parametrize(
    ("sources", "example", "at_least"),
    [
        (["b < 64", "16*b*h*w <= 2**31"], {"b": 2, "h": 8, "w": 12}, {"b": 63, "h": 1024}),
        (["b*c*d*h*w <= 2**31"], {"b": 1, "c": 3, "d": 5, "h": 8, "w": 12}, {"b": 16, "w": 128}),
        (["b*n*n < 2**31"], {"b": 2, "n": 12}, {"b": 256, "n": 2048}),
        (["h % 8 == 0", "b * (h//2) * (w//2) <= 2**25"], {"b": 2, "h": 32, "w": 48}, {"w": 1024}),
        (["h*w % 4 == 0", "h*w <= 10_000"], {"h": 8, "w": 12}, {"h": 64, "w": 64}),
        (["h * w / 4 <= 2500"], {"h": 8, "w": 12}, {"h": 64, "w": 64}),
        (["h + w <= 512"], {"h": 8, "w": 12}, {"h": 200, "w": 200}),
    ],
)
def test_a_limit_on_several_sizes_is_shared_between_them(sources, example, at_least):
    env = branching(*sources, **{name: (size, 1) for name, size in example.items()})
    ranges = ranges_of(export_dims(Snapshot(env._ledger)))
    assert all(size in ranges[name] and len(ranges[name]) >= 16 for name, size in example.items())
    assert all(ranges[name][-1] >= size for name, size in at_least.items())
    ends = itertools.product(*[(*values[:2], *values[-2:]) for values in ranges.values()])
    points = [dict(zip(ranges, point, strict=True)) for point in ends]
    assert passing(sources, points) == points
    largest = {name: values[-1] for name, values in ranges.items()}
    assert not passing(sources, [largest | {n: largest[n] + r.step} for n, r in ranges.items()])


def test_the_dims_claim_no_sizes_at_which_the_model_goes_another_way():
    torch = pytest.importorskip("torch")

    def falls_back(x):
        try:
            return x.view(-1, 4)
        except RuntimeError:
            return x

    for function in (falls_back, lambda x: x if x.shape[0] < 20 else -x):
        fix = ss.trace(function, (torch.ones(8),), shapes="n").explain().fixes[-1]
        assert "covers one path through the model" in fix.effect


def test_torch_exports_with_the_suggested_dims():
    import torch

    class Windows(torch.nn.Module):
        def forward(self, x):
            return x.view(-1, 8).sum(1)[2]

    model, x = Windows(), torch.randn(64)
    fix = export_dims(Snapshot(ss.trace(model, (x,), shapes="n", assume=["n >= 32"]).env._ledger))
    dims = {}
    exec(fix.code, {"Dim": torch.export.Dim}, dims)
    exported = torch.export.export(model, (x,), dynamic_shapes=({0: dims["n"]},))
    other = torch.randn(104)
    torch.testing.assert_close(exported.module()(other), model(other))


@pytest.mark.parametrize(
    ("sources", "hint", "example"),
    [
        (["n % 6 == 1"], 7, 13),
        (["n % 8 == 0"], 8, 16),
        (["n <= 9"], 1, 2),
        (["n % 6 == 1"], 13, 13),
    ],
)
def test_a_dim_names_an_example_at_which_torch_keeps_it_dynamic(sources, hint, example):
    torch = pytest.importorskip("torch")
    fix = export_dims(Snapshot(branching(*sources, n=(hint, 1))._ledger))
    assert (f"# export at n={example}:" in fix.code) == (example != hint)
    dims = {}
    exec(fix.code, {"Dim": torch.export.Dim}, dims)
    torch.export.export(torch.nn.ReLU(), (torch.ones(example),), dynamic_shapes=({0: dims["n"]},))


def test_no_dim_is_suggested_that_could_only_be_0_or_1():
    fix = export_dims(Snapshot(branching("n % 4 == 3", "n <= 7", n=(7, 1))._ledger))
    assert fix.code == "n = Dim.STATIC"
