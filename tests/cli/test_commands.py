"""The `symshape` command, as a user types it."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import symshape as ss
from symshape.cli.program import main

MODEL = """
import torch
print("loading")

class Net(torch.nn.Module):
    def forward(self, x, mask=None, step=8):
        if x.shape[1] > 500:
            raise ValueError("too long")
        return x.view(x.shape[0], -1, step) if x.shape[1] % step == 0 else x

def make():
    return Net()

number = 3
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(MODEL)
    Path("sizes.csv").write_text("\ufeffMonday\r\nN;B\r\n8;1\r\n\r\n9,0;2\r\n16;2\r\n")

    def run(line):
        status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return run


def test_prove(run):
    status, out, _ = run('prove "n // 8 * 8 == n" --assume "n % 16 == 0" --assume "m > 1"')
    assert (status, out) == (0, "proved: n // 8 * 8 == n\n  given n % 16 == 0\n")
    status, out, err = run('prove "n // m * m == n" --json --html proof.html')
    point = json.loads(out)["counterexample"]
    assert status == 1 and point["n"] % point["m"]
    assert "assuming m != 0" in err
    assert "Refuted" in Path("proof.html").read_text()
    assert (run('prove "n // 2 <= n"')[0], run('prove "n // 2 <= n" --signed')[0]) == (0, 1)
    assert run('prove "n & n + 1 != 2 * n + 7 ^ n * n | 1 or n ^ m ^ m == n"')[0] == 3


@pytest.mark.parametrize("spec", ["b,n", " [ b , n , ] ", "(b, n)", "x = b, n : float16"])
def test_trace(run, spec):
    status, out, _ = run(f"trace net.py:Net --shape '{spec}' --json")
    assert status == 0
    assert json.loads(out)["symbols"][1]["accepted"] == "multiples of 8 from 8 to 496"


def test_check(run):
    status, out, _ = run("check net.py:Net --shape b,n --example n=600 --json --html check.html")
    (failure,) = json.loads(out)["failures"]
    assert (status, failure["example"], failure["place"]) == (1, {"b": 1, "n": 501}, "net.py:8")
    assert "too long" in Path("check.html").read_text()
    line = "check net.py:Net --shape b,n --assume 'n <= 500'"
    assert run(line)[0] == run(f"{line} --assume 'n % 8 == 0' --returns 'b, n // 8, 8'")[0] == 0
    status, out, _ = run(f"{line} --returns 'b, n'")
    assert status == 1 and "result has the shape (1, 1, 8)" in out
    assert run(f"{line} --budget 1")[0] == 3
    assert run(f"{line} --returns m")[0] == run("check net.py:Net")[0] == 2


def test_trace_with_merged_branches(run):
    status, out, _ = run("trace net.py:Net --shape b,n --merge-branches")
    assert status == 0 and "not merged, since the results differ" in out


def test_trace_save_and_explain(run):
    line = "trace net:make --shape b,n --arg step=4 --example n=12 --assume 'n > 5' --save t.zip"
    status, traced, _ = run(line + " --html report.html")
    assert status == 0 and "multiples of 4 from 8 to 500" in traced
    assert "multiples of 4 from 8 to 500" in Path("report.html").read_text()
    assert run("explain t.zip")[:2] == (0, traced)
    status, out, _ = run("explain t.zip --at n=13")
    assert status == 1 and "nearest accepted: b=2, n=12" in out
    assert run("explain t.zip --at 'n=16, b=9'")[0] == 0
    ss.load("t.zip").env.save("env.json")
    assert "multiples of 4 from 8 to 500" in run("explain env.json")[1]


def test_explain_an_exported_program(run):
    dims = ({0: torch.export.Dim("k", min=8, max=36)},)
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(12),), dynamic_shapes=dims)
    torch.export.save(program, "model.pt2")
    status, out, _ = run("explain model.pt2")
    assert status == 0 and "input_0  8 to 36" in out


def test_a_hugging_face_model_needs_only_its_configuration(run):
    from transformers import BertConfig

    narrow = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    BertConfig(max_position_embeddings=300, **narrow).save_pretrained("bert")
    status, out, _ = run("trace hf:bert --shape b,s --shape attention_mask=b,s --json")
    assert status == 0
    assert json.loads(out)["symbols"][1]["accepted"].endswith(" to 300")


