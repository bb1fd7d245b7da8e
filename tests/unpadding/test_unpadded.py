"""What `unpadded` takes, gives and refuses."""

import copy
import dataclasses
import pickle
import types

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import symshape as ss
from symshape.nested import NestedTensor, nested_tensor
from tests.unpadding.oracle import assert_like_the_loop, assert_packed

R = torch.randn


def rows(*lengths, width=4):
    return [R(n, width) for n in lengths]


def test_results_are_jagged_where_a_size_varies():
    def model(x):
        return {"all": x, "more": F.pad(x, (0, 0, 1, 0)), "mean": x.mean(1), "loss": x.sum()}, (
            x.shape[1],
            "text",
            x @ x.mT,
            x[0].t(),
        )

    for lengths in [(2, 5, 3), (3, 3), (1,)]:
        found, (counts, text, square, flipped) = ss.unpadded(model)(nested_tensor(rows(*lengths)))
        count = len(lengths)
        assert found["more"].lengths().tolist() == [n + 1 for n in lengths]
        assert type(found["all"]) is NestedTensor and type(found["mean"]) is torch.Tensor
        assert (found["mean"].shape, found["loss"].shape) == ((count, 4), (count,))
        assert (counts.tolist(), text) == (list(lengths), "text")
        assert [row.shape for row in square.unbind()] == [(n, n) for n in lengths]
        assert [row.shape for row in flipped.unbind()] == [(4, n) for n in lengths]


@dataclasses.dataclass
class Example:
    x: torch.Tensor
    label: torch.Tensor


def test_containers_keywords_and_shared_arguments():
    def model(example, table, *, others, scale):
        logits = (example.x.mean(1) + others[0]["y"].amax(1)) @ table * scale
        return F.cross_entropy(logits, example.label)

    xs, ys, labels, table = rows(2, 5, 2), rows(3, 1, 4), torch.tensor([0, 2, 1]), R(4, 3)
    fast = ss.unpadded(model)
    for scale in (1.0, 2.0):
        example = Example(nested_tensor(xs), ss.by_row(labels))
        actual = fast(example, table, others=[{"y": nested_tensor(ys)}], scale=scale)
        expected = [
            model(Example(x[None], label[None]), table, others=[{"y": y[None]}], scale=scale)
            for x, y, label in zip(xs, ys, labels, strict=True)
        ]
        torch.testing.assert_close(actual, torch.stack(expected))
    assert not fast.stats.looped_rows


def test_other_layouts_of_the_batch():
    xs, model = rows(2, 5), nn.Conv1d(4, 3, 2)
    theirs = torch.nested.nested_tensor(xs, layout=torch.jagged).transpose(1, 2)
    for batch in (nested_tensor(xs).transpose(1, 2), theirs, ss.by_row([x.t() for x in xs])):
        for actual, x in zip(ss.unpadded(model)(batch).unbind(), xs, strict=True):
            torch.testing.assert_close(actual, model(x.t()))


def test_new_lengths_need_no_new_trace():
    model = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
    fast = ss.unpadded(model)
    for lengths in [(4, 4), (2, 9, 3), (30,), (5, 6, 5, 6)]:
        assert assert_packed(model, rows(*lengths), fast=fast).traces == 1


def test_a_change_to_the_model_is_seen():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    fast = ss.unpadded(model)
    assert_packed(model, rows(2, 3), fast=fast)
    model[1], model[0].weight = nn.Tanh(), nn.Parameter(R(4, 4))
    assert_packed(model, rows(2, 3), fast=fast)


def test_each_row_draws_its_own_random_numbers():
    def model(x):
        return F.dropout(torch.ones(x.shape[1], 64)), x.sum(1) * 0 + torch.rand(())

    kept, noise = ss.unpadded(model)(nested_tensor(rows(3, 3, 3)))
    assert not kept[0].equal(kept[1]) and set(kept.values().unique().tolist()) == {0, 2}
    assert len(noise[:, 0].unique()) == 3


def test_sizes_that_depend_on_data():
    assert_packed(lambda x: x[x[..., 0] > 0].cumsum(0) * (x > 0).sum().item(), rows(6, 9, 6))


def branches_on_data(x):
    return x * 2 if x.sum() > 0 else x[:, 1:]


def loops(x):
    return sum(x[:, i] * i for i in range(x.shape[1]))


def strided(x):
    return (x * 2).as_strided((1, x.shape[1]), (1, 4))


