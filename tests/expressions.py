"""Random size arithmetic as Python source, and the oracle: Python itself, run on plain ints."""

import functools
import itertools
import math

from hypothesis import strategies as st

import symshape as ss

NAMES = ("a", "b", "c")
LOW, HIGH = -4, 5
POINTS = [
    dict(zip(NAMES, point, strict=True))
    for point in itertools.product(range(LOW, HIGH + 1), repeat=len(NAMES))
]
UNDEFINED = object()

_COMMON = {"abs": abs, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
PLAIN = _COMMON | {"min": min, "max": max, "ite": lambda c, x, y: x if c else y}
PLAIN["no"] = lambda c: not c
SYMBOLIC = _COMMON | {"min": ss.sym_min, "max": ss.sym_max, "ite": ss.sym_ite}
SYMBOLIC["no"] = lambda c: not c if isinstance(c, bool) else ~c


def formatted(template, *parts):
    return st.tuples(*parts).map(lambda values: template.format(*values))


constants = st.integers(-9, 9).map(lambda value: f"({value})")
divisors = st.sampled_from(["2", "2", "3", "4", "6", "8", "(-2)", "(-3)", "(-4)"])
comparisons = st.sampled_from(["==", "==", "!=", "<", "<=", ">", ">="])


def _compound(inner):
    return st.one_of(
        formatted("({} {} {})", inner, st.sampled_from(["+", "-", "*"]), inner),
        formatted("({} * {} + {})", constants, inner, inner),
        formatted("({} {} {})", inner, st.sampled_from(["//", "%"]), divisors),
        formatted("({} {} {})", inner, st.sampled_from(["//", "%"]), divisors | inner),
        formatted("{}({}, {})", st.sampled_from(["min", "max"]), inner, inner),
        formatted("{}({})", st.sampled_from(["abs", "-", "~"]), inner),
        formatted("({} ** {})", inner, st.integers(0, 3)),
        formatted("ite({} {} {}, {}, {})", inner, comparisons, inner, inner, inner),
        formatted("{}({} / {})", st.sampled_from(["floor", "ceil", "trunc"]), inner, divisors),
        formatted("({} {} {})", inner, st.sampled_from(["&", "|", "^"]), inner),
    )


names = st.sampled_from(NAMES)
integers = st.recursive(names | names | constants, _compound, max_leaves=6)
_relations = st.one_of(
    formatted("({} {} {})", integers, comparisons, integers),
    formatted("({} {} {})", names, comparisons, names | constants),
    formatted("({} % {} == {})", integers, divisors | names, st.integers(0, 1)),
)
conditions = st.recursive(
    _relations,
    lambda inner: (
        formatted("({} {} {})", inner, st.sampled_from(["&", "|"]), inner)
        | formatted("no({})", inner)
    ),
    max_leaves=3,
)
points = st.sampled_from(POINTS)


@functools.lru_cache(maxsize=256)
def _compiled(source):
    return compile(source, "<generated>", "eval")


def plain(source, point):
    try:
        return eval(_compiled(source), PLAIN, point)
    except ZeroDivisionError:
        return UNDEFINED


def symbolic(source, env):
    return eval(_compiled(source), SYMBOLIC, env.symbols)


def make_env(hints=None, *, bounded=True, **options):
    env = ss.ShapeEnv(**options)
    for name in NAMES:
        low, high = (LOW, HIGH) if bounded else (None, None)
        env.symbol(name, None if hints is None else hints[name], low, high)
    return env
