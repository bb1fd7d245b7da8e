"""What `assist` may rely on, what it leaves behind, and how far it reaches."""

import gc
import math
import re
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import ShapeEnv, guard_or_false

import symshape as ss
from symshape.assisting.answers import Knowledge
from tests.assisting.oracle import (
    FAILURES,
    assert_same,
    broken_guards,
    outcome,
    refusal,
)
from tests.assisting.programs import DATA, GUARDS, Function, assert_positive, require

PROGRAMS = {program.name: program for program in GUARDS + DATA}
R, T = torch.randn, torch.tensor
both_modes = pytest.mark.parametrize("strict", [False, True], ids=["non-strict", "strict"])


def export(function, inputs, *shapes, **options):
    spec = (shapes,) if shapes else None
    return torch.export.export(Function(function), inputs, dynamic_shapes=spec, **options)


def quarter_fits():
    """Asks torch's environment directly, which is quicker than an export."""
    u = ShapeEnv().create_unbacked_symint()
    torch._check(u >= 0)
    return outcome(bool, [u // 4 <= u])


def clear_torchs_caches():
    for value in vars(ShapeEnv).values():
        getattr(value, "cache_clear", list)()


def patched_functions():
    from torch.export import _trace
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import DimConstraints

    return [dict(vars(owner)) for owner in (ShapeEnv, SymNode, DimConstraints)], _trace._export


class TestScope:
    def test_blocks_nest_and_leave_nothing_behind(self):
        before = patched_functions()
        assert quarter_fits() is None
        with ss.assist() as outer:
            with ss.assist() as inner:
                assert quarter_fits()
            PROGRAMS["top_quarter"].export()
        assert quarter_fits() is None
        assert patched_functions() == before
        assert [(fact.claim, fact.kind) for fact in inner.proved] == [("u0 // 4 <= u0", "branch")]
        assert [fact.claim for fact in outer.proved] == ["u0 // 4 <= u0", "n // 4 <= n"]
        assert re.fullmatch(
            r"symshape proved 2 facts that torch could not\n  .*\n"
            r"  n // 4 <= n  # guard at .*programs\.py:\d+",
            str(outer),
        )

    def test_undone_after_an_exception(self):
        before = patched_functions()
        with pytest.raises(KeyboardInterrupt), ss.assist():
            raise KeyboardInterrupt
        assert patched_functions() == before

    def test_another_thread_is_not_helped_and_may_outlive_this_block(self):
        before, answers = patched_functions(), []
        entered, left = threading.Event(), threading.Event()

        def other():
            answers.append(quarter_fits())
            with ss.assist():
                entered.set()
                left.wait(60)
                answers.append(quarter_fits())

        thread = threading.Thread(target=other)
        with ss.assist() as report:
            thread.start()
            entered.wait(60)
        answers.append(quarter_fits())
        left.set()
        thread.join()
        assert (answers, report.proved) == ([None, None, True], [])
        assert patched_functions() == before

    def test_keeps_no_environment_alive(self):
        with ss.assist():
            shape_env = ShapeEnv()
            u = shape_env.create_unbacked_symint()
            assert (u + 1) // 2 + u // 2 == u
            gone = weakref.ref(shape_env)
            del shape_env, u
            clear_torchs_caches()  # they hold it too
            gc.collect()
            assert gone() is None

    @pytest.mark.parametrize("name", ["evaluate_expr", "produce_guards_verbose", "_get_sloc"])
    @pytest.mark.parametrize("change", ["removed", "other parameters"])
    def test_says_at_once_that_torch_differs(self, monkeypatch, name, change):
        if change == "removed" or name == "_get_sloc":
            monkeypatch.delattr(ShapeEnv, name)
        else:
            monkeypatch.setattr(ShapeEnv, name, lambda self, question, options: None)
        before = patched_functions()
        with pytest.raises(ss.UnsupportedError, match=f"internals of torch .*{name}"), ss.assist():
            pytest.fail("the block ran")
        assert patched_functions() == before

    def test_a_fault_of_ours_leaves_torchs_error(self, monkeypatch):
        monkeypatch.setattr(Knowledge, "catch_up", lambda *_: 1 / 0)
        with pytest.warns(RuntimeWarning, match="symshape failed"), ss.assist():
            assert "data-dependent" in refusal(PROGRAMS["divisible"].export)


class TestTheProgram:
    def test_runs_where_symshape_is_not_installed(self, tmp_path):
        cases = []
        for name in ("windows", "masked_chunks", "append_to_cache"):
            program = PROGRAMS[name]
            with ss.assist():
                torch.export.save(program.export(), tmp_path / f"{name}.pt2")
            inputs = program.inputs({dim: high for dim, (_, high, _) in program.dims.items()})
            cases.append((name, inputs, program.module(*inputs)))
        torch.save(cases, tmp_path / "cases.pt")
        script = (
            "import sys; sys.modules['symshape'] = None; import torch\n"
            "for name, inputs, expected in torch.load('cases.pt'):\n"
            "    got = torch.export.load(name + '.pt2').module()(*inputs)\n"
            "    torch.testing.assert_close(got, expected)"
        )
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    @pytest.mark.parametrize("name", ["three_chunks", "ordered_offsets", "masked_chunks"])
    def test_can_be_lowered(self, name):
        program = PROGRAMS[name]
        with ss.assist():
            lowered = program.export().run_decompositions()
        assert assert_same(lowered.module(), program.module, program.inputs(program.example))

    @both_modes
    def test_what_exported_already_is_unchanged(self, strict):
        def f(x, count):
            u = count.item()
            assert_positive(u)  # non-strict export finds the statement by looking at the stack
            return x[: x.shape[0] // 2].sum() + torch.ones(u)[: u // 4].sum() + x.nonzero().sum()

        def code():
            exported = export(f, (R(12), T(3)), {0: Dim.AUTO}, None, strict=strict)
            return exported.graph_module.code, exported._guards_code

        with ss.assist() as report:
            assisted = code()
        assert (assisted, report.proved) == (code(), [])

    def test_answers_inductor_too(self):
        from torch._inductor.sizevars import SizeVarAllocator

        shape_env = ShapeEnv()
        u = shape_env.create_unbacked_symint()
        torch._check(u >= 2)
        half = (u + 1) // 2
        guard_int, chunks = SizeVarAllocator.guard_int, ((u + half - 1) // half).node.expr
        refusal(lambda: guard_int(SizeVarAllocator(shape_env), chunks))
        with ss.assist():
            assert SizeVarAllocator(shape_env).guard_int(chunks) == 2
            refusal(lambda: SizeVarAllocator(shape_env).guard_int(half.node.expr))

    def test_compiles_with_a_marked_range(self):
        def run(low):
            x = R(21)
            torch._dynamo.mark_dynamic(x, 0, min=low, max=64)
            compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
            compiled(x)
            return compiled

        module = PROGRAMS["top_quarter"].module
        assert "Constraints violated" in refusal(lambda: run(8))
        with ss.assist(), ss.record_compiles() as compilations:
            assert broken_guards(refusal(lambda: run(7)))[0][1] == {"inputs_0_0": 7}
            compiled = run(8)
            assert all(assert_same(compiled, module, [R(n)]) for n in range(8, 65))
            assert len(compilations) == 1
            assert assert_same(compiled, module, [R(3)])


class TestWhatItReliesOn:
    def test_an_answer_is_checked_where_its_premise_is_not(self):
        """An exported program never checks a minimum of 1, and the answer needed it."""
        program = PROGRAMS["append_to_cache"]
        with ss.assist():
            exported = program.export().module()
        assert not assert_same(exported, program.module, (R(8, 4), R(0, 4), T([8])))

    def test_a_proved_guard_is_still_checked_below_the_range(self):
        program = PROGRAMS["both_halves_have_something"]
        with ss.assist():
            exported = program.export().module()
        assert not assert_same(exported, program.module, [R(1)])

    @both_modes
    def test_a_guard_does_not_prove_itself_or_its_copy(self, strict):
        def f(x):
            n = x.shape[0]
            return x + 1 if n // 2 >= 5 and (n + 2) // 4 >= 3 else x - 1

        with ss.assist() as report:
            message = refusal(lambda: export(f, (R(20),), {0: Dim("n", min=4)}, strict=strict))
        assert ([sizes for _, sizes in broken_guards(message)], report.proved) == ([{"n": 4}], [])
        assert "n (inputs[0].shape[0]): 10 or more" in message

    @both_modes
    def test_a_guard_from_a_later_pass_is_held_against_the_range(self, strict):
        def f(x):
            n = x.shape[0]
            require(n // 4 <= n)
            return x[n // 4 * 3 :].sum()

        with ss.assist():
            message = refusal(
                lambda: export(f, (R(23),), {0: Dim("n", min=4, max=40)}, strict=strict)
            )
        assert broken_guards(message)[0][1] == {"n": 4}
        assert ("after torch's own check" in message) == strict

    def test_a_later_check_on_data_does_not_excuse_a_guard(self):
        def f(x, half):
            if x.shape[0] % 2:
                return x
            torch._check(x.shape[0] == 2 * half.item())
            return -x

        with ss.assist():
            message = refusal(lambda: export(f, (R(8), T(4)), {0: Dim("n", min=4, max=9)}, None))
        assert broken_guards(message)[0] == ("n % 2 == 0", {"n": 5})

    def test_a_guard_between_two_sizes_stays_and_is_used(self):
        def f(x, y):
            n, m = x.shape[0], y.shape[0]
            return x + 1 if n == m // 2 * 2 and n % 2 == 0 else x

        dims = {0: Dim("n", min=4, max=12)}, {0: Dim("m", min=4, max=13)}
        with ss.assist():
            exported = export(f, (R(8), R(9)), *dims).module()
        for n in range(4, 13):
            for m in range(4, 14):
                x = R(n)
                got = outcome(exported, (x, R(m)))
                assert torch.equal(got, x + 1) if n == m // 2 * 2 else got is None

    def test_proves_a_guard_on_floats_for_a_dim_without_a_maximum(self):
        def f(x):
            return x.topk(math.ceil(x.shape[0] / 3)).values

        with ss.assist():
            exported = export(f, (R(20),), {0: Dim("n", min=4)}).module()
        assert all(assert_same(exported, f, [R(n)]) for n in (4, 5, 6, 7, 10_001))

    def test_a_check_that_torch_drops_is_no_fact(self):
        def f(count):
            u = count.item()
            torch._check(u >= 0)
            torch._check(u <= 100)
            torch._check(torch.sym_int(u * 0.5) >= 10)
            return count + 1 if u >= 20 else count

        with ss.assist():
            assert "does not settle u >= 20" in refusal(lambda: export(f, (T(30),)))

    def test_a_question_that_may_divide_by_zero_is_left_open(self):
        def f(data):
            a, b = data.tolist()
            torch._check(b >= 0)
            return data + 1 if a // b * b <= a else data

        with ss.assist():
            assert re.search("divides by zero at .*u1=0", refusal(lambda: export(f, (T([7, 2]),))))

    def test_what_cannot_be_translated_is_left_to_torch(self):
        def f(x):
            return x + 1 if x.item() * x.item() + 1 > 0.5 + x.item() else x

        with ss.assist():
            message = refusal(lambda: export(f, (T(1.5),)))
        assert re.search(r"(?s)Could not guard.*symshape cannot translate.*test_assist", message)

    def test_torchs_wrong_merging_of_divisions_is_not_built_upon(self):
        def f(x):
            n = x.shape[0]
            return x + 1 if -(n // 2 // -2) * 4 >= n else x - 1  # true of n // -4, false at 9

        with ss.assist():
            message = refusal(lambda: export(f, (R(12),), {0: Dim("n", min=6, max=40)}))
        assert broken_guards(message)[0][1] == {"n": 9}

    def test_a_fact_that_torch_takes_back_is_forgotten(self):
        shape_env = ShapeEnv()
        u, v = shape_env.create_unbacked_symint(), shape_env.create_unbacked_symint()
        with ss.assist():
            shape_env.freeze()
            shape_env.replacements[v.node.expr] = u.node.expr
            assert (u + 1) // 2 + u // 2 == u
            del shape_env.replacements[v.node.expr]
            assert outcome(bool, [(u + 1) // 2 + u // 2 >= v]) is None

    def test_overrules_a_default_but_never_changes_its_mind(self):
        def f(x, data):
            u, v = data.tolist()
            early = guard_or_false(u // 4 <= u)
            torch._check(u >= 0)
            torch._check(v >= 0)
            clear_torchs_caches()
            answers.append((early, guard_or_false(u // 4 <= u), guard_or_false(v // 4 <= v)))
            require(answers[-1][2] or v > 5)
            return x

        answers = []
        with ss.assist():
            export(f, (R(9), T([3, 4])))
        assert answers == [(False, False, False), (False, False, True)]

    @both_modes
    def test_a_second_trace_keeps_the_dynamic_dims(self, strict):
        program = PROGRAMS["last_quarter_of_a_prefix"]
        with ss.assist():
            exported = program.export({"n": Dim.DYNAMIC}, strict=strict).module()
        assert assert_same(exported, program.module, (R(40), T([37])))

    @pytest.mark.usefixtures("our_export")
    def test_traces_once_unless_a_default_was_wrong(self):
        def f(x, count):
            runs.append(None)
            return x if x[: count.item()].shape[0] > 3 else -x

        runs = []
        with ss.assist():
            refusal(lambda: export(f, (R(9), T(3))))
        assert len(runs) == 1

    @pytest.mark.parametrize("loaded", [False, True])
    def test_keeps_to_the_defaults_of_a_finished_graph(self, loaded, tmp_path):
        def f(x, count):
            u = count.item()
            torch._check(u >= 0)
            return torch.ones(u)[: u // 4].cumsum(0)

        exported = export(f, (R(9), T(9)))
        if loaded:
            torch.export.save(exported, tmp_path / "model.pt2")
            exported = torch.export.load(tmp_path / "model.pt2")
        clear_torchs_caches()
        with ss.assist():
            assert assert_same(exported.run_decompositions().module(), f, (R(9), T(13)))

    @both_modes
    def test_uses_the_bounds_of_an_unnamed_dim(self, strict):
        def f(x, index):
            u = index.item()
            torch._check(2 * u + 1 >= x.shape[0])
            require(u * x.shape[0] >= 50)
            return x * u

        def run(low):
            return export(f, (R(12), T(9)), {0: Dim.DYNAMIC(min=low)}, None, strict=strict)

        with ss.assist():
            assert "inputs_0_0=9" in refusal(lambda: run(9))
            exported = run(10).module()
        assert all(assert_same(exported, f, (R(n), T(n // 2))) for n in range(10, 20))
        with pytest.raises(FAILURES):
            exported(R(9), T(4))

    def test_a_check_inside_a_branch_does_not_make_a_wrong_program(self):
        def f(flag, count):
            u = count.item()

            def checked():
                torch._check(u % 4 == 0)
                return count + 1

            out = torch.cond(flag, checked, lambda: count - 1)
            return out * 2 if u % 2 == 0 else out

        with ss.assist():
            exported = export(f, (T(True), T(4)), strict=True).module()
        assert exported(T(False), T(8)) == 14
        assert outcome(exported, (T(False), T(3))) in (None, 2)


def repeated(x, count):
    times = count.item()
    torch._check(2 * times >= 3)
    torch._check(3 * times <= 8)
    for _ in range(times):
        x = x + 1
    return x


def looked_up(x, count):
    index = count.item()
    torch._check(2 * index >= 3)
    torch._check(3 * index <= 8)
    return x * [1, 2, 3, 4][index] + index


def compared(x, count):
    value = count.item()
    torch._check(2 * value >= 3)
    torch._check(3 * value <= 8)
    return x + 1 if value == 2 else x - 1


@both_modes
@pytest.mark.parametrize("function", [repeated, looked_up, compared])
def test_the_checks_that_pin_a_value_stay_in_the_program(function, strict):
    with ss.assist() as report:
        program = export(function, (R(4), T(2)), strict=strict)
    assert report.proved
    passed = [n for n in range(-1, 5) if assert_same(program.module(), function, (R(4), T(n)))]
    assert passed == [2]
