"""Whatever `assist` lets through agrees with eager on every declared size.

The programs branch on claims that enumeration has made barely true or barely false, since those
are the ones that a careless prover gets wrong.
"""

import itertools
import random
from collections import Counter

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

import symshape as ss
from tests.assisting.oracle import REFUSALS, assert_same, broken_guards, holds, outcome
from tests.assisting.programs import Function

DATA = range(-3, 12)
SCOPE = {"torch": torch, "__name__": __name__}


def size(choose, names, depth):
    if not depth:
        return choose.choice(names)
    a, b = size(choose, names, depth - 1), size(choose, names, choose.randrange(depth))
    c, d = choose.randint(2, 7), choose.randint(-3, 6)
    forms = [
        *[f"({a} + {d}) // {c}"] * 3,
        *(f"({a} + {d}) % {c}", f"{c} * {a}", f"{a} + {b}", f"{a} - {b}", f"{a} * {b}"),
        *(f"({a} + {c - 1}) // {c} * {c}", f"{a} // -{c}", f"{a} // ({b} % {c} + 1)"),
        *(f"torch.sym_max({a}, {b} - {d})", f"torch.sym_min({a}, {b} + {d})"),
    ]
    return f"({choose.choice(forms)})"


class Generated:
    def __init__(self, seed):
        choose = self.choose = random.Random(seed)
        low = choose.randint(2, 9)
        self.sizes = range(low, low + choose.randint(3, 12))
        self.factor, self.offset = choose.choice([(1, 0), (1, 0), (1, 2), (2, 0), (3, 1)])
        self.names = ["n", "m", "u", "v"][: choose.randint(1, 4)]
        self.points = [
            {"n": n, "m": self.factor * n + self.offset, "u": u, "v": v}
            for n in self.sizes
            for u in (DATA if "u" in self.names else [0])
            for v in (DATA if "v" in self.names else [0])
        ]
        self.everything = self.points
        self.lines = ["n, m = x.shape[0], y.shape[0]", "u, v = data.tolist()", "out = x.sum()"]
        for name in self.names[2:]:
            self.check(f"{name} >= {choose.randint(-2, 3)}")
            self.check(f"{name} <= {size(choose, self.names[: self.names.index(name)], 1)}")
            self.check(choose.choice([f"{name} <= 11", f"{name} % {choose.randint(2, 3)} == 0"]))
            self.check(f"{name} <= 11")
        for _ in range(choose.randint(1, 3)):
            choose.choice([self.branch, self.branch, self.loop, self.narrow, self.slice])()
        self.source = "\n    ".join(["def f(x, y, data):", *self.lines, "return out"])
        scope = dict(SCOPE)
        exec(self.source, scope)
        self.module = Function(scope["f"])

    def values(self, text):
        code = compile(text, "<size>", "eval")
        return [eval(code, SCOPE, point) for point in self.points]

    def check(self, condition):
        passing = list(itertools.compress(self.points, self.values(condition)))
        if {point["n"] for point in passing} == set(self.sizes):
            self.points = passing
            self.lines.append(f"torch._check({condition})")

    def barely_natural(self):
        """An expression whose least value is 0, or now and then -1."""
        text = f"{size(self.choose, self.names, 2)} - {size(self.choose, self.names, 1)}"
        return f"({text} - {min(self.values(text)) + (self.choose.random() < 0.25)})"

    def branch(self):
        test = self.choose.choice([">= 0", "< 0", "!= -1", "> -1"])
        self.lines.append(f"out = out * 2 + 1 if {self.barely_natural()} {test} else out - 3")

    def loop(self):
        text = self.barely_natural()
        count = f"{text} // {max(1, max(self.values(text)) + 1)} + 2"
        self.lines.append(f"for _ in range({count}): out = out * 2 + 1")

    def narrow(self):
        text = self.barely_natural()
        length = f"torch.sym_min({text}, n - 2) + 2"
        self.lines.append(f"out = out + x.narrow(0, 0, {length}).cumsum(0).sum()")

    def slice(self):
        start = self.barely_natural()
        self.lines.append(f"part = x[{start} :]")
        self.lines.append(f"out = out + part.sum() if part.shape[0] + {start} >= n else out - 5")

    def inputs(self, point):
        x, y = torch.arange(1.0, point["n"] + 1), torch.ones(point["m"])
        return x, y, torch.tensor([point["u"], point["v"]])

    def export(self):
        n = Dim("n", min=self.sizes[0], max=self.sizes[-1])
        m = n if (self.factor, self.offset) == (1, 0) else self.factor * n + self.offset
        examples = self.choose.sample(self.points, len(self.points))
        example = next(i for i in map(self.inputs, examples) if outcome(self.module, i) is not None)
        shapes = (({0: n}, {0: m}, None),)
        strict = self.choose.random() < 0.25
        return torch.export.export(self.module, example, dynamic_shapes=shapes, strict=strict)


def try_program(seed):
    program = Generated(seed)
    try:
        with ss.assist() as report:
            exported = program.export().module()
    except REFUSALS as error:
        for guard, sizes in broken_guards(str(error)):
            assert sizes["n"] in program.sizes, program.source
            assert not holds(guard, sizes), program.source
        return "refused"
    # For each size: data that pass the checks, and other data.
    for n in program.sizes:
        for points, count in ((program.points, 12), (program.everything, 3)):
            here = [point for point in points if point["n"] == n]
            for point in program.choose.sample(here, min(count, len(here))):
                try:
                    assert_same(exported, program.module, program.inputs(point))
                except AssertionError as error:
                    raise AssertionError(f"{program.source}\n{report}\nat {point}") from error
    return "assisted" if report.proved else "needed no help"


def test_no_wrong_program_gets_through():
    outcomes = Counter()

    @settings(max_examples=settings().max_examples // 10)
    @given(st.integers(0, 2**32))
    def search(seed):
        torch._dynamo.reset()
        outcomes[try_program(seed)] += 1

    search()
    assert outcomes["assisted"] >= outcomes.total() // 4, outcomes
    assert outcomes["refused"] >= outcomes.total() // 10, outcomes
