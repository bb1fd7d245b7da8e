"""The lines, sizes, `Dim`s and checks that `assist` adds to torch's errors."""

import re

import pytest
import torch
from torch.export import Dim

import symshape as ss
from tests.assisting.oracle import broken_guards, refusal, suggested_dims
from tests.assisting.test_assist import R, T, both_modes, export


class TestAdvice:
    @both_modes
    def test_suggested_checks_work_when_pasted(self, strict, tmp_path):
        source = (
            "def f(x, data):\n"
            "    start, stop = data.tolist()\n"
            "    torch._check(start >= 0)\n"
            "    {}\n"
            "    return x + 1 if torch.sym_max(start, 3) < stop - x.shape[0] else x - 1\n"
        )

        def run(line):
            (path := tmp_path / "model.py").write_text(source.format(line))
            scope = {"torch": torch, "__name__": __name__}
            exec(compile(path.read_text(), str(path), "exec"), scope)
            inputs = R(4), T([1, 9])
            return export(scope["f"], inputs, {0: Dim("n", min=2)}, None, strict=strict).module()

        with ss.assist():
            message = refusal(lambda: run("pass"))
            assert f"at {tmp_path / 'model.py'}:5: return x + 1 if" in message
            true, false = map(run, re.findall(r"\n  (torch._check\(.*)", message))
        x = R(3)
        assert torch.equal(true(x, T([1, 7])), x + 1)
        assert torch.equal(false(x, T([1, 6])), x - 1)

    @pytest.mark.usefixtures("our_export")
    def test_torchs_own_suggestions_can_still_be_parsed(self):
        def f(x):
            return x + 1 if x.shape[0] <= 20 and x.shape[0] // 4 <= x.shape[0] else x

        shapes = {"inputs": ({0: Dim("n", min=4, max=99)},)}
        with ss.assist():
            message = refusal(lambda: export(f, (R(9),), *shapes["inputs"]))
        torchs = message.partition("\n\nThe error above")[0]
        refined = torch.export.dynamic_shapes.refine_dynamic_shapes_from_suggested_fixes(
            torchs, shapes
        )
        assert refined["inputs"][0][0].max == suggested_dims(message)["n"].max == 20

    @pytest.mark.parametrize("dim", [Dim("n", min=2), Dim.DYNAMIC], ids=["named", "dynamic"])
    def test_points_at_the_line_that_pins_a_size(self, dim):
        def f(x):
            return x * len(x)

        with ss.assist(), pytest.raises(Exception, match=r"at .*: return x \* len\(x\)") as caught:
            export(f, (R(9),), {0: dim})
        assert list(broken_guards(str(caught.value))[0][1].values()) == [2]
        assert ": only 9" in str(caught.value)

    def test_survives_a_crash_in_torchs_search_for_a_fix(self):
        def f(x):
            return x + 1 if x.shape[0] % 6 == 0 else x

        def run():
            return export(f, (R(6),), {0: Dim("n", min=4, max=9)})

        with ss.assist():
            assert broken_guards(refusal(run))[0][1] == {"n": 4}

    def test_relates_two_dims_that_must_be_equal(self):
        dims = {0: Dim("n", min=2, max=50)}, {0: Dim("m", min=2, max=50)}
        with ss.assist():
            message = refusal(lambda: export(torch.add, (R(9), R(9)), *dims))
        ((_, sizes),) = broken_guards(message)
        assert sorted(sizes.values()) == [2, 3]
        fixed = suggested_dims(message)
        export(torch.add, (R(9), R(9)), {0: fixed["n"]}, {0: fixed["m"]})

    def test_blames_the_check_that_cuts_a_range(self):
        def f(x, count):
            torch._check(count.item() >= 5)
            torch._check(count.item() <= x.shape[0])
            return x

        with ss.assist():
            message = refusal(lambda: export(f, (R(9), T(6)), {0: Dim("n", min=3, max=20)}, None))
        assert broken_guards(message) == [("n >= 5", {"n": 3})]
        assert "torch._check(count.item() <= x.shape[0])" in message
