import re
import threading

import pytest
import torch
from torch._dynamo import convert_frame, guards

import symshape as ss

R = torch.randn


def blocks(x, y, k=3, mode="a"):
    if x.shape[0] % 8 == 0 and x.shape[0] < 3 * y.shape[0]:
        x = x + k
    return x.sum() + y.sum() + len(mode)


LINE = f"because of {__file__}:{blocks.__code__.co_firstlineno + 1}: if x.shape[0] % 8 == 0 and"


@pytest.mark.parametrize(
    ("dynamic", "second", "reason"),
    [
        (False, (R(32), R(24)), "x.shape[0] is 32, but was fixed at 16"),
        (True, (R(13), R(24)), "x.shape[0] is 13, but that graph is only for multiples of 8"),
        (True, (R(13), R(24)), LINE),
        (True, (R(16), R(1)), "y.shape[0] is 1, and torch compiles sizes of 0 and 1 apart"),
        (True, (R(64), R(4)), "x.shape[0] is 64 and y.shape[0] is 4, but that graph is only for"),
        (None, (R(16), R(24), 4), "k is 4, but was fixed at 3"),
        (True, (R(16), R(24), 3.0), "k is no longer of type int"),
        (None, (R(16), R(24), 3, "b"), "mode == 'a' no longer holds"),
        (None, (R(16).double(), R(24)), "dtype mismatch"),
        (True, (R(16, 2), R(24)), "rank mismatch"),
    ],
)
def test_says_why(dynamic, second, reason):
    compiled = torch.compile(blocks, backend="eager", dynamic=dynamic)
    with ss.record_compiles() as compilations:
        compiled(R(16), R(24))
        compiled(*second)
    first, again = compilations
    assert (first.function, first.reasons, list(again.reasons)) == ("blocks", {}, [first.id])
    assert reason in again.reasons[first.id]
    assert re.match("2 compilations, with 1 recompile\n.*first compilation\n", str(compilations))


def test_notices_sizes_that_were_equal_by_chance():
    compiled = torch.compile(blocks, backend="eager", dynamic=True)
    with ss.record_compiles() as compilations:
        compiled(R(16), R(16))
        compiled(R(16), R(24))
    assert "y.shape[0] is 24 and x.shape[0] is 16, but they were equal" in str(compilations[1])


def test_the_environments_predict_each_recompile():
    graphs = []
    compiled = torch.compile(blocks, backend=lambda g, _: graphs.append(g) or g, dynamic=True)
    with ss.record_compiles() as compilations:
        for n, m in [(16, 24), (8, 3), (13, 5), (64, 5), (15, 40), (24, 8), (24, 9), (32, 2)]:
            served = any(c.env.accepts({"x_0": n, "y_0": m}) for c in compilations)
            before = len(graphs)
            compiled(R(n), R(m))
            assert served == (len(graphs) == before)
    assert len(compilations) == len(graphs) == 3


def test_explains_a_graph_from_before_the_recording_in_torchs_words():
    compiled = torch.compile(blocks, backend="eager", dynamic=True)
    compiled(R(16), R(24))
    with ss.record_compiles() as compilations:
        compiled(R(13), R(24))
    assert re.search(r"not \d+/0: .*% 8\) == 0 no longer holds", str(compilations))


def test_keeps_functions_and_threads_apart_and_is_undone():
    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    def hooks():
        return convert_frame.get_and_maybe_log_recompilation_reasons, vars(
            guards.CheckFunctionManager
        )["__init__"]

    before, compiled = hooks(), torch.compile(broken, backend="eager")
    with ss.record_compiles() as compilations:
        thread = threading.Thread(target=torch.compile(blocks, backend="eager"), args=(R(2), R(3)))
        thread.start()
        thread.join()
        compiled(R(4))
        compiled(R(5))
    assert hooks() == before
    assert [list(c.reasons) for c in compilations] == [[], [], *[[c.id] for c in compilations[:2]]]