@pytest.mark.parametrize(
    ("model", "reason"),
    [(branches_on_data, "DataDependentError"), (loops, "fixes a size"), (strided, "strides")],
)
def test_what_cannot_be_traced_runs_in_a_loop(model, reason):
    stats = assert_like_the_loop(model, rows(3, 5, 2))
    assert stats.looped_rows == 3 and reason in stats.fallbacks[0]


def test_python_state_sees_each_row():
    seen = []
    assert_like_the_loop(lambda x: seen.append(x.shape[1]) or x + 1, rows(3, 5))
    assert seen == [3, 5, 3, 5]


def test_state_that_settles_loops_once():
    class Lazy(nn.Module):
        scale = None

        def forward(self, x):
            if self.scale is None:
                self.scale = 2
            return x * self.scale

    fast = ss.unpadded(Lazy())
    for _ in range(3):
        assert fast(nested_tensor([[1, 2], [3]])).tolist() == [[2, 4], [6]]
    assert (fast.stats.looped_rows, fast.stats.packed_rows) == (2, 4)


def test_an_empty_row():
    stats = assert_like_the_loop(nn.Linear(4, 2), rows(3, 0, 2))
    assert (stats.packed_rows, stats.looped_rows) == (2, 1)


def test_a_row_that_fails_is_named_and_does_no_harm():
    conv, table = ss.unpadded(nn.Conv1d(4, 4, 3)), ss.unpadded(nn.Embedding(5, 2))
    for lengths in [(2, 2), (5, 2, 4)]:
        with pytest.raises(RuntimeError, match=rf"row {lengths.index(2)} .input of .1, 4, 2"):
            conv(nested_tensor(rows(*lengths)).mT)
    conv(nested_tensor(rows(5, 4)).mT)
    assert conv.stats.looped_rows == 0
    with pytest.raises(IndexError, match="for row 2"):
        table(nested_tensor([[1, 2], [3], [4, 9, 0]]))


class Untraceable(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x) if x.sum() < 1e9 else x


class Replacing(nn.BatchNorm1d):
    def forward(self, x):
        if self.training:
            self.running_mean = 0.9 * self.running_mean + x.mean((0, 2))
        return x - self.running_mean[:, None]


def test_a_change_to_a_container_is_refused():
    def model(batch, log):
        log.items.append(batch["x"].sum())
        batch["y"] = batch["x"] * len(log.items)
        return batch["y"]

    log = types.SimpleNamespace(items=[])
    with pytest.raises(ss.UnsupportedError, match=r"changes a (dict|list) in its arguments"):
        ss.unpadded(model)({"x": nested_tensor(rows(2, 3))}, log)
    assert log.items == []


def test_a_loop_gives_the_form_that_it_has_learnt():
    fast = ss.unpadded(lambda x: (x.mean(1), x * 2, x.shape) if x.sum() < 1e9 else None)
    for lengths in [(3, 5), (4,)]:
        mean, double, shape = fast(nested_tensor(rows(*lengths), jagged_dim=1))
        assert type(mean) is torch.Tensor and double.shape[2] == shape[2] == 4


def test_dropout_in_attention_keeps_rows_apart():
    def model(x):
        return F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.5)[0]

    found = ss.unpadded(model)(nested_tensor([torch.zeros(3, 4), torch.ones(400, 4)]))
    assert not found[0].any() and found[1].std() > 0 and abs(found[1].mean() - 1) < 0.05


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, Untraceable, Replacing])
def test_updating_statistics_is_refused(kind):
    model, batch = kind(4), nested_tensor(rows(3, 5)).mT
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ss.UnsupportedError, match=r"no meaning row by row.*eval\(\)"):
        ss.unpadded(model)(batch)
    torch.testing.assert_close(model.state_dict(), before)
    assert ss.unpadded(model.eval())(batch).lengths().tolist() == [3, 5]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda f: f(nested_tensor(rows(2, 3)), ss.by_row(R(3))),
            ss.InputError,
            "x has 2, y has 3",
        ),
        (lambda f: f(ss.by_row([1, "a"])), ss.InputError, "row 1 is str"),
        (lambda f: f(ss.by_row([])), ss.InputError, "no rows"),
        (lambda f: f(nested_tensor(rows(1, 3))), ss.UnsupportedError, "rows 0 and 1.*ranks"),
    ],
)
def test_clear_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ss.unpadded(lambda x, y=None: x.squeeze()))


