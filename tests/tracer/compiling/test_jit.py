"""`ss.jit`: dispatch, statistics, limits and back ends."""

import copy
import inspect
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import symshape as ss
from tests.tracer.oracle import assert_acts_alike, mutating_calls

R = torch.randn
BACKENDS = ["eager", "inductor"]


def halve(x):
    return x[::2] if x.shape[0] % 2 == 0 else x + 1


def test_a_miss_is_traced_and_logged_with_its_guard_and_line(caplog):
    fast = ss.jit(halve, shapes="n")
    with caplog.at_level(logging.INFO, "symshape.jit"):
        for n in (4, 10, 7, 2, 1):
            torch.testing.assert_close(fast(x := R(n)), halve(x))
    assert (fast.stats.calls, fast.stats.traces) == (5, 2)
    line = inspect.getsourcelines(halve)[1] + 1
    reason = f"the guard n % 2 == 0 from {__file__}:{line} fails at n=7"
    assert (fast.stats.retraces, caplog.messages) == ([reason], [f"tracing halve again: {reason}"])


def test_each_kind_of_guard_leads_to_a_new_trace():
    layer = nn.Dropout(1.0)

    def model(x, k=1):
        return layer(x) * k + torch.is_grad_enabled()

    def traces_after(*args, **kwargs):
        torch.testing.assert_close(fast(*args, **kwargs), model(*args, **kwargs))
        return fast.stats.traces

    fast = ss.jit(model)
    assert [traces_after(R(3)), traces_after(x=R(1), k=1), traces_after(R(3), 2)] == [1, 1, 2]
    assert [traces_after(R(3).double()), traces_after(R(3, 3))] == [3, 4]
    assert traces_after(R(3, device="meta")) == 5
    with torch.no_grad():
        assert traces_after(R(3)) == 6
    layer.eval()
    assert traces_after(R(3)) == 7
    layer.train()
    assert traces_after(R(8)) == 7


def test_tracing_stops_at_the_limit():
    fast = ss.jit(lambda x: x * int(x.shape[0]), shapes="n", max_traces=2)
    fast(R(1)), fast(R(2))
    with pytest.raises(ss.LimitError, match=r"2 times.*n == 2.*max_traces"):
        fast(R(3))
    assert fast(torch.ones(2)).tolist() == [2, 2]
    assert fast.stats.traces == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_whether_written_inputs_overlap_is_guarded(backend):
    def model(a, b):
        a.add_(1)
        return a + b

    def parts(first, second):
        return lambda R: ((base := R(12))[first : first + 4], base[second : second + 4])

    fast = ss.jit(model, backend=backend)
    for make in (lambda R: (R(4), R(4)), parts(0, 4), parts(0, 2), parts(5, 4), parts(8, 1)):
        assert_acts_alike(fast, model, make)
    assert (fast.stats.traces, len(fast.stats.fallbacks)) == (2, 1)
    assert_acts_alike(fast, model, lambda R: (R(4),) * 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_training_matches_eager(backend):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout())
    twin = copy.deepcopy(model)
    fast = ss.jit(model, shapes="b, 4", backend=backend)
    for batch in (5, 9):
        x = R(batch, 4)
        for run, module in ((fast, model), (twin, twin)):
            torch.manual_seed(batch)
            run(x).square().mean().backward()
            torch.optim.SGD(module.parameters(), 0.1).step()
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert (fast.stats.traces, fast.stats.fallbacks) == (1, [])
    assert fast.stats.compiles == (backend == "inductor")


def test_inductor_compiles_again_for_its_own_guards_without_a_trace():
    def model(x, mask):
        return (x * x.shape[1] ** -0.5 + mask).sum(0)

    fast = ss.jit(model, shapes=("b, n", "n"), backend="inductor")
    compiles = []
    for x in (R(3, 3), R(4, 7), R(1, 5), R(6, 2), R(1, 9)):
        torch.testing.assert_close(fast(x, x[0]), model(x, x[0]))
        compiles.append(fast.stats.compiles)
    assert (compiles, fast.stats.traces) == ([1, 1, 2, 2, 2], 1)


def test_a_function_as_back_end_gets_a_pure_graph_with_the_weights_as_inputs():
    layer, seen = nn.Linear(3, 2), []

    def backend(graph, examples):
        seen.append((mutating_calls(graph), [tuple(x.shape) for x in examples]))
        return lambda *inputs: [result + 100 for result in graph(*inputs)]

    fast, x = ss.jit(lambda x, unused: layer(x).relu_(), backend=backend), R(5, 3)
    torch.testing.assert_close(fast(x, R(1)), layer(x).relu() + 100)
    assert seen == [([], [(5, 3), (2, 3), (2,)])]


@pytest.mark.parametrize("backend", BACKENDS)
def test_tied_weights_and_a_cache_that_is_written_at_a_position(backend):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
            self.head.weight = self.embed.weight
            self.register_buffer("cache", torch.zeros(16, 4))

        def forward(self, ids, position):
            self.cache[position : position + ids.shape[0]] = self.embed(ids)
            return self.head(self.cache[: position + ids.shape[0]])

    model = Decoder().requires_grad_(False)
    twin = copy.deepcopy(model)
    fast = ss.jit(model, shapes=("n", "p"), assume=["p >= 0", "p + n <= 16"], backend=backend)
    for ids, position in (([1, 2, 3], 0), ([4, 0], 3), ([2, 2], 5)):
        torch.testing.assert_close(*[f(torch.tensor(ids), position) for f in (fast, twin)])
        torch.testing.assert_close(model.cache, twin.cache)
    assert (fast.stats.traces, fast.stats.fallbacks) == (1, [])


def test_functionalization_runs_no_shape_rule():
    calls = []

    @torch.library.custom_op("test_jit::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(lambda x: calls.append(1) or torch.empty_like(x))
    fast = ss.jit(lambda x: double(x)[1:].add_(1))
    assert fast(torch.ones(3)).tolist() == [3, 3]
    assert (calls, fast.stats.fallbacks) == ([1], [])


def test_it_decorates_functions_and_methods_and_nests():
    class Scale:
        factor = 3

        @ss.jit(shapes={"x": "n"})
        def apply(self, x):
            """Scales."""
            return inner(x) * self.factor

    inner = ss.jit(torch.neg)
    assert Scale().apply(torch.ones(2)).tolist() == [-3, -3]
    assert (Scale.apply.__doc__, inner.stats.traces) == ("Scales.", 0)


def test_threads_share_one_trace():
    fast = ss.jit(halve, shapes="n")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: fast(torch.ones(2 * n)).shape[0], range(1, 30)))
    assert (results, fast.stats.traces) == (list(range(1, 30)), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "xla"}, "backend must be"),
        ({"backend": lambda graph, examples: None}, "must return a callable"),
        ({"max_traces": 0}, "positive"),
        ({"strict_cache": True}, "needs a cache_dir"),
        ({"cache_dir": __file__}, "is a file"),
        ({"cache_dir": 3}, "must be a path"),
        ({"shapes": 3}, "shapes must be"),
        ({"shapes": "n, m"}, "1 dimension"),
        ({"shapes": "n", "assume": ["n <= 2"]}, "n <= 2"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(ss.SymshapeError, match=message):
        ss.jit(halve, **options)(R(3))
