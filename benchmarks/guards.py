"""Times `env.compile_guards()` beside the same check typed out, and beside `env.accepts`.

Usage: python -m benchmarks.guards
"""

import time
import timeit
from collections.abc import Callable, Mapping
from typing import NamedTuple

import symshape as ss

Check = Callable[[Mapping[str, int]], bool]


class Workload(NamedTuple):
    hints: dict[str, int]  # each symbol is at least 1
    guards: list[str]
    typed_out: Check


def one_guard(values: Mapping[str, int]) -> bool:
    n = values["n"]
    return n >= 1 and n % 8 == 0


def attention(values: Mapping[str, int]) -> bool:
    b, s, d, h = values["b"], values["s"], values["d"], values["h"]
    return (
        (b >= 1 and s >= 1 and d >= 1 and h >= 1)
        and s <= 512
        and d % h == 0
        and (d // h) % 8 == 0
        and b * s <= 65536
        and s != 1
    )


def pyramid(values: Mapping[str, int]) -> bool:
    b, h, w = values["b"], values["h"], values["w"]
    return (
        (b >= 1 and h >= 1 and w >= 1)
        and (h + 3) // 4 % 7 == 0
        and (w + 3) // 4 % 7 == 0
        and (h + 31) // 32 >= 2
        and (w + 31) // 32 >= 2
        and min(h, w) * 2 > max(h, w)
        and b * ((h + 3) // 4) * ((w + 3) // 4) < 2**31
    )


def decoding(values: Mapping[str, int]) -> bool:
    past, new, limit, block = values["past"], values["new"], values["limit"], values["block"]
    total = past + new
    return (
        (past >= 1 and new >= 1 and limit >= 1 and block >= 1)
        and total <= limit
        and limit % block == 0
        and total % block != 0
        and (total + block - 1) // block <= 128
        and min(total, 1024) > new
    )


WORKLOADS = [
    Workload({"n": 64}, ["n % 8 == 0"], one_guard),
    Workload(
        {"b": 4, "s": 128, "d": 768, "h": 12},
        ["s <= 512", "d % h == 0", "(d // h) % 8 == 0", "b * s <= 65536", "s != 1"],
        attention,
    ),
    Workload(
        {"b": 2, "h": 224, "w": 280},
        [
            *[f"({side} + 3) // 4 % 7 == 0" for side in "hw"],
            *[f"({side} + 31) // 32 >= 2" for side in "hw"],
            "min(h, w) * 2 > max(h, w)",
            "b * ((h + 3) // 4) * ((w + 3) // 4) < 2**31",
        ],
        pyramid,
    ),
    Workload(
        {"past": 300, "new": 7, "limit": 4096, "block": 16},
        [
            "past + new <= limit",
            "limit % block == 0",
            "(past + new) % block != 0",
            "(past + new + block - 1) // block <= 128",
            "min(past + new, 1024) > new",
        ],
        decoding,
    ),
]


def nanoseconds(checks: list[Check], values: dict[str, int], calls: int) -> list[float]:
    """The least CPU time of a call. The checks take turns, so that load hits them alike."""
    timers = [
        timeit.Timer("f(v)", timer=time.process_time, globals={"f": check, "v": values})
        for check in checks
    ]
    rounds = [[timer.timeit(calls) for timer in timers] for _ in range(25)]
    return [min(times) / calls * 1e9 for times in zip(*rounds, strict=True)]


def measure(workload: Workload) -> str:
    hints, guards, typed_out = workload
    env = ss.ShapeEnv()
    for name, hint in hints.items():
        env.symbol(name, hint, min=1)
    for text in guards:
        env.check(env.parse(text))
    compiled = env.compile_guards()
    assert compiled(hints)  # so that every guard runs
    for name in hints:
        for values in (hints | {name: value} for value in range(600)):
            assert compiled(values) == typed_out(values), values
    ours, theirs = nanoseconds([compiled, typed_out], hints, 20_000)
    (interpreted,) = nanoseconds([env.accepts], hints, 100)
    cells = f"{theirs:.0f} | {ours:.0f} | {ours / theirs:.2f} | {interpreted:.0f}"
    return f"| {typed_out.__name__} | {len(hints)} | {len(guards)} | {cells} |"


if __name__ == "__main__":
    print("| check | symbols | guards | typed out, ns | compiled, ns | ratio | `accepts`, ns |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for workload in WORKLOADS:
        print(measure(workload), flush=True)
