"""Domains and merged graphs of random branching modules, against eager at every small size."""

from itertools import product

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import symshape as ss
from tests.paths.programs import Program, programs
from tests.tracer.verifier import verify, verify_run

GRID = list(product(range(1, 10), (1, 2, 3, 4, 6, 9)))
sizes = st.sampled_from(GRID)


def matrix(h, w):
    return torch.linspace(-1, 2, h * w).reshape(h, w).clone()


def outcome(model, call, size):
    """All that a caller can see of one call, or the error."""
    model.state.update(count=0, flag=False)
    torch.manual_seed(0)
    try:
        result = call(x := matrix(*size))
    except Exception as error:
        return error
    shares = result.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    return result, x, dict(model.state), torch.rand(()), shares and result.numel() > 0


@settings(max_examples=settings().max_examples // 8)
@given(programs, sizes)
def test_a_domain_agrees_with_enumeration(program, example):
    model = Program(program)
    domain = ss.domain(model, matrix(*example), shapes="h, w")
    assert model.state == {"count": 0, "flag": False}
    for size in GRID:
        found, point = outcome(model, model, size), dict(zip("hw", size, strict=True))
        works = domain.works(point)
        assert works is (not isinstance(found, Exception)) or (
            works is None and not domain.complete
        ), (size, domain)
        causes = [f for f in domain.failures if ss.evaluate(f.condition, point)]
        assert len(causes) == (works is False)
        for failure in causes:
            assert isinstance(found, type(failure.error))
            assert sum(failure.example.values()) <= sum(size)
        for part, shapes in domain._results:
            if ss.evaluate(ss.SymBool(domain._declared.ledger, part.condition), point):
                assert tuple(ss.evaluate(n, point) for n in shapes[()]) == found[0].shape


@settings(max_examples=settings().max_examples // 16)
@given(programs, st.data())
def test_a_merged_graph_agrees_with_enumeration(program, data):
    model = Program(program)
    expected = {size: outcome(model, model, size) for size in GRID}
    working = [size for size in GRID if not isinstance(expected[size], Exception)]
    if not working:
        return
    example = data.draw(st.sampled_from(working))
    fast = ss.jit(model, shapes="h, w", merge_branches=True, max_traces=len(GRID))
    for size in [example, *working]:
        torch.testing.assert_close(outcome(model, fast, size), expected[size], msg=str(size))
    model.state.update(count=0, flag=False)
    trace = ss.trace(model, matrix(*example), shapes="h, w", merge_branches=True)
    verify(trace.graph.graph)
    for size in GRID:
        model.state.update(count=0, flag=False)
        if size == example or trace.accepts(matrix(*size)):
            torch.testing.assert_close(outcome(model, trace, size), expected[size], msg=str(size))
            if not expected[size][2]["count"]:
                verify_run(trace.graph, matrix(*size))
