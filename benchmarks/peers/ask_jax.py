"""JAX's symbolic dimensions, with the bounds and assumptions as constraints of a scope."""

from contextlib import suppress
from typing import Any

from jax import core, errors, export

from benchmarks.peers.language import (
    JUNCTIONS,
    Answer,
    Case,
    Term,
    assumptions,
    at_least,
    value,
    verdict,
)

OPS = {"min": core.min_dim, "max": core.max_dim}


def answer(case: Case) -> Answer:
    symbols = _declare(case)

    def proves(claim: Term) -> bool:
        if claim.op in (*JUNCTIONS, "ne"):  # JAX's != is also True for "unknown"
            return False
        if claim.op == "eq":
            return bool(value(claim, symbols, OPS))
        try:
            return bool(value(Term("ge", *at_least(claim)), symbols, OPS))
        except errors.InconclusiveDimensionOperation:
            return False

    return verdict(case, proves)


def _declare(case: Case) -> dict[str, Any]:
    texts, limits = {}, []
    # A variable of JAX's is at least 1, so any other range is written in terms of such variables.
    for name, (low, high) in case["symbols"].items():
        if low is None:
            texts[name] = f"{name} - {name}_minus" if high is None else f"{high + 1} - {name}"
            continue
        texts[name] = name if low > 0 else f"{name} - {1 - low}"
        if low > 1:
            limits.append(f"{name} >= {low}")
        if high is not None:
            limits.append(f"{texts[name]} <= {high}")

    def dimensions(constraints: list[str]) -> dict[str, Any]:
        shape = export.symbolic_shape(", ".join(texts.values()), constraints=constraints)
        return dict(zip(texts, shape, strict=True))

    facts = [fact for fact in assumptions(case) if fact.op not in ("or_", "ne")]
    if not facts:
        return dimensions(limits)
    free = dimensions([])  # constraints are text, which these print in JAX's own syntax
    with suppress(ValueError, NotImplementedError):  # two of the rewrite rules may clash
        return dimensions(limits + _constraints(facts, free, rewrite=True))
    return dimensions(limits + _constraints(facts, free, rewrite=False))


def _constraints(facts: list[Term], symbols: dict[str, Any], *, rewrite: bool) -> list[str]:
    constraints: list[str] = []
    heads: set[str] = set()
    for fact in facts:
        sides = fact[1:] if fact.op == "eq" else at_least(fact)
        a, b = (value(side, symbols, OPS) for side in sides)
        if isinstance(a - b, int):
            continue
        if fact.op != "eq":
            constraints.append(f"{a} >= {b}")
        elif rewrite and (rule := _rewrite_rule(a, b, heads)):
            constraints.append(rule)
        else:
            constraints += [f"{a} >= {b}", f"{a} <= {b}"]
    return constraints


def _rewrite_rule(a: Any, b: Any, heads: set[str]) -> str | None:
    """JAX takes `==` as a rule that rewrites a single term, which no other rule may rewrite."""
    gap = a - b
    term, factor = gap._sorted_terms[0]
    lead = gap._from_term(term, abs(factor), gap.scope)
    for left, right in ((a, b), (b, a), (lead, lead - (gap if factor > 0 else -gap))):
        if not isinstance(left, int) and len(left._sorted_terms) == 1:
            head = str(left._sorted_terms[0][0])
            if head not in heads and head not in str(right):
                heads.add(head)
                return f"{left} == {right}"
    return None
