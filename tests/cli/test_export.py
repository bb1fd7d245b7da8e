"""`symshape export`, as a user types it."""

import json
import os
import shlex
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch

from symshape.cli.program import main
from symshape.exporting import formats, onnx_files, onnx_numbers

DATA = Path(__file__).parent.parent / "data"
MODELS = """
import math
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.drop = nn.Conv1d(2, 3, 5), nn.Dropout()
    def forward(self, x):
        y = self.drop(self.conv(x))
        return {"scores": y.sin() if y.shape[2] % 2 else y, "mean": y.mean(2)}

def arithmetic(x):
    n = x.shape[0]
    return x[: math.floor(n * 0.29)] * math.sqrt(n) + (2 - n) // 3

def pooled(x):
    return F.adaptive_avg_pool2d(x, (3, 2))

def resized(x):
    modes = [("nearest", None), ("bilinear", False), ("bicubic", False), ("bilinear", True)]
    found = [F.interpolate(x, None, 0.7, *mode) for mode in modes]
    found += [F.interpolate(x, (14, 14), None, *mode) for mode in modes]
    return torch.cat([y.flatten() for y in (*found, x.roll(x.shape[2] // 2, 3))])

def lstm():
    return nn.LSTM(3, 4, batch_first=True)

def rnn():
    return nn.RNN(3, 4)

def squeezed(x):
    return x[0] if x.shape[0] == 1 else x

class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, x):
        return x + self.calls.add_(1)
"""
NET = 'export models.py:Net --shape "batch, 2, n" --assume "n <= 99" -o'


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("models.py").write_text(MODELS)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def model(name):
    exec(MODELS, scope := {})
    return scope[name]


def in_onnx(path, *tensors):
    session = onnxruntime.InferenceSession(path)
    feed = {value.name: x.numpy() for value, x in zip(session.get_inputs(), tensors, strict=True)}
    return list(map(torch.tensor, session.run(None, feed)))


def test_a_pt2_file_and_what_was_checked(run):
    status, out, _ = run(f"{NET} net.pt2 --json --html page.html")
    receipt = json.loads(out)
    assert status == 0 and "n &gt;= 5" in Path("page.html").read_text()
    assert {5, 99} <= {sizes["n"] for sizes in receipt["matched"]}
    assert {4, 100} <= {sizes["n"] for sizes in receipt["refused"]}
    assert {sizes["n"] % 2 for sizes in receipt["matched"]} == {0, 1}
    x = torch.randn(3, 2, 17)
    torch.testing.assert_close(torch.export.load("net.pt2").module()(x), model("Net")().eval()(x))


def test_an_onnx_file_has_the_users_names_and_the_accepted_sizes(run):
    status, out, _ = run(f"{NET} net.onnx")
    assert status == 0 and "Matches eager in onnxruntime" in out and "batch=1, n=5" in out
    session = onnxruntime.InferenceSession("net.onnx")
    assert [(v.name, v.shape) for v in (*session.get_inputs(), *session.get_outputs())] == [
        ("x", ["batch", 2, "n"]),
        ("scores", ["batch", 3, "n - 4"]),
        ("mean", ["batch", 3]),
    ]
    about = json.loads(session.get_modelmeta().custom_metadata_map["symshape"])
    assert {"n >= 5", "n <= 99"} <= set(about["accepts"])
    for x in (torch.randn(1, 2, 17), torch.randn(4, 2, 30)):
        torch.testing.assert_close(in_onnx("net.onnx", x), [*model("Net")().eval()(x).values()])


@pytest.mark.parametrize(
    ("name", "spec", "sizes"),
    [
        ("arithmetic", "n", (100,)),
        ("pooled", "1, h, w", (1, 7, 11)),
        ("resized", "1, 1, h, w", (1, 1, 90, 26)),
    ],
)
def test_what_torchs_exporter_alone_gets_wrong(run, name, spec, sizes):
    assert run(f'export models.py:{name} --shape "{spec}" -o m.onnx')[0] == 0
    x = torch.randn(sizes)
    torch.testing.assert_close(in_onnx("m.onnx", x), [model(name)(x)], rtol=1e-4, atol=1e-4)


def test_an_lstm_is_not_pinned(run):
    status, out, _ = run('export models.py:lstm --shape "b, s, 3" -o m.onnx')
    assert status == 0 and "s == 64" not in out
    assert in_onnx("m.onnx", torch.randn(2, 9, 3))[0].shape == (2, 9, 4)


@pytest.mark.parametrize(
    ("line", "expected", "message"),
    [
        ('models.py:rnn --shape "s, 1, 3"', 1, "torch's exporter has assumed s == 2"),
        ("models.py:squeezed --shape n", 1, '--example "n=1" --assume "n == 1"'),
        ("models.py:Counter --shape n", 2, "writes to calls, and ONNX keeps nothing"),
        ('models.py:Net --shape "b, 3, n"', 2, "cannot export models.py:Net"),
    ],
)
def test_a_failure_leaves_the_earlier_file(run, line, expected, message):
    Path("m.onnx").write_text("earlier")
    status, out, err = run(f"export {line} -o m.onnx")
    assert (status, out) == (expected, "") and message in err
    assert Path("m.onnx").read_text() == "earlier"
    assert sorted(os.listdir()) == ["m.onnx", "models.py"]


def test_the_check_finds_a_wrong_translation(run, monkeypatch):
    monkeypatch.delitem(onnx_numbers.TRANSLATIONS, torch.sym_sqrt)
    monkeypatch.setitem(onnx_numbers.TRANSLATIONS, torch.sym_sqrt, onnx_numbers.op.Identity)
    status, _, err = run("export models.py:arithmetic --shape n -o m.onnx")
    assert status == 1 and "wrong in onnxruntime at n=64: result 0 differs" in err


def test_large_weights_go_to_a_file_of_their_own(run, monkeypatch):
    monkeypatch.setattr(onnx_files, "MAX_INLINE_BYTES", 10)
    status, out, _ = run("export torch.nn:GELU --shape n -o small.onnx")
    assert status == 0 and ".data" not in out
    Path("wide.py").write_text("import torch\nnet = torch.nn.Linear(64, 64)")
    status, out, _ = run('export wide.py:net --shape "b, 64" -o m.onnx')
    (data,) = Path().glob("m.onnx.*.data")
    assert status == 0 and data.name in out and data.stat().st_size >= 4 * 64 * 64
    assert in_onnx("m.onnx", torch.randn(3, 64))[0].shape == (3, 64)


def test_mistakes_are_found_before_the_model_loads(run, monkeypatch):
    assert "must end in .pt2 or .onnx" in run("export no.py:model --shape n -o m.bin")[2]
    assert "there is no folder" in run("export no.py:model --shape n -o no/m.pt2")[2]
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    status, _, err = run("export no.py:model --shape n -o m.onnx")
    assert status == 2 and 'its "onnx" extra' in err


def test_the_stored_samples_still_run():
    program, x = torch.export.load(DATA / "exported_v1.pt2"), torch.randn(2, 3, 9)
    session = onnxruntime.InferenceSession(DATA / "exported_v1.onnx")
    abouts = [program.graph_module.meta["custom"]["symshape"]]
    abouts.append(json.loads(session.get_modelmeta().custom_metadata_map["symshape"]))
    for about in abouts:
        assert (about["version"], about["accepts"]) == (1, ["b >= 1", "n >= 1", "n >= 4"])
    for result in (program.module()(x), *in_onnx(DATA / "exported_v1.onnx", x)):
        torch.testing.assert_close(result, torch.nn.functional.avg_pool1d(x, 4))
