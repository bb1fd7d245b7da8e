"""`ss.domain` and `assert_works` on small programs."""

import json
import math
import os
import re
from contextvars import ContextVar

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import symshape as ss
from symshape.testing import assert_works
from symshape.tracer.exploring import budget

ones = torch.ones


def domain_of(model, n=6, **options):
    return ss.domain(model, ones(n), shapes="n", **options)


def runs(model, n):
    try:
        model(ones(n))
    except Exception:
        return False
    return True


def fallback(x):
    try:
        return x.view(-1, 3)
    except RuntimeError:
        return x.view(-1, 2)


def own_error(x):
    if len(x) in (4, 7) or len(x) > 12:
        raise KeyError(f"no plan for {len(x)}")
    return x


class Carrying(Exception):
    pass


class Raiser(nn.Module):
    def forward(self, x):
        raise Carrying(x.shape[0] + 1 if x.shape[0] % 2 else x.shape[0])


def uses_the_error(x, inner=Raiser()):  # noqa: B008
    try:
        inner(x)
    except Carrying as error:
        return x.view(error.args[0])


def reads_the_message(x):
    try:
        return x.repeat(2, 1)[:, :4].view(-1)
    except RuntimeError as error:
        if "view size is not compatible" not in str(error):
            raise


class Choosing(nn.Module):
    def forward(self, x):
        ROWS.set(rows := 2 if len(x) % 3 else 9)
        os.environ["SYMSHAPE_ROWS"] = str(rows)
        return True


