"""What loads when, and what still works without torch or with a torch that lacks a name."""

import subprocess
import sys
from pathlib import Path

import pytest

ENGINE = """
import symshape as ss
env = ss.ShapeEnv()
n = env.symbol("n", 24)
assert env.decide(n // 4 <= n) and n % 8 == 0
"""
TRY_EACH = """
for name in ("trace", "nested", "assist", "trace"):
    try:
        getattr(ss, name), print(name, "works")
    except ss.SymshapeError as error:
        print(name, error)
"""


def lines_from(program):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_engine_loads_nothing_heavy():
    heavy = "import sys; print({'torch', 'numpy', 'sympy', 'z3'} & set(sys.modules))"
    assert lines_from(f"{ENGINE}ss.shapes.broadcast((n,), (1,))\n{heavy}") == ["set()"]


@pytest.mark.parametrize("missing", ["torch", "numpy"])
def test_without_torch_each_feature_says_how_to_install_it(missing):
    lines = lines_from(f"import sys; sys.modules['{missing}'] = None{ENGINE}{TRY_EACH}")
    assert len(lines) == 4
    assert all('pip install ".[torch]"' in line for line in lines)


@pytest.mark.parametrize(
    ("module", "name", "broken"),
    [
        ("torch.utils.data._utils.collate", "default_collate_fn_map", "nested"),  # imported by name
        ("torch._C", "_ExcludeDispatchKeyGuard", "trace"),  # used only inside a function
    ],
)
def test_a_missing_private_name_costs_only_its_feature(module, name, broken):
    pytest.importorskip("torch")
    lines = lines_from(f"import torch._dynamo, {module}; del {module}.{name}{ENGINE}{TRY_EACH}")
    assert len(lines) == 4
    for line in lines:
        assert name in line if line.startswith(broken) else line.endswith("works")
