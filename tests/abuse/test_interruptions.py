"""A killed process spoils no file, an interrupted call leaves torch alone, and nothing leaks."""

import contextlib
import gc
import inspect
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import z3

import symshape as ss
from symshape.files.atomic import replacing
from symshape.ledger.ledger import Ledger
from symshape.tracer.fakes.functions import run_in
from symshape.tracer.fakes.mode import FakeMode

torch = pytest.importorskip("torch")

# Each child is killed as it makes its n-th call to write, sync or rename, for n = 0, 1, 2...
KILLED_WHILE_WRITING = """
import os, signal, sys, torch, symshape as ss

folder = sys.argv[1]
x = torch.ones(3)

def state(factor):
    env = ss.ShapeEnv()
    env.symbol("n", factor)
    return env, ss.trace(lambda x: x * factor, (x,))

def cached():
    fast = ss.jit(lambda x: x + 1, backend="eager", cache_dir=folder + "/cache")
    assert fast(x).tolist() == [2, 2, 2]

def save(env, trace):
    env.save(folder + "/env"), trace.save(folder + "/trace")

def die_at(left):
    def watch(frame, event, function):
        nonlocal left
        if event == "c_call" and function.__name__ in ("write", "fsync", "replace", "remove"):
            left -= 1
            if left < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(watch)

old, new, seen = state(2), state(5), set()
cached()
for calls in range(999):
    save(*old)
    for name in os.listdir(folder + "/cache"):
        os.remove(f"{folder}/cache/{name}")
    if not (child := os.fork()):
        die_at(calls), save(*new), cached(), os._exit(0)
    status = os.waitpid(child, 0)[1]
    hint = ss.ShapeEnv.load(folder + "/env").symbols["n"].hint
    seen.add((hint, int(ss.load(folder + "/trace")(x)[0])))
    cached()
    if not os.WIFSIGNALED(status):
        break
print(status, sorted(seen), sorted(os.listdir(folder)))
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_a_process_killed_while_it_writes_leaves_the_old_file_or_the_new(tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.stdout.strip() == "0 [(2, 2), (5, 2), (5, 5)] ['cache', 'env', 'trace']", (
        done.stderr
    )


FORKED_WHILE_PARSING = """
import ast, os, signal, threading, time
import symshape as ss

ss.ShapeEnv().parse("1 + 1")
parse, entered = ast.parse, threading.Event()

def slowly(*args, **kwargs):
    if not entered.is_set():
        entered.set(), time.sleep(0.3)
    return parse(*args, **kwargs)

ast.parse = slowly
threading.Thread(target=ss.ShapeEnv().parse, args=["2 + 2"]).start()
entered.wait()
if not (child := os.fork()):
    signal.alarm(20)
    os._exit(int(ss.ShapeEnv().parse("3 + 4")))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_parse_though_another_thread_did_at_the_fork():
    command = [sys.executable, "-c", FORKED_WHILE_PARSING]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.stdout.strip() == "7", done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs file locks")
def test_a_save_removes_only_the_drafts_that_nobody_writes(tmp_path):
    abandoned, link, pipe = (tmp_path / f".symshape-{digit * 16}.tmp" for digit in "012")
    others = [tmp_path / name for name in ("notes.tmp", ".symshape-notes.tmp")]
    for path in (abandoned, *others):
        path.write_text("text")
    link.symlink_to(others[0]), os.mkfifo(pipe)
    with replacing(tmp_path / "slow") as file:
        file.write(b"whole")
        ss.ShapeEnv().save(tmp_path / "env")
    assert (tmp_path / "slow").read_text() == "whole"
    assert {*tmp_path.iterdir()} == {link, pipe, *others, tmp_path / "slow", tmp_path / "env"}


