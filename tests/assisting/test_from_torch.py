import json
import pickle
import random
import zipfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pytest
import sympy
import torch
from torch._dynamo.source import LocalSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental import symbolic_shapes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import IsNonOverlappingAndDenseIndicator

import symshape as ss
from tests.assisting.checks import compare_on_model, export_model, passes_input_check
from tests.assisting.programs import GUARDS, Function
from tests.models import CASES

R = torch.randn


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


@dataclass
class Box:
    content: torch.Tensor


torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")
torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


class Structured(torch.nn.Module):
    def forward(self, x, table, k, pair, *rest, Input):
        total = x.sum() + rest[0].sum() + pair.first.sum()
        if Input.content.shape[0] % 4 == 0 and Input.content.shape[0] / 2 > k:
            total = total + 1
        if rest[0].shape[0] // (pair.second.shape[0] - 3) < 4:
            total = total + 1
        return total + table["a b"].sum() * table["a b"].shape[1]


def structured(x_0, table_a_b_0, table_a_b_1, k, pair_first_0, pair_second_0, rest_0_0, content):
    pair = Pair(R(pair_first_0), R(pair_second_0))
    args = R(x_0), {"a b": R(table_a_b_0, table_a_b_1)}, k, pair, R(rest_0_0)
    return args, {"Input": Box(R(content))}


def in_every_form(exported, folder):
    torch.export.save(exported, path := folder / "model.pt2")
    return [ss.from_torch(form) for form in (exported, path, torch.export.load(path))]


@pytest.mark.parametrize("strict", [False, True])
def test_agrees_with_the_input_check_on_structured_inputs(strict, tmp_path):
    n, h = Dim("n", min=3, max=9), Dim("h", max=4)
    shapes = {
        **{"x": {0: n}, "table": {"a b": {0: n + 1, 1: 2 * h}}, "k": Dim.DYNAMIC},
        **{"pair": Pair({0: 2 * h + 1}, {0: Dim.AUTO}), "rest": ({0: Dim.AUTO},)},
        "Input": [{0: Dim.DYNAMIC}],
    }
    example = [8, 9, 6, 3, 7, 5, 4, 12]
    exported = torch.export.export(
        Structured(), *structured(*example), dynamic_shapes=shapes, strict=strict
    )
    names = ["x_0", "table_a_b_0", "table_a_b_1", "k", "pair_first_0", "pair_second_0"]
    names += ["rest_0_0", "Input_content_0"]
    with torch.serialization.safe_globals([Pair, Box]):
        envs = in_every_form(exported, tmp_path)
    assert [set(env.symbols) for env in envs] == [set(names)] * 3
    module, choose, answers = exported.module(), random.Random(0), []
    for _ in range(1500):
        sizes = [choose.randrange(14) if choose.random() < 0.3 else size for size in example]
        sizes[1] = sizes[0] + 1 if choose.random() < 0.8 else sizes[1]
        sizes[4] = sizes[2] + 1 if choose.random() < 0.8 else sizes[4]
        answers.append(passes_input_check(module, tree_leaves(structured(*sizes))))
        values = dict(zip(names, sizes, strict=True))
        assert [env.accepts(values) for env in envs] == [answers[-1]] * 3, values
    assert 200 < sum(answers) < 1300
    location = envs[0].guards[0].location
    assert "% 4 == 0" in Path(location.filename).read_text().splitlines()[location.lineno - 1]


@pytest.mark.parametrize("name", ["wav2vec2"])
def test_agrees_with_the_input_check_on_models(name, tmp_path):
    """`python -m benchmarks.assist` does this for all seven that torch can export."""
    case = CASES[name]()
    exported = export_model(case)
    torch.export.save(exported, tmp_path / "model.pt2")
    envs = [ss.from_torch(exported), ss.from_torch(tmp_path / "model.pt2")]
    accepted, refused, differing = compare_on_model(case, exported, envs)
    assert accepted and refused and not differing


