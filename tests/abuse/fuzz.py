"""Feeds damaged text and files to the parsers and loaders. Only symshape's errors may come out.

Run `python -m tests.abuse.fuzz FIRST_SEED COUNT [target ...]`. Each case has a cap on its CPU time,
and the process has one on its memory. A fault names its target and seed.
"""

import io
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import symshape as ss
from tests.fuzz import Writer

DATA = Path(__file__).parent.parent / "data"
SECONDS_PER_CASE = 10
EXTRA_MEMORY = 2 * 2**30

FRAGMENTS = [
    *"()[]{},.:;=<>!~+-*/%&|^@#'\"\\ \t\n\0_",
    *["**", "//", "<<", ">>", "...", "if ", " else ", " and ", "not ", "lambda: ", " for ", ":="],
    *["a", "b", "min(", "max(", "abs(", "round(", "float(", "None", "True", "1j", "1e308", "0x"],
    *["9" * 30, "9" * 5000, "**99999", "<<99999999", "(" * 300, "-" * 3000, "+a" * 3000, "*a" * 99],
    *["\ufeff", "\ud800", "é", "\u00d7", "\u2212", "\u0663", "f'{a}'", "a.b", "a[0]", "/0", "%0"],
]
OPERANDS = [
    *["0", "-1", "True", "1e308", "1e999", "1e999 - 1e999", "-0.0", "0.1", "9" * 400, "2**63"],
    *["a > b", "a / b", "a ** b", "b ** -1", "a ** 0.5", "(-8) ** 0.5", "9 ** 9 ** 9", "a ** 999"],
    *[
        "1 << a",
        "a >> b",
        "a << 8000",
        "~b",
        "not a",
        "a - a",
        "a and b",
        "0 < a < b",
        "round(a / 3)",
    ],
    *[
        "min(a)",
        "max()",
        "abs(a, b)",
        "round(a, -99999999)",
        "int(1e999)",
        "None",
        "'a'",
        "a, b",
        "...",
    ],
]
VALUES = [
    *[None, True, False, 0, 1, -1, 2, 7, 2**31, 2**63, -(2**63), 10**400, 0.5, float("inf")],
    *["", "n", "a b", "\0", "\ud800", "import os", "x" * 5000, [], {}, [[]], [0], [-1, 0], {"": 0}],
]
SPECS = ["b, 3, h, w", "n, 2*n - 1, ...", "[_, (a + 1) // 2, a, a*b]", "..., b,"]


def damaged_text(rng, text):
    if rng.random() < 0.6:  # still Python, so that the damage reaches the code behind the syntax
        odds = rng.choice([0.1, 0.3])
        return re.sub(
            r"\b([a-z]|\d+)\b",
            lambda old: f"({rng.choice(OPERANDS)})" if rng.random() < odds else old[0],
            text,
        )
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *FRAGMENTS]) + text[at + rng.choice([0, 0, 1, 5]) :]
    return text


def damaged_bytes(rng, data):
    at = rng.randrange(len(data))
    noise = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, b"\0" * 4])
    edits = [data[:at], data[:at] + noise + data[at:], data[:at] + noise + data[at + len(noise) :]]
    return rng.choices(edits, [1, 1, 6])[0]


def damaged_json(rng, data):
    """Still JSON, so that the damage reaches the code behind the syntax."""
    document = json.loads(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        places, pending = [], [document]
        for holder in pending:
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                places.append((holder, key))
                if isinstance(holder[key], (dict, list)):
                    pending.append(holder[key])
        (holder, key), (source, name) = rng.choice(places), rng.choice(places)
        if rng.random() < 0.15:
            del holder[key]
        elif type(holder[key]) is int and rng.random() < 0.5:
            holder[key] += rng.choice([-2, -1, 1, 2])
        else:
            holder[key] = json.loads(json.dumps(rng.choice([source[name], rng.choice(VALUES)])))
    return json.dumps(document).encode()


def expression(rng, folder):
    env = ss.ShapeEnv()
    env.symbol("a", 6), env.symbol("b", min=None)
    writer = Writer(rng, ["a", "b"])
    value = env.parse(damaged_text(rng, rng.choice([writer.integer, writer.condition])(2)))
    str(value), env.simplify(value), ss.evaluate(value, {"a": 3, "b": -2})


def spec(rng, folder):
    text, assumption = rng.choice(SPECS), rng.choice([[], [], [damaged_text(rng, "b <= 64")]])
    shapes = {"x": (3, 3, 5, 10) if "[" in text else (2, 3, 5, 7)}
    ss.shapes.ShapePattern(ss.ShapeEnv(), {"x": damaged_text(rng, text)}, shapes, assumption)


def environment(rng, folder):
    damage = rng.choices([damaged_json, damaged_bytes], [3, 1])[0]
    env = ss.ShapeEnv.from_json(damage(rng, (DATA / "env_v1.json").read_bytes()))
    str(env), env.to_json(), env.compile_guards()
    env.accepts({name: size.hint or 0 for name, size in env.symbols.items()})


@cache
def _saved_traces(folder):
    import torch

    model = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 5), torch.nn.BatchNorm1d(4)).eval()
    ss.trace(model, (torch.ones(1, 2, 9),), shapes="b, 2, n").save(folder / "model.trace")
    return [path.read_bytes() for path in (DATA / "trace_v1.zip", folder / "model.trace")]


