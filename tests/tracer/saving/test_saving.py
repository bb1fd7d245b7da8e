"""`Trace.save` and `ss.load`."""

import enum
import json
import pickle
import subprocess
import sys
import zipfile
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

import symshape as ss
from symshape import nested
from tests.models import CASES
from tests.tracer.fakes import test_data
from tests.tracer.oracle import assert_matches, guards
from tests.tracer.rules import test_rules

R = torch.randn
SAMPLE = Path(__file__).parents[2] / "data" / "trace_v1.zip"
Pair = namedtuple("Pair", "left right")


@dataclass
class Result:
    total: torch.Tensor
    note: str


class Mode(enum.Enum):
    FAST, SLOW = 1, 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.trace"


def reloaded(trace, path):
    trace.save(path)
    return ss.load(path)


def edit(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["trace.json"])
    change(document)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | {"trace.json": json.dumps(document)}).items():
            archive.writestr(name, content)


def small_trace():
    return ss.trace(nn.Sequential(nn.Conv1d(2, 4, 5), nn.ReLU()), (R(1, 2, 9),), shapes="b, 2, n")


def test_a_model_keeps_its_guards_shapes_and_origins(path):
    case = CASES["gpt2"]()
    trace = ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes)
    loaded, inputs = reloaded(trace, path), case.inputs(b=1, s=5)
    torch.testing.assert_close(loaded(*inputs), case.module(*inputs))
    assert repr(loaded) == repr(trace)
    assert (loaded.guard_origins, str(loaded.module_calls)) == (
        trace.guard_origins,
        str(trace.module_calls),
    )
    with pytest.raises(ss.GuardError, match="dtype"):
        loaded(inputs[0].int(), inputs[1])
    first = path.read_bytes()
    assert reloaded(loaded, path).accepts(*inputs)
    assert abs(len(path.read_bytes()) - len(first)) < 100


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_every_kind_of_node_survives(path):
    for program in test_rules.PROGRAMS.values():
        loaded = reloaded(ss.trace(program, (R(3, 2, 8),), shapes="b, 2, n"), path)
        assert_matches(loaded, program, R(2, 2, 6) if loaded.accepts(R(2, 2, 6)) else R(3, 2, 8))
    for program in test_data.PROGRAMS.values():
        loaded = reloaded(ss.trace(program, (torch.tensor([1, 4, 2]),)), path)
        assert_matches(loaded, program, torch.tensor([5, 1, 3, 3, 0]))


def test_containers_and_constants_survive(path):
    def model(pair, options, *, scale=float("inf")):
        note = options["mode"].name
        return {"a": Result(pair.left + pair.right, note), 3: (scale, torch.int8, Mode.SLOW, b"x")}

    arguments = Pair(R(3), R(3)), {"mode": Mode.FAST, "sizes": {1, 2}}
    loaded = reloaded(ss.trace(model, arguments), path)
    pair = Pair(torch.ones(1), torch.ones(1))
    assert loaded(pair, arguments[1], scale=float("inf")) == model(pair, arguments[1])
    assert not loaded.accepts(pair, {"mode": Mode.SLOW, "sizes": {1, 2}})
    assert not loaded.accepts(tuple(pair), arguments[1])


def test_shared_storage_buffers_and_gradients_survive(path):
    layer, table = nn.Linear(3, 3).bfloat16(), torch.zeros(2, 3)
    row = table[1]

    def model(x):
        row.add_(1)
        return layer(x.bfloat16()).float() + table.sum(0)

    loaded, x = reloaded(ss.trace(model, (R(3),)), path), R(3)
    for _ in range(2):
        torch.testing.assert_close(loaded(x), model(x))
    ours = torch.autograd.grad(loaded(x).sum(), loaded.graph.weight)
    torch.testing.assert_close(ours, torch.autograd.grad(model(x).sum(), layer.weight))


def test_a_jagged_tensor_survives(path):
    def batch(*lengths):
        return nested.nested_tensor([R(n, 4) for n in lengths])

    loaded = reloaded(ss.trace(lambda x: x.sin(), (batch(2, 3),), shapes="b, j, 4"), path)
    x = batch(1, 5, 2)
    torch.testing.assert_close(loaded(x).unbind(), [row.sin() for row in x.unbind()])
    assert str(loaded.output_shapes) == "(b, j, 4)"


