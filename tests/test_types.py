"""What a type checker makes of a user's program."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import math
from typing_extensions import assert_type
import symshape as ss

env = ss.ShapeEnv()
n = env.symbol("n", 4)
assert_type(n + 1, ss.SymInt)
assert_type(2 * n // n % 3 - (n > 1), ss.SymInt)
assert_type(n > 1, ss.SymBool)
assert_type(~((n == 1) | (n != 2) & True), ss.SymBool)
assert_type(n / 2, ss.SymFloat)
assert_type(-(n * 0.5) + 1, ss.SymFloat)
assert_type(math.ceil(n / 2), ss.SymInt)
assert_type(abs(-n) << 1, ss.SymInt)
assert_type(n.hint, int | None)
assert_type(ss.sym_max(n, 1), ss.SymInt)
assert_type(ss.sym_min(2, 1), int)
assert_type(ss.sym_ite(n > 1, n, 0), ss.SymInt)
assert_type(env.simplify(n > 1), ss.SymBool)
assert_type(ss.shapes.broadcast((n, 1), (3,)), tuple[int | ss.SymInt, ...])
assert_type(ss.jit(print, backend="eager"), ss.Jit)
assert_type(ss.jit(max_traces=2)(print), ss.Jit)

n + "1"  # type: ignore[call-overload]
env.check(n)  # type: ignore[arg-type]
env.guards[0].kind == "brunch"  # type: ignore[comparison-overlap]
ss.jit(print, bakend="eager")  # type: ignore[call-overload]
ss.jit(max_traces="2")  # type: ignore[call-overload]
"""


def test_results_have_types_and_slips_are_found():
    """An `ignore` that meets no error is itself an error."""
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "-c", PROGRAM]
    options = [
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
        "--cache-dir=.mypy_cache/user",
    ]
    root = Path(__file__).parents[1]
    done = subprocess.run([*command, *options], capture_output=True, text=True, cwd=root)
    assert (done.returncode, done.stdout) == (0, "")