@pytest.mark.parametrize(
    "program", [GUARDS[i] for i in (2, 4, 6, 11)], ids=lambda program: program.name
)
def test_agrees_with_the_input_check_where_torch_kept_hard_guards(program):
    twin = program.twin
    exported = twin.export({"n": Dim.AUTO})
    env, module = ss.from_torch(exported), exported.module()
    (name,) = env.symbols
    expected = [n for n in range(90) if passes_input_check(module, twin.inputs({"n": n}))]
    assert [n for n in range(90) if env.accepts({name: n})] == expected
    assert [n for n in range(90) if n in env.accepted(name)] == expected


def test_a_pinned_size_keeps_its_symbol_and_its_line():
    def f(x):
        return x * len(x)

    with ss.assist():
        exported = torch.export.export(Function(f), (R(5),), dynamic_shapes=(({0: Dim.AUTO},),))
    env = ss.from_torch(exported)
    assert [n for n in range(9) if env.accepts({"inputs_0_0": n})] == [5]
    assert env.guards[0].location == (__file__, f.__code__.co_firstlineno + 1)


def test_runtime_asserts_are_read(tmp_path):
    class Head(torch.nn.Module):
        def forward(self, x, count):
            u = count.item()
            torch._check(u >= 1)
            torch._check(u * u % 7 == 4)
            torch._check(u + 1 <= x.shape[0])
            return x[:u]

    inputs, shapes = (R(8), torch.tensor(2)), ({0: Dim.AUTO}, None)
    exported = torch.export.export(Head(), inputs, dynamic_shapes=shapes)
    for env in in_every_form(exported, tmp_path):
        passing = [u for u in range(-9, 20) if env.accepts({"x_0": 12, "u0": u})]
        assert passing == [2, 5, 9]
        assert env.runtime_asserts[0].location.filename == __file__


class TestTorchsShapeEnv:
    def test_accepts_what_its_guards_do(self):
        shape_env = symbolic_shapes.ShapeEnv()
        mode = FakeTensorMode(shape_env=shape_env)
        x = mode.from_tensor(R(12, 5), source=LocalSource("x"))
        y = mode.from_tensor(R(7), source=LocalSource("y"))
        assert x.shape[0] % 3 == 0 and x.shape[1] + 2 == y.shape[0] and x.shape[0] <= 15
        u = shape_env.create_unbacked_symint()
        torch._check(u <= x.shape[0])
        env = ss.from_torch(shape_env)
        code = shape_env.produce_guards_expression([x, y])
        for a, b, c in product(range(20), range(6), range(9)):
            expected = shape_env.evaluate_guards_expression(code, [R(a, b), R(c)])
            assert env.accepts({"x_0": a, "x_1": b, "y_0": c}) == expected
        assert str(env.accepted("x_0")).startswith("multiples of 3 from 3 to 15")
        assert env.guards[0].location.filename == __file__
        assert env.decide(env.parse("u0 <= 15"))

    @pytest.mark.parametrize("library", [torch.nested, ss.nested], ids=["torch", "symshape"])
    def test_nested_ints_are_ragged_dims(self, library):
        found = []

        def backend(graph, inputs):
            found.append(ss.from_torch(torch._guards.TracingContext.get().fake_mode.shape_env))
            return graph

        x = library.nested_tensor([R(2, 6), R(4, 6), R(5, 6)], layout=torch.jagged)
        torch.compile(lambda x: (x * 2).values().sum(), backend=backend, dynamic=True)(x)
        (env,) = found
        assert list(env.ragged_dims) == ["x_1"]
        assert str(env.ragged_dims["x_1"].batch) == "x_0"
        assert all(name.startswith("x_") for name in env.symbols)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_density_is_what_torch_says(rank):
    names = [f"{kind}{dim}" for kind in "nt" for dim in range(rank)]
    env = ss.ShapeEnv()
    for name in names:
        env.symbol(name)
    dense = env.from_sympy(IsNonOverlappingAndDenseIndicator(*sympy.symbols(names, integer=True)))
    for sizes, strides in product(product(range(3), repeat=rank), product(range(5), repeat=rank)):
        expected = symbolic_shapes.eval_is_non_overlapping_and_dense(sizes, strides)
        assert ss.evaluate(dense, dict(zip(names, sizes + strides, strict=True))) == expected


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def f(x):
        return x + 1 if x.shape[0] % 2 == 0 else x

    exported = torch.export.export(Function(f), (R(8),), dynamic_shapes=(({0: Dim.AUTO},),))
    torch.export.save(exported, path := tmp_path_factory.mktemp("saved") / "model.pt2")
    return path


