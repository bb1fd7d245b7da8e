"""How many everyday facts about sizes each system decides, how many it gets wrong, and how fast.

Usage: python -m benchmarks.facts [system ...] [--cases FILE ...] [--list]

"Decided" is the share of the always and never cases that get the right answer. "Wrong" counts the
false answers on all cases, near misses included. A time is the CPU time from the text of a case to
its answer: a new environment, parsing, the assumptions and the question. Each system runs in a
process of its own. `pip install ".[bench]"` installs the peers.
"""

import argparse
import gc
import json
import logging
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import symshape
from benchmarks.peers.language import Answer, Case
from benchmarks.timing import ratio

ROOT = Path(__file__).parent.parent
FILES = [ROOT / "tests" / "data" / name for name in ("facts.jsonl", "more_facts.jsonl")]
TRUTHS = {"always": True, "never": False, "sometimes": None}
CASE_LIMIT_SECONDS = 10
ROUNDS = 5
# Pays for lazy imports, so that the first case does not.
WARM_UP = {
    "symbols": {"x": [1, None], "y": [0, 50]},
    "assume": ["x % 5 == 0"],
    "query": "min(x // 3, y * y) != max(x, y) % 7",
    "example": {"x": 10, "y": 4},
}


class System(NamedTuple):
    distribution: str
    module: str
    function: str = "answer"


SYSTEMS = {
    "decide": System("symshape", "ask_symshape"),
    "prove": System("symshape", "ask_symshape", "answer_with_solver"),
    "torch": System("torch", "ask_torch"),
    "torch-hinted": System("torch", "ask_torch", "answer_with_hints"),
    "jax": System("jax", "ask_jax"),
    "tvm": System("apache-tvm", "ask_tvm"),
    "tinygrad": System("tinygrad", "ask_tinygrad"),
    "z3": System("z3-solver", "ask_z3"),
}


class OutOfTime(BaseException):
    """Not an `Exception`, which a system might swallow."""


class Result(NamedTuple):
    answer: Answer
    seconds: float
    error: str | None


def _stop(*_: object) -> None:
    raise OutOfTime(f"over {CASE_LIMIT_SECONDS} s")


def attempt(ask: Callable[[Case], Answer], case: Case) -> Result:
    signal.setitimer(signal.ITIMER_PROF, CASE_LIMIT_SECONDS)
    start = time.thread_time()  # the process's clock turns coarse while that timer is set
    try:
        answer, error = ask(case), None
    except (Exception, OutOfTime) as failure:
        answer, error = None, repr(failure)
    seconds = time.thread_time() - start
    signal.setitimer(signal.ITIMER_PROF, 0)
    return Result(answer, seconds, error)


def read_cases(path: Path) -> list[Case]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def score(ask: Callable[[Case], Answer], path: Path, listing: bool) -> str:
    cases = read_cases(path)
    results = [attempt(ask, case) for case in cases]
    facts = decided = wrong = 0
    for case, (answer, _, error) in zip(cases, results, strict=True):
        truth = TRUTHS[case["truth"]]
        facts += truth is not None
        decided += truth is not None and answer is truth
        wrong += answer is not None and answer is not truth
        if listing and (error or answer is not truth):
            print(f"{case['id']} is {case['truth']}, got {error or answer}", file=sys.stderr)
    errors = sum(result.error is not None for result in results)
    times = sorted(1000 * result.seconds for result in results)
    return (
        f"{path.stem} | {decided}/{facts} ({decided / max(facts, 1):.1%}) | {wrong} | {errors} | "
        f"{statistics.median(times):.2f} | {times[len(times) * 99 // 100]:.1f}"
    )


def head_to_head(path: Path) -> None:
    """The two fastest take turns at each case, since a machine's speed drifts between processes."""
    rivals = [import_module(f"benchmarks.peers.ask_{name}").answer for name in ("symshape", "tvm")]
    cases = read_cases(path)
    signal.signal(signal.SIGPROF, _stop)
    for ask in rivals:
        ask(WARM_UP)
    gc.freeze()
    rounds = []
    for _ in range(ROUNDS):
        times = [[attempt(ask, case).seconds for ask in rivals] for case in cases]
        rounds.append([1000 * statistics.median(column) for column in zip(*times, strict=True)])
    ours, theirs = map(list, zip(*rounds, strict=True))
    cells = f"{statistics.median(ours):.2f} | {statistics.median(theirs):.2f}"
    print("\n| cases, by turns | decide's median, ms | TVM's median, ms | decide / TVM |")
    print(f"| --- | --- | --- | --- |\n| {path.stem} | {cells} | {ratio(ours, theirs)} |")


def measure(name: str, paths: list[Path], listing: bool) -> None:
    system = SYSTEMS[name]
    try:
        ask = getattr(import_module(f"benchmarks.peers.{system.module}"), system.function)
    except ImportError as error:
        print(f'skipped {name}: {error}. Try pip install ".[bench]"', file=sys.stderr)
        return
    ours = system.distribution == "symshape"  # which may run from a checkout
    version = symshape.__version__ if ours else metadata.version(system.distribution)
    logging.disable()
    signal.signal(signal.SIGPROF, _stop)
    ask(WARM_UP)
    gc.freeze()  # so that no case pays to scan what the imports made
    for path in paths:
        print(f"| {name} | {version} | {score(ask, path, listing)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("systems", nargs="*", metavar="system", help=", ".join(SYSTEMS))
    parser.add_argument("--cases", nargs="+", type=Path, default=FILES, metavar="FILE")
    parser.add_argument("--list", action="store_true", help="name each missed or wrong case")
    parser.add_argument("--worker", choices=SYSTEMS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.systems if name not in SYSTEMS]:
        parser.error(f"no system is called {unknown[0]}; choose from {', '.join(SYSTEMS)}")
    if options.worker:
        measure(options.worker, options.cases, options.list)
        return
    print("| system | version | cases | decided | wrong | errors | median, ms | 99th pct., ms |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |", flush=True)
    command = [sys.executable, "-m", "benchmarks.facts", *sys.argv[1:], "--worker"]
    statuses = [subprocess.call([*command, name]) for name in options.systems or SYSTEMS]
    if {"decide", "tvm"} <= set(options.systems or SYSTEMS) and find_spec("tvm"):
        head_to_head(options.cases[0])
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
