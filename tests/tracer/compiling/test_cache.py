"""The disk cache of `ss.jit`."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import symshape as ss
from symshape.tracer.compiling import keys
from symshape.tracer.saving.programs import parse_program
from tests.tracer.functional.test_aliasing import ARGUMENTS, PROGRAMS, detach_then_write
from tests.tracer.oracle import assert_acts_alike

R = torch.randn
ROOT = Path(__file__).parents[3]

SCRIPT = """
import sys, torch, torch._inductor.config as config, symshape as ss
config.cpp.vec_isa_ok, config.compile_threads = False, 1
def model(a, w):
    t = a.detach()
    a.mul_(2)
    return a, t, (a * w).sin().sum()
for backend in ("eager", "inductor"):
    fast = ss.jit(model, shapes=("n", "n"), backend=backend, cache_dir=sys.argv[1] + backend,
                  strict_cache=True)
    a, w = torch.ones(int(sys.argv[2])), torch.zeros(int(sys.argv[2]), requires_grad=True)
    same, alias, total = fast(a, w)
    total.backward()
    assert same is a and alias.data_ptr() == a.data_ptr() and (a == 2).all() and (w.grad == 2).all()
    print(fast.stats.disk_hits, fast.stats.compiles, end=" ")
"""


def hits(model, directory, *arguments, **options):
    fast = ss.jit(model, cache_dir=directory, **options)
    arguments = arguments or (R(4),)
    expected = model(*[x.clone() for x in arguments])
    torch.testing.assert_close(fast(*arguments), expected)
    return fast.stats.disk_hits


def test_a_second_process_compiles_nothing(tmp_path):
    def run(size):
        command = [sys.executable, "-c", SCRIPT, tmp_path / "cache", str(size)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert [run(4), run(9)] == [["0", "0", "0", "1"], ["1", "0", "1", "0"]]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_cached_program_acts_as_eager(program, tmp_path):
    for expected in (0, 1):
        fast = ss.jit(program, cache_dir=tmp_path, strict_cache=True)
        assert_acts_alike(fast, program, ARGUMENTS["offset"])
        assert fast.stats.disk_hits == expected
        assert_acts_alike(fast, program, ARGUMENTS["gaps" if expected else "other offset"])


def test_the_guards_that_a_cached_program_needs_come_with_it(tmp_path):
    def model(x):
        x[:, :3].contiguous().add_(1)
        return x * 1

    assert [hits(model, tmp_path, R(2, n)) for n in (4, 3, 5, 3)] == [0, 0, 1, 1]
    fast = ss.jit(model, cache_dir=tmp_path)
    for columns in (5, 3):
        assert_acts_alike(fast, model, lambda R, n=columns: (R(2, n),))


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_editing_a_called_function_is_never_stale(backend, tmp_path):
    helpers = {"step": lambda x: x + 1}

    def model(x):
        return helpers["step"](x)

    assert [hits(model, tmp_path, backend=backend) for _ in range(2)] == [0, 1]
    helpers["step"] = lambda x: x + 1.5
    assert hits(model, tmp_path, backend=backend) == 0


def test_weights_and_the_code_of_a_custom_operator_are_not_in_an_entry(tmp_path):
    for scale, expected in ((2, 0), (3, 1)):
        layer = torch.nn.Linear(4, 4).requires_grad_(False)

        @torch.library.custom_op("test_cache::scale", mutates_args=())
        def scaled(x: torch.Tensor) -> torch.Tensor:
            return x * scale  # noqa: B023

        scaled.register_fake(torch.empty_like)
        model = lambda x: scaled(layer(x))  # noqa: B023, E731
        assert hits(model, tmp_path, R(2, 4), backend="inductor", strict_cache=True) == expected


def test_guards_and_versions_are_in_the_key(tmp_path, monkeypatch):
    assert [hits(torch.sin, tmp_path, R(n), shapes="n") for n in (4, 5)] == [0, 1]
    assert hits(torch.sin, tmp_path, shapes="n", assume=["n <= 9"]) == 0
    assert torch.__version__ in keys.versions()
    monkeypatch.setattr(keys, "versions", lambda: "another release")
    assert hits(torch.sin, tmp_path, shapes="n") == 0


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(backend, tmp_path):
    def model(x):
        return x + 1

    hits(model, tmp_path, backend=backend)
    for damage in (lambda b: b[:-9], lambda b: b[:-20] + b"0" * 20, lambda b: b""):
        for entry in tmp_path.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        found = [hits(model, tmp_path, backend=backend, strict_cache=True) for _ in range(2)]
        assert found == [0, 1]


def test_the_entries_used_longest_ago_make_room(tmp_path):
    (tmp_path / "notes.txt").write_text("mine" * 9999)
    hits(torch.sin, tmp_path)
    (first,) = tmp_path.glob("*.entry")
    cap = first.stat().st_size * 5 // 2
    hits(torch.cos, tmp_path, cache_max_bytes=cap)
    for entry in tmp_path.glob("*.entry"):
        os.utime(entry, (1, 1) if entry == first else (2, 2))
    assert [hits(f, tmp_path, cache_max_bytes=cap) for f in (torch.sin, torch.tan)] == [1, 0]
    assert sum(entry.stat().st_size for entry in tmp_path.glob("*.entry")) <= cap
    assert [hits(f, tmp_path) for f in (torch.sin, torch.tan, torch.cos)] == [1, 1, 0]
    assert (tmp_path / "notes.txt").exists()


def fill_and_read(directory, cap):
    functions = (torch.sin, torch.cos, torch.tan, torch.neg) * 4
    return sum(hits(f, directory, cache_max_bytes=cap, strict_cache=True) for f in functions)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_write_read_and_evict_at_once(tmp_path):
    hits(torch.sin, tmp_path)
    cap = 3 * next(tmp_path.iterdir()).stat().st_size
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert sum(pool.starmap(fill_and_read, [(tmp_path, cap)] * 3)) > 0
    assert {file.suffix for file in tmp_path.iterdir()} == {".entry"}
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= cap


def test_a_write_that_fails_leaves_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        assert not list(tmp_path.glob("*.entry"))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    fast = ss.jit(torch.neg, cache_dir=tmp_path)
    assert fast(torch.ones(1)).item() == -1
    assert "No space left" in fast.stats.bypasses[0]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (torch.sin, {"backend": lambda graph, examples: graph}, "cannot be stored"),
        (torch.sin, {"cache_max_bytes": 10}, "over cache_max_bytes"),
        (lambda x: x.expand(2, -1).zero_() + 1, {}, "share an address"),
    ],
)
def test_strict_mode_raises_where_the_cache_is_bypassed(model, options, message, tmp_path):
    assert hits(model, tmp_path, **options) == 0
    x = torch.ones(3)
    with pytest.raises(ss.UnsupportedError, match=f"strict_cache.*{message}"):
        ss.jit(model, cache_dir=tmp_path, strict_cache=True, **options)(x)
    assert x.tolist() == [1, 1, 1]


def test_version_1_of_a_program_still_runs():
    text = (ROOT / "tests/data/program_v1.json").read_text()
    program, _, _ = parse_program(text, ss.trace(detach_then_write, (R(2),)).env, {})
    run = program.runner(torch.fx.GraphModule({}, program.graph))
    assert_acts_alike(lambda a: run([a]), detach_then_write, lambda R: (R(5),))