def trace(rng, folder):
    data = rng.choice(_saved_traces(folder))
    if rng.random() < 0.25:
        data = damaged_bytes(rng, data)
    else:
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
            for name in old.namelist():
                member = old.read(name)
                new.writestr(name, damaged_json(rng, member) if name == "trace.json" else member)
        data = packed.getvalue()
    (folder / "damaged.trace").write_bytes(data)
    str(ss.load(folder / "damaged.trace").env)


def _run_cached(folder):
    import torch

    def model(x):
        x[:, 1:].mul_(2)
        return x[0], x.sum()

    x = torch.ones(2, 3)
    row, total = ss.jit(model, shapes="b, n", backend="eager", cache_dir=folder / "cache")(x)
    assert (row.tolist(), total.item(), x[1].tolist()) == ([1, 2, 2], 10, [1, 2, 2])


@cache
def _cache_entry(folder):
    _run_cached(folder)
    (path,) = (folder / "cache").iterdir()
    return path, path.read_bytes()


def cache_entry(rng, folder):
    """A damaged entry is a miss, so here not even our own errors may come out."""
    path, data = _cache_entry(folder)
    start = data.index(b"{")
    edited = data[:start] + damaged_json(rng, data[start:])
    path.write_bytes(rng.choice([damaged_bytes(rng, data), edited]))
    try:
        _run_cached(folder)
    except ss.SymshapeError as error:
        raise AssertionError("a damaged entry was no miss") from error


@cache
def _onnx_models():
    from tests.onnx.small_models import FUNCTION, MODELS, parsed

    return [parsed(body, more=FUNCTION).SerializeToString() for body in MODELS.values()]


def damaged_message(rng, model):
    """Still a message, so that the damage reaches the rules."""
    places, pending = [], [model.graph, *model.functions]
    for message in pending:
        for field, value in message.ListFields():
            items = value if field.is_repeated else [value]
            if field.message_type:
                pending.extend(items)
            elif field.is_repeated:
                places += [(value.__setitem__, at, item) for at, item in enumerate(items)]
            else:
                places.append((message.__setattr__, field.name, value))
    for write, where, old in rng.sample(places, rng.choice([1, 1, 2, 4])):
        options = [item for *_, item in places if type(item) is type(old)]
        options += [item for item in VALUES if type(item) is type(old)] * 3
        with suppress(ValueError):  # protobuf has no room for it
            write(where, rng.choice(options))
    return model.SerializeToString()


def onnx_file(rng, folder):
    import onnx

    data = rng.choice(_onnx_models())
    is_torn = rng.random() < 0.25
    data = (
        damaged_bytes(rng, data) if is_torn else damaged_message(rng, onnx.load_from_string(data))
    )
    (folder / "damaged.onnx").write_bytes(data)
    graph = ss.from_onnx(folder / "damaged.onnx")
    str(graph.shapes), str(graph.explain()), graph.annotated()


TARGETS = {f.__name__: f for f in (expression, spec, environment, trace, cache_entry, onnx_file)}


class OutOfTime(BaseException):
    """Not an `Exception`, which the code under test might catch."""


def _stop(*_):
    raise OutOfTime


def _cap_memory():
    statm = Path("/proc/self/statm")
    if statm.exists():
        limit = int(statm.read_text().split()[0]) * resource.getpagesize() + EXTRA_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


def main(first, count, names):
    signal.signal(signal.SIGPROF, _stop)
    faults = 0
    with tempfile.TemporaryDirectory() as directory:
        if {"trace", "cache_entry"} & set(names):
            _saved_traces(Path(directory))  # torch is loaded before the caps apply
        _cap_memory()
        for name in names:
            refused = 0
            for seed in range(first, first + count):
                signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_CASE)
                try:
                    TARGETS[name](random.Random(seed), Path(directory))
                except ss.SymshapeError:
                    refused += 1
                except (Exception, OutOfTime):
                    faults += 1
                    print(f"{name}, seed {seed}:", traceback.format_exc(-2)[-700:], flush=True)
                signal.setitimer(signal.ITIMER_PROF, 0)
            print(f"{name}: {count} cases, {refused} refused", flush=True)
    print(f"{faults} faults")
    return faults > 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or list(TARGETS)))
