"""What the report, a refusal and a proof say, as text, HTML and data."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import torch
from hypothesis import given, settings

import symshape as ss
from tests import expressions
from tests.explain.programs import branching, holds, runs, thousand_guards
from tests.expressions import UNDEFINED, plain


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(re.sub("<style>.*?</style>", "", html))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


class Windows(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 5))

    def forward(self, x):
        y = self.stem(x)
        if y.shape[2] % 8 == 0:  # whole windows
            y = y.unflatten(2, (-1, 8))
        return {"windows": y, "rows": [x[i] for i in range(x.shape[0])]}


@pytest.fixture(scope="module")
def trace():
    return ss.trace(Windows(), (torch.randn(2, 2, 52),), shapes="b, 2, n")


def test_the_report_says_who_asked(trace):
    report = trace.explain()
    for text in (str(report), Page(report._repr_html_()).text):
        assert "numbers from 12 up that are 4 more than a multiple of 8" in text
        assert "if y.shape[2] % 8 == 0:  # whole windows" in text
        assert "in stem.0, aten.conv1d.default" in text
        assert "Conv1d" in text and "4, n - 4)" in text
        assert text.index("b is declared symbolic, but pinned to 2") < text.index("numbers from")
    assert report.pinned == {"b": 2}
    data = json.loads(json.dumps(report.as_dict()))
    assert "range(x.shape[0])" in data["pinned"][0]["by"][0]["source"]
    assert "result['rows'][1]" in dict(data["shapes"])
    assert trace._repr_html_() == trace.env._repr_html_() == report._repr_html_()


def test_a_saved_trace_has_the_same_report(trace, tmp_path):
    trace.save(tmp_path / "trace")
    assert ss.load(tmp_path / "trace").explain().as_dict() == trace.explain().as_dict()


def test_guard_error_says_what_explain_says(trace):
    with pytest.raises(ss.GuardError) as raised:
        trace(torch.randn(2, 2, 50))
    assert str(raised.value) == str(trace.env.explain({"b": 2, "n": 50}))
    assert "50 % 8 == 4, that is 2 == 4" in str(raised.value)
    assert str(raised.value).endswith("nearest accepted: b=2, n=52")


def test_the_suggested_assumptions_leave_no_guard(trace):
    (assume,) = [fix.parts for fix in trace.explain().fixes if fix.kind == "assume"]
    again = ss.trace(Windows(), (torch.randn(2, 2, 52),), shapes="b, 2, n", assume=assume)
    assert trace.env.guards and not again.env.guards
    assert str(again.env.accepted("n")) == str(trace.env.accepted("n"))


def test_swin_fits_on_two_screens_and_is_right():
    from tests.models import swin

    case = swin()
    trace = ss.trace(case.module, case.inputs(**case.example), shapes=case.shapes)
    text = str(trace.explain())
    assert len(text.splitlines()) <= 70
    assert re.search(r"h +multiples of 224 from 448 up +example 448 +modeling_swin.py:\d+", text)
    assert "  with " not in text and "% 2 == 1" in text
    accepts = trace.env.compile_guards()
    assert [h for h in range(1500) if accepts({"b": 1, "h": h, "w": 2240})] == [
        *range(448, 1500, 224)
    ]


@settings(max_examples=settings().max_examples // 8)
@given(runs(), expressions.points)
def test_a_refusal_blames_a_guard_that_fails(run, point):
    verdict = run.env.explain(point)
    assert bool(verdict) == (point in run.accepted)
    assert verdict.nearest in run.accepted
    if not verdict:
        blamed = re.match("the guard (.*) from ", verdict.reason)[1]
        assert plain(blamed, point) is False
        for form in verdict.as_dict()["details"]["with the numbers"].split(", that is "):
            assert plain(form, {}) is False


def test_redundant_guards_are_folded():
    env = branching("n >= 2", "n != 7", "n % 2 == 0", "n >= 6", n=(12,))
    first, not_seven, even, large = env.guards
    report = env.explain()
    env.check(env.symbols["n"] < 99)
    assert report.guards == [even, large]
    assert report.redundant == {first: [large], not_seven: [even]}
    assert "implies n != 7" in str(report)


def test_why_a_claim_holds_and_what_would_make_it():
    env = ss.ShapeEnv()
    n, m = env.symbol("n", min=None), env.symbol("m")
    env.assume(m >= 3)
    env.assume(n % 16 == 0)  # the loader pads
    proved = env.explain(n // 8 * 8 == n)
    assert "env.assume(n % 16 == 0)  # the loader pads" in str(proved)
    assert "m >= 3" not in str(proved)
    assert "the loader pads" in Page(env.prove(n % 4 == 0)._repr_html_()).text
    refuted = env.explain(m // 4 > 1)
    assert [fix.code for fix in refuted.fixes] == ['assume=["m >= 8"]']
    assert not holds("m // 4 > 1", refuted.as_dict()["counterexample"])


def test_a_thousand_guards_stay_readable():
    report = thousand_guards()
    assert len(str(report).splitlines()) < 100
    assert len(report.guards) == 501
    assert len(report.as_dict()["guards"][-1]["implies"]) == 499


def test_ragged_data_dependent_and_empty_environments():
    assert "No guards" in str(ss.ShapeEnv().explain())
    env = branching("u <= n", n=(4, 1, 9), u=())
    rows = env.ragged("j", [2, 0, 5])
    bool(rows.longest < 8)
    text = str(env.explain())
    assert re.search(r"u +0 to 9 +data-dependent", text)
    assert re.search(r"j_longest +0 to 7 ", text)
    assert "Runtime asserts" in text
    refusal = branching("u >= 5", "u <= n", n=(9,), u=()).explain({"n": 2})
    assert re.match("at n=2, no data could meet u >= 5 from .* and n >= u from", str(refusal))
    assert refusal.nearest == {"n": 5}


def test_text_from_users_stays_text(tmp_path):
    path = tmp_path / "<img src=x>.py"
    path.write_text("bool(n > 3)  # </code><script>alert(1)</script> \x1b[2J\n")
    env = branching(n=(8,))
    exec(compile(path.read_text(), str(path), "exec"), env.symbols)
    for answer in (env.explain(), env.explain({"n": 1}), env.explain(env.parse("n > 2"))):
        page = Page(answer._repr_html_())
        assert not page.tags & {"script", "img"}
        assert "<script>alert(1)</script>" in page.text
        assert "\x1b" not in str(answer)


def test_a_saved_environment_cannot_show_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    document = json.loads(branching("n > 3", n=(8,)).to_json())
    document["entries"][0] |= {"file": str(tmp_path / "notes.txt"), "line": 1}
    text = str(ss.ShapeEnv.from_json(json.dumps(document)).explain())
    assert "notes.txt:1" in text and "private" not in text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("(n + 7) // 8", r"\left\lfloor\frac{n + 7}{8}\right\rfloor"),
        ("n % 8 + 1", r"\left(n \bmod 8\right) + 1"),
        ("2 * n**2 * x_0", r"2\,n^{2} \cdot \mathit{x\_0}"),
        ("n < 3 or n != x_0", r"n \le 2 \lor n \ne \mathit{x\_0}"),
        ("max(n, 2) / 3", r"\frac{\operatorname{max}\left(n, 2\right)}{3}"),
    ],
)
def test_mathematics(source, expected):
    value = branching(n=(), x_0=()).parse(source)
    assert value._repr_latex_() == f"$\\displaystyle {expected}$"


@settings(max_examples=settings().max_examples // 4)
@given(expressions.integers | expressions.conditions)
def test_every_expression_is_typeset(source):
    hints = {"a": 2, "b": 3, "c": 5}
    value = plain(source, hints) is not UNDEFINED and expressions.symbolic(
        source, expressions.make_env(hints)
    )
    if not isinstance(value, int) and len(str(value)) < 600:
        text = value._repr_latex_()
        assert text.count("{") == text.count("}") and text.count(r"\left") == text.count(r"\right")


def test_a_jagged_tensor_shows_its_rows():
    x = ss.nested.nested_tensor([torch.full((n, 2), n + 0.5) for n in [3, 0, *[1] * 18]])
    text = Page(x._repr_html_()).text
    assert "20 rows; lengths 0 to 3, 21 in all" in text
    assert "(3, 2)3.5, 3.5" in text and "8 more rows" in text


def test_many_rows_get_a_histogram_of_their_lengths():
    lengths = [index * index % 97 + 300 * (index == 500) for index in range(1000)]
    x = ss.nested.nested_tensor_from_jagged(torch.ones(sum(lengths)), lengths=torch.tensor(lengths))
    bars = re.findall(r'title="(\d+) rows? of length (\d+) to (\d+)"', x._repr_html_())
    bins = [(int(count), range(int(low), int(high) + 1)) for count, low, high in bars]
    assert sum(count for count, _ in bins) == 1000
    assert all(count == sum(n in span for n in lengths) for count, span in bins)


def test_bad_subjects_and_limits():
    env = branching(n=(8,))
    for subject in ("n > 3", 5, env.symbols["n"], {"m": 1}):
        with pytest.raises(ss.InputError):
            env.explain(subject)
    for index in range(2000):
        env.symbol(f"s{index}")
    with pytest.raises(ss.LimitError):
        env.explain()
    assert env._repr_html_() is None


def test_a_refusal_loads_nothing_heavy():
    program = (
        "import sys, symshape as ss; assert 'symshape.explain' not in sys.modules\n"
        "env = ss.ShapeEnv(); bool(env.symbol('n', 8) % 8 == 0)\n"
        "print(env.accepted('n'), env.explain({'n': 5}))\n"
        "assert not {'z3', 'sympy', 'torch', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