POSITIONS, ROWS, CHOOSE = torch.arange(40) + 2, ContextVar("rows"), Choosing()
COMPLETE = {
    "except": fallback,
    "raise": own_error,
    "an error with a size": uses_the_error,
    "ceil": lambda x: F.pad(x, (0, math.ceil(len(x) / 4) * 4 - len(x))).view(-1, 8),
    "chunk": lambda x: torch.stack(x.chunk(3)),
    "broadcast": lambda x: x + ones(5),
    "division": lambda x: x * (10 // (len(x) - 3)),
    "positions": lambda x: F.embedding(torch.arange(len(x)), ones(9, 2)),
    "a size from data": lambda x: x[x > 0].sum() + x[3],
    "a layout": lambda x: (x.repeat(4, 1).t()[:, :2] * 2).view(-1),
    "strides": lambda x: x.expand(3, -1).view(-1),
    "positions in a buffer": lambda x: F.embedding(POSITIONS[: len(x)], ones(8, 2)),
    "indices in a buffer": lambda x: x[POSITIONS[1:3]],
    "a flag in a buffer": lambda x: x[3] if POSITIONS[0] == 2 else x,
    "a size in a tensor": lambda x: x.view(2, -1) if torch.tensor(len(x)) % 3 > 0 else x,
    "permutation": lambda x: F.embedding(torch.randperm(5), x[:, None]),
    "order": lambda x: x[:5].gather(0, x.argsort()),
    "classes": lambda x: F.cross_entropy(x[None], torch.full((1,), 4)),
    "pairs": lambda x: torch.view_as_complex(x.repeat(2, 1)[:, :2]),
    "only in eager": lambda x: x if torch.compiler.is_compiling() else x[4],
    "a message": reads_the_message,
    "a context variable": lambda x: x.view(CHOOSE(x) and ROWS.get(), -1),
    "the environment": lambda x: x.view(CHOOSE(x) and int(os.environ["SYMSHAPE_ROWS"]), -1),
    "in place": lambda x: x.unsqueeze_(0).view(-1, 2) if len(x) > 4 else x[:, 0],
}


@pytest.mark.parametrize("example", [1, 6])
@pytest.mark.parametrize("model", COMPLETE.values(), ids=COMPLETE)
def test_it_agrees_with_eager_whether_or_not_the_example_crashes(model, example, monkeypatch):
    monkeypatch.setenv("SYMSHAPE_ROWS", "1")
    domain = domain_of(model, example, assume="n <= 40")
    assert domain.complete and os.environ["SYMSHAPE_ROWS"] == "1"
    for failure in domain.failures:
        with pytest.raises(type(failure.error), match=re.escape(str(failure.error))):
            model(ones(failure.example["n"]))
    assert [domain.works({"n": n}) for n in range(1, 30)] == [runs(model, n) for n in range(1, 30)]
    assert [n in domain.accepted("n") for n in range(1, 30)] == [
        runs(model, n) for n in range(1, 30)
    ]


def test_a_failure_has_the_smallest_example_with_its_own_error_and_line():
    (failure,) = domain_of(own_error, 20).failures
    assert failure.example == {"n": 4}
    assert repr(failure.error) == "KeyError('no plan for 4')"
    assert failure.location == (__file__, own_error.__code__.co_firstlineno + 2)
    assert [n for n in range(1, 15) if ss.evaluate(failure.condition, {"n": n})] == [4, 7, 13, 14]


def test_two_operators_on_one_line_are_two_failures():
    model = nn.Sequential(nn.Conv1d(1, 1, 3), nn.Linear(4, 1))
    domain = ss.domain(model, ones(1, 1, 9), shapes="1, 1, n")
    assert [(f.example["n"], f.module) for f in domain.failures] == [(1, "0"), (3, "1")]
    assert domain.nearest({"n": 9}) == {"n": 6}
    assert "The example, n=9, fails. The nearest sizes that work are n=6." in str(domain)


WEIGHT = nn.Parameter(ones(1))
UNKNOWN = {
    "depends on data": lambda x: x if len(x) < 5 or x.sum() > 0 else -x,
    "numpy": lambda x: x if len(x) < 5 else x.numpy(),
    "plain number": lambda x: x if len(x) < 5 else x * sum(range(len(x))),
    "outcomes": lambda x: x if len(x) < 5 else torch.cat(x.split(1)),
    "no plain sizes": lambda x: x if len(x) < 5 else x * len(json.dumps(x.shape[0])),
    "may not fit": lambda x: x if len(x) < 5 else ones(99)[(torch.arange(len(x)) * 0.5).long()],
    "overlaps": lambda x: x if len(x) < 5 else x[1:].copy_(x[:-1]),
    "share an address": lambda x: x if len(x) < 5 else x[:1].expand_as(x).add_(1),
    "several views": lambda x: x if len(x) < 5 else (x * WEIGHT).chunk(2)[0].add_(1),
    "as_strided": lambda x: x if len(x) < 5 else x.as_strided((2, len(x)), (1, 1)),
    "indices may reach": lambda x: F.embedding((x > 0).cumsum(0), ones(5, 2)),
}


@pytest.mark.parametrize(("reason", "model"), UNKNOWN.items(), ids=UNKNOWN)
def test_what_cannot_be_followed_is_unknown_with_its_line(reason, model):
    domain = domain_of(model, 2)
    (region,) = domain.unknown
    assert (domain.complete, domain.works({"n": 3}), domain.works({"n": 900})) == (
        False,
        True,
        None,
    )
    assert reason in region.reason
    assert region.location.filename in (__file__, json.encoder.__file__)
    assert not domain.failures and not domain.accepted("n").exact
    with pytest.raises(ss.LimitError, match="unknown"):
        900 in domain.accepted("n")  # noqa: B015
    with pytest.raises(AssertionError, match=f"not proved: it is unknown where .*{reason}"):
        assert_works(model, ones(2), shapes="n")


def test_positions_that_are_counted_off_the_tokens_never_pass_for_working():
    settings = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.RobertaConfig(
        vocab_size=9, num_hidden_layers=1, max_position_embeddings=12, **settings
    )
    domain = ss.domain(transformers.RobertaModel(config), ones(1, 4).long() * 5, shapes="b, s")
    assert [domain.works({"s": s}) for s in (10, 11)] == [True, None]


def test_a_bounded_size_is_tried_value_by_value():
    def model(x):
        return x.view(int(x.shape[0] * 0.3) + 1, -1)

    domain = domain_of(model, assume="n <= 80")
    assert [domain.works({"n": n}) for n in range(1, 81)] == [runs(model, n) for n in range(1, 81)]
    assert domain.works({"n": 81}) is None and domain.complete


def test_a_spent_budget_leaves_the_rest_unknown_and_can_be_raised():
    def model(x):
        for prime in (2, 3, 5, 7):
            x = x + 1 if len(x) % prime else x
        return x

    (region, *_) = domain_of(model, budget=100).unknown
    assert "budget of 100 steps" in region.reason and region.location.filename == __file__
    assert domain_of(model).complete


def test_layers_add_to_the_paths_and_do_not_multiply_them():
    class Layer(nn.Module):
        def forward(self, x, k):
            return F.pad(x, (0, k - len(x) % k))[: len(x)] + 1 if len(x) % k else x + 1

    layer = Layer()

    def model(x):
        for k in range(2, 22):
            x = layer(x, k)
        return x

    assert_works(model, ones(6), shapes="n", returns="n", budget=20_000)


def test_the_model_is_left_as_it_was():
    class Counting(nn.BatchNorm1d):
        def forward(self, x):
            self.seen.append(len(x) > 3)
            self.calls += 1
            return super().forward(x)

    model = Counting(2)
    model.seen, model.calls = [], 0
    before, generator = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    assert str(ss.domain(model, ones(4, 2), shapes="n, 2").accepted("n")) == "2 or more"
    torch.testing.assert_close(dict(model.state_dict()), before)
    assert (model.seen, model.calls) == ([], 0) and torch.equal(torch.get_rng_state(), generator)


def test_long_work_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(budget, "_QUIET_SECONDS", -1)
    domain_of(fallback, progress=False)
    assert not capsys.readouterr().err
    domain_of(fallback)
    assert "of the budget" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: domain_of(fallback, budget=0), "budget must be"),
        (lambda: domain_of(nn.Bilinear(1, 1, 1)), "do not suit the model: .*input2"),
        (lambda: domain_of(3), "must be a module or a function"),
        (lambda: domain_of(fallback).works({"m": 1}), "not an integer symbol"),
        (lambda: domain_of(fallback).works({}), "depends on n"),
        (lambda: domain_of(fallback).works({"n": 1.5}), "must be an int"),
        (lambda: assert_works(fallback, ones(2), shapes="n", returns="m"), "in returns: 'm'"),
        (lambda: assert_works(fallback, ones(2), shapes="n", returns=3), "returns takes specs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ss.InputError, match=message):
        call()


def halves(x):
    return {"low": x[: len(x) // 2], "both": (x, x[None])}


@pytest.mark.parametrize(
    "returns", [{"low": "n // 2"}, {"both": (None, "1, ...")}, ("_", ["n", "1, n"]), None]
)
def test_returns_mirrors_the_result(returns):
    assert assert_works(halves, ones(4), shapes="n", returns=returns).complete


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        ({"low": "(n + 1) // 2"}, r"at n=3: .*\['low'\] has the shape \(1\), but .* is \(2\)"),
        ({"low": "1, n"}, r"at n=2: .* is \(1, 2\)"),
        ("n", r"a spec for result, but the tensors are result\['low'\]"),
        ({"high": "n"}, r"a spec for result\['high'\]"),
    ],
)
def test_a_wrong_result_fails_at_the_smallest_sizes(returns, message):
    with pytest.raises(AssertionError, match=message):
        assert_works(halves, ones(4), shapes="n", assume="n >= 2", returns=returns)


def test_a_result_whose_size_comes_from_data_is_not_proved():
    assert_works(lambda x: x[x > 0], ones(4), shapes="n", returns="_")
    with pytest.raises(AssertionError, match=r"not proved.*depends on data"):
        assert_works(lambda x: x[x > 0], ones(4), shapes="n", returns="n")


def test_a_shape_error_while_tracing_points_here():
    with pytest.raises(ss.ShapeError, match=r"ss\.domain, or `symshape check`"):
        ss.trace(fallback, ones(5))


def test_text_from_the_model_stays_text():
    def model(x):
        raise ValueError("<script>\x1b[2J")

    domain = domain_of(model)
    assert "<script>" not in domain._repr_html_() and "\x1b" not in str(domain)
    assert json.loads(json.dumps(domain.as_dict()))["failures"][0]["example"] == {"n": 1}