def test_it_stands_in_for_the_module():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    fast, batch = ss.unpadded(model), nested_tensor(rows(2, 3))
    assert isinstance(fast, nn.Module) and fast.state_dict().keys() == model.state_dict().keys()
    before, optimizer = model[0].bias.clone(), torch.optim.SGD(fast.parameters(), 1.0)
    fast.eval()(batch).sum().backward()
    optimizer.step()
    torch.testing.assert_close(model[0].bias, before - 5)
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), fast.forward):
        torch.testing.assert_close(other(batch).values(), fast(batch).values())
    assert fast(dense := R(2, 4)).equal(model(dense))


def test_autocast():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    fast = ss.unpadded(model)
    assert_packed(model, rows(2, 3), fast=fast)
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(nested_tensor(rows(2, 3))).dtype == torch.bfloat16
        assert_packed(model, rows(2, 3), fast=fast, tolerance=0.05)


def test_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = nn.Linear(4, 2)
        parallel = nn.parallel.DistributedDataParallel(fast := ss.unpadded(model))
        for lengths in [(2, 3), (1, 6, 2)]:
            model.zero_grad()
            parallel(nested_tensor(rows(*lengths))).sum().backward()
            assert model.bias.grad.tolist() == [sum(lengths)] * 2
        assert fast.stats.packed_rows == 5
        with pytest.raises(ss.InputError, match="other way round"):
            ss.unpadded(parallel)
    finally:
        torch.distributed.destroy_process_group()


WEIGHT, TABLE = R(4, 4, generator=torch.Generator().manual_seed(0)), torch.linspace(0, 1, 4000)


def written(x, y):
    x = x.clone()
    x[:, 0] += y.sum(1)
    x.mT[:, 1].mul_(2)
    return x


# Each takes and gives tensors of the shape (1, some length, 4).
STEPS = [
    lambda x, y: F.linear(x, WEIGHT).tanh(),
    lambda x, y: x - x.mean(1, keepdim=True),
    lambda x, y: x.softmax(1) + x.softmax(2),
    lambda x, y: x + TABLE[: x.shape[1], None],
    lambda x, y: x * torch.arange(x.shape[1])[:, None] / y.shape[1],
    lambda x, y: torch.cat([WEIGHT[None, :1], x], 1),
    lambda x, y: torch.cat([x, y], 1),
    lambda x, y: x[:, ::2],
    lambda x, y: x[:, -1:] * y,
    lambda x, y: x.cumsum(1).flip(1),
    lambda x, y: x.mT.reshape(1, -1, 4),
    lambda x, y: x.reshape(1, -1, 2).repeat(1, 1, 2),
    lambda x, y: x.view(-1, 4).t().contiguous().t()[None] if x.is_contiguous() else x,
    lambda x, y: (x @ y.mT).softmax(-1) @ y,
    lambda x, y: F.scaled_dot_product_attention(x[None], y[None], y[None], is_causal=True)[0],
    lambda x, y: torch.einsum("bnd,de->bne", x, WEIGHT) + torch.einsum("bnd,bnd->b", y, y) / 9,
    lambda x, y: F.conv1d(x.mT, WEIGHT[:, :, None].expand(4, 4, 3), padding=1, stride=2).mT,
    lambda x, y: F.layer_norm(x, (4,)) + F.group_norm(F.pad(x.mT, (1, 1)), 2).mT[:, 1:-1],
    lambda x, y: torch.stack(x.unbind(2)[::-1], 2),
    lambda x, y: x.sort(1).values + x.topk(2).values.sum(2, True),
    lambda x, y: x.sum(1, True).expand_as(y) + y.new_ones(4),
    lambda x, y: x if x.shape[1] % 2 else x.roll(1, 1),
    lambda x, y: (WEIGHT @ x.mT).mT.index_select(2, torch.tensor([1, 0, 3, 3])),
    written,
]
lengths = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3)), min_size=1, max_size=5)


@settings(max_examples=settings().max_examples // 4)
@given(st.lists(st.tuples(st.sampled_from(range(len(STEPS))), st.booleans()), max_size=6), lengths)
def test_random_programs_equal_the_loop(steps, lengths):
    def model(x, y):
        for step, swaps in steps:
            x = STEPS[step](x, y)
            x, y = (y, x) if swaps else (x, y)
        return x, y.sum(1)

    torch.manual_seed(0)
    columns = [rows(*column) for column in zip(*lengths, strict=True)]
    stats = assert_like_the_loop(model, *columns, tolerance=2e-3)
    assert all("strides" in reason for reason in stats.fallbacks)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_next_to_no_dropout_is_attention(causal):
    def model(x, y):
        keys = y[None]
        return F.scaled_dot_product_attention(x[None], keys, keys, None, 1e-9, causal, scale=0.3)[0]

    assert_packed(model, rows(3, 5, 3), rows(4, 2, 4))
