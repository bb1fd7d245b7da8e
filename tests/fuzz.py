"""A differential fuzzer: random size arithmetic as text, against Python over a small box.

Run `python -m tests.fuzz FIRST_SEED COUNT`. Each seed is one case, and a fault names its seed.
"""

import ast
import itertools
import math
import random
import sys

import symshape as ss

UNDEFINED = object()
FUNCTIONS = {"min": min, "max": max, "abs": abs, "int": int, "float": float}
FUNCTIONS |= {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
COMPARISONS = ("==", "==", "!=", "<", "<=", ">", ">=")


class Writer:
    def __init__(self, rng, names):
        self.rng, self.names = rng, names

    def leaf(self):
        rng = self.rng
        return rng.choice(self.names) if rng.random() < 0.75 else f"({rng.randint(-6, 9)})"

    def integer(self, depth):
        rng = self.rng
        if depth <= 0 or rng.random() < 0.15:
            return self.leaf()
        x, y = self.integer(depth - 1), self.integer(depth - 2)
        constant = f"({rng.choice([2, 2, 3, 4, 4, 5, 6, 8, 12, -2, -3, -4])})"
        division = rng.choice(["//", "%"])
        rounding = rng.choice(["floor", "ceil", "trunc"])
        common = [
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y})",
            f"({constant} * {x} + {y})",
            f"({x} {division} {constant})",
            f"({x} {division} {constant})",
            f"({x} {division} {y})",
            f"{rng.choice(['min', 'max'])}({x}, {y})",
        ]
        rare = [
            f"abs({x})",
            f"({y} ** {rng.randint(2, 3)})",
            f"(({x} * {y} + {self.leaf()}) {division} ({y} * {self.leaf()}))",
            f"({x} if {self.comparison(depth - 2)} else {y})",
            f"{rounding}({x} / {rng.choice([constant, y])})",
            f"{rounding}({x} * {rng.choice([0.5, 1.5, 0.1, -0.25])} + {y})",
            f"({x} {rng.choice('&|^')} {rng.choice([y, constant, '7'])})",
            f"(2 ** abs({self.leaf()}))",
        ]
        return rng.choice(common if rng.random() < 0.8 else rare)

    def comparison(self, depth):
        rng = self.rng
        x, y, operator = self.integer(depth), self.integer(depth - 1), rng.choice(COMPARISONS)
        if rng.random() < 0.2:
            return f"({x} % {rng.choice([2, 3, 4, self.leaf()])} == {rng.choice([0, 0, 1])})"
        if rng.random() < 0.05:
            return f"({x} / {rng.choice([2, 3, self.leaf()])} {operator} {rng.choice([y, 1.5])})"
        return f"({x} {operator} {y})"

    def condition(self, depth):
        if self.rng.random() < 0.2:
            word = self.rng.choice(["and", "or", "or not"])
            return f"({self.comparison(depth)} {word} {self.comparison(depth - 1)})"
        return self.comparison(depth)


def values_of(text, points):
    code = compile(text, "<generated>", "eval")

    def value(point):
        try:
            return eval(code, FUNCTIONS, point)
        except ZeroDivisionError:
            return UNDEFINED

    return [value(point) for point in points]


def operators_in(text):
    """A minus sign counts, and `min(a, b, c)` and `a or b or c` count as two."""
    count = 0
    for node in ast.walk(ast.parse(text, mode="eval")):
        if isinstance(node, (ast.Call, ast.BoolOp)):
            count += max(len(node.args if isinstance(node, ast.Call) else node.values) - 1, 1)
        count += isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp))
    return count