def test_a_save_outlasts_another_that_comes_before_it_has_its_lock(tmp_path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")

    def late(*args):
        monkeypatch.undo()
        ss.ShapeEnv().save(tmp_path / "second")
        fcntl.flock(*args)

    monkeypatch.setattr(fcntl, "flock", late)
    ss.ShapeEnv().save(tmp_path / "first")
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def state_of_torch():
    """Modes, flags, and every function that the torch modules and their classes now hold."""
    functions = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("torch", "builtins", "math") and module is not None:
            for key, value in list(vars(module).items()):
                members = vars(value).items() if issubclass(type(value), type) else ()
                for path, member in [(None, value), *members]:
                    if callable(member) or type(member) in (staticmethod, classmethod, property):
                        functions[name, key, path] = id(member)
    return functions | {
        "dispatch modes": torch._C._len_torch_dispatch_stack(),
        "function modes": torch._C._len_torch_function_stack(),
        "included keys": str(torch._C._dispatch_tls_local_include_set()),
        "excluded keys": str(torch._C._dispatch_tls_local_exclude_set()),
        "grad": torch.is_grad_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "compiling": torch.compiler.is_compiling(),
        "module hooks": len(torch.nn.modules.module._global_forward_pre_hooks),
    }


def assert_unchanged(before):
    after = state_of_torch()
    assert [key for key, value in before.items() if after.get(key) != value] == []


class Failing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.error = torch.nn.Linear(2, 2), None

    def forward(self, x):
        with torch.no_grad(), torch.autocast("cpu"):
            x = self.layer(x)
            if self.error:
                raise self.error
        return x[: x.shape[0] // 2]


def traced(model):
    ss.trace(model, (torch.ones(4, 2),), shapes=("n, 2",))


def exported(model):
    with ss.assist():
        torch.export.export(model, (torch.ones(4, 2),))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("run", [traced, exported])
def test_an_error_in_the_model_leaves_torch_as_it_was(run, error):
    model = Failing()
    run(model)
    before, weight, model.error = state_of_torch(), model.layer.weight, error
    with pytest.raises(error):
        run(model)
    assert_unchanged(before)
    assert model.layer.weight is weight


def test_ctrl_c_in_any_operator_of_a_trace_leaves_torch_as_it_was():
    model = Failing()
    traced(model)
    before, inside = state_of_torch(), Failing.forward.__code__

    def interrupt_at(count):
        calls = itertools.count()

        def watch(frame, event, _):
            if frame.f_code.co_flags & inspect.CO_GENERATOR:
                return  # it may be closing, and Python would then ignore the interrupt
            ours = frame.f_globals.get("__name__", "").startswith("symshape")
            while ours and frame and frame.f_code is not inside:
                frame = frame.f_back
            if ours and frame and event == "call" and next(calls) == count:
                raise KeyboardInterrupt

        sys.setprofile(watch)

    for count in itertools.count(0, 131):
        with contextlib.suppress(KeyboardInterrupt):
            interrupt_at(count)
            try:
                traced(model)
            finally:
                sys.setprofile(None)
            break
    assert count > 1000
    assert_unchanged(before)
    assert type(model(torch.ones(4, 2))) is torch.Tensor


class Counting(torch.nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += len(x)
        return super().forward(x)


@pytest.fixture
def usual_ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def test_ctrl_c_arrives_though_the_model_swallows_it(usual_ctrl_c):
    def model(x):
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        return x + 1

    with pytest.raises(KeyboardInterrupt):
        ss.jit(model)(torch.ones(2))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_call_leaves_no_hook_and_no_change(usual_ctrl_c):
    """Also while the hooks are put in or taken out."""

    def state():
        modes = torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()
        hooks = (
            vars(torch.nn.Module),
            vars(torch.autograd.Function.__base__),
        )
        tables = [dict(table) for table in (*hooks, vars(model), vars(Counting))]
        keys = str(torch._C._dispatch_tls_local_exclude_set())
        in_mode = torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        return modes, tables, keys, in_mode, type(torch), "len" in globals()

    def watch(frame, event, _):
        if event in ("call", "return") and next(events) == count:
            signal.raise_signal(signal.SIGINT)

    model = Counting(2, 2)
    traced(model)
    before = state()
    for count in itertools.count(0, 97):
        events = itertools.count()
        with contextlib.suppress(KeyboardInterrupt):
            try:
                sys.setprofile(watch)
                traced(model)
            finally:
                sys.setprofile(None)
            assert next(events) <= count, "the interrupt was lost"
            break
        assert state() == before, count
    assert count > 1000


def test_ctrl_c_in_the_solver_is_no_unknown_answer(monkeypatch, usual_ctrl_c):
    def interrupted(solver, *args):
        signal.raise_signal(signal.SIGINT)
        return check(solver, *args)

    env, check = ss.ShapeEnv(), z3.Solver.check
    a, b, c = (env.symbol(name, None, 1) for name in "abc")
    monkeypatch.setattr(z3.Solver, "check", interrupted)
    with pytest.raises(KeyboardInterrupt):
        env.prove(a**3 + b**3 != c**3)


def test_a_thousand_traces_do_not_grow_the_process():
    model = torch.nn.Linear(2, 2)

    def footprint_after(sizes):
        for size in sizes:
            trace = ss.trace(lambda x, k=size: model(x)[:k] * k, (torch.ones(size, 2),))
            trace(torch.ones(size, 2))
        while gc.collect():  # what a finalizer holds goes only in the next pass
            pass
        sys._clear_type_cache()  # it keeps up to 4,096 names alive
        return sys.getallocatedblocks()

    # Python 3.10 gives a function a cache once it has run 1,024 times.
    warm = 200 if sys.version_info >= (3, 11) else 2000
    early, late = footprint_after(range(2, warm)), footprint_after(range(warm, warm + 802))
    assert late - early < 800  # less than one object for each trace


def test_work_on_fake_tensors_leaves_its_mode_wherever_ctrl_c_arrives():
    def watch(frame, event, _):
        if event in ("call", "return") and next(events) == count:
            raise KeyboardInterrupt

    mode, keys = FakeMode(Ledger()), str(torch._C._dispatch_tls_local_exclude_set())
    for count in itertools.count():
        events = itertools.count()
        try:
            sys.setprofile(watch)
            run_in(mode, list)
            break
        except KeyboardInterrupt:
            assert str(torch._C._dispatch_tls_local_exclude_set()) == keys, count
            assert not torch._C._len_torch_dispatch_stack(), count
            assert not torch.utils._python_dispatch.is_in_torch_dispatch_mode(), count
        finally:
            sys.setprofile(None)
    assert count > 10
