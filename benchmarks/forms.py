"""How often `simplify` finds a form as small as the one that another compiler expects.

Usage: python -m benchmarks.forms [--list]

A case is a true equality whose origin is a compiler. `simplify` gets the left side, under the
case's bounds and assumptions. Its printed result is set against the right side as that is written,
by the number of operators that Python's parser finds in each.
"""

import argparse
import ast
import statistics
import time
from collections.abc import Iterator
from typing import Any

from tests.fuzz import operators_in
from tests.prover.facts import cases, posed, signed_cases

COMPILERS = ("tvm", "tinygrad", "jax", "torch", "halide")


def equalities(facts: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], str, str]]:
    for case in facts:
        if case["truth"] == "always" and case["origin"] in COMPILERS:
            match ast.parse(case["query"], mode="eval").body:
                case ast.Compare(left, [ast.Eq()], [right]):
                    yield case, ast.unparse(left), ast.unparse(right)


def score(facts: list[dict[str, Any]], listing: bool) -> str:
    small = larger = 0
    times = []
    for case, left, right in equalities(facts):
        env, _ = posed({**case, "query": left})
        value = env.parse(left)
        start = time.process_time()
        found = str(env.simplify(value))
        times.append(1000 * (time.process_time() - start))
        is_small = operators_in(found) <= operators_in(right)
        is_larger = operators_in(found) > operators_in(left)
        small, larger = small + is_small, larger + is_larger
        if listing and (is_larger or not is_small):
            print(f"{case['id']}: {left} gave {found}, for {right}")
    share = f"{small} of {len(times)} ({small / len(times):.0%})"
    return f"{share} | {larger} | {statistics.median(times):.1f} | {max(times):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="name each missed case")
    listing = parser.parse_args().list
    print("| cases | as small as expected | larger than written | median, ms | longest, ms |")
    print("| --- | --- | --- | --- | --- |")
    print(f"| From compilers | {score(cases('facts.jsonl') + signed_cases(), listing)} |")
    print(f"| In their style | {score(cases('more_facts.jsonl'), listing)} |")


if __name__ == "__main__":
    main()
