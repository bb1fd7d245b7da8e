"""Proves that two products are equal by comparing their factors.

If the facts make `(n + 3) // 4` equal to `7*((n + 27) // 28)`, the search finds that, but not what
follows for a product with it. The example suggests such equations, and each is proved before use.
"""

from collections.abc import Callable
from itertools import permutations
from typing import Any

from symshape.algebra import logic
from symshape.algebra.arithmetic import scale, shift, subtract
from symshape.algebra.nodes import Expr, Node, Predicate, Quotient, Relation
from symshape.algebra.substitution import rebuild

_MAX_QUOTIENTS = 8


def is_zero_by_factors(
    claim: Predicate, example: Callable[[Node], Any], proves: Callable[[Predicate], bool]
) -> bool:
    if not (isinstance(claim, Relation) and claim.operator == "==" and claim.expr.degree > 1):
        return False
    expr = claim.expr
    quotients = [a for a in expr.children if isinstance(a, Quotient) and a.children[1].value]
    images: dict[Node, Expr] = {atom: atom.expr for atom in expr.children}
    for fine, coarse in permutations(quotients, 2) if len(quotients) <= _MAX_QUOTIENTS else ():
        factor, rest = divmod(coarse.children[1].constant_term, fine.children[1].constant_term)
        is_free = images[fine] is fine.expr and images[coarse] is coarse.expr
        if rest or not is_free or fine.symbols != coarse.symbols:
            continue
        multiple = scale(coarse.expr, factor)
        offset = example(subtract(fine.expr, multiple))
        if offset is not None and proves(logic.zero(subtract(fine.expr, shift(multiple, offset)))):
            images[fine] = shift(multiple, offset)
    return rebuild(expr, images, expr.algebra) is expr.algebra.integer(0)
