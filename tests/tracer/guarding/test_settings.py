"""torch's settings are guarded or recorded, on any device, and other threads are left alone."""

import contextlib
import threading
import zipfile
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel

import symshape as ss
from symshape.tracer.fakes.functions import run_in
from symshape.tracer.ir.meta import Meta
from symshape.tracer.recording.recorder import Recorder
from symshape.tracer.rules import call, creation

R = torch.randn


@contextlib.contextmanager
def autocasting(device):
    """`torch.autocast` turns itself off where the device is missing."""
    torch.set_autocast_enabled(device, True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device, False)


@pytest.mark.parametrize("make", [torch.arange, lambda n: torch.linspace(0, 1, n)])
def test_the_default_device_is_guarded(make):
    fast, x = ss.jit(lambda x: make(x.shape[0])), R(3)
    assert fast(x).is_cpu
    with torch.device("meta"):
        assert fast(x).is_meta
    assert fast(x).is_cpu
    assert fast.stats.retraces == ["the default device is meta, but was cpu while tracing"]


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps", "xpu"])
def test_autocast_is_guarded_on_every_device(device):
    trace = ss.trace(torch.sin, (R(3),))
    with autocasting(device), pytest.raises(ss.GuardError, match=f"autocast on {device}"):
        trace(R(3))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: F.conv2d(x, w, padding="same"), [(1, 2, 5, 5), (2, 2, 3, 3)]),
        (lambda x, w: torch.tensordot(x, w, 1), [(2, 3), (3, 3)]),
        (lambda x, w: F.layer_norm(x @ w, [3]), [(2, 3), (3, 3)]),
        (lambda x, w: torch.einsum("ab,bc", x, w), [(2, 3), (3, 3)]),
    ],
)
def test_autocast_follows_the_policy_of_cuda(function, shapes, monkeypatch):
    cuda = torch.device("cuda:0")
    for module in (call, creation):
        monkeypatch.setattr(module, "resolved", torch.device)
    with autocasting("cuda"):
        with FakeTensorMode():
            expected = function(*[torch.empty(shape, device=cuda) for shape in shapes]).dtype
        recorder = Recorder(ss.ShapeEnv()._ledger, lambda tensor: None)
        fakes = [recorder.fake(Meta(shape, torch.float32, cuda)) for shape in shapes]
        for fake in fakes:
            fake._source = recorder.builder.placeholder("x")
        assert run_in(recorder, partial(function, *fakes)).dtype == expected


def attend(q):
    return F.scaled_dot_product_attention(q, q, q)


def attend_plainly(q):
    with sdpa_kernel(SDPBackend.MATH):
        return attend(q)


def test_the_choice_of_an_attention_kernel_is_kept(tmp_path):
    def second_derivative(function):
        (first,) = torch.autograd.grad(function(q).square().sum(), q, create_graph=True)
        return torch.autograd.grad(first.square().sum(), q)

    q = R(1, 2, 4, 8, requires_grad=True)
    ss.trace(attend_plainly, (q,)).save(tmp_path / "trace")
    fast = ss.jit(attend_plainly)
    with sdpa_kernel(SDPBackend.MATH):
        fast(q)
    for function in (fast, ss.load(tmp_path / "trace")):
        torch.testing.assert_close(second_derivative(function), second_derivative(attend_plainly))


@pytest.mark.parametrize(
    "seed", [lambda: torch.cuda.manual_seed(3), lambda: torch.cuda.seed(), lambda: torch.xpu.seed()]
)
def test_seeding_a_device_is_refused(seed):
    with pytest.raises(ss.UnsupportedError, match="seeds"):
        ss.trace(lambda x: (seed(), x)[1], (R(3),))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_trace_from_a_gpu_is_explained_but_not_run(tmp_path):
    ss.trace(nn.Conv1d(2, 2, 5), (R(2, 9),), shapes="2, n").save(tmp_path / "cpu")
    with zipfile.ZipFile(tmp_path / "cpu") as old, zipfile.ZipFile(tmp_path / "gpu", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, data.replace(b'"cpu", "dtype"', b'"cuda:0", "dtype"'))
    loaded = ss.load(tmp_path / "gpu")
    assert "n >= 5" in str(loaded.explain())
    with pytest.raises(ss.GuardError, match="cuda:0, which is not available"):
        loaded(R(2, 9))


class Waiting(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.inside, self.go, self.gain, self.losses = threading.Event(), threading.Event(), 1, []

    def forward(self, x):
        y = x * self.gain
        self.inside.set(), self.go.wait(30)
        return super().forward(y)


def test_the_work_of_another_thread_stays_and_is_seen():
    model, weights, x = Waiting(), nn.Linear(2, 2).state_dict(), R(1, 2)
    fast = ss.jit(model)
    worker = threading.Thread(target=fast, args=(x,))
    worker.start(), model.inside.wait()
    model.load_state_dict(weights, assign=True), model.eval(), model.losses.append(1)
    model.gain, compiling = 3, torch.compiler.is_compiling()
    model.go.set(), worker.join()
    assert (model.training, model.gain, model.losses, compiling) == (False, 3, [1], False)
    torch.testing.assert_close(fast(x), F.linear(3 * x, *weights.values()))


def test_threads_that_trace_at_once_leave_no_mode_flag_set():
    first, second = Waiting(), Waiting()
    workers = [threading.Thread(target=ss.trace, args=(m, (R(1, 2),))) for m in (first, second)]
    for worker, model in zip(workers, (first, second), strict=True):
        worker.start(), model.inside.wait()
    for worker, model in zip(workers, (first, second), strict=True):
        model.go.set(), worker.join()
    assert not torch.utils._python_dispatch.is_in_torch_dispatch_mode()
    assert "__getattribute__" not in vars(Waiting)


def test_a_function_that_has_run_often_is_still_seen_to_ask_for_the_grad_mode():
    def doubled_without_grad(x):
        return x if torch.is_grad_enabled() else 2 * x

    x = torch.ones(2)
    for _ in range(200):  # the interpreter now has a shortcut for the look-up
        doubled_without_grad(x)
    traced = ss.trace(doubled_without_grad, (x,))
    with torch.no_grad():
        assert not traced.accepts(x)
