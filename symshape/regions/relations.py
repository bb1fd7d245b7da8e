"""The conditions that tie symbols together, as few and as plain as they can be said."""

from symshape.algebra import logic
from symshape.algebra.arithmetic import subtract
from symshape.algebra.nodes import Predicate
from symshape.regions.region import Region, Snapshot

_MAX_TIDIED = 24


def plain_relations(snapshot: Snapshot, part: Region) -> list[Predicate]:
    """Given the conditions on single symbols, these say just what `part.relations` say."""
    relations = part.relations
    if not 0 < len(relations) <= _MAX_TIDIED or (len(relations) == 1 == len(part.conditions)):
        return relations
    from symshape.regions.implication import Judge

    judge = Judge(snapshot)

    def plainer(relation: Predicate) -> Predicate:
        """Between multiples of 4, `w // 4 >= h // 4` is `w >= h`."""
        symbols = snapshot.algebra.symbols_in(relation.symbols)
        if relation.depth and len(symbols) == 2:
            for operator in ("==", "!=", "<=", ">=", "<", ">"):
                plain = logic.relation(operator, subtract(symbols[0].expr, symbols[1].expr))
                if judge.implies(relation, [plain]) and judge.implies(plain, [relation]):
                    return plain
        return relation

    with judge.given([c for c in part.conditions if c not in relations]):
        needed = zip(relations, judge.needed(relations), strict=True)
        return [plainer(relation) for relation, kept in needed if kept is not False]
