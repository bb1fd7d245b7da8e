"""The labelled questions in `tests/data`."""

import json
from pathlib import Path

import symshape as ss

ANSWERS = {"always": True, "never": False, "sometimes": None}
FILES = ("facts.jsonl", "more_facts.jsonl")


def cases(name):
    text = (Path(__file__).parents[1] / "data" / name).read_text()
    return [json.loads(line) for line in text.splitlines()]


def signed_cases():
    """Facts about signed operands with symbolic divisors. Most restate Halide's rewrite rules."""
    text = Path(__file__).with_name("signed_facts.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def posed(case, hints=None):
    env = ss.ShapeEnv()
    for name, (low, high) in case["symbols"].items():
        env.symbol(name, hints and hints[name], low, high)
    for text in case["assume"]:
        env.assume(env.parse(text))
    return env, env.parse(case["query"])