def altered(saved, folder, change, extra=None):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path := folder / "new.pt2", "w") as new:
        for name in old.namelist():
            content = extra if extra and "sample_inputs" in name else old.read(name)
            if name.endswith("models/model.json"):
                change(document := json.loads(content))
                content = json.dumps(document)
            new.writestr(name, content)
    return path


class TestFiles:
    def test_nothing_in_a_file_is_run(self, saved, tmp_path):
        marker = tmp_path / "marker"
        code = f"open({str(marker)!r}, 'w')"

        class Marks:
            def __reduce__(self):
                return open, (str(marker), "w")

        path = altered(
            saved, tmp_path, lambda d: d["guards_code"].append(code), pickle.dumps(Marks())
        )
        with pytest.warns(UserWarning, match="lacks 1 of torch's conditions"):
            assert not ss.from_torch(path).accepts({"inputs_0_0": 3})

        def change_size(document):
            size = document["graph_module"]["graph"]["tensor_values"]["inputs_0"]["sizes"][0]
            size["as_expr"]["expr_str"] = code

        with pytest.raises(ss.SymshapeError):
            ss.from_torch(altered(saved, tmp_path, change_size))
        assert not marker.exists()

    def test_reads_the_layout_of_torch_2_7(self, saved, tmp_path):
        with zipfile.ZipFile(saved) as new:
            (name,) = [name for name in new.namelist() if name.endswith("models/model.json")]
            document = json.loads(new.read(name))
        del document["guards_code"]
        for ends in document["range_constraints"].values():
            ends.update(min_val=4, max_val=9)
        with zipfile.ZipFile(path := tmp_path / "old.pt2", "w") as old:
            old.writestr("serialized_exported_program.json", json.dumps(document))
            old.writestr("version", "8.7")
        env = ss.from_torch(path)
        assert [n for n in range(20) if env.accepts({"inputs_0_0": n})] == [4, 5, 6, 7, 8, 9]

    def test_any_field_may_be_wrong(self, saved, tmp_path):
        def put(document, path, value):
            for key in path[:-1]:
                document = document[key]
            document[path[-1]] = value

        def walk(value, path=()):
            keys = (
                range(len(value))
                if isinstance(value, list)
                else value
                if type(value) is dict
                else ()
            )
            return [p for key in keys for p in [(*path, key), *walk(value[key], (*path, key))]]

        everywhere, refused = [], 0
        altered(saved, tmp_path, lambda document: everywhere.extend(walk(document)))
        for path, value in product(everywhere, (None, "x(", -1, [[]], {})):
            broken = altered(saved, tmp_path, lambda d, p=path, v=value: put(d, p, v))
            try:
                ss.from_torch(broken)
            except (ss.SymshapeError, UserWarning):
                refused += 1
        assert refused > 100

    def test_says_what_is_wrong_with_a_file(self, saved, tmp_path):
        (cut := tmp_path / "cut.pt2").write_bytes(saved.read_bytes()[:500])
        torch.save({}, weights := tmp_path / "weights.pt")
        newer = altered(saved, tmp_path, lambda d: d["schema_version"].update(major=99))
        for subject, problem in [
            (tmp_path / "missing.pt2", "No such file"),
            (tmp_path, "directory"),
            (cut, "cut short"),
            (weights, "holds no exported program"),
            (newer, "version 99"),
            (torch.nn.ReLU(), "expected an ExportedProgram"),
        ]:
            with pytest.raises(ss.SymshapeError, match=problem):
                ss.from_torch(subject)