def test_forecast(run):
    status, out, _ = run("forecast net.py:Net sizes.csv --shape b,n --json")
    assert status == 0
    assert [share["calls"] for share in json.loads(out)["shares"]] == [2, 1]
    assert run("forecast net.py:Net sizes.csv --shape b,n --max-traces 1")[0] == 3
    assert run("forecast net.py:Net sizes.csv --shape b,n --assume 'n < 10'")[0] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prove 'n = 3'", "cannot parse"),
        ("prove 'n + 1'", "expected a condition"),
        ("prove 'open(n)'", "not size arithmetic"),
        ("prove 'n > 0' --assume 'n > 3' --assume 'n < 2'", "contradiction"),
        ("prove 'n >= 0' --html missing/x.html", "there is no folder missing"),
        ("trace net.py:Net", "--shape"),
        ("trace net.py --shape n", "file.py:name"),
        ("trace none.py:Net --shape n", "No such file"),
        ("trace net.py:Nett --shape n", "no attribute 'Nett'"),
        ("trace net.py:number --shape n", "is a int"),
        ("trace nowhere.Net --shape n", "No module named 'nowhere'"),
        ("trace torch.nn:Linear --shape n", "in_features"),
        ("trace net.py:Net --shape 'b x n'", "cannot parse"),
        ("trace net.py:Net --shape 'b, ...'", "no example"),
        ("trace net.py:Net --shape b,n:float33", "not a dtype"),
        ("trace net.py:Net --shape b,n --shape x=b", "two shapes"),
        ("trace net.py:Net --shape b,n --shape y=b", "unexpected keyword argument 'y'"),
        ("trace net.py:Net --shape b,n --example m=3", "the names are b, n"),
        ("trace net.py:Net --shape b,n --example n=1.5", "takes sizes such as"),
        ("trace net.py:Net --shape b,n --example n=600", "at net.py:8: ValueError: too long"),
        ("trace net.py:Net --shape b,n --example n=999999999999999999", "too large"),
        ("trace net.py:Net --shape b,n --arg step=eight", "Python literal"),
        ("trace net.py:Net --shape b,n --html net.py", "it is the input"),
        ("explain missing.pt2", "No such file"),
        ("explain sizes.csv", "not valid JSON"),
        ("forecast net.py:Net sizes.csv --shape b,s", "a column for b and s"),
    ],
)
def test_a_mistake_gets_a_message(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err and "Traceback" not in err


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    line = "forecast net.py:Net sizes.csv --shape b,n"
    assert "tracing" not in run(line)[2]
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda self: True)
    assert "tracing:   0%" in run(line)[2]


def test_as_a_program_without_torch():
    program = (
        "import sys, runpy; sys.modules['torch'] = None\n"
        "runpy.run_module('symshape', run_name='__main__')"
    )

    def status(*arguments):
        done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
        assert b"Traceback" not in done.stderr
        return done.returncode

    assert (status("prove", "n < 5"), status("trace", "a:b", "--shape", "n")) == (1, 2)


def test_a_claim_or_a_spec_may_start_with_a_minus_sign(run):
    assert run("prove -n<=0")[:2] == (0, "proved: -n<=0\n  given n >= 0\n")
    assert run("prove n>=3 --assume -n<-2")[0] == 0
    status, _, err = run("trace net.py:Net --shape -1,n")
    assert status == 2 and "takes a name, not -1" in err


def test_operators_that_mean_something_else_in_mathematics_are_pointed_out(run):
    assert "a power is **" in run("prove n^2>=n")[2]
    status, _, err = run("prove n/2<=n")
    assert status == 3 and "/ gives a float" in err
    assert run("prove n/2<=n --assume n<=1000000")[::2] == (0, "")


def test_an_assumption_comes_from_the_command_line(run):
    assert "(assumption at <command line>:1)" in run("prove n>5 --assume n>3 --assume n<2")[2]
    out = run("trace net.py:Net --shape b,n --assume n%8==0 --at n=12")[1]
    assert out.startswith("the assumption n % 8 == 0 from <command line>:1 fails")
    assert "the line:" not in out


def test_a_line_that_torch_did_not_keep_is_called_unknown(run):
    model, dims = torch.nn.Unflatten(0, (-1, 2)), ({0: torch.export.Dim.AUTO},)
    torch.export.save(torch.export.export(model, (torch.ones(12),), dynamic_shapes=dims), "a.pt2")
    report = run("explain a.pt2 --html report.html")[1]
    assert "example 12\n" in report and "an unknown line" in report
    assert "unknown&gt;" not in Path("report.html").read_text()
    assert "from an unknown line fails" in run("explain a.pt2 --at input_0=7")[1]