def test_another_process_loads_it_without_the_classes(path):
    ss.trace(lambda x: Pair(Result(x * 2, "hi"), x.shape[0]), (R(3),)).save(path)
    script = (
        "import sys, torch, symshape as ss; pair = ss.load(sys.argv[1])(torch.ones(2));"
        "print(pair.left.total.tolist(), pair.left.note, pair[1], 'tests' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.stdout == "[2.0, 2.0] hi 2 False\n", done.stderr


def test_version_1_still_loads():
    trace = ss.load(SAMPLE)
    x = torch.tensor([[1.0, -2.0, 3.0, 4.0]])
    assert trace(x)["kept"].tolist() == [2.0, 6.0, 8.0]
    assert x.tolist() == [[2.0, -4.0, 6.0, 8.0]]
    assert guards(trace) == ["n % 2 == 0"]
    assert not trace.accepts(R(1, 3))


def test_version_1_still_loads_with_a_jagged_argument():
    trace = ss.load(SAMPLE.with_name("jagged_trace_v1.zip"))
    rows, total = [R(4, 3), R(1, 3), R(2, 3)], torch.ones(1)
    result = trace(ss.nested.nested_tensor(rows), total)
    torch.testing.assert_close(list(result.unbind()), [row.sin() for row in rows])
    torch.testing.assert_close(total[0], 1 + torch.cat(rows).sum())


def test_loading_unpickles_nothing(path, monkeypatch):
    small_trace().save(path)
    for owner, name in (
        (pickle, "loads"),
        (pickle, "load"),
        (pickle, "Unpickler"),
        (torch, "load"),
    ):
        monkeypatch.delattr(owner, name)
    assert ss.load(path)(R(1, 2, 5)).shape == (1, 4, 1)


def test_a_truncated_or_damaged_file_is_refused(path):
    small_trace().save(path)
    content = path.read_bytes()
    for length in range(0, len(content), 97):
        path.write_bytes(content[:length])
        with pytest.raises(ss.InputError, match="truncated"):
            ss.load(path)
    weights = content.index(b"storages/0") + 20
    path.write_bytes(content[:weights] + bytes([content[weights] ^ 1]) + content[weights + 1 :])
    with pytest.raises(ss.InputError, match="damaged"):
        ss.load(path)


def first_call(document):
    return next(row for row in document["graph"] if type(row.get("call")) is list)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3), "version 3.*upgrade"),
        (lambda d: d.update(format="symshape.env"), "symshape.trace"),
        (lambda d: d.pop("graph"), 'no "graph"'),
        (lambda d: d["leaves"].clear(), "damaged"),
        (lambda d: d["tensors"][0].update(offset=10**6), "does not fit its storage"),
        (lambda d: first_call(d).update(call="builtins.print"), "damaged"),
        (
            lambda d: first_call(d).update(call=["operator", "mine.op.default"]),
            "import the library",
        ),
        (
            lambda d: first_call(d).update(call=["operator", "aten.from_file.default"]),
            "reads files",
        ),
        (lambda d: first_call(d).update(kwargs={"a=print(1),b": 1}), "no keywords"),
        (
            lambda d: first_call(d).update(args=["tuple", ["class", "os:x", "object"]]),
            "cannot hold",
        ),
    ],
)
def test_a_bad_document_is_refused(path, change, message):
    small_trace().save(path)
    edit(path, change)
    with pytest.raises(ss.InputError, match=message):
        ss.load(path)


def test_other_files_are_refused(path):
    with pytest.raises(ss.InputError, match="No such file"):
        ss.load(path)
    for write in (lambda: torch.save(R(1), path), lambda: path.write_bytes(pickle.dumps([1]))):
        write()
        with pytest.raises(ss.InputError, match="no saved trace"):
            ss.load(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trace.json", bytes(2**25))
    with pytest.raises(ss.LimitError, match="unpack"):
        ss.load(path)


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (lambda x, f: f(x), (R(3), torch.sin), "not plain data"),
        (lambda x: Twice.apply(x), (R(3, requires_grad=True),), "Twice.*no_grad"),
    ],
)
def test_code_is_not_saved_and_the_old_file_stays(path, model, arguments, message):
    path.write_text("old")
    with pytest.raises(ss.UnsupportedError, match=message):
        ss.trace(model, arguments).save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    with pytest.raises(ss.InputError, match="cannot write"):
        small_trace().save(path / "inside")
