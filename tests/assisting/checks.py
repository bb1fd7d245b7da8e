"""Compares `from_torch(program).accepts` with the program's own check of its inputs."""

import random
from itertools import product

import torch
from torch.export import Dim

from tests.models import Case


def passes_input_check(module, inputs):
    try:
        module._guards_fn(*inputs)
    except (AssertionError, ZeroDivisionError):
        return False
    return True


def export_model(case: Case):
    shapes = tuple(
        {dim: Dim.AUTO for dim, entry in enumerate(spec.split(", ")) if not entry.isdigit()}
        for spec in case.shapes
    )
    return torch.export.export(case.module, case.inputs(**case.example), dynamic_shapes=(shapes,))


def model_sizes(case: Case, count):
    """Every size in turn over small values and values near the example, then random ones."""
    choose, example = random.Random(0), case.example
    for name, size in example.items():
        for value in (*range(70), *range(max(size - 40, 70), size + 40), 511, 512, 513, 1024, 1025):
            yield example | {name: value}
    yield from (dict(zip(example, v, strict=True)) for v in product(range(3), repeat=len(example)))
    for _ in range(count):
        yield {name: choose.randrange(3 * size + 2) for name, size in example.items()}


def compare_on_model(case: Case, exported, envs, count=200):
    """How many sizes both accept, how many both refuse, and those on which they differ."""
    module, accepted, refused, differing = exported.module(), 0, 0, []
    for sizes in model_sizes(case, count):
        shapes = [
            [sizes.get(e) if e in sizes else int(e) for e in s.split(", ")] for s in case.shapes
        ]
        expected = passes_input_check(module, [torch.empty(s, device="meta") for s in shapes])
        named = {f"inputs_{i}_{d}": size for i, s in enumerate(shapes) for d, size in enumerate(s)}
        if any(
            env.accepts({name: named[name] for name in env.symbols}) != expected for env in envs
        ):
            differing.append(sizes)
        accepted, refused = accepted + expected, refused + (not expected)
    return accepted, refused, differing
