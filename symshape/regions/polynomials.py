"""Integer polynomials in one variable, and the places where they change sign.

A polynomial is its coefficients from the constant term up. Only the constant term may be a
trailing zero.
"""

from itertools import pairwise, zip_longest
from math import comb, isqrt

Polynomial = tuple[int, ...]


def trimmed(coefficients: list[int]) -> Polynomial:
    while len(coefficients) > 1 and not coefficients[-1]:
        coefficients.pop()
    return tuple(coefficients)


def plus(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """`a + factor*b`."""
    return trimmed([x + factor * y for x, y in zip_longest(a, b, fillvalue=0)])


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    product = [0] * (len(a) + len(b) - 1)
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            product[i + j] += x * y
    return trimmed(product)


def value_at(p: Polynomial, x: int) -> int:
    total = 0
    for coefficient in reversed(p):
        total = total * x + coefficient
    return total


def sign_changes(p: Polynomial, count: int | None) -> list[int]:
    """Each x with `0 < x < count` at which the sign (-1, 0 or 1) is not that at `x - 1`."""
    if len(p) == 1:
        return []
    if len(p) == 2:
        below, above = -p[0] // p[1], -(p[0] // p[1])  # the root, rounded each way
        return [x for x in sorted({above, below + 1}) if x > 0 and (count is None or x < count)]
    if len(p) == 3:
        return [x for x in _around_roots(*p) if x > 0 and (count is None or x < count)]
    beyond_roots = 2 + max(map(abs, p[:-1])) // abs(p[-1])  # Cauchy's bound
    last = beyond_roots if count is None else min(beyond_roots, count - 1)
    # Between sign changes of p(x + 1) - p(x), p is monotonic, so bisection finds its own.
    step = [sum(p[j] * comb(j, i) for j in range(i + 1, len(p))) for i in range(len(p) - 1)]
    changes = []
    for low, high in pairwise([0, *sign_changes(tuple(step), last), last]):
        while (sign := _sign(p, low)) != _sign(p, high):
            differs = high
            while differs - low > 1:
                middle = (low + differs) // 2
                low, differs = (middle, differs) if _sign(p, middle) == sign else (low, middle)
            changes.append(low := differs)
    return changes


def _around_roots(c: int, b: int, a: int) -> list[int]:
    """All the sign changes of a quadratic, which are within two of its rounded roots."""
    if (discriminant := b * b - 4 * a * c) < 0:
        return []
    width, p = isqrt(discriminant), (c, b, a)
    near = {(side - b) // (2 * a) + shift for side in (-width, width) for shift in (0, 1, 2)}
    return [x for x in sorted(near) if _sign(p, x) != _sign(p, x - 1)]


def _sign(p: Polynomial, x: int) -> int:
    value = value_at(p, x)
    return (value > 0) - (value < 0)
