"""What the tracer reads from the code around a truth value or a text."""

import io
import logging
import warnings

import pytest
import torch

import symshape as ss
from tests.tracer.oracle import assert_matches, guards

logger = logging.getLogger(__name__)


def checked(x):
    torch._check(x.shape[0] > 2)


def asserted(x):
    assert x.shape[0] > 2, f"too short: {x.shape[0]}"


def asserted_by_torch(x):
    torch._assert(x.shape[0] > 2, "too short")


def raising(x):
    if x.shape[0] <= 2:
        advice = "pad it" if x.dim() else "add a dimension"
        raise ValueError(f"{x.shape} is too short: {advice}")


def raising_on_either(x):
    if x.shape[0] < 3 or x.shape[0] > 6:
        raise ValueError


def raising_on_a_shape(x):
    if x.shape != (4,):
        raise ValueError


def branching(x):
    if x.shape[0] > 2:
        x.mul_(2)


def raising_only_sometimes(x):
    if x.shape[0] <= 2 and x.dim() > 1:
        raise ValueError


def returning_before_it_raises(x):
    if x.shape[0] <= 2:
        for _ in range(2):
            return
        raise ValueError


REQUIRING = [checked, asserted, asserted_by_torch, raising, raising_on_either, raising_on_a_shape]
BRANCHING = [branching, raising_only_sometimes, returning_before_it_raises]


@pytest.mark.parametrize("program", REQUIRING + BRANCHING)
def test_a_guard_is_a_requirement_just_where_eager_raises(program):
    trace = ss.trace(program, (torch.ones(4),), shapes="n")
    refused = [n for n in range(1, 9) if not trace.accepts(torch.ones(n))]
    assert refused
    for n in refused:
        try:
            program(torch.ones(n))
            kind = "branch"
        except (AssertionError, ValueError, RuntimeError):
            kind = "requirement"
        assert trace.env.explain({"n": n}).kind == kind


def test_a_call_that_is_refused_says_which_it_is():
    for program, words in ((asserted, "the model raises here"), (branching, "another branch")):
        with pytest.raises(ss.GuardError, match=words):
            ss.trace(program, (torch.ones(4),), shapes="n")(torch.ones(1))


def test_a_guard_knows_its_module_and_operation():
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Conv1d(2, 4, 5))
    (guard,) = ss.trace(model, (torch.ones(1, 2, 9),), shapes="b, 2, n").env.guards
    assert (guard.kind, guard.origin.module) == ("requirement", "1")
    assert guard.origin.operation == "aten.conv1d.default"


class Chatty(torch.nn.Module):
    log = logger

    def forward(self, x):
        n, say = x.shape[0], print
        print(x.shape)
        print("n is", f"{n:>4} of {x.size(0) + 1}", end="!\n")
        say("n is " + str(n))
        logger.debug(f"n is {n}")
        self.log.warning("n is %s", n)
        warnings.warn(f"n is {n}", stacklevel=1)
        torch._assert(n >= 0, f"n is {n}")
        return x + 1


@pytest.mark.filterwarnings("ignore:n is")
def test_a_text_that_is_only_shown_fixes_no_size():
    for _ in range(20):  # Python rewrites the code of a function that runs often
        assert guards(ss.trace(Chatty(), (torch.ones(4),), shapes="n")) == []


def named_like_a_logger(x):
    seen = []

    def log_length(text):
        seen.append(len(text))

    log_length(f"{x.shape[0]}")
    return x * seen[0]


def used_on_its_way_to_print(x):
    seen = []
    print(seen.append(f"{x.shape[0]}"))
    return x * int(seen[0])


def printed_into_a_buffer(x):
    buffer = io.StringIO()
    print(x.shape[0], file=buffer)
    return x * int(buffer.getvalue())


def kept_and_printed(x):
    print(text := f"{x.shape[0]}")
    return x * int(text)


@pytest.mark.parametrize(
    "program",
    [named_like_a_logger, used_on_its_way_to_print, printed_into_a_buffer, kept_and_printed],
)
def test_a_text_that_the_program_can_read_has_the_real_size(program):
    trace = ss.trace(program, (torch.ones(12),), shapes="n")
    assert_matches(trace, program, torch.ones(12))
    assert guards(trace) == ["n == 12"]
