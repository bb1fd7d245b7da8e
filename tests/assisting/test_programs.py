"""Every program of the catalogue, and its false twin, against eager torch."""

import itertools
import random
import re

import pytest
import torch

import symshape as ss
from tests.assisting.oracle import (
    assert_same,
    broken_guards,
    holds,
    outcome,
    point,
    refusal,
    suggested_dims,
)
from tests.assisting.programs import DATA, GUARDS


def each(programs):
    return pytest.mark.parametrize("program", programs, ids=lambda program: program.name)


def calls(program):
    """Over the ends of the declared ranges, with data that pass the checks and data that fail."""
    choose = random.Random(0)
    for sizes in program.declared_sizes(
        each=24 if not program.data and len(program.dims) == 1 else 3
    ):
        data = list(itertools.product(range(-1, 14), repeat=len(program.data)))
        if len(program.data) > 1:
            data = [tuple(sorted(d)) if i % 4 else d for i, d in enumerate(choose.sample(data, 24))]
        for values in data:
            yield program.inputs(sizes, values)


def assert_matches_eager(converted, program):
    results = [assert_same(converted, program.module, inputs) for inputs in calls(program)]
    assert any(results) if program.data else all(results)


@each(GUARDS + DATA)
def test_exports_only_with_assistance(program):
    refusal(program.export)
    for strict in (False, True):
        with ss.assist() as report:
            exported = program.export(strict=strict)
        # A newer torch may manage one of the two modes alone.
        assert report.proved or (strict and program.export(strict=True))
        assert_matches_eager(exported.module(), program)


@each(DATA)
def test_compiles_whole(program):
    if program.name in ("checked_against_the_other_input", "whole_blocks_remain"):
        # These need a relation between sizes, which only export can declare. Fixed sizes have it.
        every = [program.inputs(program.example, (value,)) for value in range(-1, 14)]
    else:
        every = [inputs for inputs in calls(program) if min(x.shape[0] for x in inputs[:-1]) > 1]
    compiled = torch.compile(program.module, fullgraph=True, backend="aot_eager")
    with ss.assist():
        assert assert_same(compiled, program.module, program.inputs(program.example))
        for inputs in every:
            if outcome(program.module, inputs) is not None:
                assert_same(compiled, program.module, inputs)


@each(GUARDS)
def test_false_guard_is_refused_with_its_smallest_counterexample(program):
    twin = program.twin
    with ss.assist():
        message = refusal(twin.export)
    assert message.startswith("Constraints violated")
    assert re.search(r"programs\.py:\d+: \S", message)
    guard, sizes = broken_guards(message)[0]
    assert not holds(guard, sizes)
    ((name, smallest),) = sizes.items()
    low, high, _ = twin.dims[name]
    assert low <= smallest <= high
    assert all(holds(guard, {name: value}) for value in range(low, smallest))

    with ss.assist():
        fixed = twin.export(suggested_dims(message)).module()
    assert assert_same(fixed, twin.module, twin.inputs(twin.example))


@each(DATA)
def test_false_claim_about_data_is_refused_with_an_example_each_way(program):
    twin = program.twin
    with ss.assist():
        message = refusal(twin.export)
    assert "data-dependent expression" in message
    examples = re.findall(r"smallest values that make it \S+: (.*)", message)
    assert len(examples) == 2
    results = []
    for values in map(point, examples):
        data = [values.get(f"u{i}", value) for i, value in enumerate(twin.data)]
        sizes = {name: values.get(name, size) for name, size in twin.example.items()}
        try:
            twin.module(*twin.inputs(sizes, data))
            results.append(data)
        except ValueError:  # not RuntimeError: each example passes the checks
            results.append(None)
    assert results[0] != results[1]
    assert program.name == "pinned_value" or None in results
