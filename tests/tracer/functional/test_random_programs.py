"""Random programs of views and writes act under `jit` as they do in eager."""

import random
from contextlib import nullcontext

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import symshape as ss
from tests.tracer.oracle import assert_acts_alike, mutating_calls, observe
from tests.tracer.verifier import verifying_backend


def dim(x, k):
    return k % x.dim()


def last_window(x, k):
    return x.narrow(dim(x, k), -1, 1)


VIEWS = [
    lambda x, k: x[1:],
    lambda x, k: x[..., ::2],
    lambda x, k: x[..., : -(k % 2) - 1],
    lambda x, k: x.select(dim(x, k), -(k % 2)),
    lambda x, k: x.transpose(0, dim(x, k)),
    lambda x, k: x.permute(*range(1, x.dim()), 0),
    lambda x, k: x.movedim(dim(x, k), -1),
    lambda x, k: x.unsqueeze(dim(x, k)),
    lambda x, k: x.squeeze(dim(x, k)),
    lambda x, k: x.view(-1),
    lambda x, k: x.reshape(x.shape[-1], -1),
    lambda x, k: x.flatten(dim(x, k)),
    lambda x, k: x.contiguous(),
    lambda x, k: x.diagonal(k % 3 - 1),
    lambda x, k: x.chunk(2, dim(x, k))[-(k % 2)],
    lambda x, k: x.unbind(dim(x, k))[-1],
    lambda x, k: x.expand(2, *x.shape)[k % 2],
    lambda x, k: x.unfold(dim(x, k), 2, 2),
    lambda x, k: x.as_strided((2,), (1 + k % 2,)),
    # torch defines no gradient for the memory beside a tensor.
    lambda x, k: x.detach().as_strided((2,), (2,), k % 3),
    lambda x, k: x.detach(),
    last_window,
]
VALUES = [lambda x, k: x * 2, lambda x, k: x.clone(), lambda x, k: x.sum(dim(x, k), True) + x]
RESTRIDES = [lambda x, k: x.unsqueeze_(dim(x, k)), lambda x, k: x.transpose_(0, dim(x, k))]
WRITES = [
    lambda x, y: x.add_(1),
    lambda x, y: x.mul_(-2),
    lambda x, y: x.add_(y.sum()),
    lambda x, y: x.copy_(y.sum()),
    lambda x, y: x.copy_(x.flip(0)),
    lambda x, y: x.zero_(),
    lambda x, y: x.masked_fill_(x > 0, 3),
    lambda x, y: x.index_fill_(0, torch.tensor([0]), 5),
    lambda x, y: x.cumsum_(0),
    lambda x, y: torch.neg(x.clone(), out=x),
]
KINDS = ["view"] * 5 + ["write"] * 4 + ["value"] * 2 + ["hidden write", "restride"]


def run_step(tensors, kind, choice, back, k):
    x, y = tensors[-1 - back % len(tensors)], tensors[k % len(tensors)]
    if kind.endswith("write"):
        with torch.no_grad() if kind == "hidden write" else nullcontext():
            WRITES[choice % len(WRITES)](x, y)
    else:
        table = {"view": VIEWS, "value": VALUES, "restride": RESTRIDES}[kind]
        tensors.append(table[choice % len(table)](x, k))


def program_of(steps, returned):
    def program(*tensors):
        tensors = list(tensors)
        for step in steps:
            run_step(tensors, *step)
        return [tensor for i, tensor in enumerate(tensors[::-1]) if returned >> i & 1]

    return program


def maker(form, rows, columns, grad):
    def make(R):
        base = R(2 * rows + 2, columns, grad=grad) * 1
        first = [base[:rows].clone(), base[1 : rows + 1], base[:rows].t(), base[::2, 1:]][form % 4]
        return first, [R(columns), base[-1], R(rows, 2, grad=grad) * 1][form // 4 % 3]

    return make


def runs(program, make):
    try:
        observe(program, make)
    except (RuntimeError, IndexError, ZeroDivisionError):
        return False
    return True


def check_program(seed, backend):
    """Steps that eager rejects are left out. Gives the stats, or None if tracing refuses."""
    rng = random.Random(seed)
    form, grad, returned = rng.randrange(16), rng.random() < 0.3, rng.getrandbits(12) | 1
    makers = [maker(form, 4, 4, grad), maker(form, rng.randint(1, 5), rng.randint(2, 6), grad)]
    makers.append(maker(rng.randrange(16), 4, 4, rng.random() < 0.3))
    steps = []
    for _ in range(rng.randint(2, 12)):
        step = (
            rng.choice(KINDS),
            rng.randrange(1000),
            rng.choice([0, 0, 1, 2, 3]),
            rng.randrange(6),
        )
        if runs(program_of([*steps, step], returned), makers[0]):
            steps.append(step)
    program = program_of(steps, returned)
    fast = ss.jit(program, backend=backend)
    for make in makers if backend != "inductor" else makers[:1]:
        try:
            if runs(program, make):
                assert_acts_alike(fast, program, make, layouts=False)
        except ss.UnsupportedError as error:
            assert "may be the same object as another" in str(error)
            return None
    return fast.stats


def pure(graph, examples):
    assert mutating_calls(graph) == []
    return verifying_backend(graph, examples)


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 2**32))
def test_a_random_program_acts_as_in_eager(seed):
    check_program(seed, pure)


def test_most_random_programs_become_pure_graphs():
    stats = [check_program(seed, "eager") for seed in range(20)]
    assert sum(bool(s and not s.fallbacks) for s in stats) >= 14


def test_random_programs_on_inductor():
    stats = [check_program(seed, "inductor") for seed in range(4)]
    assert sum(s.compiles for s in stats if s) >= 2
