"""Views, writes and storage under `jit`, against eager."""

import pytest
import torch
import torch.nn.functional as F

import symshape as ss
from tests.tracer.oracle import assert_acts_alike, mutating_calls


def detach_then_write(a):
    t = a.detach()
    a.mul_(2)
    return a, t


def views_of_the_input(a):
    return (
        a[1:],
        a.t()[-1],
        a[:, :2].unbind(1)[1],
        a.view_as(a),
        a[:, None].expand(-1, 2, -1),
        a.sin(),
    )


def views_of_a_result(a):
    y = a * 2
    first, second = y.chunk(2, 1)
    return y[1:], y.t(), y, y, first, second, y.t().contiguous(), y.reshape(-1)


def write_through_views(a):
    row = a[0]
    a[:, 1:].t().mul_(3)
    a.diagonal().zero_()
    a.narrow(0, -2, 1).add_(row.clone())
    a.detach().split([1, a.shape[1] - 1], 1)[1].sub_(1)
    return row, a.sum()


def write_to_a_result(a):
    y = a + 1
    before, flat = y * 1, y.view(-1)
    flat[::2] = 7
    y[y > 3] = -1
    y[1] = a[0]
    y.permute(1, 0).unsqueeze(0)[0, -1].clamp_(max=0)
    return before, flat[1:], y


def write_through_any_view(a):
    y = a.clone()
    y.movedim(0, 1)[0].add_(5)
    y[None].expand(3, -1, -1)[1, 0].mul_(2)
    y.unfold(1, 2, 2)[..., 1].neg_()
    return y


def reshape_that_is_a_view(a):
    y = a * 1
    y.t().reshape(-1).add_(100)
    y[1:].reshape(-1).add_(1)
    y[:, :].contiguous().mul_(2)
    return y


def views_that_lead_back(a):
    first = y = a * 1
    for step in range(3):
        y = y.t().t()[None].squeeze(0)
        y.add_(step)[0].mul_(2)
        y = y.view(-1).view(a.shape)
        y[:, 1].sub_(first[:, 0])
    shuffled = y.view(-1).view(a.shape[::-1]).t()
    shuffled[0].zero_()
    return first, y, y.contiguous(), shuffled, a.t().t().mul_(2)


def change_shapes_in_place(a):
    y = a * 2
    old = y[0]
    y.unsqueeze_(0).transpose_(1, 2).add_(1)
    a.t_()
    return y, old, a, a[0], a.sin()


def hidden_write(a):
    y = a.sin() * 1
    with torch.no_grad():
        y[0].mul_(3)
    y.detach().add_(1)
    y[1].logical_not_()  # autograd does not record this
    return y * a


def strided_reads(a):
    return a.as_strided((2, 2), (2, 1)) + 0.5, a.as_strided((2, 3), (3, 1), 1) * 2, a + 1


def strided_write(a):
    a.as_strided((2,), (3,), 1).add_(10)
    return a[1].as_strided((2,), (1,)), a * 2


def strided_result(a):
    y = a.t() * 2
    y[1:].as_strided((2,), (2,)).fill_(9)
    return y.as_strided((2, 2), (1, 1), 1), y


def other_writers(a):
    a = a.detach()
    mean, variance, out = a[0] * 0, a[0] * 0 + 1, a.new_empty(0)
    normal = F.batch_norm(a, mean, variance, training=True)
    torch.add(a, 1, out=out)
    halves = [a * 1, a * 2]
    torch._foreach_mul_(halves, 2)
    return normal, mean, variance, out, halves, a.long().lt_(2), (a * 1).uniform_()


def data_dependent(a):
    left, right = (a * 2).chunk(2, 1)
    kept = left[left > 0]
    kept[: kept.shape[0] // 2] += 1
    a[: (a > 99).sum().item() + 1].mul_(a.max().item())
    return kept * 2, right + kept.sum(), a[: kept.shape[0]], kept.shape[0]


PROGRAMS = [
    *(detach_then_write, views_of_the_input, views_of_a_result, write_through_views),
    *(write_to_a_result, write_through_any_view, reshape_that_is_a_view, change_shapes_in_place),
    *(hidden_write, strided_reads, strided_write, strided_result, other_writers, data_dependent),
    views_that_lead_back,
]
ARGUMENTS = {
    "plain": lambda R: (R(3, 4),),
    "larger": lambda R: (R(5, 6),),
    "offset": lambda R: (R(9, 4)[2:5],),
    "other offset": lambda R: (R(9, 4)[4:8],),
    "transposed": lambda R: (R(4, 3).t(),),
    "gaps": lambda R: (R(8, 9)[1::2, 2:6],),
    "tracked": lambda R: (R(3, 4, grad=True) * 1,),
    "tracked view": lambda R: ((R(7, 6, grad=True) * 1)[2:6],),
}
# With autograd, eager treats `as_strided` in ways that only the traced graph repeats.
NOT_PURE_IF_TRACKED = (strided_write, strided_result)


def runs_in_eager(program, make):
    try:
        program(*make(lambda *shape, grad=False: torch.ones(shape, requires_grad=grad)))
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_trace_acts_as_eager_or_refuses(program):
    for example in ("plain", "offset", "gaps", "tracked"):
        if not runs_in_eager(program, ARGUMENTS[example]):
            continue
        maker = lambda *shape, grad=False: torch.randn(shape, requires_grad=grad)  # noqa: E731
        trace = ss.trace(program, ARGUMENTS[example](maker))
        assert trace.accepts(*ARGUMENTS[example](maker))
        for make in ARGUMENTS.values():
            if runs_in_eager(program, make) and trace.accepts(*make(maker)):
                assert_acts_alike(trace, program, make)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_pure_graph_acts_as_eager(program):
    graphs = []
    fast = ss.jit(program, backend=lambda graph, examples: graphs.append(graph) or graph)
    for name, make in ARGUMENTS.items():
        if runs_in_eager(program, make):
            assert_acts_alike(fast, program, make)
            if name == "plain" or ("tracked" in name and program not in NOT_PURE_IF_TRACKED):
                assert fast.stats.fallbacks == []
            if name == "larger":
                assert fast.stats.traces == 1
            fast.stats.fallbacks.clear()
    assert [mutating_calls(graph) for graph in graphs] == [[]] * len(graphs)


@pytest.mark.parametrize("program", PROGRAMS)
def test_inductor_acts_as_eager(program):
    fast = ss.jit(program, backend="inductor")
    names = ["offset", "other offset"]
    if program in (detach_then_write, write_through_views, hidden_write):
        names = ["tracked view"]
    for name in names:
        assert_acts_alike(fast, program, ARGUMENTS[name])
    assert (fast.stats.traces, fast.stats.fallbacks) == (1, [])
    assert fast.stats.compiles
