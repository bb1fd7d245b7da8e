"""Programs that write through views. Each runs on a jagged tensor, and on each row by itself."""

import pickle
import weakref

import pytest
import torch
import torch.utils.checkpoint
from torch._dynamo.testing import CompileCounterWithBackend

import symshape as ss
from symshape import nested
from tests.nested.oracle import assert_rows, assert_same_gradients, check, jagged, random_rows


def write_to_a_view(x, y):
    x[..., :2].mul_(y[..., 2:].clone())
    return x


def write_to_the_base(x, y):
    view = x.mT[:, 1:]
    x += y.sin()
    return view


def write_to_a_sibling(x, y):
    first, second = x[..., :3], x.unsqueeze(1)[..., 1:]
    first.mul_(3).add_(y[..., 1:])
    return second


def augmented_assignment(x, y):
    x[..., 1] += y[..., 0]
    x[:, 1:] *= 2
    x[:, 0] -= y[:, -1]
    return x


def write_to_a_ragged_slice(x, y):
    x[:, 1:][..., 2:].sub_(y[:, :-1, :2])
    x[:, ::2, 0].mul_(2)
    return x


def write_under_a_ragged_slice(x, y):
    later = x.mT[..., 1:]
    every_other = later[..., ::2].mT
    x += y.sin()
    x[:, -1:].mul_(3)
    return torch.cat([later.mT, every_other], 1)


