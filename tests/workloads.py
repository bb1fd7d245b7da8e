"""Wide and deep programs. Each takes a size, and gives the answers to claims that are all true."""

import math
from itertools import pairwise

import symshape as ss


def _symbols(env, count, prefix="u", low=0, high=None):
    return [env.symbol(f"{prefix}{index}", min=low, max=high) for index in range(count)]


def checked_slices(count, longest=None):
    """Slices at cumulative offsets, each checked against the size: none is clamped."""
    env = ss.ShapeEnv()
    size, start, answers = env.symbol("n"), 0, []
    for length in _symbols(env, count, high=longest):
        end = start + length
        env.check(end <= size)
        answers.append(env.decide(ss.sym_min(end, size) - ss.sym_min(start, size) == length))
        start = end
    return answers


def checked_slices_of_bounded_length(count):
    return checked_slices(count, 512)


def offsets_under_a_sum(count):
    env = ss.ShapeEnv()
    size, lengths = env.symbol("n"), _symbols(env, count)
    env.assume(ss.sym_sum(lengths) == size)
    offset, answers = 0, []
    for length in lengths:
        offset = offset + length
        answers.append(env.decide(offset <= size))
    return answers


def chain_of_inequalities(count):
    env = ss.ShapeEnv()
    sizes = _symbols(env, count)
    for smaller, larger in pairwise(sizes):
        env.assume(smaller <= larger)
    return [env.decide(sizes[0] <= size) for size in reversed(sizes)]


def chain_of_equalities(count):
    env = ss.ShapeEnv()
    sizes = _symbols(env, count)
    for first, second in pairwise(sizes):
        env.assume(first == second)
    return [env.decide(size == sizes[-1]) for size in sizes]


def five_guards_each(count):
    env, answers = ss.ShapeEnv(), []
    for index in range(count):
        x = env.symbol(f"x{index}", 128)
        answers += map(bool, (x > 2, x % 4 == 0, x % 8 == 0, x < 999, x != 64))
    return answers


def down_and_up(count):
    """Pooling and upsampling by turns, with factors that do not cancel, never gain a pixel."""
    env = ss.ShapeEnv()
    height = size = env.symbol("h", min=1)
    answers = []
    for step in range(count):
        factor = (2, 3, 5)[step % 3]
        size = size // factor * factor
        answers.append(env.decide(size <= height))
    return [*answers, env.decide(size >= height - 4 * count)]


def nested_extrema(count):
    env = ss.ShapeEnv()
    cap = env.symbol("cap")
    value, answers = ss.sym_min(env.symbol("x"), cap), []
    for step, limit in enumerate(_symbols(env, count)):
        value = ss.sym_min(value, limit) if step % 2 else ss.sym_max(value, cap - limit)
        answers.append(env.decide(value <= cap))
    return [*answers, env.decide(value >= 0)]


def product_of_sums(count):
    env = ss.ShapeEnv()
    pairs = zip(_symbols(env, count, "a", 1), _symbols(env, count, "b", 1), strict=True)
    factors = [a + b for a, b in pairs]
    product = math.prod(factors)
    return [env.decide(product % factor == 0) for factor in factors] + [env.decide(product > 0)]


SIZES = {
    checked_slices: 1000,
    checked_slices_of_bounded_length: 1000,
    offsets_under_a_sum: 1000,
    chain_of_inequalities: 1000,
    chain_of_equalities: 1000,
    five_guards_each: 200,
    down_and_up: 1000,
    nested_extrema: 1000,
    product_of_sums: 100,
}
