"""Case splits on remainders, for products under a constant divisor.

Linear reasoning cannot see that `n*(n + 1)` is even. With `2*(n // 2)` or `2*(n // 2) + 1` in place
of `n`, the algebra sees it at once.
"""

from collections.abc import Iterator
from itertools import product
from math import lcm, prod

from symshape.algebra.arithmetic import scale, shift, subtract
from symshape.algebra.division import floordiv
from symshape.algebra.logic import all_of, zero
from symshape.algebra.nodes import Atom, Node, Predicate, Quotient, fold, nodes_in
from symshape.algebra.substitution import rebuild

_MAX_CASES = 256


def residue_cases(predicate: Predicate) -> Iterator[Predicate] | None:
    """Predicates whose disjunction equals `predicate`. None if a split would be of no use."""
    moduli: dict[Atom, int] = {}
    for node in nodes_in(predicate):
        if isinstance(node, Quotient) and (divisor := node.children[1].value):
            numerator = node.children[0]
            for monomial, _ in numerator.terms:
                for serial in monomial if len(monomial) > 1 else ():
                    atom = node.algebra.atoms[serial]
                    moduli[atom] = lcm(moduli.get(atom, 1), divisor)
    if not moduli or prod(moduli.values()) > _MAX_CASES:
        return None
    return (
        _case(predicate, dict(zip(moduli, residues, strict=True)), moduli)
        for residues in product(*map(range, moduli.values()))
    )


def _case(predicate: Predicate, residues: dict[Atom, int], moduli: dict[Atom, int]) -> Predicate:
    images: dict[Node, Node] = {}
    premises = []
    for atom, residue in residues.items():
        whole = floordiv(atom.expr, atom.algebra.integer(moduli[atom]))
        image = images[atom] = shift(scale(whole, moduli[atom]), residue)
        premises.append(zero(subtract(atom.expr, image)))
    case = fold(predicate, lambda node: rebuild(node, images, node.algebra), images)
    assert isinstance(case, Predicate)
    return all_of(case, *premises)
