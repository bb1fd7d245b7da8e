"""Holds a shape rule against the real operation, on plain sizes and on symbolic ones."""

import itertools

import pytest

import symshape as ss

REFUSED = object()


def outcome(operation, point):
    try:
        return tuple(operation(*point))
    except (ValueError, IndexError, RuntimeError):
        return REFUSED


def check_rule(rule, operation, *ranges, examples=12):
    """`rule` and `operation` take one integer from each range, and give a shape or raise."""
    expected = {point: outcome(operation, point) for point in itertools.product(*ranges)}
    valid = [point for point in expected if expected[point] is not REFUSED]
    invalid = [point for point in expected if expected[point] is REFUSED]
    assert valid
    for point in valid:
        assert tuple(rule(*point)) == expected[point], point
    for point in invalid:
        with pytest.raises(ss.ShapeError):
            rule(*point)
    for example in spread(valid, examples):
        env, symbols = declare(ranges, example)
        result = rule(*symbols)
        assert env.accepts(named(example))
        assert_right_where_accepted(env, result, expected)
    for example in spread(invalid, examples // 2):
        env, symbols = declare(ranges, example)
        with pytest.raises(ss.ShapeError):
            rule(*symbols)
        assert not env.guards
    env, symbols = declare(ranges, [None] * len(ranges))
    assert_right_where_accepted(env, rule(*symbols), expected)


def spread(points, count):
    return [points[index * len(points) // count] for index in range(count)] if points else []


def named(point):
    return {f"x{index}": value for index, value in enumerate(point)}


def declare(ranges, hints):
    env = ss.ShapeEnv()
    pairs = zip(named(hints).items(), ranges, strict=True)
    return env, [env.symbol(name, hint, min(span), max(span)) for (name, hint), span in pairs]


def assert_right_where_accepted(env, result, expected):
    accepts = env.compile_guards()
    accepted = [point for point in expected if accepts(named(point))]
    assert accepted
    for point in spread(accepted, min(len(accepted), 60)):
        assert tuple(ss.evaluate(size, named(point)) for size in result) == expected[point], point
    assert all(expected[point] is not REFUSED for point in accepted)
