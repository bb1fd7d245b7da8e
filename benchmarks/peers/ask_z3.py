"""z3 on the claim as written, with a time limit for each of its two checks."""

from typing import Any

import z3

from benchmarks.peers.language import Answer, Case, assumptions, bounds, read, value

TIMEOUT_MS = 200


def answer(case: Case) -> Answer:
    def positive(x: Any) -> bool:
        if isinstance(x, int) or z3.is_int_value(x):
            return int(str(x)) > 0
        if z3.is_const(x):
            return (case["symbols"][str(x)][0] or 0) > 0
        return (z3.is_add(x) or z3.is_mul(x)) and all(map(positive, x.children()))

    # z3's division is Euclidean, which is Python's only for a positive divisor.
    def by_sign(divisor: Any, usual: Any, mirrored: Any) -> Any:
        return usual if positive(divisor) else z3.If(divisor > 0, usual, mirrored)

    ops = {
        "floordiv": lambda a, b: by_sign(b, a / b, -a / -b),
        "mod": lambda a, b: by_sign(b, a % b, -(-a % -b)),
        "min": lambda a, b: z3.If(a < b, a, b),
        "max": lambda a, b: z3.If(a > b, a, b),
        "and_": z3.And,
        "or_": z3.Or,
    }
    symbols = {name: z3.Int(name) for name in case["symbols"]}
    limits = [limit for name, ends in case["symbols"].items() for limit in bounds(name, ends)]
    facts = [value(fact, symbols, ops) for fact in limits + assumptions(case)]

    def impossible(condition: Any) -> bool:
        solver = z3.SimpleSolver()
        solver.set("timeout", TIMEOUT_MS)
        solver.add(*facts, condition)
        return solver.check() == z3.unsat

    claim = value(read(case["query"]), symbols, ops)
    return True if impossible(z3.Not(claim)) else False if impossible(claim) else None