PROGRAMS = [
    write_to_a_view,
    write_to_the_base,
    write_to_a_sibling,
    augmented_assignment,
    write_to_a_ragged_slice,
    write_under_a_ragged_slice,
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("start", [torch.clone, lambda x: x.detach().clone()])
def test_equals_the_loop(program, start):
    xs, ys = random_rows([3, 1, 4], 4), random_rows([3, 1, 4], 4)
    expected = [program(start(x[None]), y[None])[0] for x, y in zip(xs, ys, strict=True)]
    for x in (start(jagged(xs)), jagged([start(x) for x in xs])):
        found = program(x, jagged(ys))
        assert_rows(found, expected)
    assert_same_gradients(found.unbind(), expected, xs + ys)


@pytest.mark.parametrize("program", PROGRAMS[:3])
def test_compiled(program):
    xs, ys = random_rows([3, 1, 4], 4), random_rows([3, 1, 4], 4)
    expected = [program(x[None] * 1, y[None])[0] for x, y in zip(xs, ys, strict=True)]
    compiled = torch.compile(lambda x, y: program(x * 1, y), fullgraph=True, backend="aot_eager")
    found = compiled(jagged(xs), jagged(ys))
    assert_rows(found, expected)
    assert_same_gradients(found.unbind(), expected, xs + ys)


def test_a_write_reaches_the_dense_source_and_back():
    leaf = torch.randn(5, requires_grad=True)
    values = leaf * 1
    x = nested.nested_tensor_from_jagged(values, [0, 2, 5])
    view = x.unsqueeze(-1)
    x.mul_(2)
    values.mul_(3)
    for result in (values, x, view):
        assert torch.autograd.grad(result.sum(), leaf, retain_graph=True)[0].tolist() == [6] * 5


def test_values_taken_before_any_history_gain_it():
    x, weight = nested.nested_tensor([[1.0], [2.0, 3.0]]), torch.ones((), requires_grad=True)
    values = x.values()
    x[1].add_(weight)
    x.add_(weight)
    for result in (values, x):
        assert torch.autograd.grad(result.sum(), weight, retain_graph=True)[0] == 5


def test_a_write_that_autograd_would_miss_is_refused():
    x = jagged(random_rows([2, 3], 2)) * 1
    with pytest.raises(RuntimeError, match="modified inplace"):
        x.values().mul_(2)
    row = x[0]
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified inplace"):
        row.sum()


LOST_WRITES = [
    "x[:, 0].zero_()",
    "x[:, -1][0].add_(1)",
    "x.mT.select(2, 0).detach().add_(1)",
    "x[1:][0].add_(1)",
    "x[:, 1:].unbind()[1].add_(1)",
    "x[1:][:, 0].add_(1)",
]


@pytest.mark.parametrize("write", LOST_WRITES)
@pytest.mark.parametrize(
    "use", ["x + 1", "view.sum()", "x.add_(1)", "x.detach()", "embed(x)", "pickle.dumps(x)"]
)
def test_a_write_to_a_dense_copy_is_not_lost_in_silence(write, use):
    x = nested.nested_tensor([[[1], [2]], [[3], [4], [5]]])
    names = {"x": x, "view": x.mT, "embed": torch.nn.Embedding(9, 2), "pickle": pickle}
    eval(write, names)
    with pytest.raises(ss.UnsupportedError, match="dense selection"):
        eval(use, names)


@pytest.mark.parametrize("write", ["x[:, 0].zero_()", "x[0].add_(1)"])
def test_nor_is_it_in_a_graph(write):
    program = eval(f"lambda x: ({write}, x.sin())[1]")
    compiled = torch.compile(program, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="dense selection"):
        compiled(nested.nested_tensor([[1.0, 2.0], [3.0, 4.0, 5.0]]))


@pytest.mark.parametrize("compiled", [False, True])
def test_writes_around_dense_copies_that_lose_nothing(compiled):
    def program(x):
        x = x.clone()
        first, later = x[:, 0], x[1:]
        row = later[0]
        first.clone().zero_()
        x[:, -1] += 10
        later[0] *= 2
        x[:, 1:].flatten().clone().zero_()
        x.add_(1)
        return x, first, row

    run = torch.compile(program, fullgraph=True, backend="aot_eager") if compiled else program
    x = run(nested.nested_tensor([[1.0, 2.0], [3.0, 4.0, 5.0]]))[0]
    assert x.tolist() == [[2, 13], [7, 9, 31]]


def test_a_compiled_function_refuses_an_input_that_missed_a_write():
    x = nested.nested_tensor([[1.0, 2.0], [3.0, 4.0, 5.0]])
    compiled = torch.compile(lambda x: x.cos(), fullgraph=True, backend="aot_eager")
    compiled(x)
    x[:, 0].zero_()
    with pytest.raises(RuntimeError, match="dense selection"):
        compiled(x)


def test_a_dense_copy_is_not_kept_alive():
    x = nested.nested_tensor([[1.0, 2.0], [3.0]], requires_grad=True)
    memory = weakref.ref(x[:, 0].untyped_storage())
    assert memory() is None


def test_autograd_notices_a_write_to_a_saved_tensor():
    y = jagged(random_rows([2, 3], 2)).exp()
    y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_a_trainable_leaf_changes_only_without_grad():
    x = torch.nn.Parameter(nested.nested_tensor([[1.0], [2.0, 3.0]]))
    for target in (x, x.unsqueeze(-1), x[:, 1:]):
        with pytest.raises(ss.UnsupportedError, match="leaf"):
            target.mul_(2)
    optimizer = torch.optim.SGD([x], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        x.square().sum().backward()
        optimizer.step()
    assert x.tolist() == [[0.25], [0.5, 0.75]]


def test_hooks_and_second_derivatives():
    rows = random_rows([2, 3], 2)
    middle, seen = jagged(rows) * 2, []
    middle.register_hook(seen.append)
    (slope,) = torch.autograd.grad(middle.pow(3).sum(), middle, create_graph=True)
    assert_rows(seen[0], [12 * row**2 for row in rows])
    assert_same_gradients(slope.unbind(), [12 * row**2 for row in rows], rows)


def test_checkpointing():
    def checkpointed(function):
        return lambda *args: torch.utils.checkpoint.checkpoint(function, *args, use_reentrant=False)

    check("tel(x).softmax(1)", [3, 1, 4], checkpointed)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("loss", [lambda x, y: (x + y).sum(), lambda x, y: (x + y).exp().sum()])
def test_each_leaf_accumulates_a_gradient_of_its_own(loss, compiled):
    x, y = (nested.nested_tensor([[0.0], [0.0, 0.0]], requires_grad=True) for _ in range(2))
    if compiled:
        loss = torch.compile(loss, fullgraph=True, backend="aot_eager")
    loss(x, y).backward()
    (2 * x).sum().backward()
    assert x.grad.values().tolist() == [3, 3, 3]
    assert y.grad.values().tolist() == [1, 1, 1]


def test_accumulating_leaves_the_given_gradient_alone():
    x, given = nested.nested_tensor([[0.0], [0.0, 0.0]], requires_grad=True), torch.ones(3)
    for _ in range(2):
        x.values().backward(given)
    assert given.tolist() == [1, 1, 1]


@pytest.mark.parametrize("text", ["x.mT", "x[:, 1:]", "x[:, :-1, None]", "x.transpose(0, 1)"])
def test_contiguous_copies_where_it_would_for_a_dense_batch(text):
    x = nested.nested_tensor([torch.ones(3, 2), torch.ones(2, 2)])
    eval(text).contiguous().fill_(-100)
    assert x.eq(1).all()
    assert x.contiguous() is x


def test_assigning_data_replaces_the_values():
    x = torch.nn.Parameter(nested.nested_tensor([[1.0], [2.0, 3.0]]))
    before = x.detach().unsqueeze(-1)
    x.data = x.data * 2
    x.data -= 1
    x.square().sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([[1], [3, 5]], [[2], [6, 10]])
    assert before.values().flatten().tolist() == [1, 2, 3]
    for other in (x.double(), x[:, 1:], torch.ones(2, 2)):
        with pytest.raises(ss.UnsupportedError, match="assigning data"):
            x.data = other
    holder = torch.nn.ParameterList([x]).double()
    assert holder[0].values().dtype == holder[0].grad.values().dtype == torch.float64


SHARING = {
    "a slice": lambda x: x[..., :1],
    "detached": lambda x: x.detach(),
    "the values": lambda x: x.values()[0],
}


@pytest.mark.parametrize("share", SHARING.values(), ids=SHARING)
@pytest.mark.parametrize("compiled_before", [False, True])
def test_a_compiled_write_is_not_missed_by_another_input(share, compiled_before):
    def ones():
        return jagged([torch.ones(1, 2), torch.ones(2, 2)])

    torch.compiler.reset()
    compiled = torch.compile(lambda a, b: a.mul_(2) + b, fullgraph=True, backend="aot_eager")
    if compiled_before:
        assert compiled(ones(), share(ones())).values().unique().tolist() == [3]
    x = ones()
    assert compiled(x, share(x)).values().unique().tolist() == [4]
    assert x.values().unique().tolist() == [2]


def test_a_compiled_write_beside_weights_needs_one_graph():
    linear, frames = torch.nn.Linear(2, 2), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x: linear(x.mul_(2)), fullgraph=True, backend=frames)
    for lengths in ([2, 3, 4], [5, 2, 2, 3]):
        rows = [torch.randn(length, 2) for length in lengths]
        assert_rows(compiled(jagged(rows)), [linear(2 * row) for row in rows])
    assert frames.frame_count == 1
