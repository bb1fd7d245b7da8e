"""The domains and merged traces of real architectures, against eager on a grid."""

import random
from copy import deepcopy
from itertools import product

import pytest
import torch

import symshape as ss
from tests.paths.networks import WHOLE_MODELS

SIDES = (1, 15, 16, 17, 24, 32, 47, 48)
GRIDS = {
    "unet": {"b": (1,), "h": SIDES, "w": SIDES},
    "resizing_unet": {"b": (2,), "h": SIDES, "w": SIDES},
    "swin": {"b": (1,), "h": (1, 28, 192, 193, 224, 225), "w": (56, 192, 193, 231)},
    "conditional_unet": {"b": (1, 2), "h": (1, 8, 13), "w": (2, 9, 16), "s": (1, 3)},
    "bert": {"b": (1, 2), "s": (1, 2, 512, 513)},
    "gpt2": {"b": (1,), "s": (1, 2, 1024, 1025)},
    "t5": {"b": (1, 2), "s": (1, 2, 130), "t": (1, 3)},
    "wav2vec2": {"b": (1, 2), "n": (1, 9, 10, 14, 15, 399, 400, 719, 720)},
}


def points(name):
    return [dict(zip(GRIDS[name], sizes, strict=True)) for sizes in product(*GRIDS[name].values())]


def error_at(case, point):
    """It runs a copy, since Swin keeps the smaller window that a small image gives it."""
    try:
        with torch.no_grad():
            deepcopy(case.module)(*case.inputs(**point))
    except Exception as error:
        return error
    return None


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.long) if n == "swin" else n for n in WHOLE_MODELS]
)
def test_the_domain_is_complete_and_agrees_with_eager(name):
    case = WHOLE_MODELS[name]()
    domain = ss.domain(case.module, case.inputs(**case.example), shapes=case.shapes)
    assert domain.complete
    for point in points(name):
        assert domain.works(point) is (error_at(case, point) is None), point
    for failure in domain.failures:
        assert repr(failure.error) == repr(error_at(case, failure.example))


def merged(case):
    inputs = case.inputs(**case.example)
    return ss.trace(case.module, inputs, shapes=case.shapes, merge_branches=True)


@pytest.mark.parametrize("name", ["resizing_unet", "conditional_unet", "bert"])
def test_one_merged_trace_serves_all_that_works(name):
    case = WHOLE_MODELS[name]()
    trace = merged(case)
    assert all(guard.kind == "requirement" for guard in trace.env.guards)
    for point in points(name):
        inputs = case.inputs(**point)
        assert trace.accepts(*inputs) is (error_at(case, point) is None), point
        if trace.accepts(*inputs):
            torch.testing.assert_close(trace(*inputs), case.module(*inputs))


@pytest.mark.long
def test_one_merged_trace_of_swin_matches_in_value_and_gradient():
    case, draw = WHOLE_MODELS["swin"](), random.Random(0).randint
    trace = merged(case)
    for _ in range(60):
        x = torch.randn(1, 3, draw(230, 640), draw(230, 640), requires_grad=True)
        ours, theirs = trace(x), case.module(x)
        weights = torch.randn_like(theirs)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*[torch.autograd.grad(y, x, weights) for y in (ours, theirs)])