class Case:
    """An environment beside the points of the box that meet its facts."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        names = ["a", "b", "c"][: rng.choice([1, 2, 2, 3, 3])]
        self.writer = Writer(rng, names)
        width = (40, 11, 6)[len(names) - 1]
        starts = [rng.choice([0, 1, 1, 2, -width // 2, -width]) for _ in names]
        ranges = [range(start, start + rng.randint(width // 2, width)) for start in starts]
        self.box = [dict(zip(names, p, strict=True)) for p in itertools.product(*ranges)]
        self.points = self.box
        self.hints = rng.choice(self.box) if rng.random() < 0.4 else None
        self.env, self.log, self.padding = ss.ShapeEnv(), [], {}
        for name, span in zip(names, ranges, strict=True):
            # Wider declared bounds only add points, so what is proved must still hold in the box.
            low = span[0] if rng.random() < 0.8 else None
            high = span[-1] if rng.random() < 0.5 else None
            self.env.symbol(name, self.hints and self.hints[name], low, high)
        if rng.random() < 0.1:
            self._add_unrelated_facts()

    def _add_unrelated_facts(self):
        """With this many facts the prover takes its route for large problems."""
        for index in range(0, 26, 2):
            x, y = (self.env.symbol(f"pad{index + offset}", 0) for offset in (0, 1))
            self.env.assume(x <= y)
            self.padding |= {f"pad{index}": 0, f"pad{index + 1}": 0}

    def parse(self, text):
        """The symbolic value and its plain values; None if the text divides by zero too often."""
        values = values_of(text, self.points)
        kept = [(p, v) for p, v in zip(self.points, values, strict=True) if v is not UNDEFINED]
        if not kept or (self.hints and all(p is not self.hints for p, _ in kept)):
            return None
        self.log.append(text)
        self.points = [point for point, _ in kept]
        return self.env.parse(text), [value for _, value in kept]

    def add_fact(self):
        if (parsed := self.parse(self.writer.condition(self.rng.randint(0, 2)))) is None:
            return
        condition, values = parsed
        if self.hints:
            outcome = bool(condition)
            assert outcome == values[self.points.index(self.hints)], "a branch left the example"
        else:
            outcome = self.rng.choice(values)
            self.env.assume(condition if outcome else ~condition)
        self.log.append(f"is {outcome}")
        self.points = [p for p, value in zip(self.points, values, strict=True) if value == outcome]

    def check_decide(self, text):
        if (parsed := self.parse(text)) is not None:
            answer = self.env.decide(parsed[0])
            assert answer is None or set(parsed[1]) == {answer}, f"decide gave {answer}"
            if self.rng.random() < 0.2:
                self.check_simplify(*parsed)

    def check_simplify(self, value, values):
        simpler = self.env.simplify(value)
        # An integer has a spelling of its own, and arithmetic goes on with its canonical form.
        for form in {str(simpler), str(+simpler if isinstance(value, ss.SymInt) else simpler)}:
            assert values_of(form, self.points) == values, f"simplify gave {form}"
        allowed = max(
            operators_in(str(value)), str(simpler).startswith("-") and len(set(values)) == 1
        )
        assert operators_in(str(simpler)) <= allowed, f"simplify gave the larger {simpler}"

    def check_integer(self):
        text = self.writer.integer(self.rng.randint(1, 3))
        if (parsed := self.parse(text)) is None:
            return
        value, values = parsed
        self.check_simplify(value, values)
        if self.rng.random() < 0.3:
            low, high = self.env.bounds(value)
            assert low is None or low <= min(values), f"the lower bound is {low}"
            assert high is None or high >= max(values), f"the upper bound is {high}"
        else:
            # Claims that fail by the least amount are the ones that catch an unsound rule.
            near_misses = [f"> {min(values)}", f"< {max(values)}", f"!= {self.rng.choice(values)}"]
            self.check_decide(f"{text} {self.rng.choice(near_misses)}")

    def check_accepts(self):
        for point in self.rng.sample(self.box, min(6, len(self.box))):
            accepted = self.env.accepts(point | self.padding)
            assert accepted == (point in self.points), f"accepts gave {accepted} at {point}"


def run(seed):
    case = Case(seed)
    try:
        for _ in range(case.rng.choice([0, 1, 1, 2, 3])):
            case.add_fact()
        if case.rng.random() < 0.4:
            case.check_decide(case.writer.condition(case.rng.randint(1, 3)))
        else:
            case.check_integer()
        case.check_accepts()
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r}\n{case.env}\n{case.log}") from error


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    faults = 0
    for number in range(first, first + count):
        try:
            run(number)
        except AssertionError as fault:
            faults += 1
            print(fault, flush=True)
        if (number + 1 - first) % 10_000 == 0:
            print(f"{number + 1 - first} cases, {faults} faults", flush=True)
    print(f"{count} cases, {faults} faults")
    sys.exit(bool(faults))
