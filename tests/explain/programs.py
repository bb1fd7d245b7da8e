"""Random programs of branches, and the oracle: the same branches taken on plain ints."""

import functools
from typing import NamedTuple

from hypothesis import assume
from hypothesis import strategies as st

import symshape as ss
from tests import expressions
from tests.expressions import POINTS, UNDEFINED, make_env, plain, symbolic


class Run(NamedTuple):
    env: ss.ShapeEnv
    accepted: list[dict[str, int]]


@st.composite
def runs(draw, max_branches=4):
    """An environment after some branches, and every point that takes the same ones."""
    hints = draw(expressions.points)
    sources = draw(st.lists(expressions.conditions, min_size=1, max_size=max_branches))
    path = [plain(source, hints) for source in sources]
    assume(UNDEFINED not in path)
    env = make_env(hints)
    for source in sources:
        bool(symbolic(source, env))
    return Run(env, [p for p in POINTS if [plain(source, p) for source in sources] == path])


def branching(*sources, **symbols):
    """`n=(hint, min, max)` declares a symbol, and each source is branched on, or checked."""
    env = ss.ShapeEnv()
    for name, declaration in symbols.items():
        env.symbol(name, *declaration)
    for source in sources:
        env.check(env.parse(source))
    return env


def holds(text, point):
    return plain(str(text), point) is True


@functools.cache
def thousand_guards():
    """A report on a hundred lines. The guards on n are all needed, and just one of those on m."""
    env = branching(n=(1,), m=(5000,))
    for k in range(1, 501):
        source = "\n" * (k % 100) + f"bool(n != {k * k + 1}), bool(m >= {k})"
        exec(compile(source, "generated.py", "exec"), env.symbols)
    return env.explain()
